"""Implements skip_if_dataflow: a job whose outputs are newer than its inputs completes without running."""

import os

from pyschedd.execute.job_ad import JobAd
from pyschedd_protocol.ad_frame import Cell

SKIPPED_ATTRIBUTES: dict[str, Cell] = {"DataflowJobSkipped": True, "ExitBySignal": False, "ExitCode": 0}


def should_skip_job(job: JobAd) -> bool:
    """Return whether `job` has SkipIfDataflow and up-to-date outputs. Call it with the owner's privileges."""
    if not job.ad.get("skipifdataflow") or not job.get("SkipIfDataflow", False):
        return False
    inputs = [job.get("Cmd", ""), job.get("In", ""), *job.get_file_names("TransferInput")]
    inputs = [name for name in inputs if name not in ("", os.devnull) and "://" not in name]
    try:
        input_times, output_times = (
            [os.stat(job.resolve_submit_path(name)).st_mtime_ns for name in names]
            for names in (inputs, job.get_file_names("TransferOutput"))
        )
    except OSError:
        return False
    return bool(input_times and output_times) and min(output_times) > max(input_times)

"""The ads of claims, which HTCondor stores and pyschedd derives from the jobs."""

from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.schema import RUN, Status, format_job_id
from pyschedd_protocol.ad_frame import Ad
from pyschedd_storage import masks
from pyschedd_storage.block import Block

# A claim's attributes, and the job's attributes from which they are copied
_CLAIM_ATTRIBUTES = {
    "Name": "remotehost",
    "RemoteUser": "user",
    "GlobalJobId": "globaljobid",
    "JobStart": "jobcurrentstartdate",
    "Cpus": "cpusprovisioned",
    "Memory": "memoryprovisioned",
    "Disk": "diskprovisioned",
}


def build_claim_ads(schedd: Schedd) -> list[Ad]:
    """Return an ad for the slot of each running job."""
    activation_count = None if schedd.queue_config.has_starters else 1  # Only a remote claim is reused.
    return [
        _build_claim_ad(block, row) | {"NumJobStarts": activation_count}
        for block in schedd.jobs.blocks
        if block.has_attribute(RUN)
        for row in masks.to_rows(block.get_column(RUN).find_present_rows())
        if block.get_cell("jobuniverse", row) not in SLOTLESS_UNIVERSES
    ]


def _build_claim_ad(block: Block, row: int) -> Ad:
    return {
        "MyType": "Machine",
        "State": "Claimed",
        "Activity": "Suspended" if block.get_cell("jobstatus", row) == Status.SUSPENDED else "Busy",
        "JobId": format_job_id(block.keys[row]),
        **{name: block.get_cell(source, row) for name, source in _CLAIM_ATTRIBUTES.items()},
    }

"""Rules for a job whose files are spooled to the schedd."""

import os

from pyschedd.common.constants import HELD, HoldCode
from pyschedd.common.urls import is_remote_url
from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitError, SubmitRejectedError

_LEAVE_IN_QUEUE_EXPRESSION = (
    "JobStatus == 4 && "
    "(CompletionDate =?= undefined || CompletionDate == 0 || ((time() - CompletionDate) < 864000))"
)
_SPOOL_STREAM_NAMES = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
# These would write the output on the schedd's host, outside the spool, where it cannot be fetched.
_OUTPUT_LOCATION_KEYS = ("output_directory", "outputdirectory", "output_destination", "outputdestination")


def apply_spool_rules(jobs: JobSubset) -> None:
    if jobs.context.is_spooled:
        for rule in (_hold_for_spooling, _remap_stream_paths, _expand_input_directories):
            jobs.apply_rule(rule)


def _hold_for_spooling(jobs: JobSubset) -> None:
    if jobs.get_boolean("hold"):
        raise SubmitError("Cannot set hold to 'true' when using -remote or -spool")
    for key in _OUTPUT_LOCATION_KEYS:
        if jobs.has_command(key) and not is_remote_url(jobs.get_text(key)):
            raise SubmitRejectedError(
                f"{key} is not supported with -remote or -spool: use transfer_output_remaps"
            )
    jobs.cause = None
    jobs.set_attribute("JobStatus", HELD)
    jobs.set_attribute("HoldReason", "Spooling input data files")
    jobs.set_attribute("HoldReasonCode", HoldCode.SPOOLING_INPUT)
    if not jobs.builder.causes.get("leavejobinqueue"):
        jobs.set_expression("LeaveJobInQueue", _LEAVE_IN_QUEUE_EXPRESSION)


def _remap_stream_paths(jobs: JobSubset) -> None:
    """Give each stream whose path has a directory a name in the spool, and remap it when it is fetched."""
    paths = {
        name: str(jobs.get_attribute(name))
        for name in _SPOOL_STREAM_NAMES
        if not jobs.get_attribute("Stream" + name)
    }
    user_remaps = jobs.get_attribute("TransferOutputRemaps")
    spool_names: dict[str, str] = {}
    for name, path in paths.items():
        if "/" in path and path != file_checks.NULL_DEVICE and not is_remote_url(path):
            jobs.set_attribute(name, spool_names.setdefault(path, _SPOOL_STREAM_NAMES[name]))
    if spool_names:
        remaps = [f"{spool_name}={_escape_remap_path(path)}" for path, spool_name in spool_names.items()]
        jobs.set_attribute(
            "TransferOutputRemaps", ";".join([*remaps, str(user_remaps)] if user_remaps else remaps)
        )


def _escape_remap_path(path: str) -> str:
    return path.replace("\\", "\\\\").replace(";", "\\;").replace("=", "\\=")


def _expand_input_directories(jobs: JobSubset) -> None:
    """Replace each `data/` in TransferInput by the directory's entries, which the spool stores beside the
    other files.
    """
    if not any("/," in f"{input_list!s}," for input_list in jobs.get_attribute_column("TransferInput")):
        return
    input_list, directory = jobs.get_attribute("TransferInput"), str(jobs.get_attribute("Iwd"))
    names: list[str] = []
    for name in input_list.split(",") if isinstance(input_list, str) else ():
        if not name.endswith("/") or "://" in name:
            names.append(name)
            continue
        try:
            entries = sorted(os.listdir(os.path.join(directory, name)))
        except OSError as error:
            raise SubmitError(
                f"Failed to expand '{name}' in transfer input file list: {error.strerror}"
            ) from None
        if any("," in entry or entry != entry.strip() for entry in entries):
            raise SubmitRejectedError(
                f"{name} contains a name with a comma or surrounding whitespace, which cannot be listed"
            )
        names += [name + entry for entry in entries]
    jobs.set_attribute("TransferInput", ",".join(names) or None)

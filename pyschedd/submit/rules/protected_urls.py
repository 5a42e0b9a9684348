"""PROTECTED_URL_TRANSFER_MAPFILE: moves input URLs from TransferInput to the list of their transfer queue."""

from pyschedd.classad.cells import cell_from_text
from pyschedd.common.urls import get_url_scheme
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitRejectedError
from pyschedd_protocol.ad_frame import Cell

_KNOB = "PROTECTED_URL_TRANSFER_MAPFILE"
_LIST_PREFIX = "TransferInputFrom_"


def set_queue_lists(jobs: JobSubset) -> None:
    path = jobs.context.settings.get_text(_KNOB)
    if not path or "://" not in str(jobs.get_attribute_column("TransferInput")):
        return
    queue_by_prefix = _read_map_file(path)
    ads = [_split_input_list(cell, queue_by_prefix) for cell in jobs.get_attribute_column("TransferInput")]
    jobs.cause = _KNOB
    for name in dict.fromkeys(name for ad in ads for name in ad):
        # As in HTCondor, a later job overrides each of the first job's lists.
        default = "" if name in ads[0] and name.startswith(_LIST_PREFIX) else None
        jobs.set_attribute_column(name, [ad.get(name, default) for ad in ads])


def _split_input_list(input_list: Cell, queue_by_prefix: dict[str, str]) -> dict[str, Cell]:
    """Return the attributes that replace the TransferInput `input_list` of one job."""
    names_by_attribute: dict[str, list[str]] = {"TransferInput": []}
    for name in input_list.split(",") if isinstance(input_list, str) else ():
        url = f"{get_url_scheme(name)}://{name.partition('://')[2]}"
        prefix = max(filter(url.startswith, queue_by_prefix), key=len, default="")
        attribute = _LIST_PREFIX + queue_by_prefix[prefix] if prefix else "TransferInput"
        names_by_attribute.setdefault(attribute, []).append(name)
    if not (queue_attributes := sorted(names_by_attribute.keys() - {"TransferInput"})):
        return {"TransferInput": input_list}
    ad: dict[str, Cell] = {attribute: ",".join(names) for attribute, names in names_by_attribute.items()}
    return ad | {"TransferQueueInputList": cell_from_text("{" + ",".join(queue_attributes) + "}")}


def _read_map_file(path: str) -> dict[str, str]:
    """Return the queue of each URL prefix. A line is `SCHEME PREFIX QUEUE`, and the queue * is LOCAL."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            rows = [line.split() for line in file]
    except OSError as error:
        raise SubmitRejectedError(f"cannot read {_KNOB} {path}: {error.strerror}") from None
    queue_by_prefix: dict[str, str] = {}
    for line_number, words in enumerate(rows, 1):
        if not words or words[0].startswith("#"):
            continue
        queue = "LOCAL" if words[-1] == "*" else words[-1].upper()
        if len(words) != 3 or not (queue.isascii() and f"_{queue}".isidentifier()):
            raise SubmitRejectedError(f"{path}:{line_number}: expected SCHEME PREFIX QUEUE in {_KNOB}")
        queue_by_prefix.setdefault(f"{words[0].lower()}://{words[1]}", queue)
    return queue_by_prefix

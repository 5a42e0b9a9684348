"""FILE_TRANSFER_STATS_LOG: the result ads of local slots' plug-ins, each after a line of asterisks."""

import logging

from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import ExpressionError, Record
from pyschedd.common.rotating_log import append_log_text
from pyschedd.eventlog.history_file import format_attribute_line
from pyschedd.transfer.statistics import LOGGED_JOB, LOGGED_MANIFEST
from pyschedd_protocol.ad_frame import Cell

logger = logging.getLogger(__name__)

RESULT_ATTRIBUTES = frozenset({"InputPluginResultList", "OutputPluginResultList"})


def append_results(path: str, attributes: dict[str, Cell]) -> None:
    """Append the result lists in a run's final `attributes` to the log at `path`, unless that is empty.

    The attributes that exist only for the log are removed. A failure is logged.
    """
    job_id, manifest_name = attributes.pop(LOGGED_JOB, None), attributes.pop(LOGGED_MANIFEST, None)
    if not path:
        return
    id_parts = map(int, job_id.split(".")) if isinstance(job_id, str) else ()
    job_fields: dict[str, Cell] = dict(zip(("JobClusterId", "JobProcId"), id_parts, strict=False))
    try:
        ads = [_build_manifest_ad(manifest_name)] if manifest_name else []
        ads += [ad for name in sorted(RESULT_ATTRIBUTES) for ad in _parse_results(attributes.get(name))]
        append_log_text(path, "".join(_format_ad(ad | job_fields) for ad in ads))
    except ExpressionError as error:
        logger.warning("cannot write FILE_TRANSFER_STATS_LOG: %s", error)


def _build_manifest_ad(name: Cell) -> dict[str, Cell]:
    """HTCondor's protocol name for any transfer between the spool and a slot is "cedar"."""
    return {
        "TransferFileName": f"./{name!s}",
        "TransferProtocol": "cedar",
        "TransferType": "download",
        "TransferSuccess": True,
    }


def _format_ad(ad: dict[str, Cell]) -> str:
    return "***\n" + "".join(format_attribute_line(name, value) for name, value in ad.items())


def _parse_results(cell: Cell) -> list[dict[str, Cell]]:
    results = compile_cell(cell).evaluate({}, now=0) if isinstance(cell, bytes) else None
    items = results if isinstance(results, list) else ()
    return [dict(item.cells) for item in items if isinstance(item, Record)]

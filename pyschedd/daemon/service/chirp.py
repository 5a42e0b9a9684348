"""The Chirp commands with which a running job reads and edits its own ad, and writes to its event log."""

import errno
import logging
from dataclasses import replace

from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.constants import TRANSFORM_BODY_PREFIX
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.eventlog.events import GENERIC_TEXT, Event
from pyschedd.execute.chirp.requests import ChirpReply, ChirpRequest, is_delayed_attribute
from pyschedd.queue import edits
from pyschedd.queue.access import Caller
from pyschedd.queue.evaluation import Row
from pyschedd.queue.schema import RUN, encode_job_key
from pyschedd.queue.selection import Selector, locate_jobs
from pyschedd.queue.transaction import Transaction
from pyschedd.queue.validation import validate_attribute_name
from pyschedd.settings.settings import Settings
from pyschedd_protocol.chirp import MAX_LINE_BYTES
from pyschedd_storage import masks
from pyschedd_storage.columns import Cell
from pyschedd_storage.table import Table

logger = logging.getLogger(__name__)

_MAX_DELAYED_LENGTH = 1024
# With these, a job on another machine could reach any of its owner's files on the access point.
_PATH_ATTRIBUTES = """
    Cmd Iwd In Out Err UserLog DAGManNodesLog JobUniverse LimitDirectoryAccess X509UserProxy TransferPlugins
    TransferInput TransferOutput TransferOutputRemaps TransferExecutable OutputDirectory OutputDestination
    CheckpointDestination OAuthServicesNeeded TransferCheckpoint ManifestDir ContainerImage
    ContainerImageFullPath TransformOnEvict SpooledCmd TransferQueueInputList GlobalJobId
"""
_PATH_KEYS = frozenset(_PATH_ATTRIBUTES.lower().split())
# An eviction transform can set those attributes, and SUBMIT_* replace them when spooled output is fetched.
# The other prefixes are of further lists of input files.
_PATH_KEY_PREFIXES = (
    TRANSFORM_BODY_PREFIX.lower(),
    "submit_",
    "transferinputfrom_",
    "_x_catalog_",
    "_x_common_input_",
)


async def handle_chirp_request(schedd: Schedd, request: ChirpRequest) -> ChirpReply:
    """Serve `request` as the job's owner, without a super user's rights. A change is committed first."""
    try:
        if sum(map(len, request.arguments)) > MAX_LINE_BYTES:
            return ChirpReply(errno.EFBIG)
        job = _find_running_job(schedd.jobs, request)
        owner = schedd.user_access.get_caller_by_name(str(job.get("owner")))
        if request.command.startswith("get_"):
            cell = owner.redact_block(job.block).get_cell(
                validate_attribute_name(request.arguments[0]).lower(), job.row
            )
            return ChirpReply(text="UNDEFINED" if cell is None else cell_to_text(cell))
        with schedd.user_access.track_connection(owner) as caller:
            await schedd.writer.run_transaction(
                lambda txn: _apply_request(txn, schedd, replace(caller, is_super=False), request)
            )
    except (RefusedError, ExpressionError) as error:
        logger.info("job %s: Chirp's %s is refused: %.300r", request.job_id, request.command, str(error))
        is_invalid = not isinstance(error, RefusedError) or error.code == "invalid"
        return ChirpReply(errno.EINVAL if is_invalid else errno.EACCES)
    return ChirpReply()


def _find_running_job(jobs: Table, request: ChirpRequest) -> Row:
    for block, mask in locate_jobs(jobs, [encode_job_key(*map(int, request.job_id.split(".")))]):
        if (job := Row(block, mask.index(1))).get(RUN) == request.run:
            return job
    raise RefusedError("denied", f"run {request.run} has ended")


def _apply_request(txn: Transaction, schedd: Schedd, caller: Caller, request: ChirpRequest) -> None:
    job = _find_running_job(txn.jobs, request)
    if request.command == "ulog":
        mask = masks.from_rows([job.row], job.block.size)
        txn.log_event(Event.GENERIC, job.block, mask, {GENERIC_TEXT: request.arguments[0]})
        return
    if request.command == "constrain":
        cells = _build_constraint_cells(job, request.arguments[0])
    else:
        name, text = request.arguments
        if name.lower() in _PATH_KEYS or name.lower().startswith(_PATH_KEY_PREFIXES):
            raise RefusedError("denied", f"a job may not change its own {name}")
        if request.command == "set_job_attr_delayed":
            _check_delayed_update(schedd.settings, job, name, text)
        cells = {name: cell_from_text(text)}
    edits.edit_jobs(txn, caller, schedd.queue_config, edits.EditRequest(Selector([request.job_id]), cells))


def _build_constraint_cells(job: Row, text: str) -> dict[str, Cell]:
    """Return the attributes that add the expression `text` to the requirements of `job`."""
    cells = {"AgentRequirements": cell_from_text(text)}
    if "AgentRequirements" not in (requirements := cell_to_text(job.get("requirements"))):
        cells["Requirements"] = cell_from_text(f"({requirements}) && AgentRequirements")
    return cells


def _check_delayed_update(settings: Settings, job: Row, name: str, text: str) -> None:
    patterns = settings.get_list("CHIRP_DELAYED_UPDATE_PREFIX")
    if not is_delayed_attribute(name, patterns):
        raise RefusedError("denied", f"{name} does not match CHIRP_DELAYED_UPDATE_PREFIX")
    if len(name) + len(text) > _MAX_DELAYED_LENGTH:
        raise RefusedError("invalid", f"{name} and its value exceed {_MAX_DELAYED_LENGTH} characters")
    keys = {
        key
        for key in job.block.original_names
        if is_delayed_attribute(key, patterns) and job.get(key) is not None
    }
    if len(keys | {name.lower()}) > settings.get_integer("CHIRP_DELAYED_UPDATE_MAX_ATTRS"):
        raise RefusedError("denied", f"{name} would exceed CHIRP_DELAYED_UPDATE_MAX_ATTRS")

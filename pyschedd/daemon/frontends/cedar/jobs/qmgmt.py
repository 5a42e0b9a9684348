"""The queue management (qmgmt) protocol: a sequence of calls on one connection.

A call is its number and arguments. The reply is a non-negative result and the requested data, or a negative
result and an errno.
"""

import errno
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache

import trio

from pyschedd.classad.cells import quote, to_lowercase_keys
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.wire import format_wire_value
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, CommandContext
from pyschedd.daemon.frontends.cedar.jobs import ad_encoder, cluster_ads, submit_fast_path
from pyschedd.daemon.frontends.cedar.jobs.job_factory import ITEMS_FILE, JobFactory
from pyschedd.daemon.frontends.cedar.jobs.qmgmt_transaction import QmgmtTransaction
from pyschedd.daemon.frontends.cedar.jobs.staged_cluster import (
    CLUSTER_AD_PROC,
    MAX_CACHED_TEXT_LENGTH,
    parse_attribute_value,
)
from pyschedd.daemon.service.job_edits import EditTarget
from pyschedd.daemon.service.submission import reserve_clusters
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.file_stream import CedarFileTransfer
from pyschedd.queue.projection import get_full_ad
from pyschedd.queue.schema import encode_job_key
from pyschedd.queue.selection import Selector
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.spooled_executables import REQUEST_ATTRIBUTE, SpooledExecutables
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError
from pyschedd_storage import masks

QMGMT_READ, QMGMT_WRITE = 1111, 1112

_NEW_JOB, _SET_WITH_FLAGS, _CLOSE = 10003, 10027, 10028
_MAX_DEFERRED_MESSAGES = 200
_FAST_PATH_MIN_JOBS = 8  # in one cluster
_NO_ACK, _SHOULD_LOG, _ONLY_MY_JOBS, _QUERY_ONLY = 2, 8, 16, 32
_ERRNOS = {
    "not-found": errno.ENOENT,
    **dict.fromkeys(("denied", "disabled", "immutable", "protected", "secure"), errno.EACCES),
}
_DISABLED_USER_RESULT = -5
_LIMIT_RESULTS = {"MAX_JOBS_SUBMITTED": -2, "MAX_JOBS_PER_OWNER": -3, "MAX_JOBS_PER_SUBMISSION": -4}
_CAPABILITIES = {"LateMaterialize": True, "LateMaterializeVersion": 2, "UseJobsets": False}


async def handle_qmgmt(context: CommandContext) -> None:
    with ExitStack() as exit_stack:
        await _serve_calls(QmgmtSession(context, exit_stack), context.channel)


async def _serve_calls(session: QmgmtSession, channel: Channel) -> None:
    while True:
        message = await submit_fast_path.serve_fast_path(channel, session) if session.uses_fast_path else None
        message = message or channel.poll_message() or await channel.receive()
        call_number, session.uses_fast_path = message.read_integer(), False
        if call_number == _CLOSE:
            return
        if call_number not in _CALL_HANDLERS:
            raise ProtocolError(f"queue management has no call {call_number}")
        try:
            if awaitable := _CALL_HANDLERS[call_number](session, message):
                await awaitable
        except PyscheddError as error:
            channel.send(*_get_result_and_errno(error))


def _get_result_and_errno(error: PyscheddError) -> tuple[int, int]:
    if not isinstance(error, RefusedError):
        return -1, errno.EINVAL
    if error.code == "disabled":
        return _DISABLED_USER_RESULT, errno.EACCES
    return _LIMIT_RESULTS.get(str(error.details.get("knob")), -1), _ERRNOS.get(error.code, errno.EINVAL)


def _parse_assignment(data: bytes, is_length_prefixed: bool) -> tuple[int, str, str, int]:
    """Return the proc, text, name and flags in `data`, the part of a call after its cluster."""
    message = Message(data, is_length_prefixed)
    proc, text, name = message.read_integer(), message.read_string(), message.read_string()
    return proc, text, name, 0 if message.is_finished else message.read_byte()


# Successive submissions mostly set the same attributes.
_parse_short_assignment = lru_cache(maxsize=256)(_parse_assignment)


class QmgmtSession:
    """One qmgmt connection.

    Each public method handles a call, and a PyscheddError that it raises becomes the reply.
    """

    def __init__(self, context: CommandContext, exit_stack: ExitStack) -> None:
        """`exit_stack` is closed with the connection."""
        self.uses_fast_path = False
        self._exit_stack = exit_stack
        self._context = context
        self._encode_integer = context.channel.encoding.encode_integer
        self._is_encrypted = context.channel.is_encrypted
        self._schedd = context.schedd
        self._send = context.channel.send
        self._transaction = QmgmtTransaction(context.schedd, context.caller)
        self._deferred_messages: list[Message] = []
        self._scan: Iterator[dict[str, Cell]] = iter(())

    def _get_writable_transaction(self) -> QmgmtTransaction:
        if self._context.command != QMGMT_WRITE:
            raise RefusedError("denied", "this connection to the queue is for reading only")
        # The connection may be older than the policy.
        self._schedd.user_access.policy.require_level(
            self._context.peer, "SCHEDD", AccessLevel.WRITE, "change jobs"
        )
        return self._transaction

    # Transactions

    def begin_transaction(self, _: Message) -> None:
        self._send(0)

    def abort_transaction(self, _: Message) -> None:
        self._transaction = QmgmtTransaction(self._schedd, self._context.caller)
        self._send(0)

    async def commit_transaction(self, _: Message) -> None:
        transaction, self._transaction = (
            self._transaction,
            QmgmtTransaction(self._schedd, self._context.caller),
        )
        try:
            warnings = await transaction.commit()
        except PyscheddError as error:
            self._send(-1, _get_result_and_errno(error)[1], {"ErrorCode": 2, "ErrorReason": str(error)})
            return
        self._send(0, {"WarningReason": "|".join(f"QMGMT:0:{text}" for text in reversed(warnings)) or None})

    # Submitting

    def get_capabilities(self, _: Message) -> None:
        self._send(_CAPABILITIES)

    async def create_cluster(self, _: Message) -> None:
        try:
            transaction = self._get_writable_transaction()
            # As in HTCondor, an id is on disk only once its transaction commits.
            [number] = await reserve_clusters(self._schedd, self._context.caller, tentative=True)
            transaction.add_cluster(number)
        except RefusedError as error:
            result, code = _get_result_and_errno(error)
            self._send(result, code, {"ErrorCode": code, "ErrorReason": str(error)})
        else:
            self._send(number)

    def create_job(self, message: Message) -> None:
        proc = self._transaction.add_job(message.read_integer())
        self._send(proc)
        self.uses_fast_path = proc >= _FAST_PATH_MIN_JOBS

    def handle_fast_path_message(self, message: Message) -> bytes | None:
        """Handle only the calls that add a job, and only when they succeed.

        Return None for any other `message`.
        """
        number = message.read_integer()
        if (
            number == _SET_WITH_FLAGS
            and message.data[-1] == _NO_ACK
            and len(self._deferred_messages) < _MAX_DEFERRED_MESSAGES
        ):
            self._deferred_messages.append(message)
            return b""
        try:
            return (
                self._encode_integer(self._transaction.add_job(message.read_integer()))
                if number == _NEW_JOB
                else None
            )
        except RefusedError:
            return None

    def process_deferred_messages(self) -> None:
        for message in self._deferred_messages:
            cluster, proc, text, name = (
                message.read_integer(),
                message.read_integer(),
                message.read_string(),
                message.read_string(),
            )
            self._set_without_ack(cluster, proc, name, text)
        self._deferred_messages.clear()

    def destroy_cluster(self, message: Message) -> None:
        del self._transaction.clusters[self._transaction.get_cluster(message.read_integer()).number]
        self._send(0)

    def set_factory(self, message: Message) -> None:
        cluster, limit, _ = (
            self._transaction.get_cluster(message.read_integer()),
            message.read_integer(),
            message.read_string(),
        )
        self._transaction.charge_memory(len(message.data))
        cluster.factory = JobFactory(message.read_string(), limit)
        self._send(0)

    def receive_item_data(self, message: Message) -> None:
        cluster, _ = self._transaction.clusters.get(message.read_integer()), message.read_integer()
        if not cluster:
            raise ProtocolError("items were sent for a cluster that is not being submitted")
        text = message.read_remaining().decode(errors="surrogateescape")
        rows = text.removesuffix("\n").split("\n")
        try:
            self._transaction.charge_memory(len(text))
            cluster.item_rows = rows
        except RefusedError as error:
            self._transaction.deferred_error = error
        self._send(ITEMS_FILE, len(rows), 0)

    async def receive_executable(self, message: Message) -> None:
        """Handle copy_to_spool. The client reads no reply to the file, so the commit reports a failure."""
        number = re.match(r"cluster(\d{1,10})\.", message.read_string())
        cluster, owner = (
            self._transaction.get_cluster(int(number[1]) if number else 0),
            self._context.caller.name,
        )
        ids = range(cluster.number, cluster.number + 1)
        self._exit_stack.enter_context(self._schedd.cluster_ids.mark_spooling(ids))
        executables = SpooledExecutables(JobSpool(self._schedd.settings), owner)
        path = await trio.to_thread.run_sync(executables.prepare_upload, cluster.number)
        self._send(0)
        try:
            await CedarFileTransfer(self._context.channel, owner).receive_executable(path)
            cluster.set_attribute(CLUSTER_AD_PROC, REQUEST_ATTRIBUTE, quote(path))
        except RefusedError as error:
            self._transaction.deferred_error = error

    def receive_job_set(self, _: Message) -> None:
        """Ignore the set's ad, as the capabilities declare. JobSetName alone adds jobs to a set."""
        self._send(0)

    # Editing

    def set_attribute(self, message: Message) -> None:
        cluster, data = message.read_integer(), message.read_remaining()
        parse = _parse_short_assignment if len(data) <= MAX_CACHED_TEXT_LENGTH else _parse_assignment
        proc, text, name, flags = parse(data, self._is_encrypted)
        if flags & _NO_ACK:
            self._set_without_ack(cluster, proc, name, text, flags)
        else:
            parse_attribute_value(name, text)
            self._set_attribute_text(cluster, proc, name, text, flags)
            self._send(0)

    def _set_without_ack(self, cluster: int, proc: int, name: str, text: str, flags: int = 0) -> None:
        try:
            self._set_attribute_text(cluster, proc, name, text, flags)
        except PyscheddError as error:
            self._transaction.deferred_error = self._transaction.deferred_error or error

    def delete_attribute(self, message: Message) -> None:
        self._set_attribute_text(message.read_integer(), message.read_integer(), message.read_string(), None)
        self._send(0)

    def set_timer(self, message: Message) -> None:
        cluster, proc, name = message.read_integer(), message.read_integer(), message.read_string()
        self._set_attribute_text(
            cluster, proc, name, str(int(self._schedd.clock.now()) + message.read_integer())
        )
        self._send(0)

    def _set_attribute_text(
        self, cluster: int, proc: int, name: str, text: str | None, flags: int = 0
    ) -> None:
        self._transaction.charge_memory(len(text or name))
        if staged_cluster := self._transaction.clusters.get(cluster):
            if not flags & _QUERY_ONLY:
                staged_cluster.set_attribute(proc, name, text)
        else:
            cell = None if text is None else parse_attribute_value(name, text)
            self._get_writable_transaction().edit_job(
                cluster, proc, name, cell, bool(flags & _QUERY_ONLY), bool(flags & _SHOULD_LOG)
            )

    async def set_by_constraint(self, message: Message) -> None:
        constraint, text, name = message.read_string(), message.read_string(), message.read_string()
        flags, caller = 0 if message.is_finished else message.read_byte(), self._context.caller
        self._transaction.charge_memory(len(message.data))
        owner_filter = caller.name if flags & _ONLY_MY_JOBS and not caller.is_super else None
        target, is_dry_run = EditTarget(None, constraint or "true", owner_filter), bool(flags & _QUERY_ONLY)
        count = await trio.to_thread.run_sync(
            self._get_writable_transaction().edits.add_edit,
            target,
            name,
            parse_attribute_value(name, text),
            is_dry_run,
        )
        self._send(*([count] if count else [-1, errno.ENOENT]))

    def set_effective_owner(self, message: Message) -> None:
        if message.read_string().partition("@")[0] not in ("", self._context.caller.name):
            raise RefusedError("denied", "nobody may act as another user")
        self._send(0)

    def allow_protected_changes(self, _: Message) -> None:
        """Acknowledge the call: super users may always change protected attributes."""
        self._send(1)

    def refuse_call(self, _: Message) -> None:
        raise RefusedError("invalid", "this call is not supported")

    # Reading

    def _get_job_ad(self, message: Message) -> dict[str, Cell]:
        cluster, proc = message.read_integer(), message.read_integer()
        if cluster in self._transaction.clusters:
            ad = self._transaction.clusters[cluster].build_ad(proc)
        elif proc == CLUSTER_AD_PROC:
            ad = cluster_ads.build_cluster_ad(
                self._transaction.edits.get_jobs(), self._schedd.snapshot, cluster, self._context.caller
            )
        else:
            job_row = (
                self._transaction.edits.get_jobs().find_row(encode_job_key(cluster, proc))
                if 0 <= proc < 2**31
                else None
            )
            ad = get_full_ad(self._context.caller.redact_block(job_row[0]), job_row[1]) if job_row else None
        if ad is None:
            raise RefusedError("not-found", f"Job {cluster}.{proc} not found")
        return ad

    def _evaluate_job_attribute(self, message: Message, *value_types: type) -> int | float | str:
        ad, name = to_lowercase_keys(self._get_job_ad(message)), message.read_string().lower()
        value = evaluate_attribute(name, ad, now=self._schedd.clock.now())
        if type(value) not in value_types or not isinstance(value, int | float | str):
            raise RefusedError("invalid", f"the job has no {name} of that type")
        return value

    def get_integer(self, message: Message) -> None:
        value = self._evaluate_job_attribute(message, int, bool, float)
        if not abs(float(value)) < 2**63:
            raise RefusedError("invalid", f"{value} is no integer")
        self._send(0, int(value))

    def get_real(self, message: Message) -> None:
        self._send(0, float(self._evaluate_job_attribute(message, int, bool, float)))

    def get_string(self, message: Message) -> None:
        self._send(0, self._evaluate_job_attribute(message, str))

    def get_expression(self, message: Message) -> None:
        ad, name = to_lowercase_keys(self._get_job_ad(message)), message.read_string().lower()
        if name not in ad:
            raise RefusedError("invalid", f"the job has no {name}")
        self._send(0, format_wire_value(ad[name]))

    def get_job(self, message: Message) -> None:
        self._send(0, self._get_job_ad(message))

    def get_matching_job(self, message: Message) -> None:
        self._send_next_ad(self._iter_matching_ads(message.read_string()))

    def get_next_job(self, message: Message) -> None:
        if message.read_integer():
            self._scan = self._iter_matching_ads("" if message.is_finished else message.read_string())
        self._send_next_ad(self._scan)

    def _send_next_ad(self, ads: Iterator[dict[str, Cell]]) -> None:
        if ad := next(ads, None):
            self._send(0, ad)
        else:
            self._send(-1, 0)

    def _iter_matching_ads(self, constraint: str) -> Iterator[dict[str, Cell]]:
        caller, now = self._context.caller, self._schedd.clock.now()
        scan = Selector(constraint=constraint or None, viewer=caller).scan_blocks(
            self._transaction.edits.get_jobs(), now
        )
        visible_blocks = ((caller.redact_block(block), mask) for block, mask in scan if 1 in mask)
        return (get_full_ad(block, row) for block, mask in visible_blocks for row in masks.to_rows(mask))

    async def get_all_matching_jobs(self, message: Message) -> None:
        selector, names = (
            Selector(constraint=message.read_string() or None, viewer=self._context.caller),
            message.read_string(),
        )
        channel, now = self._context.channel, self._schedd.clock.now()
        projection, ad_prefix = (
            ad_encoder.AttributeProjection(names, now, self._context.caller),
            channel.encoding.encode_integer(0),
        )
        for block, mask in selector.scan_blocks(self._transaction.edits.get_jobs(), now):
            if 1 in mask:
                frame = projection.build_frame(block, mask)
                frame.common["ServerTime"] = int(now)
                channel.send_encoded(
                    ad_prefix + ad_prefix.join(ad_encoder.encode_ads(frame, channel.encoding)), is_last=False
                )
            await channel.flush_and_yield_if_due()
        self._send(-1, 0)


_CALL_HANDLERS: dict[int, Callable[[QmgmtSession, Message], Awaitable[None] | None]] = {
    10002: QmgmtSession.create_cluster,
    _NEW_JOB: QmgmtSession.create_job,
    10004: QmgmtSession.destroy_cluster,
    10005: QmgmtSession.refuse_call,  # destroying a job, which leaves the queue by itself
    10006: QmgmtSession.set_attribute,
    10007: QmgmtSession.commit_transaction,
    10008: QmgmtSession.get_real,
    10009: QmgmtSession.get_integer,
    10010: QmgmtSession.get_string,
    10011: QmgmtSession.get_expression,
    10012: QmgmtSession.delete_attribute,
    10013: QmgmtSession.get_next_job,
    10017: QmgmtSession.receive_executable,
    10018: QmgmtSession.get_job,
    10019: QmgmtSession.get_matching_job,
    10020: QmgmtSession.get_next_job,
    10021: QmgmtSession.set_by_constraint,
    10023: QmgmtSession.begin_transaction,
    10024: QmgmtSession.abort_transaction,
    10025: QmgmtSession.set_timer,
    10026: QmgmtSession.get_all_matching_jobs,
    _SET_WITH_FLAGS: QmgmtSession.set_attribute,
    10030: QmgmtSession.set_effective_owner,
    10031: QmgmtSession.commit_transaction,
    10032: QmgmtSession.set_by_constraint,
    10033: QmgmtSession.refuse_call,  # dirty attributes, which only the grid manager uses
    10034: QmgmtSession.refuse_call,
    10035: QmgmtSession.allow_protected_changes,
    10036: QmgmtSession.get_capabilities,
    10037: QmgmtSession.set_factory,
    10039: QmgmtSession.receive_item_data,
    10040: QmgmtSession.receive_job_set,
}

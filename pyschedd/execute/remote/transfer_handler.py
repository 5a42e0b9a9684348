"""Serves the file transfers that one run's starter requests: queues them, reports them and cancels them."""

import time
from collections.abc import Callable
from functools import partial

import trio

from pyschedd.common.errors import RunError
from pyschedd.execute.interface import (
    CheckpointFailureReport,
    EndReason,
    Report,
    TransferQueueReport,
    TransferReport,
)
from pyschedd.execute.remote.job_files import RemoteFileTransfer
from pyschedd.execute.remote.remote_syscalls import RemoteSyscallHandler
from pyschedd.execute.remote.transfer_queue import TransferTicket
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.match_sessions import MatchSession
from pyschedd.transfer.checkpoint import CheckpointUploadError
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError

_FILETRANS_UPLOAD, _FILETRANS_DOWNLOAD = 61000, 61001
_MAX_TRANSFER_COUNT = 4  # A starter makes one at a time, but we may not have seen the last ones fail yet.

# Its arguments are those of TransferTicket, from `is_output` on.
type TicketFactory = Callable[[bool, Callable[[], None], Callable[[int | None], None]], TransferTicket]


class TransferHandler:
    """The transfers of `run`. A failure that holds the job sets the outcome of `syscall_handler`.

    `on_change` is called when a transfer has to wait or has ended, with whether it failed in that way.
    """

    def __init__(
        self,
        run: int,
        syscall_handler: RemoteSyscallHandler,
        create_ticket: TicketFactory,
        send_report: Callable[[Report], None],
        on_change: Callable[[bool], None],
    ) -> None:
        self.transfer_key = str(run)  # The session alone identifies the job.
        self.is_output_incomplete = False
        self._run, self._syscall_handler, self._create_ticket = run, syscall_handler, create_ticket
        self._send_report, self._on_change = send_report, on_change
        self._scopes: dict[TransferTicket, trio.CancelScope] = {}
        self._is_closed = False

    @property
    def has_transfer(self) -> bool:
        return bool(self._scopes)

    @property
    def has_active_transfer(self) -> bool:
        return not all(ticket.is_waiting for ticket in self._scopes)

    def create_session(self, key: bytes, file_transfer: RemoteFileTransfer) -> MatchSession:
        """Return the session with `key` in which the starter reaches the files of `file_transfer`."""
        handlers = {
            _FILETRANS_UPLOAD: partial(self._handle_transfer, file_transfer, False),
            _FILETRANS_DOWNLOAD: partial(self._handle_transfer, file_transfer, True),
        }
        return MatchSession(key, handlers)

    def cancel_waiting_transfers(self) -> None:
        for ticket, scope in self._scopes.items():
            if ticket.is_waiting:
                scope.cancel()

    def close(self) -> None:
        """Cancel all transfers, and refuse later ones."""
        self._is_closed = True
        for scope in self._scopes.values():
            scope.cancel()

    async def _handle_transfer(
        self, file_transfer: RemoteFileTransfer, is_output: bool, channel: Channel, key: Message
    ) -> None:
        if key.read_string() != self.transfer_key:
            raise ProtocolError("a starter asks for the files of another job")
        if self._is_closed:
            self.is_output_incomplete |= is_output
            return
        if len(self._scopes) >= _MAX_TRANSFER_COUNT:
            raise ProtocolError(f"a starter has more than {_MAX_TRANSFER_COUNT} transfers at a time")
        ticket = self._create_ticket(
            is_output,
            partial(self._report_queued_transfer, is_output),
            partial(self._report_transfer, is_output, False),
        )
        self._scopes[ticket] = scope = trio.CancelScope()
        self.is_output_incomplete, has_failed = is_output, False
        try:
            with scope:
                await self._transfer_files(file_transfer, channel, ticket, is_output)
                self.is_output_incomplete = False
                self._report_transfer(is_output, is_finished=True)
        except CheckpointUploadError as error:
            self.is_output_incomplete, usage = False, self._syscall_handler.usage
            self._report_transfer(is_output, is_finished=True)
            usage |= error.build_attributes(file_transfer.job, usage, time.time())
            self._send_report(CheckpointFailureReport(self._run, dict(usage)))
        except RunError as error:
            handler, has_failed = self._syscall_handler, True
            handler.outcome = handler.outcome or (EndReason.FAILED, error.attributes)
        finally:
            del self._scopes[ticket]
            self._on_change(has_failed)

    async def _transfer_files(
        self, file_transfer: RemoteFileTransfer, channel: Channel, ticket: TransferTicket, is_output: bool
    ) -> None:
        try:
            if is_output:
                await file_transfer.receive_outputs(channel, self._syscall_handler.get_exit_code, ticket)
            else:
                await file_transfer.send_inputs(channel, ticket)
        finally:
            ticket.release()
            if not ticket.has_entered_queue:  # It has no files, or failed before the first.
                self._report_transfer(is_output, is_finished=False)

    def _report_queued_transfer(self, is_output: bool) -> None:
        self._send_report(TransferQueueReport(self._run, is_output))
        self._on_change(False)

    def _report_transfer(self, is_output: bool, is_finished: bool, queued_seconds: int | None = None) -> None:
        phase, direction = "Finish" if is_finished else "Start", "Output" if is_output else "Input"
        self._syscall_handler.usage[f"JobCurrent{phase}Transfer{direction}Date"] = int(time.time())
        if queued_seconds is None:
            self._send_report(TransferReport(self._run, is_output, is_finished))
        else:
            self._send_report(TransferQueueReport(self._run, is_output, queued_seconds))

"""One run on a claimed slot, from activation to its end. HTCondor uses a shadow process for this."""

import hmac
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.common.owner_thread import run_as_owner
from pyschedd.common.privileges import switch_to_user
from pyschedd.execute import dataflow
from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.execute.interface import (
    Assignment,
    ConnectionReport,
    ConnectionState,
    EndReason,
    EndReport,
    PeekError,
    Report,
)
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.remote import startd_client
from pyschedd.execute.remote.claim_manager import DEFAULT_LEASE_SECONDS, ClaimManager
from pyschedd.execute.remote.claims import Claim
from pyschedd.execute.remote.credential_calls import read_tokens
from pyschedd.execute.remote.job_files import RemoteFileTransfer
from pyschedd.execute.remote.remote_syscalls import RemoteSyscallHandler, RunOutcome, build_vacate_attributes
from pyschedd.execute.remote.starter_peek import RemoteFileReader
from pyschedd.execute.remote.transfer_handler import TransferHandler
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.session_client import NETWORK_ERRORS, format_network_error
from pyschedd.queue.flocking import find_distinct_signal_command
from pyschedd.queue.schema import encode_job_key
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.plan import TransferPlan
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.capabilities import Capability

logger = logging.getLogger(__name__)

_NOT_ACTIVATED = 1006  # VacateReasonCode
_MAX_BACKOFF_SECONDS = 30  # between attempts to reconnect
_RETRY_SECONDS = 1
_KILL_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.1
_OUTPUT_TIMEOUT_SECONDS = 2
# The shadow handles these, so the starter must not.
_WITHHELD_ATTRIBUTES = (
    "OutputDirectory",
    "UserLog",
    "DAGManNodesLog",
)


class Shadow:
    def __init__(
        self,
        claim_manager: ClaimManager,
        claim: Claim,
        run: int,
        job: JobAd,
        uid_domain: str,
        send_report: Callable[[Report], None],
        chirp_handler: ChirpHandler,
    ) -> None:
        self.end_recorded_event = trio.Event()  # The run's end is in the queue.
        self._claim_manager, self._claim, self._run, self._job, self._send_report = (
            claim_manager,
            claim,
            run,
            job,
            send_report,
        )
        self._connector = claim_manager.connector
        self._file_reader: RemoteFileReader | None = None
        self._channel: Channel | None = None
        self._file_transfer: RemoteFileTransfer | None = None
        self._wakeup_event = trio.Event()
        self._pending_pause_command: int | None = None  # SUSPEND or CONTINUE, until it is sent
        self._kill_deadline: float | None = None  # set once a stop is requested
        self._has_reconnected = self._is_being_killed = self._has_lease_expired = False
        self._is_reusable, self._has_ended, self._may_finish_transfer = True, False, True
        # The next daemon must derive the same session without stored state.
        secret = hmac.digest(claim.capability.key, f"transfer {run}".encode(), "sha256")
        self._session = Capability.create(
            f"filetrans.{claim.capability.name}.{run}", secret, startd_client.get_condor_version_number()
        )
        self._syscall_handler = RemoteSyscallHandler(
            run, job, (claim.capability, self._session), send_report, chirp_handler
        )
        create_ticket = partial(claim_manager.transfer_queue.create_ticket, job, claim.submitter)
        self._transfer_handler = TransferHandler(
            run, self._syscall_handler, create_ticket, send_report, self._on_transfer_change
        )
        self._shadow_attributes: Ad = {
            **dict.fromkeys(("ShadowIpAddr", "TransferSocket"), claim_manager.address),
            "ShadowVersion": CONDOR_VERSION,
            "UidDomain": uid_domain,
            "TransferKey": self._transfer_handler.transfer_key,
        }

    @property
    def job_key(self) -> int:
        return encode_job_key(self._job.get("ClusterId", 0), self._job.get("ProcId", 0))

    def request_stop(self, grace_seconds: float, may_finish_transfer: bool = True) -> None:
        """Kill the run after `grace_seconds`, or with `may_finish_transfer` once no transfer is active."""
        self._may_finish_transfer &= may_finish_transfer
        self._kill_deadline = min(
            trio.current_time() + grace_seconds,
            math.inf if self._kill_deadline is None else self._kill_deadline,
        )
        self._wakeup_event.set()

    def set_suspended(self, is_suspended: bool) -> None:
        self._pending_pause_command = startd_client.SUSPEND if is_suspended else startd_client.CONTINUE
        self._wakeup_event.set()

    async def peek_file(self, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Like `Executor.peek_file`. The queue shows a job as running early, so this polls for its start."""
        handler = self._syscall_handler
        while not (handler.has_started or self._has_reconnected or self._has_ended):  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)
        if self._has_ended:
            raise PeekError("the job is not running")
        self._file_reader = self._file_reader or RemoteFileReader(self._connector, self._claim, self._job)
        is_blocked = self._transfer_handler.has_transfer and not self._transfer_handler.has_active_transfer
        starter = None if is_blocked else handler.starter_address
        return await self._file_reader.read_file(starter, name, offset, limit)

    async def manage_run(self, spool: JobSpool, is_new: bool) -> None:
        """Supervise the run. The starter's exit is acknowledged only after the commit, so after a crash it
        reports to the next daemon.
        """
        try:
            end_reason, attributes = await self._supervise_run(spool, is_new)
            self._send_report(
                EndReport(
                    self._run,
                    end_reason,
                    self._build_usage_attributes() | self._syscall_handler.exit_attributes | attributes,
                )
            )
            await self.end_recorded_event.wait()
            await self._deactivate_claim(end_reason)
        finally:
            self._close_connection()

    async def _supervise_run(self, spool: JobSpool, is_new: bool) -> RunOutcome:
        try:
            self._file_transfer = file_transfer = RemoteFileTransfer(TransferPlan(self._job), spool)
            if is_new:
                await trio.to_thread.run_sync(self._prepare_job_ad, file_transfer, is_new)
            else:  # It reads no file, and after a restart there may be thousands.
                self._prepare_job_ad(file_transfer, is_new)
            may_skip = is_new and self._job.ad.get("skipifdataflow")
            if may_skip and await run_as_owner(file_transfer.owner, dataflow.should_skip_job, self._job):
                return EndReason.EXITED, {**dataflow.SKIPPED_ATTRIBUTES}
            self._claim_manager.match_sessions[self._session.name] = self._transfer_handler.create_session(
                self._session.key, file_transfer
            )
            if is_new and (failure := await self._activate_claim()):
                return failure
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_commands, nursery.cancel_scope)
                await self._serve_syscalls()
                nursery.cancel_scope.cancel()
        except RunError as error:
            return EndReason.FAILED, error.attributes
        except Exception:  # An error in one run must not end the others.
            logger.exception("lost job %s on %s", self._job.id, self._claim.name)
        finally:
            self._claim_manager.match_sessions.pop(self._session.name, None)
            self._has_ended = True
            self._transfer_handler.close()  # Its transfers must not overwrite the files of the next run.
        if (
            self._transfer_handler.is_output_incomplete
            and self._syscall_handler.outcome
            and self._syscall_handler.outcome[0] is EndReason.EXITED
        ):
            return EndReason.LOST, {}
        return self._syscall_handler.outcome or (
            EndReason.LOST if self._kill_deadline is None else EndReason.STOPPED,
            {},
        )

    def _prepare_job_ad(self, file_transfer: RemoteFileTransfer, is_new: bool) -> None:
        job, checkpoint_names, checkpoint_attributes = self._job, [], {}
        if is_new:
            _reject_unsupported_commands(job)
            if job.get("JobRunCount", 0) > 1:
                file_transfer.take_local_checkpoint()
            try:
                with switch_to_user(file_transfer.owner):
                    os.stat(job.resolve_submit_path("."))
                    read_tokens(job)  # The job is held if one is missing.
                    checkpoint_names = file_transfer.list_checkpoint_names()
                    checkpoint_attributes = file_transfer.build_checkpoint_attributes()
            except OSError as error:
                reason = f"Cannot access initial working directory {job.get('Iwd', '/')}: {error.strerror}"
                raise RunError(HoldCode.INITIAL_DIRECTORY, error.errno, reason) from None
        run_attributes: Ad = {
            "TransferIntermediate": ",".join(checkpoint_names) or None,
            "StartdSendsAlives": True,
            "ClaimId": self._claim.capability.text,  # The starter compares it before it allows condor_tail.
            **file_transfer.build_url_attributes(),
            **checkpoint_attributes,
        }
        if job.get("X509UserProxy", "") and job.get("ShouldTransferFiles", "").upper() == "IF_NEEDED":
            # The alternative is delegation, which fails in a starter of 25.7 with a recent OpenSSL.
            run_attributes["ShouldTransferFiles"] = "YES"
        self._syscall_handler.ad_overrides = (
            dict.fromkeys(_WITHHELD_ATTRIBUTES) | self._shadow_attributes | run_attributes
        )

    async def _activate_claim(self) -> RunOutcome | None:
        if self._kill_deadline is not None:
            return EndReason.STOPPED, {}
        try:
            self._channel = await startd_client.activate_claim(
                self._connector, self._claim, self._syscall_handler.build_job_ad()
            )
        except NETWORK_ERRORS as error:
            self._is_reusable = False
            reason = f"Failed to start the job on {self._claim.name}: {format_network_error(error)}"
            logger.info("job %s: %s", self._job.id, reason)
            return EndReason.STOPPED, build_vacate_attributes(reason, _NOT_ACTIVATED)
        # The starter is launched meanwhile, but can do nothing until we answer its first call.
        assignment = Assignment(self._run, self._job.original_ad, {})
        await trio.to_thread.run_sync(self._claim_manager.claim_store.save_claim, self._claim, assignment)
        return None

    async def _serve_syscalls(self) -> None:
        syscall_handler, reason = self._syscall_handler, "The schedd was restarted"
        while self._channel or await self._reconnect_to_starter(reason):
            assert self._channel
            try:
                while not syscall_handler.has_exited:
                    previous_state = syscall_handler.has_started, syscall_handler.outcome
                    await syscall_handler.handle_call(self._channel, await self._channel.receive())
                    if previous_state != (syscall_handler.has_started, syscall_handler.outcome):
                        self._wakeup_event.set()
                return
            except NETWORK_ERRORS as error:
                self._close_connection()
                # A starter that is stopped during its input transfer makes no exit call either.
                is_stopped_early = self._kill_deadline is not None and not syscall_handler.has_started
                if await self._resolve_outcome() or self._is_being_killed or is_stopped_early:
                    return
                reason = f"The connection to the starter broke: {format_network_error(error)}"

    async def _resolve_outcome(self) -> bool:
        """Return whether the run's outcome is known, though its starter is disconnected.

        A starter sends the exit status, then the final outputs, and then its exit call, which only repeats
        the status. An evicted job has no final outputs, unless its SpoolOnEvict is false.
        """
        handler, transfer = self._syscall_handler, self._file_transfer
        if not handler.outcome and handler.exit_attributes and transfer:
            with trio.move_on_after(_OUTPUT_TIMEOUT_SECONDS):  # They may be in the socket's buffer.
                while self._transfer_handler.has_transfer:  # noqa: ASYNC110 (no event per job)
                    await trio.sleep(_POLL_SECONDS)
            spools_on_evict = self._job.evaluate_cell(self._job.ad.get("spoolonevict")) in (None, True)
            if transfer.has_final_outputs and spools_on_evict and not handler.outcome:
                handler.outcome, self._is_reusable = (EndReason.EXITED, {}), False
        return handler.outcome is not None

    async def _reconnect_to_starter(self, reason: str) -> bool:
        """Try to reconnect until the job's lease expires, which is how long the starter keeps the job."""
        self._report_connection_state(ConnectionState.DISCONNECTED, reason)
        job, lease = self._job, self._get_lease_seconds()
        deadline, backoff_seconds = trio.current_time() + lease, 0.25
        while True:
            try:
                self._channel, starter = await startd_client.reconnect_to_starter(
                    self._connector, self._claim, job.ad.get("globaljobid"), self._shadow_attributes
                )
            except NETWORK_ERRORS as error:
                if await self._resolve_outcome():
                    return False
                if isinstance(error, startd_client.DeclinedError):
                    reason = f"Job not found at execution machine: {error}"
                elif self._kill_deadline is not None:
                    reason = (
                        "The job is to stop, and its machine cannot be reached: "
                        f"{format_network_error(error)}"
                    )
                elif trio.current_time() >= deadline:
                    reason = f"Job disconnected too long: JobLeaseDuration ({lease} seconds) expired"
                    self._has_lease_expired = True
                else:
                    backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)
                    await trio.sleep_until(min(trio.current_time() + backoff_seconds, deadline))
                    continue
                self._report_connection_state(ConnectionState.RECONNECT_FAILED, reason)
                return False
            self._syscall_handler.starter_address, self._has_reconnected = starter, True
            self._report_connection_state(ConnectionState.RECONNECTED, starter)
            execute_time, match_time = (
                job.get("JobCurrentStartExecutingDate", 0),
                job.get("JobCurrentStartDate", 1),
            )
            self._syscall_handler.has_started |= execute_time >= match_time
            self._wakeup_event.set()
            return True

    def _get_lease_seconds(self) -> int:
        return self._job.get("JobLeaseDuration", DEFAULT_LEASE_SECONDS)

    def _report_connection_state(self, state: ConnectionState, detail: str) -> None:
        logger.info("job %s on %s: contact is %s: %s", self._job.id, self._claim.name, state.value, detail)
        self._send_report(ConnectionReport(self._run, state, detail))

    async def _send_commands(self, syscall_scope: trio.CancelScope) -> None:
        last_command = None
        while last_command != startd_client.KILL:
            self._wakeup_event = trio.Event()
            if (command := self._get_next_command(last_command)) is None:
                has_deadline = self._kill_deadline is not None and not self._is_saving(last_command)
                with trio.move_on_at(self._kill_deadline or 0 if has_deadline else math.inf):
                    await self._wakeup_event.wait()
                continue
            self._is_being_killed = command == startd_client.KILL  # Its starter may make no exit call.
            self._syscall_handler.is_suspension_requested |= command == startd_client.SUSPEND
            try:
                is_available = await startd_client.send_claim_command(self._connector, self._claim, command)
            except NETWORK_ERRORS:
                if command == startd_client.KILL:
                    break
                await trio.sleep(_RETRY_SECONDS)
            else:
                self._is_reusable &= is_available or command < startd_client.VACATE
                last_command = command
                if self._pending_pause_command == last_command:
                    self._pending_pause_command = None
        # A starter handles no signal while it sends its output, or waits to.
        transfers, is_exit_expected = self._transfer_handler, last_command == startd_client.KILL
        if self._may_finish_transfer:
            transfers.cancel_waiting_transfers()
        else:
            is_exit_expected &= not transfers.has_transfer  # It may be blocked on a file.
            transfers.close()
        await trio.sleep(_KILL_TIMEOUT_SECONDS if is_exit_expected else _RETRY_SECONDS)
        syscall_scope.cancel()

    def _get_next_command(self, last_command: int | None) -> int | None:
        if self._kill_deadline is None:
            return (
                self._pending_pause_command
                if self._syscall_handler.has_started or self._pending_pause_command == startd_client.CONTINUE
                else None
            )
        if trio.current_time() >= self._kill_deadline and not self._is_saving(last_command):
            return startd_client.KILL
        return None if last_command == startd_client.VACATE else startd_client.VACATE

    def _is_saving(self, last_command: int | None) -> bool:
        """Return whether a transfer postpones the kill."""
        is_allowed = self._may_finish_transfer and last_command == startd_client.VACATE
        return is_allowed and self._transfer_handler.has_active_transfer

    def _on_transfer_change(self, has_failed: bool) -> None:
        if has_failed:
            self.request_stop(0)
        self._wakeup_event.set()  # The kill deadline may apply again.

    def _build_usage_attributes(self) -> Ad:
        transfer = self._file_transfer
        attributes: Ad = {
            "BytesRecvd": float(transfer.bytes_in if transfer else 0),
            "BytesSent": float(transfer.bytes_out if transfer else 0),
        }
        if transfer:
            attributes |= transfer.build_statistics_attributes()
        if transfer and transfer.core_path:
            attributes["JobCoreFileName"] = transfer.core_path
        return self._syscall_handler.usage | attributes

    async def _deactivate_claim(self, end_reason: EndReason) -> None:
        can_reuse_claim = False
        with suppress(*NETWORK_ERRORS):
            if self._channel and self._syscall_handler.has_exited:
                await self._syscall_handler.acknowledge_exit(self._channel)
            is_job_ending = end_reason in (EndReason.EXITED, EndReason.FAILED)
            can_reuse_claim = (
                is_job_ending
                and self._is_reusable
                and await startd_client.send_claim_command(self._connector, self._claim, startd_client.KILL)
            )
        if can_reuse_claim:
            self._claim_manager.offer_claim(self._claim)
        else:
            self._claim_manager.schedule_release(
                self._claim,
                may_have_job=not self._syscall_handler.has_exited,
                retry_seconds=0 if self._has_lease_expired else self._get_lease_seconds(),
            )

    def _close_connection(self) -> None:
        self._syscall_handler.streams.close()
        if self._channel:
            self._channel.stream.socket.close()
            self._channel = None


def _reject_unsupported_commands(job: JobAd) -> None:
    if command := find_distinct_signal_command(job.ad):
        details = f"a {command} other than kill_sig is not supported by this access point"
        raise job.make_error(HoldCode.CREATE_PROCESS, 0, details)

"""Handles a starter's remote system calls, and derives its run's state from them."""

import errno
import os
import pwd
from collections.abc import Callable

from pyschedd.classad.cells import override_attributes, to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines, parse_literal_lines
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.eventlog.events import Event
from pyschedd.execute import size_attributes
from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.execute.interface import EndReason, Report, StartReport, SuspensionReport, UsageReport
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.remote import chirp_calls
from pyschedd.execute.remote.credential_calls import (
    DELEGATE_PROXY_CALL,
    GET_TOKENS_CALL,
    delegate_proxy,
    send_tokens,
)
from pyschedd.execute.remote.remote_io import PUT_FILE_CALL, RemoteIoHandler
from pyschedd.network.cedar_channel import Channel
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError

_JOB_AD, _EXIT, _USER_INFO, _BEGIN_EXECUTION, _UPDATE = -63, -65, -76, -78, -81
_STARTER_AD, _LOG_EVENT, _SESSIONS, _GUIDANCE = -77, 284, 288, 305
_NOTIFICATIONS = (-82, -84, 304)  # termination, statistics, an event
_EXITED, _SHOULD_HOLD, _MISSED_DEFERRAL = (100, 103, 115), 112, 114  # a starter's exit reasons
_FIRST_VACATE_CODE = 1000  # Lower codes are reasons for a hold.
# A starter may set no attributes but these, to numbers. Chirp's go through the daemon's checks.
_USAGE_ATTRIBUTES = (
    *("RemoteUserCpu", "RemoteSysCpu", "CpusUsage", "ImageSize", "ResidentSetSize", "ProportionalSetSizeKb"),
    *("DiskUsage", "ScratchDirFileCount", "BlockReads", "BlockWrites", "BlockReadKbytes", "BlockWriteKbytes"),
    *("GPUsAverageUsage", "GPUsMemoryUsage", "NetworkIn", "NetworkOut", "IOWait"),
    *("CheckpointNumber", "JobLastCheckpointTime"),
)

RunOutcome = tuple[EndReason, Ad]


def build_vacate_attributes(reason: str, code: int) -> Ad:
    return {"VacateReason": reason, "VacateReasonCode": code, "VacateReasonSubCode": 0}


class RemoteSyscallHandler:
    """Handles the calls of one starter.

    `outcome` is set by the first call that determines how the run ends.
    """

    def __init__(
        self,
        run: int,
        job: JobAd,
        sessions: tuple[Capability, Capability],
        send_report: Callable[[Report], None],
        chirp_handler: ChirpHandler,
    ) -> None:
        self.ad_overrides: Ad = {}  # applied to the job ad that the starter receives
        self.usage: Ad = {}
        self.outcome: RunOutcome | None = None
        self.has_started = self.has_exited = False
        self.exit_attributes: Ad = {}  # how the program ended, even if the run was stopped or failed
        self.is_suspension_requested = False
        self.starter_address = ""
        self._job_state: Cell = None
        self._chirp_calls = chirp_calls.ChirpCallHandler(run, job, chirp_handler)
        self.streams = RemoteIoHandler(job)
        self._run, self._job, self._sessions, self._send_report = run, job, sessions, send_report

    def build_job_ad(self) -> Ad:
        return override_attributes(self._job.original_ad, self.ad_overrides)

    def get_exit_code(self) -> int | None:
        """The last exit that the starter has reported, negative for a signal. None if there was none."""
        signal, code = self.exit_attributes.get("ExitSignal"), self.exit_attributes.get("ExitCode")
        return -signal if isinstance(signal, int) else code if isinstance(code, int) else None

    async def handle_call(self, channel: Channel, call: Message) -> None:
        """Handle `call` and reply, except to the exit call: once `has_exited`, the starter waits for
        `acknowledge_exit`.
        """
        number = call.read_integer()
        if number == _JOB_AD:
            channel.send(0, self.build_job_ad())
        elif number == _USER_INFO:
            channel.send(0, self._build_user_ad())
        elif number == _SESSIONS:
            channel.send(
                0,
                *(
                    part
                    for session in self._sessions
                    for part in (session.name, session.policy, session.secret)
                ),
            )
        elif number == _BEGIN_EXECUTION:
            self._record_start()
            channel.send(0)
        elif number == _UPDATE:
            self._record_update(await self._read_update(call))
            self._send_report(UsageReport(self._run, dict(self.usage)))
            channel.send(0)
        elif number == _EXIT:
            self._record_exit(call.read_integer(), call.read_integer(), await self._read_update(call))
        elif number == _LOG_EVENT:
            self._record_event(event := to_lowercase_keys(parse_ad_lines(call.read_ad_lines())))
            await self._chirp_calls.record_event(event)
        elif number == _GUIDANCE:
            channel.send(0, {"Command": "CarryOn"})
        elif number == _STARTER_AD:
            self.starter_address = str(parse_literal_lines(call.read_ad_lines()).get("StarterIpAddr", ""))
            channel.send(0)
        elif number in _NOTIFICATIONS:
            channel.send(0)
        else:
            await self._handle_job_call(channel, number, call)

    async def _handle_job_call(self, channel: Channel, number: int, call: Message) -> None:
        """Handle a call for the job's attributes, credentials or files."""
        channel.codec.limit = self.streams.max_message_bytes
        if number in (chirp_calls.GET_ATTRIBUTE, chirp_calls.SET_ATTRIBUTE, chirp_calls.CONSTRAIN):
            channel.send(*await self._chirp_calls.handle_call(number, call))
        elif number == DELEGATE_PROXY_CALL:
            try:
                await delegate_proxy(self._job, channel, call)
            except RunError as error:
                self.outcome = EndReason.FAILED, error.attributes
                raise ProtocolError(str(error)) from None
        elif number == GET_TOKENS_CALL:
            await send_tokens(self._job, channel)
        elif number == PUT_FILE_CALL:
            await self.streams.receive_file(channel, call)
        else:
            channel.send(*(await self.streams.handle_call(number, call) or (-1, errno.EACCES)))

    async def _read_update(self, call: Message) -> Ad:
        """Return the ad in `call`, once its delayed Chirp updates are committed."""
        update = parse_ad_lines(call.read_ad_lines())
        await self._chirp_calls.record_delayed_updates(update)
        return update

    @staticmethod
    async def acknowledge_exit(channel: Channel) -> None:
        channel.send(0)
        await channel.flush()

    def _build_user_ad(self) -> Ad:
        if os.geteuid() != 0:
            return {"Uid": os.geteuid(), "Gid": os.getegid()}
        account = pwd.getpwnam(self._job.get("Owner", ""))
        return {"Uid": account.pw_uid, "Gid": account.pw_gid}

    def _record_start(self) -> None:
        if not self.has_started:
            self.has_started = True
            self._send_report(StartReport(self._run))

    def _record_update(self, update: Ad) -> None:
        ad = to_lowercase_keys(update)
        if isinstance(address := ad.get("starteripaddr"), str):  # A broker may have given it a new CCB id.
            self.starter_address = address
        if ad.get("jobpid"):  # The previous daemon may have missed the start.
            self._record_start()
        if type(code := ad.get("exitcode")) is int:
            self.exit_attributes = _parse_wait_status(code << 8)
        elif type(signal := ad.get("exitsignal")) is int:
            self.exit_attributes = _parse_wait_status(signal | 0x80 * (ad.get("jobcoredumped") is True))
        self._record_job_state(ad.get("jobstate"))
        self.usage |= {
            name: cell for name in _USAGE_ATTRIBUTES if type(cell := ad.get(name.lower())) in (int, float)
        }
        if not self.usage.get("ImageSize"):  # It has not been measured yet.
            self.usage.pop("ImageSize", None)
        if "ResidentSetSize" in self.usage:
            self.usage |= size_attributes.build_memory_attributes(
                self.usage["ResidentSetSize"], self.usage.get("ImageSize")
            )
        if "DiskUsage" in self.usage:
            self.usage |= size_attributes.build_size_attributes("DiskUsage", self.usage["DiskUsage"])

    def _record_job_state(self, state: Cell) -> None:
        if state != self._job_state and state in ("Running", "Suspended"):
            self._job_state = state
            if state == "Running" or not self.is_suspension_requested:
                self._send_report(SuspensionReport(self._run, is_suspended=state == "Suspended"))
            self.is_suspension_requested = False

    def _record_exit(self, status: int, reason: int, update: Ad) -> None:
        self._record_update(update)
        self.has_exited, ad = True, to_lowercase_keys(update)
        if self.outcome:
            return
        if reason in _EXITED:
            self._record_start()
            self.outcome = EndReason.EXITED, _parse_wait_status(status)
        elif reason == _MISSED_DEFERRAL:
            self._record_failure("Job missed deferred execution time", HoldCode.MISSED_DEFERRAL, 0)
        elif isinstance(code := ad.get("vacatereasoncode"), int):
            self._record_failure(str(ad.get("vacatereason")), code, ad.get("vacatereasonsubcode"))
        elif reason == _SHOULD_HOLD:
            self._record_failure(f"Error from {self._job.slot_name}: the starter wants the job held", 0, 0)
        else:
            self.outcome = EndReason.STOPPED, {}

    def _record_event(self, event: Ad) -> None:
        if (
            event.get("eventtypenumber") != Event.REMOTE_ERROR
            or not event.get("criticalerror", True)
            or self.outcome
        ):
            return
        reason = f"Error from {self._job.slot_name}: {event.get('errormsg')!s}".strip()
        if isinstance(code := event.get("holdreasoncode"), int) and code:
            self._record_failure(reason, code, event.get("holdreasonsubcode"))
        else:
            self.outcome = EndReason.LOST, {"LastRemoteError": reason}

    def _record_failure(self, reason: str, code: int, subcode: object) -> None:
        if code >= _FIRST_VACATE_CODE:
            self.outcome = EndReason.STOPPED, build_vacate_attributes(reason, code)
        else:
            subcode = subcode if isinstance(subcode, int) else 0
            self.outcome = (
                EndReason.FAILED,
                {"HoldReason": reason, "HoldReasonCode": code, "HoldReasonSubCode": subcode},
            )


def _parse_wait_status(status: int) -> Ad:
    """Return the exit attributes for a wait() `status`."""
    if signal := status & 0x7F:
        is_core_dumped = bool(status & 0x80) or None
        return {"ExitBySignal": True, "ExitCode": None, "ExitSignal": signal, "JobCoreDumped": is_core_dumped}
    return {"ExitBySignal": False, "ExitCode": status >> 8 & 0xFF, "ExitSignal": None}

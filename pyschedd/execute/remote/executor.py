"""The executor that runs jobs on the machines of one HTCondor pool."""

import time
from collections.abc import Callable

import trio

from pyschedd.classad.lazy_ad import to_lowercase_ad
from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.execute.interface import (
    Assignment,
    ConnectionReport,
    Executor,
    PeekError,
    Report,
    ReportSink,
    TransferQueueReport,
    TransferReport,
    UsageReport,
)
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.starter_options import read_options
from pyschedd.execute.remote.claim_manager import ClaimManager
from pyschedd.execute.remote.claims import Claim
from pyschedd.execute.remote.shadow import Shadow
from pyschedd.queue.evaluation import Row
from pyschedd.queue.schema import Status, encode_job_key
from pyschedd.settings.settings import Settings
from pyschedd.transfer.job_spool import JobSpool

_REPORT_BUFFER_SECONDS = 0.25


class RemoteExecutor(Executor):
    """Accepts the jobs that are matched to a claim of `claim_manager`."""

    def __init__(
        self,
        settings: Settings,
        claim_manager: ClaimManager,
        send_report: ReportSink,
    ) -> None:
        self._claim_manager = claim_manager
        self._send_report = send_report
        self._shadows: dict[int, Shadow] = {}
        self._buffered_reports: list[Report] = []
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._settings, self._options = settings, read_options(settings)
        self._claim_manager.connector.settings = settings
        self._claim_manager.transfer_queue.reconfigure(settings)

    def set_chirp_handler(self, handler: ChirpHandler) -> None:
        self._chirp_handler = handler

    async def serve(self, *, task_status: trio.TaskStatus[set[int]] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._claim_manager.nursery:
            for claim, assignment in await trio.to_thread.run_sync(
                lambda: list(self._claim_manager.claim_store.load_claims())
            ):
                self._claim_manager.register_claim(claim)
                if assignment:
                    self._start_shadow(claim, assignment, is_new=False)
                else:
                    self._claim_manager.schedule_release(claim, may_have_job=True)
            task_status.started(set(self._shadows))
            await trio.sleep_forever()

    def accepts_run(self, assignment: Assignment) -> bool:
        return self._claim_manager.matchmaker.has_claim(_get_job_key(assignment))

    def has_run(self, run: int) -> bool:
        return run in self._shadows

    def start_run(self, assignment: Assignment) -> None:
        if claim := self._claim_manager.matchmaker.take_claim(_get_job_key(assignment)):
            self._start_shadow(claim, assignment, is_new=True)

    def stop_run(self, run: int, signal: str, grace_seconds: float) -> None:
        """Stop `run`. A starter selects the signal itself, from the job's KillSig."""
        if not (shadow := self._shadows.get(run)):
            return
        job_row = self._claim_manager.writer.jobs.find_row(shadow.job_key)
        is_removed = not job_row or Row(*job_row).get("jobstatus") == Status.REMOVED
        if signal == "SIGKILL":
            shadow.request_stop(0, may_finish_transfer=False)
        else:
            shadow.request_stop(grace_seconds, may_finish_transfer=not is_removed)

    def suspend_run(self, run: int) -> None:
        if shadow := self._shadows.get(run):
            shadow.set_suspended(True)

    def resume_run(self, run: int) -> None:
        if shadow := self._shadows.get(run):
            shadow.set_suspended(False)

    def forget_run(self, run: int) -> None:
        if shadow := self._shadows.pop(run, None):
            shadow.end_recorded_event.set()

    async def shut_down(self) -> None:
        await self._claim_manager.release_all_claims()

    async def peek_file(self, run: int, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        if not (shadow := self._shadows.get(run)):
            raise PeekError("the job is not running")
        return await shadow.peek_file(name, offset, limit)

    async def prune_spool(self, is_queued: Callable[[int, int], bool]) -> None:
        """A remote run's checkpoint is in its job's spool directory, and is removed with that."""

    def _start_shadow(self, claim: Claim, assignment: Assignment, is_new: bool) -> None:
        run, settings = assignment.run, self._settings
        # The ad is copied, so that each running job does not retain a version of a queue block.
        job = JobAd({"job": dict(assignment.job.items()), "slot": {}, "options": self._options}, time.time())
        job.slot, job.slot_name = claim.slot, claim.name  # shared, since a slot's ad is large
        shadow = Shadow(
            self._claim_manager,
            claim,
            run,
            job,
            settings.get_text("UID_DOMAIN"),
            self._buffer_report,
            self._chirp_handler,
        )
        self._shadows[run] = shadow
        self._claim_manager.nursery.start_soon(shadow.manage_run, JobSpool(settings), is_new)

    def _buffer_report(self, report: Report) -> None:
        """Forward `report`. Progress reports are buffered briefly, so that a short run costs few commits."""
        self._buffered_reports.append(report)
        if not isinstance(report, TransferReport | TransferQueueReport | UsageReport | ConnectionReport):
            self._flush_reports()
        elif len(self._buffered_reports) == 1:
            self._claim_manager.nursery.start_soon(self._flush_reports_later)

    async def _flush_reports_later(self) -> None:
        await trio.sleep(_REPORT_BUFFER_SECONDS)
        self._flush_reports()

    def _flush_reports(self) -> None:
        for report in self._buffered_reports:
            self._send_report(report)
        self._buffered_reports.clear()


def _get_job_key(assignment: Assignment) -> int:
    job = to_lowercase_ad(assignment.job)
    cluster, proc = job.get("clusterid"), job.get("procid")
    assert isinstance(cluster, int) and isinstance(proc, int)
    return encode_job_key(cluster, proc)

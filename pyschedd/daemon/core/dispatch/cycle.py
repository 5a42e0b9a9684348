"""The changes of one cycle: record reports, apply the policy that is due, and start the jobs that match.

A cycle runs inside a transaction, so only one thread at a time accesses the matchmaker.
"""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import batched

from pyschedd.common.constants import HoldCode
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.dispatch.drain_progress import advance_drains
from pyschedd.daemon.core.dispatch.prefetcher import Prefetcher
from pyschedd.daemon.core.dispatch.report_recording import ReportRecorder
from pyschedd.daemon.core.dispatch.run_tracker import RunTracker
from pyschedd.daemon.core.dispatch.schedule import Schedule, Task, compute_due_time
from pyschedd.daemon.core.dispatch.start_throttle import limit_matches
from pyschedd.execute.chirp.requests import CHIRP_REQUEST_KEYS
from pyschedd.execute.interface import EndReport, Report
from pyschedd.matchmaking.interface import JobMatcher
from pyschedd.matchmaking.matchmaker import Match, Matchmaker
from pyschedd.queue import deferral, late_materialization, run_updates, unsupported
from pyschedd.queue.config import get_read_only_attributes
from pyschedd.queue.flocking import uses_remote_pool
from pyschedd.queue.policy import Policy
from pyschedd.queue.selection import get_selection_keys
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.settings import Settings

logger = logging.getLogger(__name__)

USAGE_RECORD = "usage"  # the store's record of fair share
_POLICY_PAUSE_SECONDS = 0.001  # between the batches of a long policy pass
_MAX_NOOP_ROUNDS = 20
_MIN_CLOCK_STEP_SECONDS = 1
_USAGE_DELAY_SECONDS = 1  # The cost of saving usage grows with the number of users.
# No client waits for jobs to be marked as rejected, so that write is delayed in favor of submissions.
_REJECTION_DELAY_SECONDS = 1
_REJECTION_BATCH_SIZE = 8192  # As an object, a key takes five times as much memory as in an array.
# Such a job needs a cycle at its start, or may ask the daemon for its ad before the queue shows it running.
_NO_PREFETCH_ATTRIBUTES = ("nextjobstartdelay", "deferraltime", "interactivejob", *CHIRP_REQUEST_KEYS)


class Cycle:
    """Call `apply_settings` before the first `apply_changes`.

    `matchmaker` has the slots of this machine, and `job_matcher` all slots.
    """

    def __init__(
        self,
        matchmaker: Matchmaker,
        job_matcher: JobMatcher,
        runs: RunTracker,
        prefetcher: Prefetcher,
        schedule: Schedule,
        clock: Clock,
    ) -> None:
        self._matchmaker = matchmaker
        self._job_matcher = job_matcher
        self._runs = runs
        self._prefetcher = prefetcher
        self._schedule = schedule
        self._clock = clock
        self.on_checkpoint_failure: Callable[[], None] = lambda: None
        self._is_matching = True
        self._next_start_time = -math.inf  # monotonic, from next_job_start_delay
        self._rejected_keys_by_reason: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))
        self._compensated_offset = 0.0  # the clock's offset when its last step was compensated
        self._policy_resume_key = 0  # the key at which a long policy pass resumes

    def apply_settings(self, settings: Settings, policy: Policy) -> None:
        self._has_starters = uses_remote_pool(settings)
        self._read_only_names = get_read_only_attributes(settings)
        self._max_start_delay = settings.get_integer("MAX_NEXT_JOB_START_DELAY")
        self._policy = policy
        self._recorder = ReportRecorder(policy, self._read_only_names, lambda: self.on_checkpoint_failure())
        self._policy_interval = settings.get_real("PERIODIC_EXPR_INTERVAL")
        due_time = compute_due_time(self._clock.monotonic(), self._policy_interval)
        self._schedule.due_times[Task.JOB_POLICY] = due_time
        self._schedule.due_times[Task.DURATION_LIMITS] = -math.inf  # for the jobs that already run

    def stop_matching(self) -> None:
        self._is_matching = False
        self._schedule.cancel_task(Task.MATCHING)

    def apply_changes(self, txn: Transaction, reports: list[Report]) -> None:
        schedule = self._schedule
        self._compensate_clock_step(txn)
        self._runs.update_claims(txn.now)
        change_count = len(txn.job_changes)
        with self._prefetcher.record_handovers(txn, reports):
            self._record_reports(txn, reports)
        if schedule.is_due(Task.JOB_POLICY, txn) and self._prefetcher.allows_job_changes(txn):
            schedule.run_if_due(Task.JOB_POLICY, txn, self._apply_job_policy)
        schedule.run_if_due(Task.DURATION_LIMITS, txn, self._apply_duration_limits)
        schedule.run_if_due(Task.SLOT_POLICY, txn, self._apply_slot_policy)
        if self._matchmaker.drain_registry.is_active or schedule.due_times[Task.DRAINS] < math.inf:
            schedule.due_times[Task.DRAINS] = advance_drains(txn, self._matchmaker) - schedule.clock_offset
        schedule.run_if_due(Task.REJECTIONS, txn, self._mark_rejected_jobs)
        late_materialization.materialize_jobs(txn, txn.job_changes[change_count:])
        has_matched = False
        if _complete_noop_jobs(txn):
            schedule.schedule_task(Task.MATCHING, txn.now)  # Other requests run before the next no-op jobs.
        elif self._is_matching and txn.now - schedule.clock_offset < self._next_start_time:
            schedule.due_times[Task.MATCHING] = self._next_start_time
        elif self._is_matching:
            self._match_jobs(txn)
            has_matched = txn.now - schedule.clock_offset >= self._next_start_time
        can_prefetch = partial(self._can_prefetch, txn.now) if has_matched else None
        if (revocation_time := self._prefetcher.update_chains(txn, can_prefetch)) is not None:
            schedule.schedule_task(Task.MATCHING, revocation_time)
        if reports or self._runs.uncommitted_matches:
            changed_blocks = (change.block for change in txn.job_changes[change_count:])
            schedule.schedule_task(
                Task.DURATION_LIMITS, self._policy.find_duration_deadline(txn, changed_blocks, 0)
            )
            schedule.schedule_task(Task.USAGE, txn.now + _USAGE_DELAY_SECONDS)
        schedule.run_if_due(Task.USAGE, txn, self.save_usage)

    def save_usage(self, txn: Transaction) -> float:
        txn.draft.records[USAGE_RECORD] = self._matchmaker.serialize_usage(txn.now)
        return 0

    def _compensate_clock_step(self, txn: Transaction) -> None:
        """If the calendar clock has stepped, shift the dates from which runs and claims are timed."""
        offset = self._schedule.clock_offset = self._clock.get_offset()
        step = offset - self._compensated_offset
        if abs(step) >= _MIN_CLOCK_STEP_SECONDS:
            logger.warning("the system clock has stepped by %+d s", round(step))
            self._compensated_offset = offset
            txn.advance_time(self._clock.now())  # The transaction may have begun before the step.
            self._job_matcher.shift_times(step)
            run_updates.shift_dates(txn, round(step))

    def _record_reports(self, txn: Transaction, reports: list[Report]) -> None:
        key_by_run = self._runs.job_key_by_run
        for report in reports:
            if type(report) is EndReport and report.run in key_by_run:
                self._job_matcher.release_claim(key_by_run[report.run], txn.now)
        self._recorder.record_reports(txn, reports, key_by_run)

    def _apply_job_policy(self, txn: Transaction) -> float:
        if self._has_starters:  # A real negotiator never matches a job that has missed its window.
            run_updates.reschedule_cron_jobs(txn, deferral.find_late_cron_jobs(txn.jobs, txn.now))
        self._policy_resume_key = self._policy.run_periodic_pass(txn, self._policy_resume_key)
        if not self._policy_resume_key:  # A limit may have been edited.
            self._schedule.schedule_task(Task.DURATION_LIMITS, txn.now)
        return _POLICY_PAUSE_SECONDS if self._policy_resume_key else self._policy_interval

    def _apply_duration_limits(self, txn: Transaction) -> float:
        return self._policy.apply_duration_limits(txn) - txn.now

    def _apply_slot_policy(self, txn: Transaction) -> float:
        slot_actions = dict(self._matchmaker.evaluate_slot_policy(txn.jobs, txn.now))
        preempted_keys = [key for key, action in slot_actions.items() if action == "preempt"]
        holds = {
            key: hold
            for key in preempted_keys
            if (hold := self._matchmaker.get_preemption_hold(key, txn.jobs, txn.now))
        }
        run_updates.retry_or_hold_preempted(txn, holds, self._read_only_names)
        run_updates.apply_slot_policy(
            txn, {key: action for key, action in slot_actions.items() if key not in holds}
        )
        return self._matchmaker.policy_interval or 0

    def _mark_rejected_jobs(self, txn: Transaction) -> float:
        while self._rejected_keys_by_reason:
            reason, keys = self._rejected_keys_by_reason.popitem()
            for batch in batched(keys, _REJECTION_BATCH_SIZE, strict=False):
                run_updates.record_match_rejections(txn, reason, batch)
        return 0

    def _get_hold_reason(self, match: Match, now: float) -> tuple[str, int] | None:
        return (
            match.failure
            or deferral.check_missed_deferral(match.job, now)
            or unsupported.get_hold_reason(match.job, self._has_starters)
        )

    def _can_prefetch(self, now: float, match: Match) -> bool:
        if match.key in self._runs.uncommitted_matches:  # It has a remote claim.
            return False
        return not (any(map(match.job.get, _NO_PREFETCH_ATTRIBUTES)) or self._get_hold_reason(match, now))

    def _match_jobs(self, txn: Transaction) -> None:
        schedule, result = self._schedule, self._job_matcher.match_jobs(txn.jobs.copy(), txn.now)
        self._runs.uncommitted_matches = {match.key: match for match in result.matches}
        for block, mask, reason in result.rejections:
            self._rejected_keys_by_reason[reason].extend(get_selection_keys([(block, mask)]))
            schedule.schedule_task(Task.REJECTIONS, txn.now + _REJECTION_DELAY_SECONDS)
        holds = {
            match.key: (*failure, 0)
            for match in result.matches
            if (failure := self._get_hold_reason(match, txn.now))
        }
        matches = [match for match in result.matches if match.key not in holds]
        matches, delay = limit_matches(matches, self._max_start_delay, txn.now)
        starts = {match.key: match.attributes for match in matches}
        if delay:  # The next cycle releases the claims of the other matches.
            self._next_start_time = txn.now - schedule.clock_offset + delay
        if holds := holds | result.holds:
            late_keys = [key for key, (_, code, _) in holds.items() if code == HoldCode.MISSED_DEFERRAL]
            cron_keys = set(run_updates.reschedule_cron_jobs(txn, late_keys))
            run_updates.hold_jobs(txn, {key: hold for key, hold in holds.items() if key not in cron_keys})
        if starts:
            run_updates.record_starts(txn, starts)
        policy_interval = self._matchmaker.policy_interval or 0
        schedule.schedule_task(Task.SLOT_POLICY, compute_due_time(txn.now, policy_interval))
        schedule.cancel_task(Task.MATCHING)
        if (
            next_match_time := txn.now if holds or delay else self._job_matcher.get_next_match_time()
        ) is not None:
            schedule.schedule_task(Task.MATCHING, next_match_time)


def _complete_noop_jobs(txn: Transaction) -> bool:
    """Complete no-op jobs, which may materialize more under max_idle. Return whether any may remain."""
    for _ in range(_MAX_NOOP_ROUNDS):
        if not (noops := run_updates.find_noop_jobs(txn)):
            return False
        change_count = len(txn.job_changes)
        run_updates.complete_noop_jobs(txn, noops)
        late_materialization.materialize_jobs(txn, txn.job_changes[change_count:])
    return True

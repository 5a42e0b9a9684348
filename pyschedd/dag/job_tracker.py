"""Tracks the jobs of submitted nodes, and decides from their exit codes how a node's cluster ends."""

from collections import Counter
from typing import NamedTuple

from pyschedd.dag import messages
from pyschedd.dag.graph import Tolerance
from pyschedd.dag.messages import JobState
from pyschedd.dag.node_state import NodeAttempt, NodeProgress


class ExitEffect(NamedTuple):
    """What follows from a job's exit. Unless `remove_reason` is empty, the rest of its cluster is removed."""

    has_cluster_ended: bool
    remove_reason: str = ""


class JobTracker:
    """`clusters` maps each cluster that has not ended to its node. `state_counts` counts their jobs.

    `failure_tolerance` and `removes_siblings` apply to the nodes that do not set their own.
    """

    def __init__(self, failure_tolerance: int, removes_siblings: bool) -> None:
        self.clusters: dict[int, NodeProgress] = {}
        self.state_counts: Counter[JobState] = Counter()
        self.submitted_count = self.succeeded_count = self.failed_count = 0
        self._count_without_events = 0  # submitted jobs that have no event yet
        self._default_tolerance = Tolerance(failure_tolerance)
        self._removes_siblings = removes_siblings

    @property
    def idle_count(self) -> int:
        """The number of jobs that count towards DAGMAN_MAX_JOBS_IDLE."""
        return (
            self._count_without_events + self.state_counts[JobState.IDLE] + self.state_counts[JobState.HELD]
        )

    def add_cluster(self, progress: NodeProgress, cluster: int, size: int) -> None:
        progress.attempt.cluster, progress.attempt.job_count = cluster, size
        self.submitted_count += size
        self._count_without_events += size
        if size:
            self.clusters[cluster] = progress

    def remove_cluster(self, attempt: NodeAttempt) -> None:
        if self.clusters.pop(attempt.cluster, None):
            self._count_without_events -= attempt.job_count * attempt.has_no_events
            self.state_counts.subtract(attempt.active_jobs.values())

    def undo_submission(self, attempt: NodeAttempt) -> None:
        """Stop counting the unfinished jobs of `attempt` as submitted."""
        self.submitted_count -= attempt.job_count - len(attempt.exit_codes)

    def set_job_state(self, attempt: NodeAttempt, proc: int, state: JobState | None) -> None:
        self._count_without_events -= attempt.job_count * attempt.has_no_events
        if previous_state := attempt.active_jobs.pop(proc, None):
            self.state_counts[previous_state] -= 1
        if state:
            attempt.active_jobs[proc] = state
            self.state_counts[state] += 1
        attempt.held_count += (state == JobState.HELD) - (previous_state == JobState.HELD)

    def record_exit(self, progress: NodeProgress, proc: int, code: int) -> ExitEffect:
        attempt = progress.attempt
        if proc in attempt.exit_codes:  # A job retained by leave_in_queue gets a removal event later.
            return ExitEffect(False)
        self.set_job_state(attempt, proc, None)
        attempt.exit_codes[proc] = code
        self.succeeded_count += not code
        self.failed_count += bool(code)
        have_all_ended = len(attempt.exit_codes) >= attempt.job_count
        attempt.failed_count += bool(code)
        # In a removed cluster, the jobs that max_idle left unmaterialized never have an event.
        is_truncated = code == messages.ABORTED and not attempt.active_jobs and not have_all_ended
        tolerance = progress.node.tolerance or self._default_tolerance
        max_failures = (
            attempt.job_count * tolerance.limit // 100 if tolerance.is_percentage else tolerance.limit
        )
        removes_siblings = (
            self._removes_siblings if tolerance.removes_siblings is None else tolerance.removes_siblings
        )
        reason = ""
        if not attempt.job_exit_code and (attempt.failed_count > max_failures or is_truncated):
            _record_first_failure(attempt)
            if is_truncated or (removes_siblings and not have_all_ended):
                cause = (
                    "got ULOG_JOB_ABORTED event"
                    if code == messages.ABORTED
                    else f"reached failure tolerance after {attempt.failed_count} failures"
                )
                reason = f"Node Error: DAG node {progress.node.name} ({attempt.cluster}.{proc}.0) {cause}."
        is_removed = bool(attempt.job_exit_code) and removes_siblings and not attempt.active_jobs
        return ExitEffect(have_all_ended or is_truncated or is_removed, reason)


def _record_first_failure(attempt: NodeAttempt) -> None:
    """Set the result of `attempt` from its first failed job. An exit code has precedence over a removal."""
    failures = ((proc, code) for proc, code in attempt.exit_codes.items() if code)
    proc, attempt.job_exit_code = min(failures, key=lambda failure: failure[1] == messages.ABORTED)
    attempt.error = f"Job proc ({attempt.cluster}.{proc}.0) {describe_failure(attempt.job_exit_code)}"


def describe_failure(code: int) -> str:
    """Describe the exit `code`. Return an empty string for success."""
    if not code:
        return ""
    if code == messages.ABORTED:
        return "was removed"
    return f"failed with status {code}" if code > 0 else f"failed with signal {-code}"

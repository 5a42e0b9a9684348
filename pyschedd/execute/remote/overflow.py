"""Composes local and remote matching: remote claims get the jobs that this machine cannot start."""

from collections.abc import Callable

from pyschedd.classad.ad import Ad
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.execute.remote.matchmaker import RemoteMatchmaker
from pyschedd.matchmaking.interface import JobMatcher
from pyschedd.matchmaking.matchmaker import Matchmaker, NegotiationResult
from pyschedd.queue.schema import RUN
from pyschedd.settings.settings import Settings
from pyschedd_storage.table import Table


class OverflowMatcher(JobMatcher):
    """MAX_JOBS_RUNNING limits `local` and `remote` together.

    `is_remote_run` returns whether a run that an earlier daemon started is on a remote claim.
    """

    def __init__(
        self, local: Matchmaker, remote: RemoteMatchmaker, is_remote_run: Callable[[int], bool]
    ) -> None:
        self._local = local
        self._remote = remote
        self._is_remote_run = is_remote_run

    def reconfigure(self, settings: Settings, now: float) -> None:
        self._local.reconfigure(settings, now)
        self._remote.reconfigure(settings)

    def match_jobs(self, jobs: Table, now: float) -> NegotiationResult:
        local, remote = self._local, self._remote
        local.set_max_running_jobs(remote.max_running_jobs - remote.running_count)
        result = local.match_jobs(jobs, now)
        remote.local_running_count = local.running_count
        # `jobs` still shows the jobs of the local result as idle.
        remote_result = remote.match_jobs(
            jobs, {*result.holds, *(match.key for match in result.matches)}, now
        )
        result.matches += remote_result.matches
        result.rejections += remote_result.rejections
        return result

    def get_next_match_time(self) -> float | None:
        due_times = (self._local.get_next_match_time(), self._remote.get_next_match_time())
        return min((due_time for due_time in due_times if due_time is not None), default=None)

    def shift_times(self, seconds: float) -> None:
        self._local.shift_times(seconds)
        self._remote.shift_times(seconds)

    def adopt_job(self, key: int, job: Ad, now: float) -> None:
        if isinstance(run := job.get(RUN), int) and self._is_remote_run(run):
            self._remote.adopt_job(key)
        else:
            self._local.adopt_job(key, job, now)

    def set_activity(self, key: int, activity: str, now: float) -> None:
        self._local.set_activity(key, activity, now)

    def release_claim(self, key: int, now: float) -> None:
        self._local.release_claim(key, now)
        self._remote.release_claim(key)

    def find_blocking_reason(self, key: int, job: Ad) -> str | None:
        count, max_count = (
            self._local.running_count + self._remote.running_count,
            self._remote.max_running_jobs,
        )
        if count >= max_count and job.get("jobuniverse") not in SLOTLESS_UNIVERSES:
            return f"{count} jobs are running, and MAX_JOBS_RUNNING is {max_count}"
        return self._local.find_blocking_reason(key, job)

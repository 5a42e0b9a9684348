"""The interface through which the daemon matches jobs, to local slots, remote slots or both."""

from typing import Protocol

from pyschedd.classad.ad import Ad
from pyschedd.matchmaking.matchmaker import NegotiationResult
from pyschedd.settings.settings import Settings
from pyschedd_storage.table import Table


class JobMatcher(Protocol):
    """`Matchmaker` implements and documents these methods. They run in the writer's thread."""

    def reconfigure(self, settings: Settings, now: float) -> None: ...

    def match_jobs(self, jobs: Table, now: float) -> NegotiationResult: ...

    def get_next_match_time(self) -> float | None: ...

    def shift_times(self, seconds: float) -> None: ...

    def adopt_job(self, key: int, job: Ad, now: float) -> None: ...

    def set_activity(self, key: int, activity: str, now: float) -> None: ...

    def release_claim(self, key: int, now: float) -> None: ...

    def find_blocking_reason(self, key: int, job: Ad) -> str | None: ...

"""Decides to which pools each submitter's idle jobs are offered. It reads no clock.

A level is a group of pools. The next level opens once each pool of the previous one has negotiated, has timed
out or is down, and the submitter still has idle jobs for it.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence

_NEGOTIATION_TIMEOUT_SECONDS = 10
_CLAIM_SECONDS = 1  # after a negotiation, for its matches to become running jobs


class FlockLevels:
    def __init__(self) -> None:
        # by submitter and pool: until when the pool keeps later levels closed
        self._deadlines: dict[tuple[str, str], float] = {}

    def record_negotiation(self, submitter: str, pool: str, now: float) -> None:
        if (key := (submitter, pool)) in self._deadlines:
            self._deadlines[key] = min(self._deadlines[key], now + _CLAIM_SECONDS)

    def is_offered(self, submitter: str, pool: str) -> bool:
        return (submitter, pool) in self._deadlines

    def update_offers(
        self,
        levels: Sequence[Iterable[str]],
        pools_by_submitter: Mapping[str, Collection[str]],
        down_pools: Container[str],
        now: float,
    ) -> None:
        """Open the `levels` that are due. `pools_by_submitter` has the pools in which idle jobs may run."""
        deadlines = {}
        for submitter, eligible_pools in pools_by_submitter.items():
            for level in levels:
                is_waiting = False
                for pool in filter(eligible_pools.__contains__, level):
                    key = submitter, pool
                    deadlines[key] = self._deadlines.get(key, now + _NEGOTIATION_TIMEOUT_SECONDS)
                    if pool in down_pools:
                        deadlines[key] = min(deadlines[key], now)  # Its recovery must not close later levels.
                    is_waiting |= now < deadlines[key]
                if is_waiting:
                    break
        self._deadlines = deadlines

"""Prefetches runs for slots whose jobs are short, so that such a slot never waits for a cycle.

The executor gets a *chain* of runs for the slot. It starts each when its predecessor exits, and names it in
that run's `EndReport`. A later cycle records all those starts and exits with the usual triggers. Any run that
will not start yields a `DropReport`, and its job is matched again.
"""

import contextlib
import heapq
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Container, Iterator

import trio

from pyschedd.daemon.core.dispatch.run_tracker import RunTracker
from pyschedd.execute.interface import PREFETCH_LEASE_SECONDS, DropReport, EndReason, EndReport, Report
from pyschedd.matchmaking.matchmaker import Match, Matchmaker
from pyschedd.queue import prefetch
from pyschedd.queue.evaluation import Row
from pyschedd.queue.prefetch import Chain, PrefetchedStart
from pyschedd.queue.schema import RUN
from pyschedd.queue.transaction import Transaction

_SHORT_RUN_SECONDS = 0.15  # A chain behind a longer run is revoked.
_MAX_RECENT_EXITS = 128
_REPORT_TIMEOUT_SECONDS = 1  # after the lease, for reports to arrive and be committed


class Prefetcher:
    """Prefetches nothing unless `is_enabled`. Methods that take a transaction run in the writer's thread."""

    def __init__(self, matchmaker: Matchmaker, runs: RunTracker, is_enabled: bool) -> None:
        self._matchmaker = matchmaker
        self._runs = runs
        self._is_enabled = is_enabled
        self._short_exit_times: deque[float] = deque(maxlen=_MAX_RECENT_EXITS)
        self._suspension_count = 0
        self._is_revoking = False
        self._lease_deadline = -math.inf  # monotonic. After it, the executor starts no prefetched run.
        self._has_new_runs = False
        self._runs_to_kill: list[int] = []
        self._dropped_runs: list[int] = []
        self._step_waiters = trio.lowlevel.ParkingLot()

    # In a cycle

    @contextlib.contextmanager
    def record_handovers(self, txn: Transaction, reports: list[Report]) -> Iterator[None]:
        """Record the prefetched runs that `reports` start or drop. The body must record the rest."""
        self._runs_to_kill, self._dropped_runs = [], []
        if self._is_enabled and reports:
            self._count_short_exits(reports, txn.now)
        if not prefetch.has_chains(txn.draft.records):
            yield
            return
        entry_count, change_count = len(txn.entries), len(txn.job_changes)
        generations = self._advance_chains(txn, reports)
        yield
        if generations:
            prefetch.sort_by_generation(txn, entry_count, change_count, generations)

    def _count_short_exits(self, reports: list[Report], now: float) -> None:
        recent_claims = self._matchmaker.successors.iter_recent_claims(now - _SHORT_RUN_SECONDS)
        recent_keys, successors = {claim.key for claim in recent_claims}, set()
        for report in reports:
            if type(report) is EndReport:
                successors.add(report.successor)
                if report.run in successors or self._runs.job_key_by_run.get(report.run) in recent_keys:
                    self._short_exit_times.append(now)

    def _advance_chains(self, txn: Transaction, reports: list[Report]) -> dict[int, int]:
        """Return, for each job that has started, its position among the starts in its slot, from 1."""
        chains = prefetch.load_chains(txn.draft.records)
        starts: dict[int, PrefetchedStart] = {}
        predecessor_keys: dict[int, int] = {}
        start_time = txn.now  # the earliest, so that no date that a starter reports precedes it
        for report in reports:
            if type(report) is DropReport:
                self._drop_run(txn, chains, report.run)
            elif type(report) is EndReport and (chain := chains.get(report.run)) and chain.runs:
                (run, *runs), (key, *keys) = chain.runs, chain.keys
                if report.successor != run:
                    self._drop_run(txn, chains, run)
                    continue
                starts[key], predecessor_keys[key] = PrefetchedStart(run, chain.attributes), chain.head_key
                start_time = min(start_time, report.handover_time or start_time)
                del chains[report.run]
                chains[run] = Chain(run, key, chain.attributes, runs, keys)
        prefetch.save_chains(txn, chains.values())
        commands = prefetch.record_starts(txn, starts, start_time) if starts else []
        jobs = {job.key: job for _, _, job in commands}
        self._runs_to_kill = [start.run for key, start in starts.items() if key not in jobs]
        generations: dict[int, int] = {}
        for key, predecessor_key in predecessor_keys.items():
            self._matchmaker.transfer_claim(predecessor_key, key, jobs.get(key), txn.now)
            generations[key] = generations.get(predecessor_key, 0) + 1
        return generations

    def _drop_run(self, txn: Transaction, chains: dict[int, Chain], run: int) -> None:
        """Remove `run` and its successors from `chains`."""
        for chain in chains.values():
            if run in chain.runs:
                index = chain.runs.index(run)
                prefetch.unmark_jobs(txn, chain.keys[index:])
                self._dropped_runs += chain.runs[index:]
                chains[chain.head_run] = chain._replace(runs=chain.runs[:index], keys=chain.keys[:index])

    def allows_job_changes(self, txn: Transaction) -> bool:
        """Return whether `txn` may change any idle job. If not, the chains are revoked."""
        if prefetch.has_chains(txn.draft.records) and time.monotonic() < self._lease_deadline:
            self._is_revoking = True
            return False
        return True

    def update_chains(self, txn: Transaction, can_prefetch: Callable[[Match], bool] | None) -> float | None:
        """Revoke the chains, or extend them with jobs that satisfy `can_prefetch`. None prefetches no job.

        Call this after matching. Return the time at which to call it again.
        """
        exit_times, min_time = self._short_exit_times, txn.now - _SHORT_RUN_SECONDS
        while exit_times and not min_time <= exit_times[0] <= txn.now:
            exit_times.popleft()
        chains = prefetch.load_chains(txn.draft.records)
        self._is_revoking &= bool(chains)
        if not (chains or exit_times):
            return None
        successors = self._matchmaker.successors
        claims = [
            claim for claim in successors.iter_recent_claims(min_time) if not successors.is_contested(claim)
        ]
        keys = {claim.key for claim in claims}
        if not can_prefetch or self._suspension_count:
            self._is_revoking = bool(chains)
            return None
        self._is_revoking |= not all(chain.head_key in keys for chain in chains.values())
        if self._is_revoking or not claims:
            return None
        for key in keys - {chain.head_key for chain in chains.values()}:
            if (location := txn.jobs.find_row(key)) and isinstance(run := Row(*location).get(RUN), int):
                chains[run] = Chain(run, key, {}, [], [])
        self._extend_chains(txn, list(chains.values()), can_prefetch)
        has_chains = prefetch.has_chains(txn.draft.records)
        return min(claim.start_time for claim in claims) + _SHORT_RUN_SECONDS if has_chains else None

    def _extend_chains(
        self, txn: Transaction, chains: list[Chain], can_prefetch: Callable[[Match], bool]
    ) -> None:
        """Extend the shortest of `chains`, in proportion to the rate of short runs."""
        heap = sorted((len(chain.runs), chain.head_key, index) for index, chain in enumerate(chains))
        max_count = _compute_run_target(len(self._short_exit_times)) - sum(length for length, _, _ in heap)
        starts: dict[int, PrefetchedStart] = {}
        while heap and len(starts) < max_count:
            length, head_key, index = heapq.heappop(heap)
            chain = chains[index]
            if not (match := self._matchmaker.match_successor(head_key, can_prefetch, txn.now)):
                continue
            self._runs.uncommitted_matches[match.key] = match
            if length and match.attributes != chain.attributes:
                break  # The next cycle returns the job to the idle queue.
            run, match.predecessor = txn.allocate_ids("run"), chain.runs[-1] if length else chain.head_run
            chains[index] = Chain(
                chain.head_run, head_key, match.attributes, [*chain.runs, run], [*chain.keys, match.key]
            )
            starts[match.key] = PrefetchedStart(run, match.attributes)
            heapq.heappush(heap, (length + 1, head_key, index))
        if starts:
            prefetch.save_chains(txn, chains)
            txn.run_commands += prefetch.mark_jobs(txn, starts)
            self._has_new_runs = True

    # In trio's thread

    def acknowledge_step(self) -> None:
        """Send the commands that follow from a committed cycle."""
        if self._has_new_runs:
            self._lease_deadline, self._has_new_runs = time.monotonic() + PREFETCH_LEASE_SECONDS, False
        self._runs.kill_runs(self._runs_to_kill)
        self._runs.forget_dropped_runs(self._dropped_runs)
        if self._is_revoking:
            self._runs.revoke_prefetched_runs()
        self._step_waiters.unpark_all()

    @contextlib.asynccontextmanager
    async def suspend_prefetch(
        self, has_chains: Callable[[], bool], cycle_lock: trio.StrictFIFOLock
    ) -> AsyncIterator[None]:
        """Revoke the chains, and wait until `has_chains` is false or none of their runs can start."""
        self._suspension_count += 1
        try:
            async with cycle_lock:  # A cycle may be extending the chains.
                self._runs.revoke_prefetched_runs()
            with trio.move_on_after(
                max(self._lease_deadline + _REPORT_TIMEOUT_SECONDS - time.monotonic(), 0)
            ):
                while has_chains():
                    await self._step_waiters.park()
            yield
        finally:
            self._suspension_count -= 1

    @property
    def is_suspended(self) -> bool:
        return self._suspension_count > 0


def _compute_run_target(exit_count: int) -> int:
    """Return how many runs to keep prefetched, if `exit_count` short runs have recently exited.

    A chain must outlast the next cycle, or the runs that the cycle adds are dropped. A low count
    underestimates the rate, since slots without chains wait for cycles.
    """
    return min(8 * exit_count, 2 * exit_count + 24)


def infer_recovery_reports(
    chains: list[Chain], known_runs: Container[int], lost_runs: list[int]
) -> list[Report]:
    """Return the reports that the executor of a new daemon cannot give.

    Any run behind one of `lost_runs` may have started, so it is lost too. Behind one of `known_runs`, a run
    that is not known has not started.
    """
    reports: list[Report] = []
    successors_by_head = {chain.head_run: chain.runs for chain in chains}
    for head_run in lost_runs:
        runs = [head_run, *successors_by_head.pop(head_run, ())]
        for run, successor in zip(runs, [*runs[1:], None], strict=True):
            reports.append(EndReport(run, EndReason.LOST, successor=successor))
    return reports + [
        DropReport(run) for runs in successors_by_head.values() for run in runs if run not in known_runs
    ]

"""Finds jobs in the queue and the history, and reads the state of the pool that explains them."""

from collections import Counter
from collections.abc import Awaitable, Callable

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.common.advice import AdviceBuilder
from pyschedd.common.time_slice import TimeSlicer, collect_in_slices
from pyschedd.daemon.service.diagnostics.flock_pools import SLOT_POOL, get_submitter, list_flock_pools
from pyschedd.daemon.service.diagnostics.idle_reason import PoolState
from pyschedd.daemon.service.diagnostics.job_context import (
    HISTORY,
    QUEUE,
    UNMATERIALIZED,
    JobContext,
    get_state_name,
)
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import (
    JOBS_TABLE,
    UNMATERIALIZED_TABLE,
    Status,
    count_by_status,
    get_status_mask,
    parse_id,
)
from pyschedd.queue.selection import Selector
from pyschedd_protocol.ad_frame import Ad
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

# Receives a block, the mask of its selected jobs, and where the block was found.
type BlockVisitor = Callable[[Block, Mask, str], Awaitable[None]]

# For a cluster, the job to explain is preferably one that is not making progress.
STATE_PRIORITY = (
    "held",
    "idle",
    "suspended",
    "running",
    "transferring output",
    UNMATERIALIZED,
    "removed",
    "completed",
)


class StateSummary:
    """The number of selected jobs in each state, and the first job in each."""

    def __init__(self, now: float, advice_builder: AdviceBuilder) -> None:
        self.counts: Counter[str] = Counter()
        self.first_jobs: dict[str, JobContext] = {}
        self._now = now
        self._advice_builder = advice_builder

    async def add_jobs(self, block: Block, mask: Mask, source: str) -> None:
        for status, count in enumerate(count_by_status(block, mask) if 1 in mask else ()):
            if not count:
                continue
            state = get_state_name(status, source)
            self.counts[state] += count
            row = min(
                masks.to_rows(masks.intersect_masks(mask, get_status_mask(block, (status,)))),
                key=block.keys.__getitem__,
            )
            if state not in self.first_jobs or block.keys[row] < self.first_jobs[state].key:
                self.first_jobs[state] = JobContext(
                    block.select_row(row), source, self._now, self._advice_builder
                )


class JobScan:
    """Reads the jobs of one snapshot, as `caller` may see them."""

    def __init__(self, schedd: Schedd, caller: Caller, advice_builder: AdviceBuilder) -> None:
        self.snapshot, self.now = schedd.snapshot, schedd.clock.now()
        self._store = schedd.store
        self._caller = caller
        self._advice_builder = advice_builder
        self._time_slicer = TimeSlicer()

    async def find_jobs(self, job_id: str) -> StateSummary:
        """Return the summary of the job or cluster `job_id`."""
        selector, summary = (
            Selector([job_id], viewer=self._caller),
            StateSummary(self.now, self._advice_builder),
        )
        await self.scan_queue(selector, summary.add_jobs)
        is_one_job = parse_id(job_id)[1] is not None
        await self.scan_history(selector, summary.add_jobs, lambda: is_one_job and bool(summary.counts))
        return summary

    async def scan_queue(self, selector: Selector, visit: BlockVisitor) -> None:
        for table, source in ((JOBS_TABLE, QUEUE), (UNMATERIALIZED_TABLE, UNMATERIALIZED)):
            for block, mask in selector.scan_blocks(self.snapshot.tables[table], self.now):
                if 1 in mask:
                    await visit(self._caller.redact_block(block), mask, source)
                await self._time_slicer.yield_if_due()

    async def scan_history(
        self, selector: Selector, visit: BlockVisitor, is_done: Callable[[], bool] = lambda: False
    ) -> None:
        """Visit the history, newest first, until `is_done`. `visit` must not block: a reader is open."""
        archive = self.snapshot.archive
        for index, entry in reversed(list(enumerate(archive.entries))):
            if is_done():
                return
            if selector.overlaps_key_range(entry.min_key, entry.max_key):
                with self._store.open_archived_block(archive, index) as block:
                    if block and 1 in (mask := selector.filter_mask(block, block.make_full_mask(), self.now)):
                        await visit(self._caller.redact_block(block), mask, HISTORY)
                await self._time_slicer.yield_if_due()


async def read_slots(schedd: Schedd) -> list[Ad]:
    """Return this pool's slots, and then those of the pools in FLOCK_TO, which have SLOT_POOL.

    Dynamic slots, which no idle job can match, are omitted.
    """
    ads = await schedd.get_ads("slot", includes_dynamic_slots=False)
    slots = await collect_in_slices(map(to_lowercase_keys, ads))
    if diagnostics := schedd.components.flock_diagnostics:
        for pool, ads in (await diagnostics.query_slot_ads(schedd.settings)).items():
            slots += await collect_in_slices(to_lowercase_keys(ad) | {SLOT_POOL: pool} for ad in ads)
    return slots


async def get_pool_state(schedd: Schedd, job: JobContext, slots: list[Ad]) -> PoolState:
    if job.source != QUEUE or job.status is not Status.IDLE:
        return PoolState(schedd.settings, slots, None)
    blocking_reason = await schedd.writer.run_transaction(
        lambda txn: schedd.components.job_matcher.find_blocking_reason(job.key, job.ad)
    )
    flock_pools = list_flock_pools(job, schedd.queue_config.flocking, schedd.components.flock_diagnostics)
    usable_pools = {None, *(pool.name for pool in flock_pools if pool.is_usable)}
    slots = [slot for slot in slots if slot.get(SLOT_POOL) in usable_pools]
    transfer_queue = schedd.components.transfer_queue
    match_limit = transfer_queue.find_match_limit(get_submitter(job)) if transfer_queue else ""
    return PoolState(schedd.settings, slots, blocking_reason, flock_pools, match_limit)

"""Counts each submitter's jobs as each pool sees them."""

from collections import Counter, defaultdict
from collections.abc import Collection

from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.queue.flocking import FLOCK_ATTRIBUTES, HOME_POOL, FlockConfig
from pyschedd.queue.job_counts import Grouping
from pyschedd.queue.schema import ACTIVE, SUBMITTER_EXPRESSION, Status
from pyschedd_protocol.ad_frame import Ad
from pyschedd_storage.table import Table


class PoolJobCounts:
    """The counts of `jobs`, by submitter and pool. An idle job counts in each of `pools` where it may run."""

    def __init__(self, jobs: Table, config: FlockConfig, pools: Collection[str], now: float) -> None:
        self.jobs, self.config = jobs, config
        self.idle_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._running_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        grouping = Grouping([SUBMITTER_EXPRESSION, "JobUniverse", "RemotePool", *FLOCK_ATTRIBUTES], now)
        for block in jobs.blocks:
            grouping.add_block(block, block.make_full_mask())
        for group in grouping.get_groups():
            submitter, universe, remote_pool, *values = group.values
            if universe in SLOTLESS_UNIVERSES:
                continue
            running_count = sum(group.counts[status] for status in ACTIVE)
            self._running_counts[str(submitter)][str(remote_pool or HOME_POOL)] += running_count
            job = dict(zip(FLOCK_ATTRIBUTES, values, strict=True))
            for pool in pools if group.counts[Status.IDLE] else ():
                if not config.find_exclusion_reason(job, pool):
                    self.idle_counts[str(submitter)][pool] += group.counts[Status.IDLE]

    def build_submitter_attributes(self, submitter: str, pool: str, is_offered: bool) -> Ad:
        """Return the counts of the ad for `pool`, which sees idle jobs only if they are offered to it."""
        running_counts = self._running_counts[submitter]
        return {
            "IdleJobs": self.idle_counts[submitter][pool] if is_offered else 0,
            "RunningJobs": running_counts[pool],
            "FlockedJobs": running_counts.total() - running_counts[pool],
        }

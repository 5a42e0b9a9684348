"""Builds the schedd ad and the submitter ads."""

from collections import Counter

from pyschedd.classad.cells import cell_from_text
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.constants import LOCAL, SCHEDULER
from pyschedd.common.time_slice import collect_in_slices
from pyschedd.queue.config import get_schedd_name
from pyschedd.queue.job_counts import Group, Grouping, StatusCounts, count_jobs, sum_counts
from pyschedd.queue.schema import ACTIVE, SUBMITTER_EXPRESSION, Status
from pyschedd.settings.condor_platform import format_condor_platform
from pyschedd.settings.settings import Settings
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.table import Table

# Jobs of these universes use no slot, and are counted separately.
_SLOTLESS_UNIVERSE_NAMES: dict[Cell, str] = {SCHEDULER: "Scheduler", LOCAL: "Local"}


class DaemonAdBuilder:
    def __init__(self, settings: Settings) -> None:
        self.name = get_schedd_name(settings)
        self.host = settings.get_text("FULL_HOSTNAME")
        self._max_running_jobs = settings.get_integer("MAX_JOBS_RUNNING")
        self._platform = format_condor_platform(settings)
        self._custom_attributes: dict[str, Cell] = {}
        for name in (*settings.get_list("SCHEDD_ATTRS"), *settings.get_list("SCHEDD_EXPRS")):
            if (cell := settings.get_parsed(name, cell_from_text)) is not None:
                self._custom_attributes[name] = cell

    def build_location_ad(self, address: str, now: float) -> dict[str, Cell]:
        """Return the attributes of the schedd ad that need no job counts."""
        return {
            **self._custom_attributes,
            **self._build_common_attributes(address, now),
            "MyType": "Scheduler",
            "Name": self.name,
        }

    def build_schedd_ad(self, jobs: Table, address: str, start_time: float, now: float) -> dict[str, Cell]:
        counts_by_submitter = _count_jobs_by_submitter(jobs)
        counts, count_attributes = (
            count_jobs(jobs),
            _build_count_attributes(list(counts_by_submitter.values())),
        )
        return {
            **self.build_location_ad(address, now),
            "DaemonStartTime": int(start_time),
            "MaxJobsRunning": self._max_running_jobs,
            "NumUsers": len(counts_by_submitter),
            "TotalJobAds": sum(counts),
            "TotalRemovedJobs": counts[Status.REMOVED],
            "TotalFlockedJobs": _count_flocked_jobs(jobs, now).total(),
            "ShadowsRunning": count_attributes["RunningJobs"],
            **{f"Total{name}": count for name, count in count_attributes.items()},
        }

    def build_submitter_ads(self, jobs: Table, address: str, now: float) -> list[dict[str, Cell]]:
        common = {
            **self._build_common_attributes(address, now),
            "MyType": "Submitter",
            "ScheddName": self.name,
        }
        flocked_counts = _count_flocked_jobs(jobs, now)
        return [
            {
                **common,
                "Name": name,
                "FlockedJobs": flocked_counts[name],
                **_build_count_attributes([counts_by_universe]),
            }
            for name, counts_by_universe in sorted(_count_jobs_by_submitter(jobs).items())
        ]

    def _build_common_attributes(self, address: str, now: float) -> dict[str, Cell]:
        return {
            "Machine": self.host,
            "MyAddress": address,
            "ScheddIpAddr": address,
            "CondorVersion": CONDOR_VERSION,
            "CondorPlatform": self._platform,
            "MyCurrentTime": int(now),
            "LastHeardFrom": int(now),
        }


async def precompute_job_counts(jobs: Table) -> None:
    """Count the new blocks of `jobs` in time slices, so that building an ad only adds up cached counts."""
    await collect_in_slices(block.compute_cached(_group_by_submitter) for block in jobs.blocks)


def _group_by_submitter(block: Block) -> list[Group]:
    grouping = Grouping([SUBMITTER_EXPRESSION, "JobUniverse"], now=0)
    grouping.add_block(block, block.make_full_mask())
    return grouping.get_groups()


def _count_jobs_by_submitter(jobs: Table) -> dict[str, dict[Cell, StatusCounts]]:
    """Return the counts of `jobs` by submitter and universe."""
    block_counts: dict[str, dict[Cell, list[StatusCounts]]] = {}
    for block in jobs.blocks:
        for group in block.compute_cached(_group_by_submitter):
            submitter, universe = group.values
            block_counts.setdefault(str(submitter), {}).setdefault(universe, []).append(group.counts)
    return {
        submitter: {universe: sum_counts(counts) for universe, counts in by_universe.items()}
        for submitter, by_universe in block_counts.items()
    }


def _count_flocked_jobs(jobs: Table, now: float) -> Counter[str]:
    """Return the number of `jobs` that run in a pool of FLOCK_TO, by submitter."""
    grouping = Grouping([SUBMITTER_EXPRESSION], now)
    for block in jobs.blocks:
        if block.has_attribute("remotepool") and 1 in (
            mask := block.get_column("remotepool").find_present_rows()
        ):
            grouping.add_block(block, mask)
    return Counter(
        {
            str(group.values[0]): sum(group.counts[status] for status in ACTIVE)
            for group in grouping.get_groups()
        }
    )


def _build_count_attributes(submitters: list[dict[Cell, StatusCounts]]) -> dict[str, Cell]:
    pairs = [pair for by_universe in submitters for pair in by_universe.items()]
    attributes: dict[str, Cell] = {"HeldJobs": sum_counts(counts for _, counts in pairs)[Status.HELD]}
    for prefix in ("", *_SLOTLESS_UNIVERSE_NAMES.values()):
        counts = sum_counts(
            counts for universe, counts in pairs if _SLOTLESS_UNIVERSE_NAMES.get(universe, "") == prefix
        )
        attributes[f"{prefix}JobsIdle" if prefix else "IdleJobs"] = counts[Status.IDLE]
        attributes[f"{prefix}JobsRunning" if prefix else "RunningJobs"] = sum(
            counts[status] for status in ACTIVE
        )
    return attributes

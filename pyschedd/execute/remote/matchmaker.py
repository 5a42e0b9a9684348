"""Matches jobs to the claims that a negotiator has granted.

All methods run in the writer's thread, except that `offer_claim`, `has_claim` and `take_claim` may be
called from any thread.
"""

import logging
import resource
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.execute.remote.claims import Claim
from pyschedd.execute.remote.resource_requests import IdleJobGrouper, JobGroup, RemoteAutocluster
from pyschedd.matchmaking import substitution
from pyschedd.matchmaking.allocation import ResourceAllocator
from pyschedd.matchmaking.matchmaker import Match, NegotiationResult
from pyschedd.queue.flocking import FlockConfig
from pyschedd.queue.projection import get_full_ad
from pyschedd.queue.secret_attributes import get_private_attributes
from pyschedd.settings.literals import split_list
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

logger = logging.getLogger(__name__)

_JOB_DESCRIPTOR_RATIO = 0.75  # The other descriptors are for transfers, clients and logs.
_LINGER_SECONDS = 2  # An idle claim waits this long for a job, such as a DAG's next node.
# While a startd takes longer than this to grant a claim, other pools are asked for a slot too.
_RESERVATION_SECONDS = 2
_PREPARATION_SECONDS = 300  # A deferred job gets its slot this early, and its starter waits.
_PRIVATE_PREFIX = "_condor_"  # Attributes with this prefix are internal to the daemons.


class ResourceRequest(NamedTuple):
    autocluster: RemoteAutocluster
    key: int  # of the first job
    size: int


class ClaimRequest(NamedTuple):
    """A job for which to claim a slot."""

    key: int
    job: Ad
    autocluster: RemoteAutocluster


class _Reservation(NamedTuple):
    pool: str
    deadline: float  # after which it applies only to `pool`


class RemoteMatchmaker:
    """Matches jobs to the claims of all pools. With `has_local_slots`, this machine runs jobs too."""

    on_claim_unused: Callable[[Claim], None]

    def __init__(self, settings: Settings, has_local_slots: bool) -> None:
        self.local_running_count = 0  # These jobs count towards MAX_JOBS_RUNNING too.
        # A deferred job that got a remote slot early would never get a local one.
        self._job_grouper = IdleJobGrouper(0 if has_local_slots else _PREPARATION_SECONDS)
        self._offered_claims: deque[Claim] = deque()
        self._idle_claim_deadlines: dict[Claim, float] = {}
        self._matched_claims: dict[int, Claim] = {}  # until the executor takes them
        self._remote_running_keys: set[int] = set()
        self._reservations: dict[int, _Reservation] = {}  # by the key of a job whose slot is being claimed
        self._rejection_reasons: dict[RemoteAutocluster, str] = {}
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self.max_running_jobs = _get_max_running_jobs(settings)
        self._flock_config = FlockConfig(settings)
        self._allocator = ResourceAllocator(settings)
        self._private_attributes = get_private_attributes(settings)

    @property
    def running_count(self) -> int:
        return len(self._remote_running_keys)

    def offer_claim(self, claim: Claim) -> None:
        self._offered_claims.append(claim)

    def has_claim(self, key: int) -> bool:
        return key in self._matched_claims

    def take_claim(self, key: int) -> Claim | None:
        return self._matched_claims.pop(key, None)

    def match_jobs(self, jobs: Table, excluded_keys: Container[int], now: float) -> NegotiationResult:
        """Assign the idle claims to the jobs in `jobs` whose keys are not in `excluded_keys`."""
        matches = []
        while self._offered_claims:
            self._idle_claim_deadlines[self._offered_claims.popleft()] = now + _LINGER_SECONDS
        groups = (
            self._job_grouper.get_groups(jobs, now)
            if self._idle_claim_deadlines or self._rejection_reasons
            else []
        )
        for claim, deadline in list(self._idle_claim_deadlines.items()):
            self.cancel_reservation(claim.reserved_job_key or 0)
            if (key := self._find_job_for_claim(claim, groups, excluded_keys, now)) is not None:
                matches.append(self._assign_claim(claim, key, jobs, now))
            elif deadline <= now:
                self.on_claim_unused(claim)
            else:
                continue
            del self._idle_claim_deadlines[claim]
        return NegotiationResult(matches, list(self._take_rejections(groups)))

    def get_next_match_time(self) -> float | None:
        return min(self._idle_claim_deadlines.values(), default=None)

    def shift_times(self, seconds: float) -> None:
        self._idle_claim_deadlines = {
            claim: until + seconds for claim, until in self._idle_claim_deadlines.items()
        }

    def release_claim(self, key: int) -> None:
        self._remote_running_keys.discard(key)
        if claim := self.take_claim(key):  # The run never began.
            self.offer_claim(claim)

    def adopt_job(self, key: int) -> None:
        self._remote_running_keys.add(key)

    def build_resource_requests(
        self, jobs: Table, pool: str, submitter: str, significant_names: Iterable[str], now: float
    ) -> list[ResourceRequest]:
        """Return the requests of `submitter` for the negotiator of `pool`."""
        self._job_grouper.add_significant_attributes(significant_names)
        requests: list[ResourceRequest] = []
        index_by_autocluster: dict[RemoteAutocluster, int] = {}
        reserved_keys = self._get_reserved_keys(pool, now)
        remaining_count = self._get_remaining_capacity() - len(reserved_keys)
        for group in _filter_groups(
            self._job_grouper.get_groups(jobs, now),
            lambda autocluster: autocluster.submitter == submitter and self._may_run_in(autocluster, pool),
        ):
            if remaining_count > 0 and (
                keys := list(islice(self._iter_keys(group, reserved_keys), remaining_count))
            ):
                remaining_count -= len(keys)
                if (index := index_by_autocluster.setdefault(group.autocluster, len(requests))) == len(
                    requests
                ):
                    requests.append(ResourceRequest(group.autocluster, keys[0], 0))
                requests[index] = requests[index]._replace(size=requests[index].size + len(keys))
        return requests

    def reserve_job(
        self, jobs: Table, pool: str, predicate: Callable[[RemoteAutocluster], bool], now: float
    ) -> ClaimRequest | None:
        """Reserve for `pool` the first job whose autocluster satisfies `predicate`, until its claim is
        offered or `cancel_reservation`.
        """
        reserved_keys = self._get_reserved_keys(pool, now)
        if self._get_remaining_capacity() <= len(reserved_keys):
            return None
        for group in _filter_groups(
            self._job_grouper.get_groups(jobs, now),
            lambda autocluster: predicate(autocluster) and self._may_run_in(autocluster, pool),
        ):
            for key in self._iter_keys(group, reserved_keys):
                self._reservations[key] = _Reservation(pool, now + _RESERVATION_SECONDS)
                return ClaimRequest(key, _get_job_ad(jobs, key), group.autocluster)
        return None

    def cancel_reservation(self, key: int) -> None:
        self._reservations.pop(key, None)

    def record_rejection(self, autocluster: RemoteAutocluster, reason: str) -> None:
        self._rejection_reasons[autocluster] = reason

    def _get_remaining_capacity(self) -> int:
        return self.max_running_jobs - self.running_count - self.local_running_count

    def _may_run_in(self, autocluster: RemoteAutocluster, pool: str) -> bool:
        return not self._flock_config.find_exclusion_reason(dict(autocluster.attributes), pool)

    def _get_reserved_keys(self, pool: str, now: float) -> set[int]:
        return {
            key
            for key, reservation in self._reservations.items()
            if reservation.pool == pool or now < reservation.deadline
        }

    def _iter_keys(self, group: JobGroup, excluded_keys: Container[int]) -> Iterator[int]:
        """Yield the keys of `group` that have no claim and are not in `excluded_keys`."""
        unmatched_keys = filterfalse(self._remote_running_keys.__contains__, group.keys)
        return filterfalse(excluded_keys.__contains__, unmatched_keys)

    def _find_job_for_claim(
        self, claim: Claim, groups: list[JobGroup], excluded_keys: Container[int], now: float
    ) -> int | None:
        """Return the key of a job for `claim`.

        The startd has already accepted the autocluster of the reserved job.
        """
        accepted_autoclusters = (
            [group.autocluster for group in groups if group.has_key(claim.reserved_job_key)]
            if claim.reserved_job_key
            else []
        )

        def may_use_claim(autocluster: RemoteAutocluster) -> bool:
            is_allowed = (autocluster.submitter, autocluster.limits) == (claim.submitter, claim.limits)
            return (
                is_allowed
                and self._may_run_in(autocluster, claim.pool)
                and (autocluster in accepted_autoclusters or autocluster.matches_slot(claim.slot, now))
            )

        keys = (
            key
            for group in _filter_groups(groups, may_use_claim)
            for key in self._iter_keys(group, excluded_keys)
        )
        return next(keys, None) if self._get_remaining_capacity() > 0 else None

    def _assign_claim(self, claim: Claim, key: int, jobs: Table, now: float) -> Match:
        claim.reserved_job_key = None
        self._matched_claims[key] = claim
        self._remote_running_keys.add(key)
        original_case_ad = _get_job_ad(jobs, key)
        job = to_lowercase_keys(original_case_ad)
        attributes = _build_match_attributes(self._allocator, claim, job, now)
        match = Match(key, job, claim.slot, attributes, dict.fromkeys(_get_private_names(jobs, key)))
        if names := substitution.find_macro_attributes(job, job):
            original_names = {name.lower(): name for name in original_case_ad if name.lower() in names}
            match.expand_macros(original_names, claim.slot, now, self._private_attributes)
        return match

    def _take_rejections(self, groups: list[JobGroup]) -> Iterator[tuple[Block, Mask, str]]:
        reasons, self._rejection_reasons = self._rejection_reasons, {}
        for group in groups if reasons else ():
            if reason := reasons.get(group.autocluster):
                group_mask = bytes(map(set(group.keys).__contains__, group.block.keys))
                recorded_mask = group.block.get_column("lastrejmatchreason").find_matching_rows(
                    {reason}.__contains__
                )
                if 1 in (mask := masks.subtract_mask(group_mask, recorded_mask)):
                    yield group.block, mask, reason


def _get_max_running_jobs(settings: Settings) -> int:
    """Return MAX_JOBS_RUNNING, or fewer if the daemon cannot hold a connection to that many starters."""
    configured_count = settings.get_integer("MAX_JOBS_RUNNING")
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if (max_count := int(descriptor_limit * _JOB_DESCRIPTOR_RATIO)) < configured_count:
        logger.warning(
            "MAX_JOBS_RUNNING is reduced from %d to %d, because the hard limit on open files "
            "(ulimit -Hn, LimitNOFILE) is %d",
            configured_count,
            max_count,
            descriptor_limit,
        )
    return min(configured_count, max_count)


def _filter_groups(
    groups: list[JobGroup], predicate: Callable[[RemoteAutocluster], bool]
) -> Iterator[JobGroup]:
    excluded_autoclusters: set[RemoteAutocluster] = set()
    for group in groups:
        if group.autocluster not in excluded_autoclusters and predicate(group.autocluster):
            yield group
        else:
            excluded_autoclusters.add(group.autocluster)


def _get_job_ad(jobs: Table, key: int) -> Ad:
    job_row = jobs.find_row(key)
    assert job_row, "an idle job must be in the table"
    return {
        name: cell
        for name, cell in get_full_ad(*job_row).items()
        if not name.lower().startswith(_PRIVATE_PREFIX)
    }


def _get_private_names(jobs: Table, key: int) -> list[str]:
    blocks = (block for block, _, _ in jobs.iter_key_range(key, key + 1))
    return [name for block in blocks for name in block.original_names if name.startswith(_PRIVATE_PREFIX)]


def _build_match_attributes(allocator: ResourceAllocator, claim: Claim, job: Ad, now: float) -> Ad:
    slot = claim.slot
    attributes: Ad = {
        "RemoteHost": slot.get("name"),
        "RemotePool": claim.pool or None,
        "RemoteSlotID": slot.get("slotid"),
        "StartdIpAddr": slot.get("myaddress"),
    }
    for name in split_list(str(slot.get("machineresources") or "Cpus Memory Disk")):
        if name != "Swap" and name.isidentifier():
            attributes[f"{name}Provisioned"] = slot.get(name.lower())
            if devices := slot.get(f"assigned{name.lower()}"):
                attributes[f"Assigned{name}"] = devices
    return attributes | allocator.build_machine_history(job, slot, now)

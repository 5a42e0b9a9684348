"""Partitions jobs by the cause of their state, a block at a time."""

import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.daemon.service.diagnostics.idle_reason import select_drained_slots
from pyschedd.daemon.service.diagnostics.job_context import UNMATERIALIZED, get_state_name
from pyschedd.daemon.service.diagnostics.job_lookup import read_slots
from pyschedd.daemon.service.diagnostics.match_failures import MismatchFinder
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.schema import PAUSED, RUN, Status, count_by_status, get_status_mask
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

PLACEHOLDER = "\0"
# A quoted text; a path up to a colon, which may contain blanks; or a word with a digit, slash or extension.
# A quoted policy expression is not a file name.
# The leading blank and the lookahead make the search faster.
_VARIABLE_PATTERN = re.compile(
    r" (?![a-zA-Z]++ )(?:"
    r"""(?<!expression )(?:'[^']*+'|"[^"]*+")|/[^:'"()]*+(?=: )|[^\s\d/.]*+(?:[\d/]|\.[\w/])\S*+)"""
)
_PLACEHOLDER_RUN = re.compile(f"{PLACEHOLDER}{{2,}}")
# status -> (the attribute with its reason, the other attributes that distinguish its causes)
_CAUSE_ATTRIBUTES = {
    Status.HELD: ("holdreason", ("holdreasoncode",)),
    Status.REMOVED: ("removereason", ()),
    Status.SUSPENDED: ("suspendreason", ()),
    Status.COMPLETED: ("", ("exitbysignal", "exitcode", "exitsignal", "jobsuccessexitcode")),
}
# cause -> its condition, in the order that `explain_idle_job` tests them
IDLE_CONDITIONS = {"cool-down": "JobCoolDownExpiration > time()", "deferred": "DeferralTime > time()"}
# The attributes on which a job's limits depend
_LIMIT_ATTRIBUTES = (
    *("jobuniverse", "user", "accountinggroup", "niceuser", "requestcpus"),
    *("concurrencylimits", "concurrencylimitsexpr"),
)


# What the jobs of a group share: (state, normalized reason, other details)
type Cause = tuple[str, str, Hashable]


def normalize_reason(reason: Cell) -> str:
    """Return `reason` with PLACEHOLDER for each run of file names and numbers."""
    if not isinstance(reason, str):
        return ""
    # The long preamble of a transfer failure is the same for many jobs, so it is cached separately.
    preamble, _, details = reason.rpartition(" Details: ")
    return _replace_variables(preamble) + _replace_variables(details)


@lru_cache(maxsize=1024)
def _replace_variables(text: str) -> str:
    text = _VARIABLE_PATTERN.sub(PLACEHOLDER, f" {text}")
    return _PLACEHOLDER_RUN.sub(PLACEHOLDER, text) if PLACEHOLDER * 2 in text else text


class GroupKeys:
    """The keys of the jobs with one cause. Sorting a million would block the event loop, so it is avoided."""

    def __init__(self) -> None:
        self._keys = array("Q")
        self._is_sorted = True
        self.min_key = 0

    def __len__(self) -> int:
        return len(self._keys)

    def add_keys(self, keys: Iterable[int]) -> None:
        if sorted_keys := sorted(keys):
            self._is_sorted &= not self._keys or self._keys[-1] < sorted_keys[0]
            self.min_key = min(self.min_key, sorted_keys[0]) if self._keys else sorted_keys[0]
            self._keys.fromlist(sorted_keys)

    def get_sorted(self) -> Sequence[int]:
        if not self._is_sorted:
            self._keys, self._is_sorted = array("Q", sorted(self._keys)), True
        return self._keys


class CauseGrouping:
    """`groups` has the keys of the jobs with each cause."""

    def __init__(self, schedd: Schedd, now: float) -> None:
        self.groups: defaultdict[Cause, GroupKeys] = defaultdict(GroupKeys)
        self._slots: list[Ad] | None = None
        self._schedd = schedd
        self._evaluators = EvaluatorCache(now)
        self._finders: dict[bool, MismatchFinder | None] = {}
        self._limit_cache: dict[tuple[Cell, ...], str] = {}

    async def add_jobs(self, block: Block, mask: Mask, source: str) -> None:
        """Add the jobs in `mask`. `source` is where `block` was found."""
        if source == UNMATERIALIZED:
            rows = masks.to_rows(mask)
            cells = _get_cell_tuples(block, rows, ("clusterid", PAUSED))
            for (cluster, is_paused), same_rows in _group_rows(rows, cells).items():
                self._add_rows((UNMATERIALIZED, "", cluster if is_paused else None), block, same_rows)
            return
        for status, count in enumerate(count_by_status(block, mask)):
            if not count:
                continue
            status_mask = masks.intersect_masks(mask, get_status_mask(block, (status,)))
            if status == Status.IDLE:
                await self._add_idle_jobs(block, status_mask)
            else:
                self._add_by_attributes(block, status_mask, Status(status), get_state_name(status, source))

    def _add_rows(self, cause: Cause, block: Block, rows: Iterable[int]) -> None:
        self.groups[cause].add_keys(map(block.keys.__getitem__, rows))

    def _add_by_attributes(self, block: Block, mask: Mask, status: Status, state: str) -> None:
        rows = masks.to_rows(mask)
        reason_name, names = _CAUSE_ATTRIBUTES.get(status, ("", ()))
        reasons = map(normalize_reason, block.get_column(reason_name).get_cells_at(rows))
        causes = list(zip(repeat(state), reasons, _get_cell_tuples(block, rows, names)))
        for cause, same_rows in _group_rows(rows, causes).items():
            self._add_rows(cause, block, same_rows)

    async def _add_idle_jobs(self, block: Block, mask: Mask) -> None:
        conditions = {"stopping": block.get_column(RUN).find_present_rows()} | {
            cause: self._evaluators.filter_mask(compile_text(text), block, mask)
            for cause, text in IDLE_CONDITIONS.items()
        }
        for cause, condition_mask in conditions.items():
            if rows := masks.to_rows(masks.intersect_masks(mask, condition_mask)):
                self._add_rows(("idle", "", cause), block, rows)
            mask = masks.subtract_mask(mask, condition_mask)
        slotless_mask = block.get_column("jobuniverse").find_matching_rows(SLOTLESS_UNIVERSES.__contains__)
        for is_slotless, universe_mask in ((True, slotless_mask), (False, masks.invert_mask(slotless_mask))):
            if 1 in (jobs_mask := masks.intersect_masks(mask, universe_mask)):
                await self._add_by_matching(block.select_rows(jobs_mask), is_slotless)

    async def _add_by_matching(self, jobs: Block, is_slotless: bool) -> None:
        if is_slotless not in self._finders:
            slots = select_drained_slots(await self.get_slots(), is_slotless)
            self._finders[is_slotless] = MismatchFinder(slots, self._evaluators.now) if slots else None
        if not (finder := self._finders[is_slotless]):
            self.groups["idle", "", "no slots"].add_keys(jobs.keys)
            return
        rows_by_mismatch = _group_rows(range(jobs.size), await finder.find_mismatches(jobs))
        for mismatch in filter(None, rows_by_mismatch):
            self._add_rows(("idle", "", mismatch), jobs, rows_by_mismatch[mismatch])
        matching_rows = rows_by_mismatch.get((), ())
        for limit, rows in _group_rows(matching_rows, await self._find_limits(jobs, matching_rows)).items():
            self._add_rows(("idle", limit, "runnable"), jobs, rows)

    async def _find_limits(self, jobs: Block, rows: Sequence[int]) -> list[str]:
        """Return the normalized limit that blocks each of `rows`, or ""."""
        inputs, cache = _get_cell_tuples(jobs, rows, _LIMIT_ATTRIBUTES), self._limit_cache
        if new_rows := {cells: row for cells, row in zip(inputs, rows, strict=True) if cells not in cache}:
            find_reason = self._schedd.components.job_matcher.find_blocking_reason
            ads = [(jobs.keys[row], jobs.get_row(row)) for row in new_rows.values()]
            reasons = await self._schedd.writer.run_transaction(lambda txn: [find_reason(*ad) for ad in ads])
            cache.update(zip(new_rows, map(normalize_reason, reasons), strict=True))
        return list(map(cache.__getitem__, inputs))

    def differ_in_other_clauses(self, cause: Cause) -> bool:
        """Return whether the jobs of the mismatch `cause` differ in the clauses that they do not fail."""
        variants = [
            clauses
            for finder in filter(None, self._finders.values())
            for mismatch, clauses in finder.passed_clauses.items()
            if mismatch == cause[2]
        ]
        return not variants or variants[0] is None or variants[0] != variants[-1]

    async def get_slots(self) -> list[Ad]:
        """Return the slots' ads. They are read on first use, since that may query a collector."""
        if self._slots is None:
            self._slots = await read_slots(self._schedd)
        return self._slots


def _group_rows[T](rows: Sequence[int], values: list[T]) -> Mapping[T, Sequence[int]]:
    """Return `rows` by their `values`, of which each row has one."""
    if values and values.count(values[0]) == len(values):
        return {values[0]: rows}
    rows_by_value: dict[T, list[int]] = {}
    for row, value in zip(rows, values, strict=True):
        rows_by_value.setdefault(value, []).append(row)
    return rows_by_value


def _get_cell_tuples(block: Block, rows: Sequence[int], names: Sequence[str]) -> list[tuple[Cell, ...]]:
    if not rows or block.varying.keys().isdisjoint(names):
        return [tuple(map(block.common.get, names))] * len(rows)
    return list(zip(*(block.get_column(name).get_cells_at(rows) for name in names), strict=True))

"""Selection of jobs by id, owner and constraint."""

import copy
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, starmap

from pyschedd.classad.expression import compile_text
from pyschedd.queue.access import DAEMON_CALLER, Caller, get_owner_mask
from pyschedd.queue.autocluster_ids import add_autocluster_ids
from pyschedd.queue.evaluation import Condition
from pyschedd.queue.schema import (
    ATTEMPT_OUTCOME,
    PAUSED,
    Selection,
    Status,
    decode_job_key,
    encode_job_key,
    get_cluster_key_range,
    parse_id,
)
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

_CLUSTER_CLAUSE_PATTERN = re.compile(r"ClusterId (?:==|=\?=|is) ([1-9][0-9]{0,8})", re.IGNORECASE)


class Selector:
    """The jobs that `ids` or `owners` name, that belong to `required_owner` and meet `constraint`.

    The constraint reads only what `viewer` may see; otherwise it could be used to infer hidden attributes.
    """

    def __init__(
        self,
        ids: Sequence[str] | None = None,
        owners: Collection[str] | None = None,
        constraint: str | None = None,
        required_owner: str | None = None,
        viewer: Caller = DAEMON_CALLER,
    ) -> None:
        self.viewer = viewer
        self.ids = {text: parse_id(text) for text in ids or ()}
        self.owners = frozenset(owners or ())
        self.matches_any_id = ids is None and owners is None
        self.constraint = None if constraint is None else compile_text(constraint)
        self._required_owner = required_owner
        self._keys: set[int] = set()
        self._clusters: set[int] = set()
        for cluster, proc in self.ids.values():
            if proc is None:
                self._clusters.add(cluster)
            else:
                self._keys.add(encode_job_key(cluster, proc))
        self._key_ranges = sorted(starmap(_get_key_range, set(self.ids.values())))
        self._condition: tuple[float, Condition] | None = None

    def scan_blocks(self, table: Table, now: float) -> Iterator[tuple[Block, Mask]]:
        """Yield each candidate block of `table` with the mask of its selected jobs, which may be empty."""
        if self.matches_any_id or self.owners:
            blocks = self._get_candidate_blocks(table)
            return ((block, self.filter_mask(block, block.make_full_mask(), now)) for block in blocks)
        named: dict[Block, bytearray] = {}  # in the order of the blocks, since the ranges are sorted
        for low, high in self._key_ranges:
            for block, start, stop in table.iter_key_range(low, high):
                if block not in named:
                    named[block] = bytearray(block.size)
                named[block][start:stop] = masks.make_full_mask(stop - start)
        return ((block, self._apply_filters(block, bytes(mask), now)) for block, mask in named.items())

    def select_jobs(self, table: Table, now: float) -> Selection:
        return [(block, mask) for block, mask in self.scan_blocks(table, now) if 1 in mask]

    def filter_mask(self, block: Block, mask: Mask, now: float) -> Mask:
        """Return the selected jobs of `mask`. `block` may be from the history, whose keys are not sorted."""
        mask = exclude_stored_attempts(block, mask)
        return self._apply_filters(
            block,
            mask if self.matches_any_id else masks.intersect_masks(mask, self._get_named_mask(block)),
            now,
        )

    def overlaps_key_range(self, lowest_key: int, highest_key: int) -> bool:
        if self.matches_any_id or self.owners:
            return True
        first = bisect_left(self._key_ranges, (get_cluster_key_range(decode_job_key(lowest_key)[0])[0],))
        return first < len(self._key_ranges) and self._key_ranges[first][0] <= highest_key

    def select_unmaterialized(self, table: Table, caller: Caller, now: float) -> Selection:
        """Return the unmaterialized jobs selected by cluster, owner or constraint that `caller` may change.

        Like HTCondor's cluster ad, they have no ProcId, and no status unless they were held.
        """
        if not table.blocks:
            return []
        clusters = copy.copy(self)
        clusters._keys, clusters._key_ranges = set(), sorted(map(get_cluster_key_range, self._clusters))
        clusters.constraint = None
        selection = []
        for block, named in clusters.select_jobs(table, now):
            paused = block.get_column(PAUSED)
            status = paused.replace_values(
                [Status.HELD.value if cell else None for cell in paused.get_values()]
            )
            selected = self._apply_filters(
                block.with_changes({"JobStatus": status, "ProcId": None}), named, now
            )
            if 1 in (allowed := caller.filter_modifiable(block, selected)):
                selection.append((block, allowed))
        return selection

    def find_missing_ids(self, table: Table) -> list[str]:
        """Return the ids that match no job in `table`."""
        return [
            text for text, job in self.ids.items() if not any(table.iter_key_range(*_get_key_range(*job)))
        ]

    def _get_candidate_blocks(self, table: Table) -> Iterable[Block]:
        """Return the blocks of `table` in which the constraint may be true.

        HTCondor's clients name a job with a constraint, so that must not cost a scan of the queue.
        """
        for clause in self.constraint.get_clauses() if self.constraint else ():
            if clause.tree.height == 1 and (match := _CLUSTER_CLAUSE_PATTERN.fullmatch(clause.text)):
                return [block for block, _, _ in table.iter_key_range(*get_cluster_key_range(int(match[1])))]
        return table.blocks

    def _get_named_mask(self, block: Block) -> Mask:
        named = get_owner_mask(self.owners, block)
        if self._clusters:
            named = masks.union_masks(
                named, block.get_column("clusterid").find_matching_rows(self._clusters.__contains__)
            )
        if self._keys:
            named = masks.union_masks(named, bytes(map(self._keys.__contains__, block.keys)))
        return named

    def _apply_filters(self, block: Block, mask: Mask, now: float) -> Mask:
        if self._required_owner is not None:
            mask = masks.intersect_masks(mask, get_owner_mask({self._required_owner}, block))
        if self.constraint is None:
            return mask
        if not self._condition or self._condition[0] != now:
            self._condition = now, Condition(self.constraint, now)
        block = add_autocluster_ids(self.viewer.redact_block(block), mask, self.constraint.references)
        return self._condition[1].filter_mask(block, mask)


def exclude_stored_attempts(block: Block, mask: Mask) -> Mask:
    """Return the rows of `mask` that are jobs, since the history also has earlier attempts."""
    if not block.has_attribute(ATTEMPT_OUTCOME):
        return mask
    return masks.subtract_mask(mask, block.get_column(ATTEMPT_OUTCOME).find_present_rows())


def get_selection_keys(selection: Iterable[tuple[Block, Mask]]) -> list[int]:
    """Return the keys of `selection`. Unlike the selection, they remain valid after a change."""
    return [key for block, mask in selection for key in compress(block.keys, mask)]


def locate_jobs(table: Table, keys: Iterable[int]) -> Selection:
    """Return the selection of those `keys` that are in `table`."""
    sorted_keys = sorted(keys)
    selection = []
    for block, _, _ in table.iter_key_range(sorted_keys[0], sorted_keys[-1] + 1) if sorted_keys else ():
        block_keys = sorted_keys[
            bisect_left(sorted_keys, block.keys[0]) : bisect_right(sorted_keys, block.keys[-1])
        ]
        if block_keys and 1 in (mask := _get_key_mask(block, block_keys)):
            selection.append((block, mask))
    return selection


def _get_key_mask(block: Block, sorted_keys: list[int]) -> Mask:
    keys, start = block.keys, bisect_left(block.keys, sorted_keys[0])
    if keys[start : start + len(sorted_keys)].tolist() == sorted_keys:
        return masks.from_range(start, start + len(sorted_keys), block.size)
    if len(sorted_keys) > block.size // 8:
        return bytes(map(set(sorted_keys).__contains__, keys))
    mask = bytearray(block.size)
    for key in sorted_keys:
        start = bisect_left(keys, key, start)
        mask[start] = mask[start] or keys[start] == key
    return bytes(mask)


def _get_key_range(cluster: int, proc: int | None) -> tuple[int, int]:
    if proc is None:
        return get_cluster_key_range(cluster)
    return (key := encode_job_key(cluster, proc)), key + 1

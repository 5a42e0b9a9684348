"""Finds command-line arguments that select exactly a given group of queued jobs.

The command runs later, so it must also exclude the jobs that are submitted or change state meanwhile.
"""

import re
import shlex
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.time_slice import collect_in_slices
from pyschedd.queue.evaluation import Condition
from pyschedd.queue.schema import (
    JOBS_TABLE,
    UNMATERIALIZED_TABLE,
    Selection,
    decode_job_key,
    format_job_id,
    get_cluster_key_range,
)
from pyschedd.queue.selection import Selector
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import Snapshot

_MAX_LISTED_IDS = 5
_MAX_LISTED_CLUSTERS = 20
_PHRASE_TERM_PATTERN = re.compile(r'regexp\("([A-Za-z_ ]+)", HoldReason\)')


class ConstraintTerms(NamedTuple):
    """The terms from which a group's constraint is built.

    `guards` exclude the jobs that enter the group's `status` later. Of `candidates`, only those that exclude
    a queued job are used. No term is used that excludes a job of the group.
    """

    status: str
    guards: Sequence[str]
    candidates: Sequence[str]


async def format_selection(
    snapshot: Snapshot,
    selector: Selector,
    keys: Sequence[int],
    group: Selection,
    terms: ConstraintTerms,
    now: float,
) -> str | None:
    """Return shell text that selects only the jobs with the sorted `keys`, or None if no short one does.

    `group` is their selection, which is part of that of `selector`.
    """
    if len(keys) <= _MAX_LISTED_IDS:
        return " ".join(map(format_job_id, keys))
    clusters = await collect_in_slices(_iter_clusters(keys))
    is_listed = len(clusters) <= max(_MAX_LISTED_CLUSTERS, len(selector.ids))
    if is_listed and _count_cluster_jobs(snapshot, clusters) == len(keys):
        return " ".join(map(str, clusters))
    redact_block, group_masks = selector.viewer.redact_block, dict(group)
    members = [(redact_block(block), mask) for block, mask in group]
    others = await collect_in_slices(
        (redact_block(block), masks.invert_mask(group_masks.get(block) or bytes(block.size)))
        for block in snapshot.tables[JOBS_TABLE].blocks
    )
    used_terms = [terms.status, _format_cluster_term(clusters, is_listed)]
    for term in used_terms:
        others = await _filter_selection(others, term, now)
    proc_terms = [f"ProcId >= {decode_job_key(keys[0])[1]}", f"ProcId <= {decode_job_key(keys[-1])[1]}"]
    for term in filter(_is_usable_term, dict.fromkeys([*terms.guards, *terms.candidates, *proc_terms])):
        if not (others or term in terms.guards):
            break
        if term == proc_terms[0] and any(_has_key_between(*pair, keys[0], keys[-1]) for pair in others):
            return None
        remaining = await _filter_selection(others, term, now)
        is_useful = term in terms.guards or _count_jobs(remaining) < _count_jobs(others)
        if is_useful and _count_jobs(await _filter_selection(members, term, now)) == len(keys):
            others, used_terms = remaining, [*used_terms, term]
    return None if others else shlex.join(["-constraint", " && ".join(used_terms)])


def _iter_clusters(keys: Sequence[int]) -> Iterator[int]:
    """Yield each cluster of the sorted `keys`."""
    index = 0
    while index < len(keys):
        yield (cluster := decode_job_key(keys[index])[0])
        index = bisect_left(keys, get_cluster_key_range(cluster)[1], index)


def _format_cluster_term(clusters: Sequence[int], is_listed: bool) -> str:
    if len(clusters) == 1:
        return f"ClusterId == {clusters[0]}"
    if is_listed:
        return f"member(ClusterId, {{{', '.join(map(str, clusters))}}})"
    return f"ClusterId >= {clusters[0]} && ClusterId <= {clusters[-1]}"


def _is_usable_term(term: str) -> bool:
    """Return whether `term` parses, and is unchanged when printed on a terminal."""
    try:
        compile_text(term)
    except ExpressionError:
        return False
    return term.isprintable()


def _count_cluster_jobs(snapshot: Snapshot, clusters: Iterable[int]) -> int:
    return sum(
        stop - start
        for table in (JOBS_TABLE, UNMATERIALIZED_TABLE)
        for cluster in clusters
        for _, start, stop in snapshot.tables[table].iter_key_range(*get_cluster_key_range(cluster))
    )


def _has_key_between(block: Block, mask: Mask, min_key: int, max_key: int) -> bool:
    return 1 in mask[bisect_left(block.keys, min_key) : bisect_left(block.keys, max_key)]


def _count_jobs(selection: Selection) -> int:
    return sum(mask.count(1) for _, mask in selection)


def format_phrase_term(phrase: str) -> str:
    """Return the term that is true if HoldReason contains `phrase`, which has only letters, _ and blanks."""
    return f'regexp("{phrase}", HoldReason)'


def _find_phrase(phrase: str, block: Block, mask: Mask) -> Mask:
    column = block.get_column("holdreason")
    flags = bytes([type(cell) is str and phrase in cell for cell in column.get_values()])
    return masks.intersect_masks(mask, column.expand_to_rows(flags))


async def _filter_selection(selection: Selection, term: str, now: float) -> Selection:
    # With a reason for each job, a substring search is many times faster than evaluating regexp().
    match = _PHRASE_TERM_PATTERN.fullmatch(term)
    filter_mask = partial(_find_phrase, match[1]) if match else Condition(compile_text(term), now).filter_mask
    filtered = await collect_in_slices((block, filter_mask(block, mask)) for block, mask in selection)
    return [(block, mask) for block, mask in filtered if 1 in mask]

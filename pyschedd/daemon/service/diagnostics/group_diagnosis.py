"""Explains a set of jobs: a group for each cause, with an example and the command that mends the group."""

import hashlib
import heapq
import re
import shlex
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import trio

from pyschedd.classad.expression import Expression, compile_text
from pyschedd.common.advice import AdviceBuilder
from pyschedd.common.constants import HoldCode
from pyschedd.common.time_slice import collect_in_slices
from pyschedd.daemon.service.diagnostics.cause_grouping import (
    IDLE_CONDITIONS,
    Cause,
    CauseGrouping,
    GroupKeys,
)
from pyschedd.daemon.service.diagnostics.group_selection import (
    ConstraintTerms,
    format_phrase_term,
    format_selection,
)
from pyschedd.daemon.service.diagnostics.idle_reason import StateExplanation, select_drained_slots
from pyschedd.daemon.service.diagnostics.job_context import JobContext, Repair, ResultFields
from pyschedd.daemon.service.diagnostics.job_explanation import explain_state, find_related_attributes
from pyschedd.daemon.service.diagnostics.job_lookup import STATE_PRIORITY, JobScan, get_pool_state
from pyschedd.daemon.service.diagnostics.plain_cause import get_max_capacity
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.evaluation import Evaluator
from pyschedd.queue.schema import JOBS_TABLE, Selection, decode_job_key, format_job_id
from pyschedd.queue.selection import Selector, locate_jobs
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

_MAX_GROUPS = 20
_MAX_PHRASES = 3
_PHRASE_PATTERN = re.compile(r"[A-Za-z][A-Za-z_ ]{0,38}[A-Za-z]")
_USAGE_BY_REQUEST = {"RequestMemory": "MemoryUsage", "RequestDisk": "DiskUsage"}
# The reason of a group, for the causes whose explanation has none
_REASON_BY_CAUSE = {
    "busy": "waiting for a slot that other jobs are using",
    "matches": "a slot matches, and is about to be used",
    "no slots": "the pool has no slots",
    "stopping": "the last run is still ending",
    "cool-down": "cooling down after a failed run",
    "deferred": "waiting for the deferral time",
    "held back": "waiting to enter the queue, under max_idle or max_materialize",
    "paused": "not yet in the queue, and the cluster is on hold",
}


class _Group(NamedTuple):
    """The jobs with `keys`. `explanation` is that of the first, which is `example`."""

    cause: Cause
    keys: GroupKeys
    example: JobContext
    explanation: StateExplanation

    @property
    def id(self) -> str:
        """Identifies the cause in a later request, by which time `example` may have another."""
        return "cause-" + hashlib.blake2b(ascii(self.cause).encode(), digest_size=5).hexdigest()


async def diagnose_jobs(
    schedd: Schedd,
    selector: Selector,
    advice_builder: AdviceBuilder,
    *,
    includes_history: bool,
    lists_ids: bool = False,
) -> ResultFields:
    """Group the jobs of `selector` by cause. With `lists_ids`, each group lists its jobs."""
    return await _GroupDiagnosis(schedd, selector, advice_builder).build_result(includes_history, lists_ids)


class _GroupDiagnosis:
    def __init__(self, schedd: Schedd, selector: Selector, advice_builder: AdviceBuilder) -> None:
        self._schedd = schedd
        self._selector = selector
        self._scan = JobScan(schedd, selector.viewer, advice_builder)
        self._grouping = CauseGrouping(schedd, self._scan.now)

    async def build_result(self, includes_history: bool, lists_ids: bool) -> ResultFields:
        await self._scan.scan_queue(self._selector, self._grouping.add_jobs)
        if includes_history:
            await self._scan.scan_history(self._selector, self._grouping.add_jobs)
        keys_by_cause, counts = self._grouping.groups, Counter[str]()
        for (state, _, _), keys in keys_by_cause.items():
            counts[state] += len(keys)
        largest = heapq.nlargest(_MAX_GROUPS, keys_by_cause, key=lambda cause: len(keys_by_cause[cause]))
        groups = [group for cause in largest if (group := await self._explain_group(cause))]
        return {
            "time": int(self._scan.now),
            "states": {state: counts[state] for state in STATE_PRIORITY if state in counts},
            "groups": [await self._describe_group(group, groups, lists_ids) for group in groups],
            "omitted": {
                "groups": len(keys_by_cause) - len(groups),
                "jobs": counts.total() - sum(len(group.keys) for group in groups),
            },
        }

    async def _explain_group(self, cause: Cause) -> _Group | None:
        """Return None if the history has dropped the group's first job since the scan."""
        keys = self._grouping.groups[cause]
        if not (
            example := (await self._scan.find_jobs(format_job_id(keys.min_key))).first_jobs.get(cause[0])
        ):
            return None
        slots = await self._grouping.get_slots() if cause[0] == "idle" else []
        pool_state = await get_pool_state(self._schedd, example, slots)
        _, explanation = await trio.to_thread.run_sync(explain_state, example, pool_state)
        return _Group(cause, keys, example, explanation)

    async def _describe_group(self, group: _Group, groups: list[_Group], lists_ids: bool) -> ResultFields:
        explanation, state = group.explanation, group.cause[0]
        reason = explanation.reason or _REASON_BY_CAUSE.get(explanation.cause, "")
        if state == "completed":
            reason = explanation.summary.removeprefix(" with ").removeprefix(": it was ")
        return {
            "id": group.id,
            "state": state,
            "cause": explanation.cause,
            "count": len(group.keys),
            "example": group.example.id,
            "reason": reason.strip(),
            "advice": await self._build_advice(group, groups),
        } | (
            {"ids": await collect_in_slices(map(format_job_id, group.keys.get_sorted()))} if lists_ids else {}
        )

    async def _build_advice(self, group: _Group, groups: list[_Group]) -> ResultFields | None:
        example, explanation = group.example, group.explanation
        if explanation.cause == "paused":
            return explanation.advice[0]
        if explanation.cause in ("success", "running", "held back", "stopping", "matches", "busy"):
            return None
        details_advice = example.build_advice("pyschedd why", "explains one in full")
        if not (repair := explanation.repair):
            return details_advice
        if repair.pool_arguments is not None:
            return repair.build_advice(example)
        if "Requirements" in repair.edits and self._grouping.differ_in_other_clauses(group.cause):
            return details_advice
        snapshot, keys = self._scan.snapshot, group.keys.get_sorted()
        jobs = await collect_in_slices(_iter_located_jobs(snapshot.tables[JOBS_TABLE], keys))
        if group.cause[0] == "held" and example.get_integer("HoldReasonCode") == HoldCode.OUT_OF_RESOURCES:
            repair = await self._raise_requests(example, jobs) or repair
        constraint = self._selector.constraint
        if repair.program and constraint and constraint.references & set(map(str.lower, repair.edits)):
            constraint = None  # After the edit, it might not select the jobs for `repair.program`.
        terms = await self._list_terms(group, groups, jobs, constraint)
        selection = await format_selection(snapshot, self._selector, keys, jobs, terms, example.now)
        if not selection and constraint is not self._selector.constraint:
            return details_advice
        return repair.build_advice(example, selection or f"$({self._format_id_listing(group, keys[-1])})")

    async def _raise_requests(self, example: JobContext, jobs: Selection) -> Repair | None:
        """Return the repair that raises the exceeded requests to suit all `jobs`, within the largest slot."""
        slots, edits = select_drained_slots(await self._grouping.get_slots(), is_slotless=False), {}
        for name in find_related_attributes(example):
            usage = f"({_USAGE_BY_REQUEST[name]} ?: 0)"
            needed = await _compute_maximum(f"int(max({{2 * {name}, 1.25 * {usage}}}))", jobs, example.now)
            capacity = get_max_capacity(name.lower().removeprefix("request"), slots, example.now)
            if (amount := min(needed, capacity or needed)) > example.get_integer(name):
                edits[name] = str(amount)
        return Repair("condor_release", "requests more, and retries", edits) if edits else None

    async def _list_terms(
        self, group: _Group, groups: list[_Group], jobs: Selection, constraint: Expression | None
    ) -> ConstraintTerms:
        """Return the terms for `group`, whose `jobs` meet `constraint`. The most readable come first."""
        example, (state, reason, _) = group.example, group.cause
        peers = [other for other in groups if other is not group and other.cause[0] == state]
        guards, candidates = [*group.explanation.constraints], []
        if constraint:
            guards.append(f"({constraint.text})")
        if state == "held":
            peer_reasons = [peer.cause[1] for peer in peers if peer.cause[2] == group.cause[2]]
            phrases = sorted(
                _PHRASE_PATTERN.findall(reason),
                key=lambda phrase: sum(phrase in text for text in peer_reasons),
            )
            guards.append(f"HoldReasonCode == {example.get_integer('HoldReasonCode')}")
            candidates += [format_phrase_term(phrase) for phrase in phrases[:_MAX_PHRASES]]
        if condition := IDLE_CONDITIONS.get(group.explanation.cause):
            candidates.append(condition)
        latest_entry_time = await _compute_maximum("EnteredCurrentStatus", jobs, example.now)
        guards.append(f"EnteredCurrentStatus <= {latest_entry_time}")
        candidates += [f"({term}) =!= true" for peer in peers for term in peer.explanation.constraints]
        return ConstraintTerms(f"JobStatus == {example.status:d}", guards, candidates)

    def _format_id_listing(self, group: _Group, max_key: int) -> str:
        """Return the command that prints the ids in `group`, up to the cluster of `max_key`."""
        selector, constraint = self._selector, f"ClusterId <= {decode_job_key(max_key)[0]}"
        if selector.constraint:
            constraint += f" && ({selector.constraint.text})"
        words = [*selector.ids, *selector.owners, "--constraint", constraint, "--like", group.id]
        return group.example.advice_builder.format_command("pyschedd why", shlex.join(words))


def _iter_located_jobs(table: Table, keys: Sequence[int]) -> Iterator[tuple[Block, Mask]]:
    """Yield the selection of the sorted `keys`, a block at a time."""
    for block, _, _ in table.iter_key_range(keys[0], keys[-1] + 1):
        yield from locate_jobs(
            table, keys[bisect_left(keys, block.keys[0]) : bisect_right(keys, block.keys[-1])]
        )


async def _compute_maximum(expression: str, jobs: Selection, now: float) -> int:
    """Return the largest integer value of `expression` in `jobs`, or 0."""
    evaluator = Evaluator(compile_text(expression), now)
    return max(await collect_in_slices(_compute_block_maximum(evaluator, *pair) for pair in jobs), default=0)


def _compute_block_maximum(evaluator: Evaluator, block: Block, mask: Mask) -> int:
    column = columns.to_column(evaluator.evaluate_column(block, mask), block.size).select_rows(mask)
    return max((cell for cell in column.get_values() if type(cell) is int), default=0)

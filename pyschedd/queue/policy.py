"""Expressions that hold, release, remove or rerun jobs. As in HTCondor, the first that is true wins."""

from bisect import bisect_left
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pyschedd.classad.budget import BatchTimeoutError, BudgetExceededError
from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import Expression, compile_text
from pyschedd.common.constants import SCHEDULER, HoldCode
from pyschedd.queue import duration_limits, lifecycle_attributes, states
from pyschedd.queue.cpu_budget import CpuBudget
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.expression_inputs import find_inputs
from pyschedd.queue.lifecycle_attributes import POLICY_SOURCE
from pyschedd.queue.schema import ACTIVE, FINISHED, Selection, Status, get_status_mask
from pyschedd.queue.selection import get_selection_keys, locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Changes, Transaction
from pyschedd.settings.settings import Settings
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

_WAITING_OR_ACTIVE = ACTIVE | {Status.IDLE}
_NOT_REMOVED = frozenset(Status) - {Status.REMOVED}
# A job that has just exited has no process to stop.
_EXIT_TRIGGERS = {Trigger.HOLD: Trigger.FAIL, Trigger.REMOVE: Trigger.REMOVE_AT_EXIT}
_OVER_BUDGET_SOURCE = "too costly"  # the source of the rule that holds jobs whose policy exceeds the budget
_JOB_VACATE, _SYSTEM_VACATE = 1000, 1001
_NEEDS_COOL_DOWN = compile_text("(ExitCode ?: 0) != 0 && DisableCoolDown =!= true")
_WALL_CLOCK_TIME = compile_text("(RemoteWallClockTime ?: 0.0) + (time() - ShadowBday)")

# The jobs for which rules fired, by the rule's index and whether it exceeded the budget
_FiredRules = dict[tuple[int, bool], Selection]


class Rule(NamedTuple):
    trigger: Trigger
    statuses: Container[int]
    required_attribute: str | None  # the condition cannot be true without it, so most blocks are skipped
    condition: Expression
    reason: ReasonTemplate
    code: int = 0
    subcode: str = "0"
    source: str = ""  # for `pyschedd why`: the job's attribute, or the knob and its location


class ReasonTemplate(NamedTuple):
    """The value of `custom` if it is a string, or else `default` with the text of `quoted_attribute` in its
    braces.
    """

    default: str
    quoted_attribute: str | None = None
    custom: Expression | None = None

    def evaluate_column(self, block: Block, mask: Mask, evaluators: EvaluatorCache) -> Column:
        quoted = block.get_column(self.quoted_attribute or "")
        texts = [
            self.default.replace("{}", cell_to_text(cell))
            if self.quoted_attribute and cell is not None
            else self.default
            for cell in quoted.get_values()
        ]
        default_reason = quoted.replace_values(texts)
        custom = evaluators.get_evaluator(self.custom).evaluate_column(block, mask) if self.custom else None
        custom = columns.to_column(custom, block.size)
        has_custom = custom.find_matching_rows(lambda cell: isinstance(cell, str) and cell != "")
        return (
            columns.merge_columns(has_custom, custom, default_reason) if 1 in has_custom else default_reason
        )


class Policy:
    def __init__(self, settings: Settings) -> None:
        self._cpu_budget = CpuBudget(settings)
        self._over_budget_inputs: set[Hashable] = (
            set()
        )  # found in this periodic pass, and not evaluated again
        self._cool_down_seconds = settings.get_integer("SCHEDULER_UNIVERSE_COOL_DOWN_DURATION")
        releases = settings.get_integer("SYSTEM_MAX_RELEASES")
        may_release = f"HoldReasonCode =!= {HoldCode.USER_REQUEST}"
        may_release += f" && (NumHolds ?: 0) < {releases}" if releases >= 0 else ""
        self._duration_rules = list(_build_duration_rules())
        self.periodic_rules = [
            *self._duration_rules,
            *_build_periodic_rules(settings, "Vacate", Trigger.PREEMPT, ACTIVE),
            _TIMER_REMOVE_RULE,
            *_build_periodic_rules(settings, "Hold", Trigger.HOLD, _WAITING_OR_ACTIVE),
            *_build_periodic_rules(settings, "Release", Trigger.RELEASE, {Status.HELD}, may_release),
            *_build_periodic_rules(settings, "Remove", Trigger.REMOVE, _NOT_REMOVED),
        ]
        self.exit_rules = [
            *(
                rule._replace(trigger=_EXIT_TRIGGERS[rule.trigger])
                for rule in self.periodic_rules
                if rule.trigger in _EXIT_TRIGGERS
            ),
            _build_job_rule("OnExitHold", Trigger.FAIL, ACTIVE),
            _REQUEUE_RULE,
        ]

    def run_periodic_pass(self, txn: Transaction, start: int = 0) -> int:
        """Run one time slice of a periodic pass from the key `start`. Return the next slice's key, or 0."""
        required_attributes, is_expired = (
            {rule.required_attribute for rule in self.periodic_rules},
            self._cpu_budget.start_short_time_slice(),
        )
        rules, resume_key = [*self.periodic_rules, _LEAVE_QUEUE_RULE], 0
        fired: _FiredRules = {}
        if not start:
            self._over_budget_inputs.clear()
        blocks = txn.jobs.blocks
        for block in blocks[bisect_left(blocks, start, key=lambda block: block.keys[-1]) :]:
            has_rules = None in required_attributes or not block.original_names.keys().isdisjoint(
                required_attributes
            )
            if not (has_rules or block.compute_cached(_has_finished_jobs)):
                continue
            remaining = masks.from_range(bisect_left(block.keys, start), block.size, block.size)
            mask = masks.subtract_mask(remaining, _get_spooling_mask(block))
            # A block that the last slice left unfinished has timed out as a batch already.
            if 0 in remaining or not self._test_batch(txn.evaluators, rules, block, mask, fired):
                resume_key = self._test_rows(txn.evaluators, rules, block, mask, fired, is_expired)
            if resume_key or is_expired():
                resume_key = resume_key or block.keys[-1] + 1
                break
        self._apply_fired_rules(txn, rules, fired)
        return resume_key

    def apply_duration_limits(self, txn: Transaction) -> float:
        """Hold the jobs that have exceeded a duration limit. Return the time of the next deadline."""
        fired: _FiredRules = {}
        for block in filter(duration_limits.has_duration_limit, txn.jobs.blocks):
            self._test_batch(txn.evaluators, self._duration_rules, block, block.make_full_mask(), fired)
        self._apply_fired_rules(txn, self._duration_rules, fired)
        return self.find_duration_deadline(txn, txn.jobs.blocks, txn.now)

    def find_duration_deadline(self, txn: Transaction, blocks: Iterable[Block], min_time: float) -> float:
        """Return the first time after `min_time` at which a job in `blocks` exceeds a duration limit."""
        return duration_limits.find_next_deadline(blocks, min_time, txn.evaluators, self._cpu_budget)

    def apply_exit_rules(self, txn: Transaction, exited: Selection) -> None:
        fired: _FiredRules = {}
        exited = [(self._start_cool_down(txn, block, mask), mask) for block, mask in exited]
        for block, mask in exited:
            if not self._test_batch(txn.evaluators, self.exit_rules, block, mask, fired):
                self._test_rows(txn.evaluators, self.exit_rules, block, mask, fired, lambda: False)
        self._over_budget_inputs.clear()
        completed_keys = get_selection_keys(exited)
        if fired:
            completed_keys = list(set(completed_keys).difference(*map(get_selection_keys, fired.values())))
        self._apply_fired_rules(txn, self.exit_rules, fired)
        states.apply_trigger(txn, locate_jobs(txn.jobs, completed_keys), Trigger.COMPLETE)

    def _start_cool_down(self, txn: Transaction, block: Block, exited: Mask) -> Block:
        """Delay the restart of scheduler universe jobs that exited with an error. Return the new block."""
        mask = masks.intersect_masks(
            exited, block.get_column("jobuniverse").find_matching_rows({SCHEDULER}.__contains__)
        )
        if self._cool_down_seconds > 0 and 1 in (
            failed := txn.evaluators.filter_mask(_NEEDS_COOL_DOWN, block, mask)
        ):
            return txn.update_jobs(
                block, failed, lifecycle_attributes.build_cool_down(self._cool_down_seconds)
            )
        return block

    def _test_batch(
        self, evaluators: EvaluatorCache, rules: Sequence[Rule], block: Block, mask: Mask, fired: _FiredRules
    ) -> bool:
        """Add to `fired` the first true rule of each job in `mask`. Return False on a timeout or a limit."""
        current = _include_current_run(evaluators, block)

        def test_rules() -> list[tuple[int, Mask]]:
            matches, untested = [], mask
            for index, rule in enumerate(rules):
                if true_mask := _test_rule(evaluators, rule, current, untested):
                    matches.append((index, true_mask))
                    untested = masks.subtract_mask(untested, true_mask)
            return matches

        with suppress(BatchTimeoutError, BudgetExceededError):
            for index, true_mask in self._cpu_budget.run_batch(test_rules):
                fired.setdefault((index, False), []).append((block, true_mask))
            return True
        return False

    def _test_rows(
        self,
        evaluators: EvaluatorCache,
        rules: Sequence[Rule],
        block: Block,
        mask: Mask,
        fired: _FiredRules,
        is_expired: Callable[[], bool],
    ) -> int:
        """Like `_test_batch`, one job at a time. Return the key at which `is_expired` stopped it, or 0."""
        current = _include_current_run(evaluators, block)
        for row in masks.to_rows(mask):
            job = current.select_row(row)
            if outcome := self._find_first_rule(evaluators, rules, job):
                fired.setdefault(outcome, []).append((job, job.make_full_mask()))
            if is_expired():
                return block.keys[row] + 1
        return 0

    def _find_first_rule(
        self, evaluators: EvaluatorCache, rules: Sequence[Rule], job: Block
    ) -> tuple[int, bool] | None:
        """Return `(index, is_over_budget)` for the first rule that is true for `job` or exceeds the
        budget.
        """
        for index, rule in enumerate(rules):
            if not _select_candidates(rule, job, job.make_full_mask()):
                continue
            if self._over_budget_inputs and _get_inputs(rule, job) in self._over_budget_inputs:
                return index, True
            try:
                if 1 in self._cpu_budget.run_limited(
                    partial(evaluators.filter_mask, rule.condition, job, job.make_full_mask())
                ):
                    return index, False
            except BudgetExceededError:
                self._over_budget_inputs.add(_get_inputs(rule, job))
                return index, True
        return None

    def _apply_fired_rules(self, txn: Transaction, rules: Sequence[Rule], fired: _FiredRules) -> None:
        for (index, is_over_budget), jobs in fired.items():
            rule, jobs = rules[index], _refresh_selection(txn.jobs, jobs)
            if rule is _LEAVE_QUEUE_RULE:
                for block, mask in jobs:
                    states.archive_finished_jobs(txn, block, mask)
                continue
            if is_over_budget:
                rule = self._make_over_budget_rule(rule, rules is self.exit_rules)
            event_attributes: dict[str, Cell] = {"#requeued": True} if rule is _REQUEUE_RULE else {}
            states.apply_trigger(
                txn, jobs, rule.trigger, _build_rule_changes(rule, txn.evaluators), event_attributes
            )

    def _make_over_budget_rule(self, rule: Rule, has_exited: bool) -> Rule:
        reason = ReasonTemplate(self._cpu_budget.format_hold_reason(rule.source.partition(" ")[0]))
        trigger = Trigger.FAIL if has_exited else Trigger.HOLD
        return Rule(
            trigger, (), None, rule.condition, reason, HoldCode.POLICY_UNDEFINED, source=_OVER_BUDGET_SOURCE
        )


def _select_candidates(rule: Rule, block: Block, mask: Mask) -> Mask | None:
    """Return the jobs in `mask` to which `rule` applies, or None if there are none."""
    if rule.required_attribute and not block.has_attribute(rule.required_attribute):
        return None
    mask = masks.intersect_masks(mask, get_status_mask(block, rule.statuses))
    if rule.required_attribute and block.has_attribute(POLICY_SOURCE):
        mask = masks.subtract_mask(mask, _get_over_budget_hold_mask(block))
    return mask if 1 in mask else None


def _test_rule(evaluators: EvaluatorCache, rule: Rule, block: Block, mask: Mask) -> Mask | None:
    """Return the jobs in `mask` for which `rule` is true, or None if there are none."""
    candidates = _select_candidates(rule, block, mask)
    return (
        true_mask
        if candidates and 1 in (true_mask := evaluators.filter_mask(rule.condition, block, candidates))
        else None
    )


def _get_inputs(rule: Rule, job: Block) -> Hashable:
    """Return a key that is equal for one-row blocks in which `rule` reads the same cells."""
    names = sorted(find_inputs(rule.condition, job).names)
    return (rule.condition, *names, *columns.make_cell_keys([job.common.get(name) for name in names]))


def _refresh_selection(jobs: Table, selection: Selection) -> Selection:
    """Return `selection` in terms of the blocks that `jobs` has now."""
    is_current = all(
        (position := jobs.find_row(block.keys[0])) and position[0] is block for block, _ in selection
    )
    return selection if is_current else locate_jobs(jobs, get_selection_keys(selection))


def _include_current_run(evaluators: EvaluatorCache, block: Block) -> Block:
    """Return `block` as policy sees it. The stored RemoteWallClockTime has only the runs that have ended."""
    if not block.has_attribute("shadowbday"):
        return block
    running = masks.intersect_masks(
        block.get_column("shadowbday").find_present_rows(), get_status_mask(block, ACTIVE)
    )
    if 1 not in running:
        return block
    seconds = evaluators.get_evaluator(_WALL_CLOCK_TIME).evaluate_column(block, running)
    return block.with_changes({"RemoteWallClockTime": seconds}, running)


def _get_spooling_mask(block: Block) -> Mask:
    """Return the jobs that are held until their input is spooled. No policy applies to them."""
    has_code = block.get_column("holdreasoncode").find_matching_rows({HoldCode.SPOOLING_INPUT}.__contains__)
    return (
        masks.intersect_masks(has_code, get_status_mask(block, (Status.HELD,))) if 1 in has_code else has_code
    )


def _get_over_budget_hold_mask(block: Block) -> Mask:
    """Return the jobs held for exceeding the budget. Their own policy is skipped until they are released."""
    marked = block.get_column(POLICY_SOURCE).find_matching_rows({_OVER_BUDGET_SOURCE}.__contains__)
    return masks.intersect_masks(
        marked,
        block.get_column("holdreasoncode").find_matching_rows({HoldCode.POLICY_UNDEFINED}.__contains__),
    )


def _has_finished_jobs(block: Block) -> bool:
    return not FINISHED.isdisjoint(block.get_column("jobstatus").get_values())


def _build_rule_changes(rule: Rule, evaluators: EvaluatorCache) -> Changes:
    def evaluate_reason(block: Block, mask: Mask) -> Column:
        return rule.reason.evaluate_column(_include_current_run(evaluators, block), mask, evaluators)

    def evaluate_subcode(block: Block, mask: Mask) -> Cell | Column:
        subcode = compile_text(f"isInteger({rule.subcode}) ? ({rule.subcode}) : 0")
        return evaluators.get_evaluator(subcode).evaluate_column(
            _include_current_run(evaluators, block), mask
        )

    if rule.trigger in (Trigger.HOLD, Trigger.FAIL):
        return {
            **lifecycle_attributes.build_hold_changes(evaluate_reason, rule.code, evaluate_subcode),
            POLICY_SOURCE: rule.source,
        }
    if rule.trigger in (Trigger.PREEMPT, Trigger.REQUEUE):
        return lifecycle_attributes.build_vacate_changes(evaluate_reason, rule.code)
    if rule.trigger is Trigger.RELEASE:
        return {"ReleaseReason": evaluate_reason}
    return {"RemoveReason": evaluate_reason, POLICY_SOURCE: rule.source}


def _build_job_rule(name: str, trigger: Trigger, statuses: Container[int], guard: str = "true") -> Rule:
    default_reason = f"The job attribute {name} expression '{{}}' evaluated to TRUE"
    reason = ReasonTemplate(default_reason, name.lower(), compile_text(f"{name}Reason"))
    code = _JOB_VACATE if trigger is Trigger.PREEMPT else HoldCode.JOB_POLICY
    return Rule(
        trigger,
        statuses,
        name.lower(),
        compile_text(f"{guard} && {name}"),
        reason,
        code,
        f"{name}SubCode",
        name,
    )


def _build_periodic_rules(
    settings: Settings, verb: str, trigger: Trigger, statuses: Container[int], guard: str = "true"
) -> Iterator[Rule]:
    """Yield the job's own rule, then the named system rules, then the unnamed system rule."""
    yield _build_job_rule(f"Periodic{verb}", trigger, statuses, guard)
    base = f"SYSTEM_PERIODIC_{verb.upper()}"
    code = _SYSTEM_VACATE if trigger is Trigger.PREEMPT else HoldCode.SYSTEM_POLICY
    for knob in [*(f"{base}_{name}" for name in settings.get_list(f"{base}_NAMES")), base]:
        if test := settings.get_parsed(knob, compile_text):
            default_reason = f"The system macro {base} expression '{test.text}' evaluated to TRUE"
            reason = ReasonTemplate(default_reason, None, settings.get_parsed(f"{knob}_REASON", compile_text))
            subcode = settings.get_parsed(f"{knob}_SUBCODE", compile_text)
            source = f"{knob} {settings.get_origin(knob)[1]}"
            guarded = compile_text(f"{guard} && ({settings.get_text(knob)})")
            yield Rule(
                trigger, statuses, None, guarded, reason, code, subcode.text if subcode else "0", source
            )


def _build_duration_rules() -> Iterable[Rule]:
    for kind, code, deadline in (
        ("Job", HoldCode.JOB_DURATION, duration_limits.JOB_DEADLINE),
        ("Execute", HoldCode.EXECUTE_DURATION, duration_limits.EXECUTE_DEADLINE),
    ):
        condition = compile_text(f"time() >= {deadline}")
        limit = f"Allowed{kind}Duration"
        message = f"The job exceeded allowed {kind.lower()} duration"
        # HTCondor writes at least mm:ss, where interval() leaves out every leading zero.
        zeros = f'{limit} < 10 ? "00:0" : {limit} < 60 ? "00:" : {limit} < 600 ? "0" : ""'
        reason = ReasonTemplate(
            message, None, compile_text(f'strcat("{message} of ", {zeros}, interval({limit}))')
        )
        yield Rule(Trigger.HOLD, ACTIVE, limit.lower(), condition, reason, code, source=limit)


_TIMER_REMOVE_RULE = _build_job_rule("TimerRemove", Trigger.REMOVE, _NOT_REMOVED)._replace(
    condition=compile_text("TimerRemove >= 0 && TimerRemove < time()")
)
# Selects the finished jobs that leave_in_queue no longer retains. Its trigger is not applied.
_LEAVE_QUEUE_RULE = Rule(
    Trigger.COMPLETE,
    FINISHED,
    None,
    compile_text("(LeaveJobInQueue ? true : false) =!= true"),
    ReasonTemplate(""),
)
_REQUEUE_RULE = Rule(
    Trigger.REQUEUE,
    ACTIVE,
    "onexitremove",
    compile_text("!OnExitRemove"),
    ReasonTemplate("The job attribute OnExitRemove expression '{}' evaluated to FALSE", "onexitremove"),
    code=1005,
    source="OnExitRemove",
)

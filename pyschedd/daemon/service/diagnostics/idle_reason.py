"""Explains why an idle job has not started."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.values import is_true
from pyschedd.common.advice import Advice
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.daemon.service.diagnostics.flock_pools import FlockPool, build_flock_findings
from pyschedd.daemon.service.diagnostics.job_context import (
    JobContext,
    Repair,
    ResultFields,
    make_finding,
    make_reconfig_repair,
    serialize_origin,
)
from pyschedd.daemon.service.diagnostics.plain_cause import PlainCause, find_plain_cause
from pyschedd.matchmaking.analysis import FailedClause, MatchDiagnosis, build_drained_ad, diagnose_match
from pyschedd.queue.provenance.config_origins import find_clause_origin
from pyschedd.queue.provenance.origins import Origin
from pyschedd.queue.schema import RUN
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad

_KNOB_BY_ATTRIBUTE = {"cpus": "NUM_CPUS"}
MAX_EXPANSION_DEPTH = 5


class StateExplanation(NamedTuple):
    """The explanation of a job's state.

    `cause` is a machine-readable code, and `summary` completes the sentence "Job 1.0 is idle".
    `reason` is the cause in one line, if it says more than `summary`. `repair` mends all jobs with this
    cause, and `constraints` may select them.
    """

    cause: str
    summary: str
    findings: Sequence[ResultFields] = ()
    advice: Sequence[ResultFields] = ()
    reason: str = ""
    repair: Repair | None = None
    constraints: Sequence[str] = ()


class PoolState(NamedTuple):
    """The current state of the pool. `blocking_reason` is the limit that keeps the job idle, if any."""

    settings: Settings
    slots: list[Ad]
    blocking_reason: str | None
    flock_pools: Sequence[FlockPool] = ()
    match_limit: str = ""  # why no remote slot is requested for the job


def explain_idle_job(job: JobContext, pool_state: PoolState) -> StateExplanation:
    explanation = _find_idle_cause(job, pool_state)
    flock_findings = build_flock_findings(job, pool_state.flock_pools, pool_state.slots)
    if pool_state.match_limit:
        flock_findings.append(make_finding(f"No remote slot is requested: {pool_state.match_limit}."))
    return explanation._replace(findings=[*explanation.findings, *flock_findings])


def _find_idle_cause(job: JobContext, pool_state: PoolState) -> StateExplanation:
    if RUN in job.cells:
        return StateExplanation("stopping", ", and can start again once its last run has ended")
    if job.get_integer("JobCoolDownExpiration") > job.now:
        repair = Repair("", "ends the cool-down", {"JobCoolDownExpiration": "0"})
        findings = job.build_attribute_findings("Its last run failed:", "JobCoolDownExpiration")
        advice = [repair.build_advice(job)]
        return StateExplanation("cool-down", " until its cool-down expires", findings, advice, repair=repair)
    if job.get_integer("DeferralTime") > job.now:
        repair = Repair("", "ends the deferral", {"DeferralTime": str(int(job.now))})
        findings = job.build_attribute_findings("It is deferred:", "DeferralTime")
        advice = [repair.build_advice(job)]
        return StateExplanation("deferred", " until its time comes", findings, advice, repair=repair)
    is_slotless = job.get_integer("JobUniverse") in SLOTLESS_UNIVERSES
    drained_slots = select_drained_slots(pool_state.slots, is_slotless)
    slots = drained_slots if is_slotless else pool_state.slots
    diagnosis = diagnose_match(job.ad, slots, job.now)
    if not diagnosis:
        advice = [job.advice_builder.build_advice("condor_status", "", "lists slots")]
        return StateExplanation("no slots", ", and the pool has no slots", [], advice)
    if "drainingrequestid" in diagnosis.slot and any(
        item.attribute == "Start" for item in diagnosis.failures
    ):
        return _explain_drain(job, diagnosis.slot)
    if diagnosis.result == "never":
        return _explain_mismatch(
            job, MatchDiagnosis(job.ad, build_drained_ad(diagnosis.slot), job.now), pool_state, drained_slots
        )
    if pool_state.blocking_reason:
        return _explain_limit(job, pool_state.blocking_reason, pool_state.settings)
    if diagnosis.result == "busy":
        return _explain_busy_slots(job, diagnosis, pool_state)
    text = f"{diagnosis.slot['name']!s} matches and is available. Higher-priority jobs start first."
    return StateExplanation("matches", ", and nothing rules it out", [make_finding(text)])


def select_drained_slots(slots: Sequence[Ad], is_slotless: bool) -> list[Ad]:
    """Return the ads, without running jobs, of the `slots` that a job is matched against."""
    if is_slotless:
        # Such a job needs no slot, but its own Requirements still look at the machine.
        overrides: Ad = {"name": "the schedd's machine", "start": True, "withinresourcelimits": True}
        return [build_drained_ad(slot) | overrides for slot in slots[:1]]
    return [build_drained_ad(slot) for slot in slots]


def _explain_drain(job: JobContext, slot: Ad) -> StateExplanation:
    machine = str(slot["machine"])
    repair = Repair("condor_drain", "ends the drain", pool_arguments=f"-cancel {shlex.quote(machine)}")
    findings = [make_finding(f"The DrainReason of {machine} is:", cell_to_text(slot.get("drainreason")))]
    advice = [repair.build_advice(job)]
    summary = f"{machine} is draining"
    return StateExplanation("draining", f" because {summary}", findings, advice, summary, repair)


def _explain_limit(job: JobContext, blocking_reason: str, settings: Settings) -> StateExplanation:
    knobs = re.findall(r"\b[A-Z]+_[A-Z_]+\b", blocking_reason)
    if limit := re.match(r"concurrency limit (\S+):", blocking_reason):
        name, group = limit[1], limit[1].rpartition(".")[0]
        knobs = [f"{name}_LIMIT", f"CONCURRENCY_LIMIT_DEFAULT_{group}", "CONCURRENCY_LIMIT_DEFAULT"]
    origin = next(
        (Origin(*settings.get_origin(knob)) for knob in knobs if settings.get_definition(knob)), None
    )
    list_advice = job.advice_builder.build_advice(
        "condor_q", "-allusers -run", "lists the jobs that are running"
    )
    return StateExplanation(
        "limit",
        " because of a limit",
        [make_finding(f"The limit: {blocking_reason}.", None, origin)],
        [list_advice],
        blocking_reason,
    )


def _explain_busy_slots(
    job: JobContext, diagnosis: MatchDiagnosis, pool_state: PoolState
) -> StateExplanation:
    running_count = sum(
        count if isinstance(count := slot.get("numdynamicslots"), int) else "remoteuser" in slot
        for slot in pool_state.slots
    )
    count_text = "1 job is" if running_count == 1 else f"{running_count:,} jobs are"
    name = str(diagnosis.slot["name"])
    findings = [
        make_finding(f"It is runnable: {name} can run it once resources are free. {count_text} running.")
    ]
    for failure in diagnosis.failures:
        values = _iter_compared_values(job, failure, diagnosis.slot, None)
        findings.append(make_finding("For now there is too little left:", failure.clause.text, None, *values))
    suggestions = [
        job.advice_builder.build_advice("condor_q", "-allusers -run", "lists the jobs that have the slots"),
        job.advice_builder.build_advice("condor_prio", f"+10 {job.id}", "puts it ahead of your other jobs"),
    ]
    return StateExplanation("busy", " because the slots are busy", findings, suggestions)


def _explain_mismatch(
    job: JobContext, diagnosis: MatchDiagnosis, pool_state: PoolState, drained_slots: Sequence[Ad]
) -> StateExplanation:
    slot, findings = diagnosis.slot, []
    suggestions: list[Advice] = []
    plain_causes: dict[str, PlainCause] = {}
    other_failures = []
    has_multiple_slots = len(drained_slots) > 1
    name = f"{slot['name']!s}, the nearest fit" if has_multiple_slots else str(slot["name"])
    for failure, origin in _iter_failures_with_origins(job, diagnosis, pool_state.settings):
        text = {
            "Requirements": f"The job requires this, and it is not true of {name}:",
            "Start": f"The START expression of {name}{',' * has_multiple_slots} refuses the job:",
            "WithinResourceLimits": f"The job asks for more than there is in {name}:",
        }[failure.attribute]
        if cause := find_plain_cause(job, failure, drained_slots):
            if cause.reason not in plain_causes:
                text = f"{cause.reason[0].upper()}{cause.reason[1:]}.\n{text}"
            plain_causes[cause.reason] = cause
            suggestions.append(cause.repair.build_advice(job))
        else:
            other_failures.append(failure)
            suggestions += _suggest_fixes(job, failure, origin)
        values = _iter_compared_values(job, failure, slot, pool_state.settings)
        findings.append(make_finding(text, failure.clause.text, origin, *values))
    subjects = {"Requirements": "no slot meets the requirement", "Start": "the slots' START requires"}
    other_reasons = (
        f"{subjects.get(failure.attribute, 'no slot satisfies')} {failure.clause.text}"
        for failure in other_failures
    )
    return StateExplanation(
        "no match",
        ", and no slot matches it",
        findings,
        list({advice["command"]: advice for advice in suggestions}.values()),
        "; ".join([*plain_causes, *other_reasons]),
        _combine_repairs(job, [cause.repair for cause in plain_causes.values()], other_failures),
        [cause.constraint for cause in plain_causes.values()],
    )


def _combine_repairs(job: JobContext, repairs: list[Repair], failures: list[FailedClause]) -> Repair | None:
    """Return one repair that includes `repairs` and drops the clauses of `failures`, if there is one."""
    if blocking_repair := next((repair for repair in repairs if repair.program), None):
        return blocking_repair
    if any(failure.attribute == "Start" for failure in failures):
        return make_reconfig_repair("applies once START accepts these jobs")
    if failures:
        clauses = [clause.text for clause in compile_cell(job.ad.get("requirements")).get_clauses()]
        failed_clauses = {failure.clause.text for failure in failures}
        if not failed_clauses.issubset(clauses):
            return None
        remaining = " && ".join(f"({text})" for text in clauses if text not in failed_clauses)
        repairs = [*repairs, Repair("", "drops that requirement", {"Requirements": remaining or "true"})]
    edits = {name: text for repair in repairs for name, text in repair.edits.items()}
    return (
        Repair("", ", and ".join(dict.fromkeys(repair.purpose for repair in repairs)), edits)
        if edits
        else None
    )


def _iter_failures_with_origins(
    job: JobContext, diagnosis: MatchDiagnosis, settings: Settings
) -> Iterator[tuple[FailedClause, Origin | None]]:
    slot = diagnosis.slot
    for clause, origin in _iter_false_clauses(job, "requirements", slot, MAX_EXPANSION_DEPTH):
        yield FailedClause("Requirements", clause, job.ad, slot, job.now), origin
    for failure in diagnosis.failures:
        if failure.attribute == "Start":
            knob = _find_slot_knob(settings, slot, "START")
            yield failure, Origin(*find_clause_origin(settings, knob, failure.clause.text))
        elif failure.attribute != "Requirements" or "requirements" not in job.ad:
            yield failure, None


def _iter_false_clauses(
    job: JobContext, name: str, slot: Ad, depth: int
) -> Iterator[tuple[Expression, Origin]]:
    """Yield the false clauses of the attribute `name`.

    A clause that only references another job expression, as transforms produce, is expanded up to `depth`
    levels.
    """
    for clause, origin in job.provenance.get_clauses(name):
        if is_true(clause.evaluate(job.ad, slot, now=job.now)):
            continue
        referenced_name = (clause.attribute or "").lower()
        if depth and type(job.ad.get(referenced_name)) is bytes and job.ad[referenced_name] != b"undefined":
            yield from _iter_false_clauses(job, referenced_name, slot, depth - 1)
        else:
            yield clause, origin


def _iter_compared_values(
    job: JobContext, failure: FailedClause, slot: Ad, settings: Settings | None
) -> Iterator[ResultFields]:
    """Yield the values that the clause of `failure` compared. With `settings`, each has its origin."""
    for name, cell in failure.job_values.items():
        origin = job.provenance.get_origin(name) if settings else None
        yield {"of": "job", "name": name, "value": cell_to_text(cell), "origin": serialize_origin(origin)}
    for name, cell in failure.slot_values.items():
        origin = (
            _find_slot_attribute_origin(settings, slot, name) if settings and name.lower() in slot else None
        )
        is_undefined_in_both = name.lower() not in slot and name.lower() in failure.clause.unscoped_references
        yield {
            "of": "neither" if is_undefined_in_both else "slot",
            "name": name,
            "value": cell_to_text(cell),
            "origin": serialize_origin(origin),
        }


def _find_slot_attribute_origin(settings: Settings, slot: Ad, name: str) -> Origin | None:
    """Return the origin of the knob for the attribute `name`, if the knob's value equals the attribute's."""
    knob = _find_slot_knob(settings, slot, _KNOB_BY_ATTRIBUTE.get(name.lower(), name))
    cell = slot.get(f"totalslot{name.lower()}", slot[name.lower()])
    text = cell_to_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).lower()
    is_same = settings.get_definition(knob) and settings.get_text(knob).lower() in (text, text.strip('"'))
    return Origin(*settings.get_origin(knob)) if is_same else None


def _find_slot_knob(settings: Settings, slot: Ad, name: str) -> str:
    knobs = f"SLOT{slot.get('slotid')!s}_{name}", f"SLOT_TYPE_{slot.get('slottypeid')!s}_{name}"
    return next(filter(settings.get_definition, knobs), name)


def _suggest_fixes(job: JobContext, failure: FailedClause, origin: Origin | None) -> list[Advice]:
    amounts = {name.lower(): cell for name, cell in failure.slot_values.items()}
    for name in failure.job_values:
        amount = amounts.get(name.lower().removeprefix("request"))
        if (
            name.lower().startswith("request")
            and isinstance(amount, int | float)
            and failure.attribute != "Start"
        ):
            return [
                job.build_advice(
                    "condor_qedit", "asks for no more than the slot has", f"{name} {int(amount)}"
                )
            ]
    fixes = []
    if failure.attribute == "Requirements":
        fixes.append(
            job.build_advice("condor_qedit", "replaces what this job requires", "Requirements 'EXPRESSION'")
        )
    if failure.attribute == "Start":
        for name in failure.job_values:
            if not (attribute_origin := job.provenance.get_origin(name)) or attribute_origin.kind != "daemon":
                fixes.append(job.build_advice("condor_qedit", "changes what START sees", f"{name} VALUE"))
    if origin and origin.kind in ("knob", "transform"):
        effect = "" if failure.attribute == "Start" else " to jobs that are submitted later"
        fixes.append(make_reconfig_repair(f"applies a change of the configuration{effect}").build_advice(job))
    return fixes

"""Explains a job's state: its cause, and commands that change it."""

import os
import re
import shlex
import signal

from pyschedd.classad.cells import cell_to_text
from pyschedd.common.advice import make_advice
from pyschedd.common.constants import HoldCode
from pyschedd.daemon.service.diagnostics.idle_reason import PoolState, StateExplanation, explain_idle_job
from pyschedd.daemon.service.diagnostics.job_context import (
    HISTORY,
    UNMATERIALIZED,
    JobContext,
    Repair,
    ResultFields,
    get_state_name,
    make_finding,
)
from pyschedd.queue.lifecycle_attributes import POLICY_SOURCE
from pyschedd.queue.provenance.origins import Origin
from pyschedd.queue.schema import PAUSED, RUN, STOP, Status

_POLICY_HOLD_CODES = (
    HoldCode.JOB_POLICY,
    HoldCode.SYSTEM_POLICY,
    HoldCode.JOB_DURATION,
    HoldCode.EXECUTE_DURATION,
)
# HoldReasonCode -> the attributes that such a hold may be about
_ATTRIBUTES_BY_HOLD_CODE = {
    HoldCode.CREATE_PROCESS: ("Cmd",),
    HoldCode.OPEN_OUTPUT: ("Out", "Err"),
    HoldCode.OPEN_INPUT: ("In",),
    HoldCode.OPEN_OUTPUT_STREAM: ("Out", "Err"),
    HoldCode.OPEN_INPUT_STREAM: ("In",),
    HoldCode.TRANSFER_OUTPUT: ("TransferOutput", "TransferOutputRemaps"),
    HoldCode.TRANSFER_INPUT: ("TransferInput", "Cmd", "In"),
    HoldCode.INITIAL_DIRECTORY: ("Iwd",),
    HoldCode.MISSED_DEFERRAL: ("DeferralTime", "DeferralWindow"),
    HoldCode.INPUT_TOO_BIG: ("MaxTransferInputMB",),
    HoldCode.OUTPUT_TOO_BIG: ("MaxTransferOutputMB",),
    HoldCode.OUT_OF_RESOURCES: ("RequestMemory", "RequestDisk"),
}
_RELEASE_PURPOSES = {
    HoldCode.USER_REQUEST: "ends the hold",
    HoldCode.SUBMITTED_ON_HOLD: "ends the hold",
    HoldCode.SYSTEM_POLICY: "retries; unless the pool's rule has changed, it may apply again",
    HoldCode.TRANSFER_OUTPUT: "retries, once the job writes its output files and they can be stored",
    HoldCode.TRANSFER_INPUT: "retries, once the input files can be read",
}
_RESOURCE_BY_ATTRIBUTE = {"RequestMemory": "memory", "RequestDisk": "disk"}
_FILE_ATTRIBUTES = frozenset(("Cmd", "In", "Out", "Err", "TransferInput"))


def explain_state(job: JobContext, pool_state: PoolState) -> tuple[str, StateExplanation]:
    """Return the event that brought `job` to its state, and the explanation of that state."""
    if job.source == UNMATERIALIZED:
        return "It was submitted", _explain_unmaterialized(job)
    if job.status is Status.IDLE:
        return _describe_idle_transition(job), explain_idle_job(job, pool_state)
    event, explain = _EXPLAINER_BY_STATUS[job.status]
    return event, explain(job)


def explain_job(job: JobContext, pool_state: PoolState) -> ResultFields:
    event, explanation = explain_state(job, pool_state)
    state = get_state_name(job.status, job.source)
    return {
        "state": state,
        "cause": explanation.cause,
        "summary": f"Job {job.id} {_STATE_PHRASES.get(state, f'is {state}')}{explanation.summary}.",
        "event": event,
        "since": job.get_integer("QDate" if job.source == UNMATERIALIZED else "EnteredCurrentStatus"),
        "findings": [*_explain_requeue(job), *explanation.findings],
        "advice": list(explanation.advice),
    }


def _describe_idle_transition(job: JobContext) -> str:
    last_status = job.get_integer("LastJobStatus")
    return (
        "It was released"
        if last_status == Status.HELD
        else "Its last run ended"
        if last_status
        else "It was submitted"
    )


def _explain_requeue(job: JobContext) -> list[ResultFields]:
    if job.status is not Status.IDLE or not (last_status := job.get_integer("LastJobStatus")):
        return []
    reason = job.get_string("ReleaseReason" if last_status == Status.HELD else "VacateReason")
    return _build_reason_findings(reason)


def _explain_unmaterialized(job: JobContext) -> StateExplanation:
    if job.cells.get(PAUSED):
        release = job.advice_builder.build_advice(
            "condor_release", str(job.cluster), "lets its jobs in again"
        )
        return StateExplanation(
            "paused", ": it is not yet in the queue, and its cluster is on hold", [], [release]
        )
    limits = {
        "JobMaterializeMaxIdle": "The cluster may have only this many jobs idle or held:",
        "JobMaterializeLimit": "The cluster may have only this many jobs in the queue:",
    }
    names = [name for name in limits if 0 < job.get_integer(name) < job.get_integer("TotalSubmitProcs")]
    findings = [item for name in names for item in job.build_attribute_findings(limits[name], name)]
    suggestions = [
        job.advice_builder.build_advice(
            "pyschedd why", str(job.cluster), "says what the earlier jobs are doing"
        )
    ]
    suggestions += [
        job.advice_builder.build_advice("condor_qedit", f"{job.cluster} {name} NUMBER", "lets more in")
        for name in names
    ]
    return StateExplanation(
        "held back", ": it enters the queue when its cluster's limit allows", findings, suggestions
    )


def _explain_running(job: JobContext) -> StateExplanation:
    host = job.get_string("RemoteHost")
    if pool := job.get_string("RemotePool"):
        host += f", in the pool {pool}"
    findings = []
    if (run_count := job.get_integer("NumShadowStarts")) > 1:
        findings.append(make_finding(f"This is its run number {run_count}."))
    if job.cells.get("transferqueued") is True:
        is_output = job.cells.get("transferringoutput") is True
        files, knob = ("output", "DOWNLOADS") if is_output else ("input", "UPLOADS")
        findings.append(make_finding(f"Its {files} waits in the transfer queue (MAX_CONCURRENT_{knob})."))
    if STOP in job.cells:
        findings.append(make_finding(f"It has been told to stop: {job.get_string('VacateReason')}"))
    suggestions = [job.build_advice("condor_tail", "shows its latest output"), _build_remove_advice(job)]
    return StateExplanation("running", f" on {host}" if host else "", findings, suggestions)


def _explain_suspended(job: JobContext) -> StateExplanation:
    reason = job.get_string("SuspendReason") or "the slot's SUSPEND expression was true"
    repair = Repair("condor_continue", "resumes execution")
    advice = [repair.build_advice(job), _build_remove_advice(job)]
    return StateExplanation("suspended", "", _build_reason_findings(reason), advice, reason, repair)


def _explain_held(job: JobContext) -> StateExplanation:
    code, reason = job.get_integer("HoldReasonCode"), job.get_string("HoldReason")
    findings, fixes = _build_reason_findings(reason), []
    repair = Repair("condor_release", _RELEASE_PURPOSES.get(code, "retries, once the cause is fixed"))
    if match := re.search(r"has no plug-in for (\S+://)", reason):
        repair = Repair("condor_release", f"retries, once FILETRANSFER_PLUGINS has a plug-in for {match[1]}")
    if code in _POLICY_HOLD_CODES:
        findings += _explain_policy_rule(job, reason)
        source = str(job.cells.get(POLICY_SOURCE, ""))
        if code == HoldCode.SYSTEM_POLICY:
            fixes.append(
                job.advice_builder.build_advice(
                    "condor_reconfig",
                    "",
                    "applies a change of that rule; unchanged, it may hold the job again",
                )
            )
        elif source:
            value = "false" if code == HoldCode.JOB_POLICY else "SECONDS"
            fixes.append(
                job.build_advice("condor_qedit", "keeps it from being held again", f"{source} {value}")
            )
            edits = {source: "false" if code == HoldCode.JOB_POLICY else "undefined"}
            repair = Repair("condor_release", "turns that rule off, and retries", edits)
    elif not job.get_integer("LastJobStatus"):
        origin = job.provenance.get_origin("JobStatus")
        findings = [*findings, make_finding("The submission asked for that:", None, origin)]
    for name in find_related_attributes(job):
        findings += job.build_attribute_findings("This is what it was given:", name)
        fixes.append(job.build_advice("condor_qedit", "changes that", f"{name} VALUE"))
    release = job.build_advice("condor_release", "lets it run")
    cause = (
        "policy"
        if code in _POLICY_HOLD_CODES
        else "user"
        if code in (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD)
        else "failure"
    )
    return StateExplanation(cause, "", findings, [*fixes, release, _build_remove_advice(job)], reason, repair)


def find_related_attributes(job: JobContext) -> list[str]:
    """Return the attributes that may have caused the hold.

    Of several files or resources, return only those that the hold reason names.
    """
    code, reason = job.get_integer("HoldReasonCode"), job.get_string("HoldReason")
    if macro_match := re.fullmatch(r"Cannot expand \$\$ expression (\(.*\))\.", reason):
        return [
            job.get_original_name(name)
            for name, cell in job.ad.items()
            if f"$${macro_match[1]}" in cell_to_text(cell)
        ]

    def is_in_reason(name: str) -> bool:
        paths = [os.path.basename(path.strip().rstrip("/")) for path in job.get_string(name).split(",")]
        return any(path and path in reason for path in paths)

    names = [name for name in _ATTRIBUTES_BY_HOLD_CODE.get(code, ()) if name.lower() in job.ad]
    if resource_names := [
        name
        for name in names
        if name in _RESOURCE_BY_ATTRIBUTE and _RESOURCE_BY_ATTRIBUTE[name] in reason.lower()
    ]:
        return resource_names
    return [name for name in names if len(names) == 1 or name not in _FILE_ATTRIBUTES or is_in_reason(name)]


def _explain_policy_rule(job: JobContext, reason: str) -> list[ResultFields]:
    """Return a finding for the rule as it was when it fired.

    The configuration or attribute may have changed since.
    """
    name, _, location = str(job.cells.get(POLICY_SOURCE, "")).partition(" ")
    if name.upper().startswith("SYSTEM_"):
        return [make_finding("The rule is the pool's:", None, Origin("knob", location, name))]
    fire_time = job.get_integer("EnteredCurrentStatus")
    versions = [version for version in job.provenance.get_versions(name) if version.origin.time <= fire_time]
    quoted_versions = [version for version in versions if f"'{cell_to_text(version.cell)}'" in reason]
    return [
        make_finding("The job's own rule applied:", f"{name} = {cell_to_text(version.cell)}", version.origin)
        for version in (quoted_versions or versions)[:1]
    ]


def _explain_removed(job: JobContext) -> StateExplanation:
    reason = job.get_string("RemoveReason")
    is_by_policy = "remove" in str(job.cells.get(POLICY_SOURCE, "")).partition(" ")[0].lower()
    findings = _build_reason_findings(reason) + (_explain_policy_rule(job, reason) if is_by_policy else [])
    if (
        hold_reason := job.get_string("LastHoldReason")
        if job.get_integer("LastJobStatus") == Status.HELD
        else ""
    ):
        findings.append(make_finding(f"Until then it was held: {hold_reason}"))
    return _add_retention_details(
        job, StateExplanation("policy" if is_by_policy else "user", "", findings, [], reason)
    )


def _explain_completed(job: JobContext) -> StateExplanation:
    if job.get_value("ExitBySignal") is True:
        signal_number = job.get_integer("ExitSignal")
        signal_description = (
            signal.strsignal(signal_number) if signal_number in signal.valid_signals() else None
        )
        cause, summary = (
            "signal",
            f": it was killed by signal {signal_number}"
            + (f" ({signal_description})" if signal_description else ""),
        )
    else:
        code = job.get_integer("ExitCode")
        is_success = code == job.get_integer("JobSuccessExitCode")
        cause, summary = "success" if is_success else "failure", f" with exit code {code}"
    suggestions = [
        make_advice(
            f"cat {shlex.quote(os.path.join(job.get_string('Iwd'), job.get_string(name)))}",
            f"shows its {stream}",
        )
        for name, stream in (("Out", "output"), ("Err", "errors"))
        if job.get_string(name) not in ("", os.devnull)
    ]
    return _add_retention_details(job, StateExplanation(cause, summary, [], suggestions))


def _add_retention_details(job: JobContext, explanation: StateExplanation) -> StateExplanation:
    """Add to `explanation` whether the finished `job` is in the history, or why it is still in the queue."""
    findings: list[ResultFields] = []
    if job.source == HISTORY:
        suggestion = job.advice_builder.build_advice(
            "condor_history", f"-long {job.id}", "shows all that is known of it"
        )
    elif RUN in job.cells:
        findings = [make_finding("It stays in the queue until its processes have ended.")]
        suggestion = job.advice_builder.build_advice("condor_rm", f"-forcex {job.id}", "kills them at once")
    else:
        findings = job.build_attribute_findings(
            "It stays in the queue while this is true:", "LeaveJobInQueue"
        )
        suggestion = job.build_advice("condor_qedit", "lets it go to the history", "LeaveJobInQueue false")
    return explanation._replace(
        findings=[*explanation.findings, *findings], advice=[*explanation.advice, suggestion]
    )


def _build_reason_findings(reason: str) -> list[ResultFields]:
    return [make_finding(f"The reason: {reason.strip()}")] if reason else []


def _build_remove_advice(job: JobContext) -> ResultFields:
    return job.build_advice("condor_rm", "removes it")


_STATE_PHRASES = {"completed": "has completed", "removed": "was removed"}
_EXPLAINER_BY_STATUS = {
    Status.RUNNING: ("It started", _explain_running),
    Status.TRANSFERRING_OUTPUT: ("It exited", _explain_running),
    Status.SUSPENDED: ("It was paused", _explain_suspended),
    Status.HELD: ("It was put on hold", _explain_held),
    Status.REMOVED: ("That was", _explain_removed),
    Status.COMPLETED: ("It ended", _explain_completed),
}

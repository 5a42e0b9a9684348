"""Hints after a refused action: the job's status, and the commands that apply to it."""

from pyschedd.common import constants

_RUNNING_HINT = (
    "condor_rm {job} removes it, condor_hold {job} ends it until released, condor_suspend {job} pauses it"
)
# JobStatus -> (status description, applicable commands)
_HINTS_BY_STATUS = {
    constants.IDLE: (
        "idle",
        "condor_rm {job} removes it, and condor_q -analyze {job} says why it has not started",
    ),
    constants.RUNNING: ("running", _RUNNING_HINT),
    constants.REMOVED: ("being removed", "if it stays in the queue, condor_rm -forcex {job} drops it"),
    constants.COMPLETED: ("finished", "condor_rm {job} takes it out of the queue"),
    constants.HELD: (
        "held",
        "condor_release {job} lets it run, condor_q -hold {job} says why, condor_rm {job} removes it",
    ),
    constants.TRANSFERRING_OUTPUT: ("sending back its output", _RUNNING_HINT),
    constants.SUSPENDED: ("suspended", "condor_continue {job} lets it go on, and condor_rm {job} removes it"),
}
# action -> the job status that it requires
_REQUIRED_STATUS = {
    "force-remove": "removed",
    "release": "held",
    "suspend": "running",
    "continue": "suspended",
    "vacate": "running",
    "vacate-fast": "running",
}
_PERMISSION_HINT = "only a job's owner and the QUEUE_SUPER_USERS may act on it"


def format_job_hint(action: str, job: str, outcome: str, status: int | None) -> str:
    if outcome == "not-found" or status not in _HINTS_BY_STATUS:
        return f"Job {job} is not in the queue. If it has finished, condor_history {job} shows it."
    if outcome == "limit-exceeded":
        return f"Job {job} has reached SYSTEM_MAX_RELEASES; a queue super user may still release it."
    if outcome == "denied" and not (action == "hold" and status in (constants.REMOVED, constants.COMPLETED)):
        return f"Job {job} is not yours: {_PERMISSION_HINT}."
    state, suggestion = _HINTS_BY_STATUS[status]
    contrast = f", not {_REQUIRED_STATUS[action]}" if _REQUIRED_STATUS.get(action, state) != state else ""
    return f"Job {job} is {state}{contrast}: {suggestion.format(job=job)}."


def format_selection_hint(action: str, totals: dict[str, int]) -> str:
    """Return the hint for an action on clusters, users or a constraint, from `totals`, its counts by
    outcome.
    """
    if "denied" in totals:
        return f"{totals['denied']} job(s) were left as they are: {_PERMISSION_HINT}."
    if "wrong-status" in totals and action in _REQUIRED_STATUS:
        return (
            f"None of those jobs is {_REQUIRED_STATUS[action]}. condor_q "
            "shows them, and condor_rm removes them."
        )
    if "wrong-status" in totals or "already-done" in totals:
        if action == "remove":
            return "Those jobs are being removed. If they stay in the queue, condor_rm -forcex drops them."
        return "Those jobs are held or finished already."
    return "No job in the queue matches. condor_q lists the queue, and condor_history the jobs that left it."

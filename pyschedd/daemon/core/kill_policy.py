"""Selects the signal that stops a run, and the grace period before it is killed."""

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.common.constants import SCHEDULER
from pyschedd.queue.schema import Status
from pyschedd.settings.settings import Settings

# A job that will run again gets HTCondor's default time to save its state.
_DEFAULT_GRACE_SECONDS = 600
_DEFAULT_REMOVAL_GRACE_SECONDS = 10
_SIGNAL_ATTRIBUTE_BY_STATUS: dict[object, str] = {Status.REMOVED: "removekillsig", Status.HELD: "holdkillsig"}


class KillPolicy:
    def __init__(self, settings: Settings) -> None:
        is_set = any(map(settings.get_definition, ("MachineMaxVacateTime", "MaxVacateTime")))
        is_limited = is_set and settings.get_text("MachineMaxVacateTime") != ""
        self._max_grace_seconds = settings.get_real("MachineMaxVacateTime") if is_limited else None
        self._removes_gracefully = settings.get_boolean("GRACEFULLY_REMOVE_JOBS")

    def get_signal_and_timeout(self, job: Ad, now: float) -> tuple[str, float]:
        def get_value(name: str) -> object:
            return evaluate_attribute(name, job, now=now)

        status, graceful_removal = job.get("jobstatus"), get_value("wantgracefulremoval")
        if status == Status.REMOVED and not (
            graceful_removal if isinstance(graceful_removal, bool) else self._removes_gracefully
        ):
            return "SIGKILL", 0
        signals = map(get_value, (_SIGNAL_ATTRIBUTE_BY_STATUS.get(status, "killsig"), "killsig"))
        signal = next((str(signal) for signal in signals if isinstance(signal, int | str)), "SIGTERM")
        timeouts = [get_value("jobmaxvacatetime"), get_value("killsigtimeout")]
        requested_timeout = next((timeout for timeout in timeouts if isinstance(timeout, int | float)), None)
        if requested_timeout is not None and job.get("jobuniverse") == SCHEDULER:
            return signal, max(0, requested_timeout)  # It uses no slot. A removed DAGMan runs its FINAL node.
        limits = [timeout for timeout in (requested_timeout, self._max_grace_seconds) if timeout is not None]
        default = (
            _DEFAULT_REMOVAL_GRACE_SECONDS
            if status == Status.REMOVED and graceful_removal is not True
            else _DEFAULT_GRACE_SECONDS
        )
        return signal, max(0, min(limits, default=default))

"""Rules for job policy: initial status, deferral, kill signals, retries and notification."""

import _signal  # type: ignore[import-not-found]  # the signal module would import enum

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.constants import HELD, IDLE, SCHEDULER, VANILLA, HoldCode
from pyschedd.common.cron import CRON_FIELDS, CronSchedule
from pyschedd.common.errors import UsageError
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitError, SubmitRejectedError
from pyschedd.submit.rules.attributes import parse_expression_column
from pyschedd.submit.rules.resources import parenthesize_operand

_NOTIFICATIONS = ("never", "always", "complete", "error", "start")
_SIGNAL_KEYS = {"kill_sig": "KillSig", "remove_kill_sig": "RemoveKillSig", "hold_kill_sig": "HoldKillSig"}
_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM "
    "CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO"
)
_MIN_LEASE_SECONDS = 20


def set_initial_status(jobs: JobSubset) -> None:
    is_held = jobs.get_boolean("hold")
    jobs.set_attribute("JobStatus", HELD if is_held else IDLE)
    if is_held:
        jobs.set_attribute("HoldReason", "submitted on hold at user's request")
        jobs.set_attribute("HoldReasonCode", HoldCode.SUBMITTED_ON_HOLD)


def set_notification(jobs: JobSubset) -> None:
    mode = (
        jobs.get_text("notification", "jobnotification")
        or jobs.get_knob("JOB_DEFAULT_NOTIFICATION")
        or "never"
    )
    if mode.strip().lower() not in _NOTIFICATIONS:
        raise SubmitError("Notification must be 'Never', 'Always', 'Complete', 'Start', or 'Error'")
    jobs.set_attribute("JobNotification", _NOTIFICATIONS.index(mode.strip().lower()))
    notify_user = jobs.get_attribute_column("NotifyUser")[0]
    if isinstance(notify_user, str) and notify_user.lower() in ("false", "never"):
        jobs.context.add_warning(
            f"You used  notify_user={notify_user}  in your submit file.\n"
            f'This means notification email will go to user "{notify_user}@{jobs.get_knob("UID_DOMAIN")}".\n'
            "This is probably not what you expect!\n"
            'If you do not want notification email, put "notification = never"\n'
            "into your submit file, instead."
        )


def set_retry_policy(jobs: JobSubset) -> None:
    user_expressions = []
    if jobs.has_command("on_exit_remove", "onexitremove"):
        user_expressions = jobs.get_text_column("on_exit_remove", "onexitremove")
        jobs.set_expression_column("OnExitRemove", user_expressions)
    retry_until = _parse_retry_until(jobs)
    cause = jobs.cause
    success_code = jobs.get_integer("success_exit_code", "jobsuccessexitcode")
    if success_code is not None:
        jobs.set_attribute("JobSuccessExitCode", success_code)
    cause = jobs.cause or cause
    max_retries = jobs.get_integer("max_retries", "jobmaxretries")
    if max_retries is None and success_code is None and not retry_until:
        return
    jobs.cause = jobs.cause or cause
    if max_retries is None:
        jobs.set_default("JobMaxRetries", jobs.context.settings.get_integer("DEFAULT_JOB_MAX_RETRIES"))
    else:
        jobs.set_attribute("JobMaxRetries", max_retries)
    jobs.set_default("OnExitHold", False)
    if (
        success_code is None
        and not retry_until
        and not user_expressions
        and jobs.has_attribute("OnExitRemove")
    ):
        return  # the site's, from SUBMIT_ATTRS
    success_clause = "ExitCode =?= " + ("0" if success_code is None else "JobSuccessExitCode")
    text = " || ".join(filter(None, ["NumJobCompletions > JobMaxRetries", success_clause, retry_until]))
    # Only the conditional operator binds less tightly than ||.
    operands = [
        parenthesize_operand(each, "||") if _may_be_conditional(each) else each for each in user_expressions
    ]
    jobs.set_expression_column("OnExitRemove", [f"{text} || {operand}" for operand in operands] or [text])


def _may_be_conditional(text: str) -> bool:
    return "?" in text and ":" in text


def _parse_retry_until(jobs: JobSubset) -> str:
    """Return retry_until, which is an exit code or an expression, as a clause."""
    text = jobs.get_text("retry_until")
    try:
        cell = cell_from_text(text) if text else None
    except ExpressionError:
        raise SubmitError(
            f"retry_until={text} is invalid, it must be an integer or boolean expression."
        ) from None
    return f"ExitCode =?= {cell}" if type(cell) is int else text and parenthesize_operand(text, "||")


def set_checkpoint_transfer(jobs: JobSubset) -> None:
    if jobs.has_attribute("SuccessCheckpointExitCode"):
        jobs.select_command("checkpoint_exit_code")
        jobs.set_attribute("WantFTOnCheckpoint", True)


def set_kill_signals(jobs: JobSubset) -> None:
    if jobs.get_attribute("JobUniverse") != VANILLA:
        jobs.set_attribute("KillSig", "SIGTERM")
    for key, name in _SIGNAL_KEYS.items():
        if text := jobs.get_text(key, name.lower()):
            jobs.set_attribute(name, _parse_signal_name(text))


def _parse_signal_name(text: str) -> str:
    for short_name in _SIGNALS.split():
        name = "SIG" + short_name
        if text.strip().upper() in (name, str(getattr(_signal, name))):
            return name
    raise SubmitError(f"invalid signal {text}")


def set_deferral(jobs: JobSubset) -> None:
    has_schedule = _set_cron_schedule(jobs)
    if not _set_seconds(jobs, "deferral_time", "DeferralTime") and not has_schedule:
        return
    if jobs.get_attribute("JobUniverse") == SCHEDULER:
        raise SubmitError(
            "DeferralTime does not work for scheduler universe jobs.\n"
            "Consider submitting this job using the local universe, instead"
        )
    for suffix, name, default in (("window", "DeferralWindow", 0), ("prep_time", "DeferralPrepTime", 300)):
        if not any(_set_seconds(jobs, f"{prefix}_{suffix}", name) for prefix in ("cron", "deferral")):
            jobs.set_attribute(name, default)


def _set_cron_schedule(jobs: JobSubset) -> bool:
    """Set the attributes of the cron_* commands, and return whether there are any."""
    values: list[str | None] = [None] * len(CRON_FIELDS)
    for index, (key, name, _, _) in enumerate(CRON_FIELDS):
        if text := jobs.get_text(key, name.lower()):
            values[index] = text
            try:
                CronSchedule(values)
            except UsageError as error:
                raise SubmitRejectedError(str(error)) from None
            jobs.set_attribute(name, text)
    return any(values)


def _set_seconds(jobs: JobSubset, key: str, name: str) -> bool:
    if not jobs.has_command(key, name.lower()):
        return False
    cells = parse_expression_column(jobs, name, key, name.lower())
    for cell, text in zip(cells, jobs.get_text_column(key, name.lower()), strict=False):
        if not isinstance(cell, bytes) and (type(cell) is not int or cell < 0):
            raise SubmitError(f"{key} = {text} is invalid, must eval to a non-negative integer.")
    jobs.set_attribute_column(name, cells)
    return True


def set_lease_duration(jobs: JobSubset) -> None:
    seconds = jobs.get_attribute("JobLeaseDuration")
    if seconds is None and jobs.get_attribute("JobUniverse") == VANILLA:
        if default := jobs.get_knob("JOB_DEFAULT_LEASE_DURATION"):
            jobs.set_expression("JobLeaseDuration", default)
    elif isinstance(seconds, int | float) and 0 < seconds < _MIN_LEASE_SECONDS:
        jobs.context.add_warning("JobLeaseDuration less than 20 seconds is not allowed, using 20 instead")
        jobs.select_command("job_lease_duration")
        jobs.set_attribute("JobLeaseDuration", _MIN_LEASE_SECONDS)

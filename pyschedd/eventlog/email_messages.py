"""Notification rules, and the text of email messages about jobs."""

import time
from typing import NamedTuple

from pyschedd.classad.cells import cell_to_text
from pyschedd.common.constants import HoldCode
from pyschedd.eventlog.event_fields import Job, format_duration, get_seconds_since, to_integer, to_single_line
from pyschedd.eventlog.events import Event, split_words

# The values of JobNotification.
NEVER, ALWAYS, COMPLETE, ERROR, START = range(5)

_HELD_ON_REQUEST = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD, HoldCode.SPOOLING_INPUT)
_POLICY_REASONS = ("The job attribute ", "The system macro ")


class Notification(NamedTuple):
    subject: str
    body: str


def should_notify(event: Event, job: Job) -> bool:
    """Return whether `job` requests mail about `event`.

    User commands, and policy on a job that never ran, send none.
    """
    notification = to_integer(job.get("JobNotification"))
    start_count = to_integer(job.get("NumJobStarts"))
    if event == Event.EXECUTE:
        return notification == START and start_count <= 1
    if event == Event.TERMINATED:
        failed = job.get("ExitBySignal") or to_integer(job.get("ExitCode")) != to_integer(
            job.get("JobSuccessExitCode")
        )
        return notification in (ALWAYS, COMPLETE) or (notification == ERROR and bool(failed))
    if event == Event.ABORTED:
        return (
            notification == ALWAYS
            and start_count > 0
            and to_single_line(job.get("RemoveReason")).startswith(_POLICY_REASONS)
        )
    code = to_integer(job.get("HoldReasonCode"))
    if code in _HELD_ON_REQUEST or (
        code in (HoldCode.JOB_POLICY, HoldCode.SYSTEM_POLICY) and not start_count
    ):
        return False
    return notification == ALWAYS or (notification == ERROR and code != HoldCode.JOB_POLICY)


def compose_notification(event: Event, job: Job, timestamp: float) -> Notification:
    job_id = f"{to_integer(job['ClusterId'])}.{to_integer(job['ProcId'])}"
    subject = f"[Condor] Condor Job {job_id}"
    lines = [f"Condor job {job_id}", *_format_job_summary(job)]
    if event == Event.TERMINATED:
        lines += _format_exit_summary(job, timestamp)
    elif event == Event.EXECUTE:
        subject += " started"
        lines += ["", f"has started on {to_single_line(job.get('RemoteHost'))}"]
    else:
        action, reason = ("put on hold", "HoldReason") if event == Event.HELD else ("removed", "RemoveReason")
        subject += f" {action}"
        lines += ["", f"is being {action}.", "", to_single_line(job.get(reason))]
    if requested := [name for name in split_words(job.get("EmailAttributes")) if job.get(name) is not None]:
        lines += ["", "", *(f"{name} = {to_single_line(cell_to_text(job[name]))}" for name in requested)]
    # To some mail programs, a line that starts with ~ is a command, and a lone dot is the end.
    return Notification(
        subject, "\n".join(" " + line if line.startswith(("~", ".")) else line for line in lines)
    )


def _format_job_summary(job: Job) -> list[str]:
    arguments = to_single_line(job.get("Arguments") or job.get("Args"))
    values_by_label = {
        "": f"{to_single_line(job.get('Cmd'))} {arguments}".strip(),
        "from batch ": to_single_line(job.get("JobBatchName")),
        "submitted from directory ": to_single_line(job.get("Iwd")),
    }
    return [f"\t{label}{value}" for label, value in values_by_label.items() if value]


def _format_exit_summary(job: Job, timestamp: float) -> list[str]:
    user, system = to_integer(job.get("RemoteUserCpu")), to_integer(job.get("RemoteSysCpu"))
    received, sent = (
        _format_size(to_integer(job.get("BytesRecvd"))),
        _format_size(to_integer(job.get("BytesSent"))),
    )
    real_time = get_seconds_since(job.get("QDate"), timestamp) or 0
    return [
        f"was killed by signal {to_integer(job.get('ExitSignal'))}"
        if job.get("ExitBySignal")
        else f"exited normally with status {to_integer(job.get('ExitCode'))}",
        "\n",
        f"Submitted at:        {time.ctime(max(timestamp - real_time, 0))}",
        f"Completed at:        {time.ctime(timestamp)}",
        f"Real Time:           {format_duration(real_time)}\n",
        f"Virtual Image Size:  {to_integer(job.get('ImageSize'))} Kilobytes\n",
        "Statistics from last run:",
        "Allocation/Run time:     "
        f"{format_duration(get_seconds_since(job.get('JobCurrentStartDate'), timestamp) or 0)}",
        f"Remote User CPU Time:    {format_duration(user)}",
        f"Remote System CPU Time:  {format_duration(system)}",
        f"Total Remote CPU Time:   {format_duration(user + system)}\n",
        "Statistics totaled from all runs:",
        f"Allocation/Run time:     {format_duration(to_integer(job.get('RemoteWallClockTime')))}\n",
        "Network:",
        f"{received:>10} Run Bytes Received By Job",
        f"{sent:>10} Run Bytes Sent By Job",
        f"{received:>10} Total Bytes Received By Job",
        f"{sent:>10} Total Bytes Sent By Job",
    ]


def _format_size(byte_count: int) -> str:
    power = sum(byte_count > 1024**exponent for exponent in range(1, 5))
    return f"{byte_count / 1024**power:.1f} {('B ', 'KB', 'MB', 'GB', 'TB')[power]}"

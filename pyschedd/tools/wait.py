"""condor_wait: wait until a job event log shows that its jobs have ended. It needs no daemon."""

import _socket
import os
import sys
import time
from collections.abc import Callable

from pyschedd.client import Client
from pyschedd.client.pending_events import get_pending_write_error
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.eventlog.following import Follower
from pyschedd.eventlog.format_conversion import convert_event
from pyschedd.eventlog.format_options import LogFormatOptions
from pyschedd.eventlog.reader import LogError, LoggedEvent
from pyschedd.settings.loader import load
from pyschedd.tools import version
from pyschedd.tools.stdio import print_hint

SUBMIT, EXECUTE, TERMINATED, ABORTED = 0, 1, 5, 9
ANY = -1
_ALL_DONE = "All jobs done."
_DAEMON_TIMEOUT = 2.0

COMMAND = Command(
    "condor_wait [options] LOG [CLUSTER[.PROC]]",
    "Wait until the jobs in an event log, or those named, have completed or been removed.",
    [
        Option("wait", "SECONDS", "Fail after this long; with 0, read to the end of the log and succeed"),
        Option("num", "N", "Wait for only this many jobs to end"),
        Option("status", help="Print when each job is submitted, starts and ends"),
        Option("echo", help="Print the jobs' events; -echo:STYLE takes ISO_DATE, UTC, SUB_SECOND, XML, JSON"),
        Option("all|events", help="Read to the end of the log, or until -wait is over, even if all jobs end"),
        Option("event-id", "NUMBER", "Wait for an event of this number; -event-id:N waits for N of them"),
        Option("log", "LOG", "Name a log whose name starts with a dash"),
        Option("d|ebug", help="Like -status, with times, on standard error"),
        Option("version", help="Show the version"),
    ],
    "condor_wait job.log\ncondor_wait -wait 60 job.log 12.3\ncondor_wait -allevents -echo:JSON job.log",
)


class WaitCondition:
    """The condition to wait for, and the event counts so far."""

    def __init__(self, options_by_name: dict[str, ParsedOption], job: list[int]) -> None:
        self.job_filter = [(position, number) for position, number in enumerate(job) if number != ANY]
        self.expected_job_count = options_by_name["num"].parse_integer() if "num" in options_by_name else 0
        self.event_number = (
            options_by_name["event-id"].parse_integer() if "event-id" in options_by_name else 0
        )
        self.expected_event_count = (
            ParsedOption("event-id", [options_by_name["event-id"].modifiers or "1"]).parse_integer()
            if self.event_number
            else 0
        )
        self.waits_for_all_jobs = not (
            self.expected_job_count or self.event_number or "allevents" in options_by_name
        )
        self.unfinished_jobs: set[tuple[int, int, int]] = set()
        self.submitted_count = self.ended_count = self.event_count = 0

    def matches_event(self, event: LoggedEvent) -> bool:
        return all(event.job[position] == number for position, number in self.job_filter)

    def record_event(self, event: LoggedEvent) -> str:
        """Count `event`. Return the final message if it satisfies the condition, otherwise ""."""
        if event.number == SUBMIT:
            self.unfinished_jobs.add(event.job)
            self.submitted_count += 1
        elif event.number in (TERMINATED, ABORTED):
            self.unfinished_jobs.discard(event.job)
            self.ended_count += 1
            if self.ended_count == self.expected_job_count:
                return f"Specifed number of jobs ({self.expected_job_count}) done."  # HTCondor's spelling
        if event.number == self.event_number != 0:
            self.event_count += 1
            if self.event_count >= self.expected_event_count:
                return f"Got {self.event_count} events of id {self.event_number}"
        return ""

    def print_timeout_message(self) -> None:
        if self.submitted_count:
            print("Time expired.")
        elif self.job_filter:
            print("This log does not mention that job!", file=sys.stderr)
        elif self.event_number:
            print(f"Saw only {self.event_count} events of id {self.event_number}!", file=sys.stderr)
        else:
            print("This log does not mention any jobs!", file=sys.stderr)


def main(argv: list[str]) -> int:
    options = list(COMMAND.parse_arguments(argv))
    options_by_name = {option.name: option for option in options}
    if "version" in options_by_name:
        version.main([])
        return 1  # Status 0 would mean that the jobs are done.
    path, job = _parse_log_and_job(options, options_by_name)
    try:
        numbers = [int(number) for number in job.split(".", 2)]
    except ValueError:
        print(f"Couldn't understand job number: {job}", file=sys.stderr)
        return 1
    condition = WaitCondition(options_by_name, numbers)
    timeout = (
        options_by_name["wait"].parse_integer()
        if "wait" in options_by_name
        else 0
        if "allevents" in options_by_name
        else float("inf")
    )
    try:
        follower = Follower(path)
    except LogError as error:
        print(error, file=sys.stderr)
        return 1
    try:
        return _wait_for_condition(follower, condition, _build_reporters(options_by_name, condition), timeout)
    finally:
        follower.close()


def _parse_log_and_job(
    options: list[ParsedOption], options_by_name: dict[str, ParsedOption]
) -> tuple[str, str]:
    words = [option.value for name in ("log", "") for option in options if option.name == name]
    if not words:
        raise UsageError("name the log to watch")
    if len(words) > 2:
        raise UsageError(f"Extra argument: {words[2]}")
    if "num" in options_by_name and "allevents" in options_by_name:
        raise UsageError("-num cannot be used with -allevents")
    if "num" in options_by_name and options_by_name["num"].parse_integer() < 1:
        raise UsageError("-num must be greater than zero")
    return words[0], words[1] if len(words) == 2 else str(ANY)


def _wait_for_condition(
    follower: Follower,
    condition: WaitCondition,
    reporters: list[Callable[[LoggedEvent], object]],
    timeout: float,
) -> int:
    deadline = time.monotonic() + timeout
    reported_error = ""
    while True:
        result_message = _process_new_events(follower, condition, reporters)
        if result_message == _ALL_DONE:
            # Submit events may be pending, or may have been written just before the daemon answered.
            error = _query_write_error(follower.path)
            result_message = _process_new_events(follower, condition, reporters) if error is None else ""
            if error and error != reported_error:
                print_hint(f"Waiting for events that cannot be written to {follower.path} yet: {error}")
                reported_error = error
        if result_message:
            print(result_message)
            if not condition.submitted_count and not condition.ended_count:
                print_hint(f"{follower.path} mentions no such job, so there was nothing to wait for.")
            return 0
        if not timeout:
            return 0
        if (remaining := deadline - time.monotonic()) <= 0:
            condition.print_timeout_message()
            return 1
        sys.stdout.flush()
        follower.wait(remaining)


def _query_write_error(path: str) -> str | None:
    """Like `get_pending_write_error`, but None if no daemon is running or it does not answer in time."""
    previous_timeout = _socket.getdefaulttimeout()
    _socket.setdefaulttimeout(_DAEMON_TIMEOUT)
    try:
        with Client() as client:
            return get_pending_write_error(client, path)
    except PyscheddError, OSError:
        return None
    finally:
        _socket.setdefaulttimeout(previous_timeout)


def _process_new_events(
    follower: Follower, condition: WaitCondition, reporters: list[Callable[[LoggedEvent], object]]
) -> str:
    for event in (
        filter(condition.matches_event, follower.read()) if condition.job_filter else follower.read()
    ):
        for report in reporters:
            report(event)
        if result_message := condition.record_event(event):
            return result_message
    is_submitting = follower.reader.unfinished.startswith(b"000 ") and not condition.submitted_count
    return (
        _ALL_DONE
        if condition.waits_for_all_jobs and not condition.unfinished_jobs and not is_submitting
        else ""
    )


def _build_reporters(
    options_by_name: dict[str, ParsedOption], condition: WaitCondition
) -> list[Callable[[LoggedEvent], object]]:
    def report_status(event: LoggedEvent) -> None:
        if description := _describe_event(event, condition):
            line = "{}.{}.{} {}".format(*event.job, description)
            if "debug" in options_by_name:
                print(time.strftime("%m/%d/%y %T"), line, file=sys.stderr)
            else:
                print(line)

    reporters = [_make_echo_reporter(options_by_name["echo"].modifiers)] if "echo" in options_by_name else []
    return (
        [*reporters, report_status]
        if "status" in options_by_name or "debug" in options_by_name
        else reporters
    )


def _describe_event(event: LoggedEvent, condition: WaitCondition) -> str:
    if event.number == EXECUTE:
        return f"executing on host {event.fields().get('ExecuteHost', '')}"
    default_text = f"event {event.number} found" if event.number == condition.event_number else ""
    return {SUBMIT: "submitted", TERMINATED: "completed", ABORTED: "aborted"}.get(event.number, default_text)


def _make_echo_reporter(options: str) -> Callable[[LoggedEvent], object]:
    style = LogFormatOptions(f"{load(os.environ).get_text('DEFAULT_USERLOG_FORMAT_OPTIONS')} {options}")
    return lambda event: sys.stdout.write(convert_event(event, style, time.time()))

"""condor_check_userlogs."""

import heapq
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from pyschedd.common.options import Command, get_option_values
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LogError, LoggedEvent, LogReader
from pyschedd.eventlog.text_formats import EVENT_FORMATS

_EXECUTABLE_ERROR, _POST_SCRIPT = 2, 16
_UNSUBMITTED_NODE = (-1, 0, 0)  # DAGMan's id for a node that has only a POST script's event
_CHUNK_BYTES = 1 << 20
_MAX_SUMMARY_LENGTH = 1024
_NET_CHANGES = {Event.SUBMIT: 1, Event.TERMINATED: -1, Event.ABORTED: -1, _EXECUTABLE_ERROR: -1}
_COUNTER_NAMES = {
    Event.SUBMIT: "submit",
    Event.TERMINATED: "total end",
    Event.ABORTED: "total end",
    _POST_SCRIPT: "post script",
}
_COMPARISONS = {"!=": int.__ne__, "<": int.__lt__, ">": int.__gt__}

# A verb for the message, and the conditions that are errors: a counter, a comparison and a number.
type _Rule = tuple[str, list[tuple[str, str, int]]]
_END_RULE: _Rule = ("ended", [("submit", "<", 1), ("total end", "!=", 1), ("post script", "!=", 0)])
_FINAL_RULE: _Rule = ("ended", [("submit", "!=", 1), ("total end", "!=", 1), ("post script", ">", 1)])
_RULES: dict[int, _Rule] = {
    Event.SUBMIT: ("submitted", [("submit", "!=", 1), ("total end", "!=", 0)]),
    Event.EXECUTE: ("executing", [("submit", "<", 1), ("total end", "!=", 0)]),
    Event.TERMINATED: _END_RULE,
    Event.ABORTED: _END_RULE,
    _POST_SCRIPT: ("post script ended", [("submit", "<", 1), ("total end", "<", 1), ("post script", ">", 1)]),
}

COMMAND = Command(
    "condor_check_userlogs LOG...",
    "List the events of job event logs, and check that each job is submitted once and then ends once.",
    [],
)


def main(argv: list[str]) -> int:
    if not (paths := get_option_values(COMMAND.parse_arguments(argv))):
        print(COMMAND.format_help())
        return 0
    now, checker, outcome = time.time(), _EventChecker(), "ULOG_NO_EVENT"
    logs = map(_read_events, {os.path.realpath(path): path for path in paths}.values())
    try:
        for event in heapq.merge(*logs, key=lambda event: event.get_timestamp(now)):
            checker.check_event(event)
    except LogError as error:
        checker.report_error(str(error))
        outcome = "ULOG_RD_ERROR"
    print(f"Log outcome: {outcome}")
    checker.check_final_counts()
    print("Log(s) have error(s)" if checker.has_errors else "Log(s) are okay")
    return int(checker.has_errors)


def _read_events(path: str) -> Iterator[LoggedEvent]:
    reader = LogReader(path)
    with open(path, "rb") as file:
        while data := file.read(_CHUNK_BYTES):
            yield from reader.feed(data)


class _EventChecker:
    def __init__(self) -> None:
        self.has_errors = False
        self._counts: defaultdict[tuple[int, int, int], Counter[str]] = defaultdict(Counter)
        self._submitted_count = self._net_count = 0

    def report_error(self, message: str) -> None:
        self.has_errors = True
        print(message, file=sys.stderr)

    def check_event(self, event: LoggedEvent) -> None:
        number = event.number
        name = EVENT_FORMATS[number].name if number in EVENT_FORMATS else f"ULOG_{number:03d}"
        line = "Log event: {} ({}.{}.{})".format(name, *event.job)
        if number not in (Event.CLUSTER_SUBMIT, Event.CLUSTER_REMOVED) and event.job != _UNSUBMITTED_NODE:
            self._counts[event.job][_COUNTER_NAMES.get(number, "")] += 1
            if number in _RULES and (message := self._find_violation(event.job, _RULES[number])):
                self.report_error(message)
        if number == Event.SUBMIT:
            self._submitted_count += 1
            line += f' ("{event.fields().get("LogNotes", "")!s}")'
        elif number == Event.HELD:
            fields = event.fields()
            line += (
                f" (code={fields.get('HoldReasonCode', 0)!s} subcode={fields.get('HoldReasonSubCode', 0)!s})"
            )
        if number in _NET_CHANGES:
            self._net_count += _NET_CHANGES[number]
            line += f"\n Total submitted: {self._submitted_count}; net submitted: {self._net_count}\n"
        print(line)

    def check_final_counts(self) -> None:
        """Report the jobs that are not submitted and ended exactly once. Events of clusters have proc -1."""
        summary = ""
        for job in sorted(job for job in self._counts if job[1] >= 0 and not job[2]):
            if len(summary) > _MAX_SUMMARY_LENGTH:
                summary += " ..."
                break
            if message := self._find_violation(job, _FINAL_RULE):
                summary += f"; {message}" if summary else message
        if summary:
            self.report_error(f"{summary}\nCheckAllJobs() result: EVENT_ERROR")

    def _find_violation(self, job: tuple[int, int, int], rule: _Rule) -> str:
        """Return the message for the last condition of `rule` that `job` meets, or ""."""
        verb, conditions = rule
        for counter, comparison, limit in reversed(conditions):
            if _COMPARISONS[comparison](count := self._counts[job][counter], limit):
                job_id = ".".join(map(str, job))
                return f"BAD EVENT: job ({job_id}) {verb}, {counter} count {comparison} {limit} ({count})"
        return ""

"""The dispatcher's input: the executors' reports, and requests for a cycle."""

from collections import deque
from collections.abc import Callable

import trio

from pyschedd.execute.interface import Report


class Inbox:
    """`take_reports` may be called from the writer's thread, and the other methods only from trio's."""

    def __init__(self) -> None:
        self.wakeup_event = trio.Event()
        self.reports: deque[Report] = deque()

    def add_report(self, report: Report) -> None:
        self.reports.append(report)
        self.wakeup_event.set()

    def request_cycle(self) -> None:
        self.wakeup_event.set()

    def clear_wakeup(self) -> None:
        if self.wakeup_event.is_set():
            self.wakeup_event = trio.Event()

    def take_reports(self) -> list[Report]:
        return [self.reports.popleft() for _ in range(len(self.reports))]

    def restore_reports(self, reports: list[Report]) -> None:
        """Undo the `take_reports` that returned `reports`."""
        self.reports.extendleft(reversed(reports))

    def retain_reports(self, predicate: Callable[[int], bool]) -> None:
        """Discard the reports of the runs for which `predicate` is false."""
        self.reports = deque(report for report in self.reports if predicate(report.run))

"""The sources of condor_q's jobs: the daemon here, or a list of ads in `local_ads`."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyschedd.client import Client
from pyschedd_protocol.ad_frame import Cell, Frame

# An entry of the `group` operation: values, counts by status, first job and last job.
type JobGroup = tuple[list[Cell], list[int], list[int], list[int]]


class JobSource:
    """The selected jobs. Once they are read, `result` holds the result of the `query` operation.

    `my_name` is the caller's name if the query is restricted to it, which adds a line of totals.
    """

    def __init__(self, selector: dict[str, Any], limit: int | None) -> None:
        self.selector = selector
        self.limit = limit
        self.my_name = ""
        self.result: dict[str, Any] = {}

    def get_title(self) -> str:
        raise NotImplementedError

    def read_frames(self, projection: dict[str, Any], *, totals: bool = False) -> Iterable[Frame]:
        raise NotImplementedError

    def read_groups(self, by: Sequence[str]) -> Iterator[JobGroup]:
        """Yield a group for each combination of values of the expressions `by`, in order of first job."""
        names = ["ClusterId", "ProcId", "JobStatus", *by]
        groups: dict[tuple[Cell, ...], Any] = {}
        for frame in self.read_frames({"values": list(dict.fromkeys(names))}, totals=True):
            for cluster, proc, status, *values in zip(*map(frame.get_column, names), strict=True):
                job = [part if type(part) is int else 0 for part in (cluster, proc)]
                group = groups.setdefault(tuple(values), [values, [0] * 8, job, job])
                group[1][status if type(status) is int and 0 < status < 8 else 0] += 1
                group[3] = job
        yield from groups.values()


class DaemonSource(JobSource):
    def __init__(self, client: Client, selector: dict[str, Any], limit: int | None) -> None:
        super().__init__(selector, limit)
        self.client = client
        self.submitter = ""

    def get_title(self) -> str:
        name = self.result["name"]
        address, has_details, _ = self.result["address"].partition("?")
        address += "?..." if has_details else ""
        if self.submitter:
            return f"Submitter: {self.submitter} : {address} : {name.rpartition('@')[2]}"
        return f"Schedd: {name} : {address}"

    def read_frames(self, projection: dict[str, Any], *, totals: bool = False) -> Iterator[Frame]:
        """Yield the frames of a query, adding ServerTime to the ads as HTCondor does."""
        rewritten_expressions = {text: _substitute_server_time(text) for text in projection.get("values", ())}
        # The daemon's totals take no account of the limit, and HTCondor's do.
        statuses: list[Cell] = []
        if needs_recount := bool(totals and self.limit):
            rewritten_expressions["JobStatus"] = "JobStatus"
        shows_time = not projection or "servertime" in map(str.lower, projection.get("attributes", ()))
        fields = projection | {"values": list(rewritten_expressions.values()) or None}
        parts = self.client.stream("query", jobs=self.selector, limit=self.limit, totals=totals, **fields)
        for frame in map(Frame.from_message, parts):
            for cells in (frame.common, frame.columns):
                cells.update(
                    {
                        text: cells[rewritten]
                        for text, rewritten in rewritten_expressions.items()
                        if rewritten in cells
                    }
                )
            if shows_time and "ServerTime" not in frame.columns:
                frame.common["ServerTime"] = int(time.time())
            statuses += frame.get_column("JobStatus") if needs_recount else ()
            yield frame
        self.result = parts.result | ({"query": list(map(statuses.count, range(8)))} if needs_recount else {})

    def read_groups(self, by: Sequence[str]) -> Iterator[JobGroup]:
        if self.limit:
            yield from super().read_groups(by)
            return
        parts = self.client.stream("group", jobs=self.selector, by=by)
        for groups in parts:
            yield from groups
        self.result = parts.result


def _substitute_server_time(expression: str) -> str:
    if "servertime" not in expression.lower():
        return expression
    string_or_name = r"""(?i)("(?:\\.|[^"])*")|(?<![\w.'])(?:MY\.)?ServerTime\b"""
    return re.sub(string_or_name, lambda match: match[1] or "time()", expression)

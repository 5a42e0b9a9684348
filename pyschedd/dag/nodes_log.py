"""The nodes log, which is a DAG's only persistent state.

The daemon writes each job event there exactly once. DAGMan adds its internal events as generic events:
`DAGMan: TYPE NUMBERS... NODE`. A submission is logged before it is made, so that after a crash every job is
in the log. For other programs, it also writes HTCondor's events for POST scripts and NOOP nodes.
"""

import errno
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from pyschedd.dag import messages
from pyschedd.dag.graph import POST, DagError, Node
from pyschedd.dag.inherited_log import (
    NOOP_PROC,
    POST_SCRIPT_EVENT_NUMBER,
    InheritedLog,
    find_node_name,
    parse_exit_code,
)
from pyschedd.dag.messages import JobState
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.following import Follower
from pyschedd.eventlog.reader import LoggedEvent

# The event numbers that HTCondor's DAGMan subscribes to
NODE_EVENT_MASK = "0,1,2,4,5,7,8,9,10,11,12,13,16,17,24,27,35,36"
_GENERIC_EVENT_NUMBER = 8
_EVENT_PREFIX = "DAGMan:"
_NOOP_USAGE = "".join(
    f"\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {scope} {side} Usage"
    for scope in ("Run", "Total")
    for side in ("Remote", "Local")
)
_DAG_REMOVAL_REASON = re.compile(r"removed because <OtherJobRemoveRequirements = DAGManJobId =\?= (\d+)")
_JOB_STATE_BY_EVENT: dict[int, JobState] = {
    Event.SUBMIT: JobState.IDLE,
    Event.EXECUTE: JobState.RUNNING,
    Event.EVICTED: JobState.IDLE,
    Event.SHADOW_EXCEPTION: JobState.IDLE,
    Event.SUSPENDED: JobState.IDLE,
    Event.UNSUSPENDED: JobState.RUNNING,
    Event.HELD: JobState.HELD,
    Event.RELEASED: JobState.IDLE,
    Event.RECONNECT_FAILED: JobState.IDLE,
}


class LogWriteError(DagError):
    def __init__(self, path: str, cause: object) -> None:
        super().__init__(f"cannot write the nodes log {path}: {cause}")


class NodesLog:
    def __init__(self, path: str, cluster: int, nodes: Mapping[str, Node]) -> None:
        self.path = path
        self._cluster = cluster
        self._nodes = nodes
        self._follower: Follower | None = None
        self.inherited = InheritedLog(nodes)
        self._last_noop_subproc = 0
        self._job_ids: dict[Node, tuple[int, int, int]] = {}  # of the nodes that have a POST script
        self._pending_job_counts: dict[str, int] = {}  # by node name, from `announce_submission`

    def create_log(self, rescue_number: int) -> None:
        """Create an empty log for a run that starts from the rescue file `rescue_number`."""
        with open(self.path, "w"):
            pass
        self.write_rescue_number(rescue_number)

    def write_rescue_number(self, rescue_number: int) -> None:
        """Log the rescue file that the run starts from. Any earlier events are HTCondor's DAGMan's."""
        self._append_text(self._format_generic_event(f"rescue {rescue_number}"), sync=True)

    def read_rescue_number(self) -> int | None:
        """Return the number from `write_rescue_number`, or None if only HTCondor's DAGMan has run."""
        with closing(Follower(self.path)) as follower:
            for log_event in follower.read():
                match log_event.body.split():
                    case ["DAGMan:", "rescue", number] if number.isdecimal():
                        return int(number)
                self.inherited.count_event(log_event)
        if self.inherited.clusters:
            return None
        raise DagError(f"cannot recover: {self.path} is not the log of this DAG. Submit it with -force")

    def write_events(self, events: Sequence[messages.InternalEvent]) -> None:
        """Append `events` in one write, which is synced if it announces jobs."""
        has_jobs = any(isinstance(event, messages.NodeSubmitted) and event.size for event in events)
        self._append_text("".join(text for event in events for text in self._format_event(event)), has_jobs)

    def announce_submission(self, node: Node, job_count: int) -> None:
        """Log that another program will queue `job_count` jobs for `node`.

        `read_events` turns the node's next submit event into a NodeSubmitted.
        """
        self._append_text(self._format_generic_event(f"external {job_count} {node.name}"), sync=True)
        self._pending_job_counts[node.name] = job_count

    def is_submission_pending(self, node: Node) -> bool:
        return node.name in self._pending_job_counts

    def _iter_external_submissions(self, log_event: LoggedEvent) -> Iterator[messages.NodeSubmitted]:
        if (name := find_node_name(log_event)) in self._pending_job_counts:
            job_count = self._pending_job_counts.pop(name)
            event = messages.NodeSubmitted(self._nodes[name], log_event.job[0], job_count)
            self._assign_job_id(event)
            yield event

    def _format_event(self, event: messages.InternalEvent) -> Iterator[str]:
        name = event.node.name
        match event:
            case messages.ScriptEnded(node, kind, code):
                yield self._format_generic_event(f"{kind} {code} {name}")
                if kind == POST and code != node.scripts[POST].defer_code:
                    body = f"POST Script terminated.\n\t{_format_termination(code)}\n    DAG Node: {name}"
                    yield _format_log_event(
                        POST_SCRIPT_EVENT_NUMBER, self._job_ids.pop(node, (-1, 0, 0)), body
                    )
            case messages.NodeSubmitted(_, cluster, size):
                yield self._format_generic_event(f"submitting {cluster} {size} {name}")
                job_id = self._assign_job_id(event)
                self._pending_job_counts.pop(name, None)
                if not size:
                    body = f"Job submitted from host: <dummy-submit-for-noop-job>\n    DAG Node: {name}"
                    yield _format_log_event(Event.SUBMIT, job_id, body)
                    body = f"Job terminated.\n\t{_format_termination(0)}{_NOOP_USAGE}"
                    yield _format_log_event(Event.TERMINATED, job_id, body)
            case messages.SubmitRolledBack():
                yield self._format_generic_event(f"withdrawn {name}")
            case messages.SubmitFailed(node):
                self._job_ids.pop(node, None)
                yield self._format_generic_event(f"unsubmittable {name}")
            case messages.Provisioned():
                yield self._format_generic_event(f"provisioned {name}")

    def _assign_job_id(self, event: messages.NodeSubmitted) -> tuple[int, int, int]:
        self._last_noop_subproc += not event.size
        job_id = (event.cluster, 0, 0) if event.size else (0, NOOP_PROC, self._last_noop_subproc)
        if POST in event.node.scripts:
            self._job_ids[event.node] = job_id
        return job_id

    def read_events(self, include_internal: bool = False) -> Iterator[messages.Event]:
        """Yield the events appended since the last call, with DAGMan's own if `include_internal`."""
        self._follower = self._follower or Follower(self.path)
        for log_event in self._follower.read():
            cluster, proc, _ = log_event.job
            if self.inherited.untranslated_count:
                yield from self._iter_inherited_events(log_event)
            elif self._pending_job_counts and log_event.number == Event.SUBMIT:
                yield from self._iter_external_submissions(log_event)
            if log_event.number in _JOB_STATE_BY_EVENT:
                yield messages.JobChanged(cluster, proc, _JOB_STATE_BY_EVENT[log_event.number], log_event)
            elif log_event.number == Event.TERMINATED:
                yield messages.JobEnded(cluster, proc, parse_exit_code(log_event), log_event)
            elif log_event.number == Event.ABORTED:
                yield messages.JobEnded(
                    cluster, proc, messages.ABORTED, log_event, self._is_withdrawal(log_event)
                )
            elif (
                include_internal
                and log_event.number == _GENERIC_EVENT_NUMBER
                and (event := self._parse_internal_event(log_event))
            ):
                if isinstance(event, messages.NodeSubmitted):
                    self._assign_job_id(event)
                    self.inherited.clusters.discard(event.cluster)  # This pool has reused the id.
                yield event

    def _iter_inherited_events(self, log_event: LoggedEvent) -> Iterator[messages.InternalEvent]:
        try:
            event = self.inherited.translate_event(log_event)
        except KeyError as name:
            raise self._make_unknown_node_error(name) from None
        if isinstance(event, messages.NodeSubmitted):
            self._assign_job_id(event)
        if event:
            yield event

    def _make_unknown_node_error(self, name: object) -> DagError:
        return DagError(f"cannot recover: {self.path} has node {name}, and the DAG does not")

    def _is_withdrawal(self, log_event: LoggedEvent) -> bool:
        """Return whether the job was removed with an earlier DAGMan job, or to meet a lowered limit."""
        match = _DAG_REMOVAL_REASON.search(log_event.text)
        return int(match[1]) != self._cluster if match else messages.LIMIT_REMOVE_REASON in log_event.text

    def _format_generic_event(self, text: str) -> str:
        return _format_log_event(_GENERIC_EVENT_NUMBER, (self._cluster, 0, 0), f"{_EVENT_PREFIX} {text}")

    def _append_text(self, text: str, sync: bool) -> None:
        data = text.encode(errors="surrogateescape")
        try:
            with open(self.path, "ab", buffering=0) as file:
                if file.write(data) != len(data):
                    raise LogWriteError(self.path, os.strerror(errno.ENOSPC))
                if sync:
                    os.fdatasync(file)
        except OSError as error:
            raise LogWriteError(self.path, error.strerror) from None

    def _parse_internal_event(self, log_event: LoggedEvent) -> messages.InternalEvent | None:
        prefix, *words = log_event.body.split() or [""]
        if prefix != _EVENT_PREFIX or words[:1] == ["rescue"]:
            return None
        try:
            match words:
                case ["submitting", cluster, size, name]:
                    self._pending_job_counts.pop(name, None)  # An earlier run's method may have differed.
                    return messages.NodeSubmitted(self._nodes[name], int(cluster), int(size))
                case ["external", size, name]:
                    self._pending_job_counts[self._nodes[name].name] = int(size)
                    return None
                case ["withdrawn", name]:
                    return messages.SubmitRolledBack(self._nodes[name])
                case ["unsubmittable", name]:
                    return messages.SubmitFailed(self._nodes[name])
                case ["provisioned", name]:
                    return messages.Provisioned(self._nodes[name])
                case _:
                    kind, code, name = words
                    return messages.ScriptEnded(self._nodes[name], kind, int(code))
        except KeyError as name:
            raise self._make_unknown_node_error(name) from None
        except ValueError as error:
            raise log_event.make_corruption_error(error) from None


def _format_log_event(number: int, job_id: tuple[int, int, int], body: str) -> str:
    header = "{:03d} ({:03d}.{:03d}.{:03d})".format(number, *job_id)
    return f"{header} {time.strftime('%Y-%m-%d %H:%M:%S')} {body}\n...\n"


def _format_termination(code: int) -> str:
    if code < 0:
        return f"(0) Abnormal termination (signal {-code})"
    return f"(1) Normal termination (return value {code})"

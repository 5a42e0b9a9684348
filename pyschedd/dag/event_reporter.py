"""Reports each event in .dagman.out and in the JOBSTATE_LOG file, in the formats that monitors parse.

The graph and the nodes' results are in .dagman.out for `run_reader`, since the DAG's files may change later.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from pyschedd.dag import messages
from pyschedd.dag.graph import HOLD, POST, PRE, SERVICE, Dag, Node
from pyschedd.dag.job_tracker import describe_failure
from pyschedd.dag.jobstate_log import JobstateLog
from pyschedd.dag.node_state import NodeProgress, NodeState
from pyschedd.dag.state_machine import DagStateMachine
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LoggedEvent

_UNPREFIXED_EVENTS = (Event.SUBMIT, Event.EXECUTE, Event.SHADOW_EXCEPTION)
_RESULT_BY_STATE = {NodeState.DONE: "done", NodeState.ERROR: "failed", NodeState.FUTILE: "blocked"}


def format_event_line(name: str, node: Node, job_id: tuple[int, int, int], timestamp: float) -> str:
    event_time = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(timestamp))
    return f"Event: ULOG_{name} for HTCondor Node {node.name} ({'.'.join(map(str, job_id))}) {{{event_time}}}"


def format_graph(dag: Dag) -> str:
    """Return a heading, and a line for each node of `dag`. The FINAL node follows those without children."""
    parents = {
        name: [parent.name for parent in node.iter_named_parents()] for name, node in dag.nodes.items()
    }
    if dag.final:
        non_sinks = {dag.final.name, *(name for names in parents.values() for name in names)}
        parents[dag.final.name] = [
            name for name, node in dag.nodes.items() if name not in non_sinks and node.kind != SERVICE
        ]
    lines = (" ".join([f"\tnode {name}:", *names]) for name, names in parents.items())
    return "\n".join(["Each node and its parents:", *lines])


class EventReporter:
    def __init__(self, machine: DagStateMachine, log: Callable[[str], None]) -> None:
        self._machine = machine
        self._log = log
        self._jobstate_log = JobstateLog(machine.dag.jobstate_log, log)
        self._is_recovering = False

    def report_dagman_start(self, cluster: int) -> None:
        self._jobstate_log.write_dagman_event(f"DAGMAN_STARTED {cluster}.0")

    def report_dagman_exit(self, status: int) -> None:
        self._jobstate_log.write_dagman_event(f"DAGMAN_FINISHED {status}")

    def start_recovery(self) -> None:
        self._is_recovering = True
        self._jobstate_log.write_dagman_event("RECOVERY_STARTED")

    def finish_recovery(self) -> None:
        self._is_recovering = False
        self._jobstate_log.write_dagman_event("RECOVERY_FINISHED")

    def report_node_results(self) -> None:
        """Log the nodes that have reached a final state, or await a retry, since the last call."""
        lines = []
        for node in self._machine.unreported_nodes:
            progress = self._machine.progress[node]
            if result := _RESULT_BY_STATE.get(progress.state):
                lines.append(f"Result of node {node.name}: {result}")
            elif progress.state in (NodeState.PRERUN, NodeState.READY):  # In recovery it may have started.
                max_retries = max(node.retries, progress.retries)
                lines.append(f"Retrying node {node.name} (retry #{progress.retries} of {max_retries})...")
        if lines:
            self._log("\n".join(lines))
        self._machine.unreported_nodes.clear()

    def report_script_start(self, node: Node, kind: str) -> None:
        self._log(f"Running {kind} script of Node {node.name}...")
        self._write_script_event(self._machine.progress[node], kind, "STARTED")

    @contextlib.contextmanager
    def report_event(self, event: messages.Event) -> Iterator[None]:
        """Report `event`. The state machine must handle it inside the `with`."""
        if isinstance(event, messages.JobChanged | messages.JobEnded):
            progress = self._machine.jobs.clusters.get(event.cluster)
            if progress and event.log_event:
                attempt, retry = progress.attempt, progress.retries
                is_new = self._report_job_event(progress, event, event.log_event)
                yield
                is_withdrawn = isinstance(event, messages.JobEnded) and event.is_withdrawn
                if is_new and not is_withdrawn and event.cluster not in self._machine.jobs.clusters:
                    name = "JOB_FAILURE" if attempt.job_exit_code else "JOB_SUCCESS"
                    self._jobstate_log.write_node_event(
                        progress.node, retry, name, str(attempt.job_exit_code)
                    )
                return
        elif not self._is_recovering and isinstance(event, messages.InternalEvent):
            self._report_internal_event(self._machine.progress[event.node], event)
        yield

    def _report_job_event(
        self, progress: NodeProgress, event: messages.JobChanged | messages.JobEnded, log_event: LoggedEvent
    ) -> bool:
        """Return whether `event` is reported for the first time."""
        node, number, job = progress.node, Event(log_event.number), f"{event.cluster}.{event.proc}"
        name = number.name if number in _UNPREFIXED_EVENTS else f"JOB_{number.name}"
        timestamp = log_event.get_timestamp(time.time())
        lines = [
            format_event_line(name, node, log_event.job, timestamp) + " [recovery mode]" * self._is_recovering
        ]
        if isinstance(event, messages.JobEnded):
            result = describe_failure(event.code) or "completed successfully"
            lines.append(f"Node {node.name} job proc ({job}.0) {result}.")
        elif number == Event.HELD:
            lines.append(f"  Hold reason: {log_event.fields().get('HoldReason', '(unknown)')}")
        self._log("\n".join(lines))
        if self._is_recovering and self._jobstate_log.consume_logged_event(node, progress.retries, name, job):
            return False
        self._jobstate_log.write_node_event(node, progress.retries, name, job, timestamp)
        return True

    def _report_internal_event(self, progress: NodeProgress, event: messages.InternalEvent) -> None:
        match event:
            case messages.NodeSubmitted(_, cluster, size) if size:
                self._log(f"\tassigned HTCondor ID ({cluster}.0.0)")
            case messages.SubmitFailed(node):
                self._jobstate_log.write_node_event(node, progress.retries, "SUBMIT_FAILURE", "-")
            case messages.ScriptEnded(node, kind, code):
                is_deferred = code == node.scripts[kind].defer_code
                if kind == POST and not is_deferred:
                    job_id = (progress.attempt.cluster, 0, 0)
                    self._log(format_event_line("POST_SCRIPT_TERMINATED", node, job_id, time.time()))
                    self._write_script_event(progress, kind, "TERMINATED")
                self._log(
                    f"{kind} Script of node {node.name} {describe_failure(code) or 'completed successfully'}."
                )
                if not is_deferred:
                    self._write_script_event(progress, kind, "FAILURE" if code else "SUCCESS")
                    if kind == PRE and code and code == node.pre_skip_code != node.abort_code:
                        self._log(f"PRE_SKIP value {code} completes node {node.name}")

    def _write_script_event(self, progress: NodeProgress, kind: str, suffix: str) -> None:
        if kind != HOLD:
            cluster = progress.attempt.cluster
            job = f"{cluster}.0" if cluster >= 0 else "-"
            self._jobstate_log.write_node_event(
                progress.node, progress.retries, f"{kind}_SCRIPT_{suffix}", job
            )

"""The event loop that passes events to the state machine and executes its commands.

It blocks on one message queue. Threads post each script exit, each change of the DAGMan job, and a
notification when the nodes log grows. Job events are read only from that log, so that they are identical in
normal operation and in recovery, and so that a POST script finds its job's events already written.
"""

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyschedd.common.constants import DAG_LIMIT_ATTRIBUTES, REMOVED
from pyschedd.common.errors import PyscheddError
from pyschedd.common.preload import preload_modules
from pyschedd.dag import messages, scripts, status_formats
from pyschedd.dag.event_reporter import EventReporter
from pyschedd.dag.graph import HOLD, JOB, POST, PRE, DagError, Node
from pyschedd.dag.log_monitor import LogMonitor
from pyschedd.dag.node_state import DagStatus, NodeState
from pyschedd.dag.node_submit import NodeAdBuilder
from pyschedd.dag.nodes_log import LogWriteError, NodesLog
from pyschedd.dag.rescue import RescueFiles
from pyschedd.dag.schedd_client import ScheddClient
from pyschedd.dag.state_machine import MAX_IDLE_KEY, MAX_JOBS_KEY, MAX_SUBMITS_KEY, DagStateMachine
from pyschedd.dag.status_publisher import StatusPublisher
from pyschedd.dag.submitter import NodeSubmitter
from pyschedd.eventlog.following import Follower
from pyschedd.eventlog.reader import LogError

LIMIT_ATTRIBUTES = dict(
    zip(DAG_LIMIT_ATTRIBUTES, (MAX_JOBS_KEY, MAX_IDLE_KEY, PRE, POST, HOLD, MAX_SUBMITS_KEY), strict=True)
)
_CONTROL_ATTRIBUTES = (*LIMIT_ATTRIBUTES, "DAG_Halted", "DAG_Paused", "DAG_HaltReason")
_PROVISIONING_COMPLETE = 2  # the minimum ProvisionerState
_IDLE_CONNECTION_SECONDS = 0.1
_FAILURE_STATUS = 1

# An event, a watched job ad, a thread's exception, or None if the nodes log has grown
type Message = messages.ScriptEnded | messages.DagRemoved | dict[str, Any] | Exception | None
Inbox = queue.SimpleQueue[Message]


class Interrupted(BaseException):
    """DAGMan has received SIGTERM."""


class _LostNodeError(DagError):
    """The nodes log has unfinished jobs that were submitted to another schedd."""


class DagManager:
    def __init__(
        self,
        ad_builder: NodeAdBuilder,
        schedd: ScheddClient,
        nodes_log: NodesLog,
        inbox: Inbox,
        log: Callable[[str], None],
    ) -> None:
        self._machine: DagStateMachine = ad_builder.machine
        self._ad_builder = ad_builder
        self._settings = ad_builder.settings
        self._schedd = schedd
        self._nodes_log = nodes_log
        self._inbox = inbox
        self._log = log
        self._script_runner = scripts.ScriptRunner(inbox.put, log)
        log_timeout = self._settings.get_real("PYSCHEDD_DAG_LOG_TIMEOUT")
        self._log_monitor = LogMonitor(nodes_log.path, log_timeout, schedd, log)
        self._rescue_files = RescueFiles(ad_builder.options, self._settings)
        self._reporter = EventReporter(self._machine, log)
        self._submitter = NodeSubmitter(
            ad_builder, schedd, nodes_log, self._record_events, self._reconcile_submissions
        )
        self._is_halted_by_command = False
        self._provisioner_cluster = 0

    def _recover_from_log(self) -> None:
        self._reporter.start_recovery()
        for event in self._nodes_log.read_events(include_internal=True):
            self._apply_event(event, 0)
        self._machine.finish_recovery()
        self._reporter.finish_recovery()

    def run(self, is_recovery: bool) -> int:
        """Run the DAG to completion, and return the exit status."""
        self._reporter.report_dagman_start(self._schedd.cluster)
        if is_recovery:
            self._recover_from_log()
        status = self._run_event_loop()
        self._reporter.report_dagman_exit(status)
        return status

    def _run_event_loop(self) -> int:
        publisher = StatusPublisher(self._machine, self._ad_builder.options.files, self._schedd, self._log)
        self._apply_dagman_ad(self._ad_builder.dagman_ad)
        self._start_thread(
            self._schedd.watch_job_ad, self._schedd.cluster, _CONTROL_ATTRIBUTES, self._inbox.put
        )
        self._start_thread(_notify_on_log_growth, Follower(self._nodes_log.path), self._inbox)
        try:
            # After a recovery, the last logged submission may not be in the queue.
            if self._machine.jobs.clusters:
                self._reconcile_submissions(list(self._machine.jobs.clusters))
            while True:
                self._reporter.report_node_results()
                publisher.publish_reports()
                self._machine.policy.is_halted = self._is_halted_by_command or os.path.exists(
                    self._ad_builder.options.halt_file
                )
                now = time.monotonic()
                command = self._machine.get_next_command(
                    now, may_submit=now >= self._submitter.next_submit_time
                )
                if isinstance(command, messages.Exit):
                    self._log_failures()
                    publisher.publish_reports(is_finished=True)
                    return command.status
                if command:
                    self._execute_command(command)
                    publisher.mark_stale()
                self._watch_provisioner()
                next_submit_time = (
                    self._submitter.next_submit_time if now < self._submitter.next_submit_time else math.inf
                )
                self._log_monitor.poll_daemon()
                deadlines = (
                    publisher.next_deadline,
                    self._machine.next_deadline,
                    self._log_monitor.next_poll_time,
                )
                if self._process_messages(0 if command else min(*deadlines, next_submit_time)):
                    publisher.mark_stale()
        except (LogWriteError, LogError, _LostNodeError) as error:
            # No FINAL node runs, since its result could not be logged either.
            self._log(f"ERROR: {error}")
            self._apply_unlogged_successes()
            self._machine.status = DagStatus.ERROR
            self._rescue_files.write_rescue_file(self._machine, self._log)
            self._abort_running_work(keeps_services=False)
            publisher.publish_reports(is_finished=True)
            return _FAILURE_STATUS
        except Interrupted:
            # A job that is removed while held does not run again, so this is the last chance.
            with contextlib.suppress(PyscheddError):
                self._rescue_files.write_rescue_file(self._machine, self._log, is_provisional=True)
            raise
        finally:
            self._script_runner.kill_scripts()
            self._reporter.report_node_results()

    def _start_thread(self, function: Callable[..., None], *arguments: object) -> None:
        def run_and_forward_errors() -> None:
            try:
                function(*arguments)
            except Exception as error:  # Without the thread, the loop would block indefinitely.
                self._inbox.put(error)

        threading.Thread(target=run_and_forward_errors, daemon=True).start()

    def _process_messages(self, deadline: float) -> bool:
        """Wait for messages until `deadline`, and handle them all. Return whether there were any."""
        received = []
        with contextlib.suppress(queue.Empty):
            received.append(self._receive_message(deadline))
            while True:
                received.append(self._inbox.get_nowait())
        for message in filter(None, received):
            if isinstance(message, Exception):
                raise message
            if not isinstance(message, dict):
                self._dispatch_event(message)
            elif message["ClusterId"] == self._schedd.cluster:
                self._apply_dagman_ad(message)
            else:
                self._apply_provisioner_ad(message)
        return self._process_log_events() or any(received)

    def _receive_message(self, deadline: float) -> Message:
        """Return the next message, or raise queue.Empty at `deadline`."""
        if deadline - time.monotonic() > _IDLE_CONNECTION_SECONDS:
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=_IDLE_CONNECTION_SECONDS)
            self._schedd.client.close()  # Connections are limited per user.
            preload_modules()
        return self._inbox.get(timeout=None if deadline == math.inf else max(0, deadline - time.monotonic()))

    def _process_log_events(self) -> bool:
        events = list(self._nodes_log.read_events())
        # Nodes removed with the DAG have not failed, and their events may arrive before the DAG's removal.
        is_removed = any(map(_is_abort, events)) and self._schedd.is_removed()
        for event in events:
            if is_removed and _is_abort(event):
                self._dispatch_event(messages.DagRemoved())
            self._apply_event(event, time.monotonic())
        return bool(events)

    def _apply_dagman_ad(self, dagman_ad: Mapping[str, Any]) -> None:
        policy = self._machine.policy
        previous_max_jobs = policy.limits[MAX_JOBS_KEY]
        policy.limits |= get_limits_from_ad(dagman_ad)
        if policy.limits[MAX_JOBS_KEY] != previous_max_jobs and self._settings.get_boolean(
            "DAGMAN_REMOVE_JOBS_AFTER_LIMIT_CHANGE"
        ):
            self._machine.enforce_node_limit()
        flags = dagman_ad.get("DAG_Halted") is True, dagman_ad.get("DAG_Paused") is True
        if flags != (self._is_halted_by_command, policy.is_paused):
            self._is_halted_by_command, policy.is_paused = flags
            reason = dagman_ad.get("DAG_HaltReason") or "none"
            action = "Pause" if policy.is_paused else "Halt"
            self._log(f"{action} reason: {reason}" if any(flags) else "Resuming DAG progress...")
        if dagman_ad["JobStatus"] == REMOVED:
            self._dispatch_event(messages.DagRemoved())

    def _watch_provisioner(self) -> None:
        node = self._machine.dag.provisioner
        if node and not self._machine.is_provisioned:
            cluster = self._machine.progress[node].attempt.cluster
            if cluster > self._provisioner_cluster:
                self._provisioner_cluster = cluster
                self._start_thread(self._schedd.watch_job_ad, cluster, ["ProvisionerState"], self._inbox.put)

    def _apply_provisioner_ad(self, job_ad: Mapping[str, Any]) -> None:
        node = self._machine.dag.provisioner
        if node and not self._machine.is_provisioned and _is_provisioned(job_ad):
            self._dispatch_event(messages.Provisioned(node))

    def _dispatch_event(self, event: messages.Event) -> None:
        if isinstance(event, messages.InternalEvent):
            self._record_events([event])
        else:
            self._apply_event(event, time.monotonic())

    def _record_events(self, events: Sequence[messages.InternalEvent]) -> None:
        """Write `events` to the nodes log, and then apply them."""
        self._log_monitor.wait_for_directory()
        self._nodes_log.write_events(events)
        for event in events:
            self._apply_event(event, time.monotonic())

    def _apply_event(self, event: messages.Event, now: float) -> None:
        if isinstance(event, messages.JobEnded) and not self._machine.is_provisioned:
            self._check_provisioner_exit(event.cluster)
        with self._reporter.report_event(event):
            self._machine.handle_event(event, now)

    def _check_provisioner_exit(self, cluster: int) -> None:
        """Read the final ProvisionerState if `cluster` is the PROVISIONER job: the watch may lag the log."""
        progress = self._machine.jobs.clusters.get(cluster)
        if progress and progress.node is self._machine.dag.provisioner:
            if _is_provisioned(self._schedd.get_provisioner_ad(cluster)):
                self._dispatch_event(messages.Provisioned(progress.node))
            else:
                self._log(
                    f"ERROR: PROVISIONER node {progress.node.name} exited before ProvisionerState was 2"
                )

    def _execute_command(self, command: messages.Command) -> None:
        if isinstance(command, messages.SubmitNode | messages.RunScript):
            self._log_monitor.wait_for_directory()
        match command:
            case messages.SubmitNode(node):
                self._submitter.submit_ready_nodes(node)
            case messages.RunScript(node, kind):
                self._reporter.report_script_start(node, kind)
                self._script_runner.start_script(
                    node, kind, scripts.build_script_argv(self._machine, node, kind, self._schedd.cluster)
                )
            case messages.RemoveCluster(cluster, reason):
                self._schedd.remove_cluster(cluster, reason)
            case messages.AbortRunningWork(keeps_services):
                self._abort_running_work(keeps_services)
            case messages.WriteRescue():
                self._rescue_files.write_rescue_file(self._machine, self._log)
            case messages.WriteSavePoint(node):
                self._write_save_point(node)

    def _write_save_point(self, node: Node) -> None:
        try:
            self._rescue_files.write_save_point(self._machine, node, self._log)
        except (PyscheddError, OSError) as error:
            self._log(f"ERROR: cannot write the save point file of node {node.name}: {error}")

    def _reconcile_submissions(self, clusters: list[int]) -> None:
        """Resubmit the `clusters` that are unknown to the daemon and whose end is not in the log."""
        unknown = self._schedd.find_unknown_clusters(clusters, self._nodes_log.path)
        self._process_log_events()
        for cluster in sorted(unknown & self._machine.jobs.clusters.keys(), reverse=True):
            node = self._machine.jobs.clusters[cluster].node
            if cluster in self._nodes_log.inherited.clusters:  # It may still run there.
                raise _LostNodeError(
                    f"DAGMan lost track of node {node.name} (ClusterId={cluster}), which this schedd "
                    "lacks. Once that job has stopped, submit the DAG again to use the rescue file."
                )
            self._dispatch_event(messages.SubmitRolledBack(node))

    def _apply_unlogged_successes(self) -> None:
        """Ask the daemon which jobs have succeeded with no event in the log, so that they are not rerun."""
        # A rescue file omits other kinds of node, and a PROVISIONER job's exit would write to the log.
        clusters = {
            cluster for cluster, progress in self._machine.jobs.clusters.items() if progress.node.kind == JOB
        }
        if clusters:
            for cluster, proc in self._schedd.find_succeeded_jobs(clusters, self._nodes_log.path):
                self._apply_event(messages.JobEnded(cluster, proc, 0), time.monotonic())

    def _abort_running_work(self, keeps_services: bool) -> None:
        self._script_runner.kill_scripts()
        if self._machine.status == DagStatus.RM:
            if keeps_services and not self._settings.get_boolean("DAGMAN_REMOVE_NODE_JOBS"):
                return
            reason = "DAG Removed: User removed scheduler job from queue."
        elif self._machine.exit_status == 0 and not keeps_services:
            reason = "DAG Completed: Removing the jobs of SERVICE nodes."
        else:
            reason = "DAG Abort: DAG is exiting and writing rescue file."
            self._log("Aborting DAG...")
        self._log("Removing submitted jobs...")
        self._schedd.remove_node_jobs(reason, keeps_services)

    def _log_failures(self) -> None:
        failed = [
            progress
            for progress in self._machine.progress.values()
            if progress.state == NodeState.ERROR and progress.node.is_counted
        ]
        if failed:
            lines = (
                f"  Node {progress.node.name}: {status_formats.format_node_details(progress)}"
                for progress in failed
            )
            self._log("\n".join(["ERROR: the following job(s) failed:", *lines]))
        elif self._machine.status == DagStatus.OK:
            self._log("All jobs Completed!")


def get_limits_from_ad(dagman_ad: Mapping[str, Any]) -> dict[str, int]:
    return {
        kind: dagman_ad[name] for name, kind in LIMIT_ATTRIBUTES.items() if type(dagman_ad.get(name)) is int
    }


def _is_provisioned(job_ad: Mapping[str, Any]) -> bool:
    state = job_ad.get("ProvisionerState")
    return type(state) is int and state >= _PROVISIONING_COMPLETE


def _is_abort(event: messages.Event) -> bool:
    return isinstance(event, messages.JobEnded) and event.code == messages.ABORTED


def _notify_on_log_growth(follower: Follower, inbox: Inbox) -> None:
    while True:
        follower.wait(math.inf)
        inbox.put(None)

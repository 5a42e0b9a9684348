"""The DAG state machine, with no I/O and no clock: pass events to `handle_event`, and call
`get_next_command`.

A node goes from NOT_READY through PRERUN, READY, SUBMITTED and POSTRUN to DONE or ERROR, skipping the scripts
that it lacks. The last part to run determines its result, and a retry restarts it. SERVICE
nodes and the PROVISIONER node start first, and the other nodes wait until the latter reports `Provisioned`.

Events change state and never start work: only `get_next_command` does. Recovery therefore replays the logged
events into a new state machine, which then issues only the outstanding commands.
"""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyschedd.dag import messages
from pyschedd.dag.graph import HOLD, JOB, POST, PRE, SERVICE, Dag, Node
from pyschedd.dag.job_tracker import JobTracker, describe_failure
from pyschedd.dag.messages import JobState
from pyschedd.dag.node_state import DagStatus, NodeAttempt, NodeProgress, NodeState, ReadyQueue

MAX_JOBS_KEY, MAX_IDLE_KEY, MAX_SUBMITS_KEY = "JOBS", "IDLE", "SUBMITS"
_ACTIVE_STATES = (NodeState.PRERUN, NodeState.READY, NodeState.SUBMITTED, NodeState.POSTRUN)
_EXIT_FAILURE, _EXIT_REMOVED = 1, 2


@dataclass(slots=True)
class DagPolicy:
    """DAG scheduling options.

    `limits` is keyed by the MAX_*_KEY constants and by script type; 0 is unlimited.
    """

    limits: dict[str, int] = field(default_factory=dict)
    max_held_jobs: int = 0
    is_depth_first: bool = False
    retries_first: bool = False
    always_runs_post: bool = False
    removes_siblings: bool = True
    failure_tolerance: int = 0
    holds_failed_jobs: bool = False
    is_paused: bool = False  # Nothing starts, and the DAG does not end.
    is_halted: bool = False  # No node starts, and the DAG ends when none is left running.


class DagStateMachine:
    """The state of a DAG. `node_counts` is keyed by state, and `running_scripts` by script type.

    `unreported_nodes` have reached a final state or await a retry. The caller clears them.
    """

    def __init__(self, dag: Dag, policy: DagPolicy) -> None:
        self.dag = dag
        self.policy = policy
        self.status = DagStatus.OK
        self.progress = {
            node: NodeProgress(node, len(node.parents)) for node in (*dag.nodes.values(), *dag.boundary_nodes)
        }
        self.node_counts = Counter({NodeState.NOT_READY: dag.node_count})
        self._service_counts = Counter({NodeState.NOT_READY: len(dag.services)})
        self.is_provisioned = dag.provisioner is None
        self.jobs = JobTracker(policy.failure_tolerance, policy.removes_siblings)
        self.running_scripts: Counter[str] = Counter()
        self._rank_counter = itertools.count(1)
        self._ready_queues = {kind: ReadyQueue() for kind in (MAX_JOBS_KEY, PRE, POST, HOLD)}
        self._throttled_queues: defaultdict[str, ReadyQueue] = defaultdict(
            ReadyQueue
        )  # by category at its limit
        self._submitted_by_category: Counter[str] = Counter()
        self._deferred_scripts: list[tuple[float, int, int, str, NodeProgress]] = []
        self._priority_commands: deque[messages.Command] = deque()
        self._is_shutting_down = False  # only the FINAL node may still run
        self.exit_status: int | None = None
        self.unreported_nodes: dict[Node, None] = {}  # an ordered set
        self._initialize_nodes()

    def _initialize_nodes(self) -> None:
        for node, progress in self.progress.items():
            if node.is_done:
                self._set_node_state(progress, NodeState.DONE)
        for node in (*self.dag.services, *filter(None, [self.dag.provisioner])):
            self._start_node(self.progress[node])
        if self.is_provisioned:
            self._start_root_nodes()

    def _start_root_nodes(self) -> None:
        done = [progress for progress in self.progress.values() if progress.node.is_done]
        for node, progress in self.progress.items():
            if not node.parents and node.kind == JOB:
                self._unblock_node(progress, done)
        for progress in done:
            self._mark_succeeded(progress)

    def handle_event(self, event: messages.Event, now: float = 0) -> None:
        if self.exit_status is not None:
            return
        match event:
            case messages.DagRemoved():
                if self.status != DagStatus.RM:
                    self._shut_down(DagStatus.RM, _EXIT_REMOVED)
            case messages.JobChanged(cluster, proc, state):
                if cluster in self.jobs.clusters:
                    self._handle_job_state_change(self.jobs.clusters[cluster], proc, state)
            case messages.JobEnded(cluster, is_withdrawn=True):
                if cluster in self.jobs.clusters:
                    self._roll_back_submission(self.jobs.clusters[cluster])
            case messages.JobEnded(cluster, proc, code):
                if cluster in self.jobs.clusters:
                    self._handle_job_exit(self.jobs.clusters[cluster], proc, code)
            case messages.Provisioned():  # In the log it may follow the end of its job.
                if not self.is_provisioned and not self._is_shutting_down:
                    self.is_provisioned = True
                    self._start_root_nodes()
            case _:
                self._handle_internal_event(self.progress[event.node], event, now)

    def finish_recovery(self) -> None:
        """Mark the end of event replay. HOLD scripts and save points of replayed events are not repeated."""
        self._priority_commands = deque(
            command
            for command in self._priority_commands
            if not isinstance(command, messages.WriteSavePoint) or self.progress[command.node].version == 1
        )
        self._ready_queues[HOLD] = ReadyQueue()

    def enforce_node_limit(self) -> None:
        """Remove the most recently submitted nodes that exceed the limit. They are submitted again later."""
        clusters = [cluster for cluster, progress in self.jobs.clusters.items() if progress.node.kind == JOB]
        for cluster in clusters[self.policy.limits.get(MAX_JOBS_KEY) or len(clusters) :]:
            self._priority_commands.append(messages.RemoveCluster(cluster, messages.LIMIT_REMOVE_REASON))

    def is_cancelled(self, node: Node) -> bool:
        """Return whether the DAG has shut down, so that `node` must not be submitted."""
        return self._is_shutting_down and node is not self.dag.final

    @property
    def reported_status(self) -> DagStatus:
        is_halted = self.policy.is_halted and not self._is_shutting_down
        return DagStatus.HALTED if is_halted else self.status

    @property
    def next_deadline(self) -> float:
        """The time at which a command becomes due even if no event arrives."""
        is_paused = self.policy.is_paused and not self._is_shutting_down
        return self._deferred_scripts[0][0] if self._deferred_scripts and not is_paused else float("inf")

    def get_next_command(self, now: float, may_submit: bool = True) -> messages.Command | None:
        if self.policy.is_paused and not self._is_shutting_down:
            return None
        if not self._priority_commands and not self._is_shutting_down:
            self._shut_down_if_no_work()
        is_halted = self.policy.is_halted and not self._is_shutting_down
        if self._priority_commands:
            return self._priority_commands.popleft()
        while self.next_deadline <= now:
            _, rank, version, kind, progress = heapq.heappop(self._deferred_scripts)
            if version == progress.version:
                self._ready_queues[kind].push(progress, rank)
        for kind in (POST, HOLD) if is_halted else (POST, HOLD, PRE):
            if self._is_below_limit(kind, self.running_scripts[kind]) and (
                entry := self._ready_queues[kind].pop()
            ):
                self.running_scripts[kind] += 1
                return messages.RunScript(entry[0].node, kind)
        return self.get_next_submission() if may_submit and not is_halted else None

    def _shut_down_if_no_work(self) -> None:
        is_running = (
            self.node_counts[NodeState.SUBMITTED]
            or self.node_counts[NodeState.POSTRUN]
            or self.running_scripts.total()
        )
        if not self._has_work():
            is_complete = self.node_counts[NodeState.DONE] == self.dag.node_count - bool(self.dag.final)
            if is_complete:
                self._shut_down(self.status, 0)
            else:
                self._shut_down(self.status or DagStatus.ERROR, _EXIT_FAILURE)
        elif self.policy.is_halted and not is_running:
            self._shut_down(DagStatus.HALTED, _EXIT_FAILURE)

    def _has_work(self) -> bool:
        return (
            any(self.node_counts[state] for state in _ACTIVE_STATES)
            or any(self._service_counts[state] for state in _ACTIVE_STATES if state != NodeState.SUBMITTED)
            or self.running_scripts[HOLD] > 0
        )

    def _is_below_limit(self, kind: str, count: int) -> bool:
        return not 0 < self.policy.limits.get(kind, 0) <= count

    def get_next_submission(self, pending_job_count: int = 0) -> messages.SubmitNode | None:
        """Return a node to submit. `pending_job_count` jobs were returned and await `NodeSubmitted`."""
        submitted_count = self.node_counts[NodeState.SUBMITTED]
        if self.dag.provisioner:  # It stays in the queue, and would block a limit of 1.
            submitted_count -= self.progress[self.dag.provisioner].state == NodeState.SUBMITTED
        is_below_limits = self._is_below_limit(MAX_JOBS_KEY, submitted_count) and self._is_below_limit(
            MAX_IDLE_KEY, self.jobs.idle_count + pending_job_count
        )
        while (is_below_limits or self._is_shutting_down) and (
            entry := self._ready_queues[MAX_JOBS_KEY].pop()
        ):
            node = entry[0].node
            if 0 < self.dag.limits.get(node.category, 0) <= self._submitted_by_category[node.category]:
                self._throttled_queues[node.category].push(*entry)
            else:
                self._set_node_state(entry[0], NodeState.SUBMITTED)
                return messages.SubmitNode(node)
        return None

    def _set_node_state(self, progress: NodeProgress, state: NodeState) -> None:
        category = progress.node.category
        if progress.state == NodeState.SUBMITTED:
            self.jobs.remove_cluster(progress.attempt)
            self._submitted_by_category[category] -= 1
            if entry := self._throttled_queues[category].pop():
                self._ready_queues[MAX_JOBS_KEY].push(*entry)
        self._submitted_by_category[category] += state == NodeState.SUBMITTED
        if progress.node.name:
            counts = self._service_counts if progress.node.kind == SERVICE else self.node_counts
            counts[progress.state] -= 1
            counts[state] += 1
            if state >= NodeState.DONE and state != progress.state:
                self.unreported_nodes[progress.node] = None
        progress.state = state
        progress.version += 1

    def _enqueue_node(self, progress: NodeProgress, kind: str, at_front: bool = False) -> None:
        self._set_node_state(
            progress, {PRE: NodeState.PRERUN, MAX_JOBS_KEY: NodeState.READY, POST: NodeState.POSTRUN}[kind]
        )
        rank = next(self._rank_counter)
        self._ready_queues[kind].push(progress, -rank if at_front or self.policy.is_depth_first else rank)

    def _start_node(self, progress: NodeProgress, at_front: bool = False) -> None:
        self._enqueue_node(progress, PRE if PRE in progress.node.scripts else MAX_JOBS_KEY, at_front)

    def _unblock_node(self, progress: NodeProgress, done: list[NodeProgress]) -> None:
        """Start a node whose parents are all done. A boundary node is appended to `done` instead."""
        if not progress.node.name:
            done.append(progress)
        elif progress.state == NodeState.NOT_READY:
            if progress.node.save_file:
                self._priority_commands.append(messages.WriteSavePoint(progress.node))
            self._start_node(progress)

    def _handle_internal_event(
        self, progress: NodeProgress, event: messages.InternalEvent, now: float
    ) -> None:
        if isinstance(event, messages.ScriptEnded) and event.kind == HOLD:  # It may end after its node.
            self._handle_script_exit(progress, HOLD, event.code, now)
            return
        if progress.node is self.dag.final and not self._has_final_node_started():
            self._shut_down(self.status, 0)  # Only in recovery, which requests no commands.
        if progress.node is self.dag.final and progress.state in _ACTIVE_STATES:
            self._priority_commands.clear()  # All commands before the FINAL node have been executed.
        elif self._is_shutting_down or progress.state not in _ACTIVE_STATES:
            return
        match event:
            case messages.ScriptEnded(_, kind, code):
                self._handle_script_exit(progress, kind, code, now)
            case messages.NodeSubmitted(_, cluster, size):
                self._handle_submission(progress, cluster, size)
            case messages.SubmitRolledBack():
                self._roll_back_submission(progress)
            case messages.SubmitFailed():
                progress.attempt.job_exit_code = messages.NOT_SUBMITTED
                progress.attempt.error = "Job submit failed"
                progress.retries = progress.node.retries  # POST scripts compare $RETRY with $MAX_RETRIES.
                self._handle_cluster_end(progress)

    def _roll_back_submission(self, progress: NodeProgress) -> None:
        self.jobs.undo_submission(progress.attempt)
        self._enqueue_node(progress, MAX_JOBS_KEY, at_front=True)
        progress.attempt = NodeAttempt(progress.attempt.pre_exit_code)

    def _has_final_node_started(self) -> bool:
        return self.dag.final is not None and self.progress[self.dag.final].state != NodeState.NOT_READY

    def _handle_script_exit(self, progress: NodeProgress, kind: str, code: int, now: float) -> None:
        node, attempt = progress.node, progress.attempt
        self.running_scripts[kind] = max(0, self.running_scripts[kind] - 1)  # In recovery none was started.
        script = node.scripts.get(kind)
        if script and code == script.defer_code:
            progress.version += kind != HOLD
            due_time = now + script.defer_seconds
            heapq.heappush(
                self._deferred_scripts, (due_time, next(self._rank_counter), progress.version, kind, progress)
            )
            return
        if kind == HOLD:
            return
        if code:
            attempt.error = f"{kind} Script {describe_failure(code)}"
        if kind == POST or code == node.abort_code:
            self._finish_attempt(progress, code)
            return
        attempt.pre_exit_code = code
        if not code:
            self._enqueue_node(progress, MAX_JOBS_KEY)
        elif code == node.pre_skip_code:
            self._mark_succeeded(progress)
        elif self.policy.always_runs_post and POST in node.scripts:
            attempt.job_exit_code = messages.SKIPPED
            self._enqueue_node(progress, POST)
        else:
            self._finish_attempt(progress, code)

    def _handle_submission(self, progress: NodeProgress, cluster: int, size: int) -> None:
        if progress.state != NodeState.SUBMITTED:
            self._set_node_state(progress, NodeState.SUBMITTED)
        self.jobs.add_cluster(progress, cluster, size)
        if not size:
            self._handle_cluster_end(progress)

    def _handle_job_state_change(self, progress: NodeProgress, proc: int, state: JobState) -> None:
        node, attempt = progress.node, progress.attempt
        if proc in attempt.exit_codes or attempt.active_jobs.get(proc) == state:
            return
        self.jobs.set_job_state(attempt, proc, state)
        if state == JobState.HELD and HOLD in node.scripts:
            self._ready_queues[HOLD].push(progress, next(self._rank_counter))
        if state == JobState.HELD and attempt.held_count == self.policy.max_held_jobs:
            reason = "DAG Limit: Max number of held jobs was reached."
            self._priority_commands.append(messages.RemoveCluster(attempt.cluster, reason))

    def _handle_job_exit(self, progress: NodeProgress, proc: int, code: int) -> None:
        effect = self.jobs.record_exit(progress, proc, code)
        if effect.remove_reason:
            self._priority_commands.append(
                messages.RemoveCluster(progress.attempt.cluster, effect.remove_reason)
            )
        if effect.has_cluster_ended:
            self._handle_cluster_end(progress)

    def _handle_cluster_end(self, progress: NodeProgress) -> None:
        if POST in progress.node.scripts:
            self._enqueue_node(progress, POST)
        else:
            self._finish_attempt(progress, progress.attempt.job_exit_code)

    def _finish_attempt(self, progress: NodeProgress, code: int) -> None:
        node, progress.attempt.result = progress.node, code
        can_retry = progress.retries < node.retries and code not in (node.unless_exit_code, node.abort_code)
        is_held = not can_retry and self._should_resubmit_held(progress, code)
        if not code:
            self._mark_succeeded(progress)
        elif can_retry or is_held:
            self._start_node(progress, self.policy.retries_first)
            progress.retries += 1
            progress.is_submitted_held = is_held
            progress.attempt = NodeAttempt()
            self.unreported_nodes[progress.node] = None
        else:
            self._mark_failed(progress)
        if code == node.abort_code:
            status = code % 256 if node.abort_status is None else node.abort_status
            self._shut_down(DagStatus.OK if node.abort_status == 0 else DagStatus.ABORT, status)

    def _should_resubmit_held(self, progress: NodeProgress, code: int) -> bool:
        node = progress.node
        return (
            self.policy.holds_failed_jobs
            and node.kind == JOB
            and POST not in node.scripts
            and progress.attempt.failed_count > 0
            and code not in (messages.ABORTED, node.abort_code)
        )

    def _mark_succeeded(self, progress: NodeProgress) -> None:
        self._propagate_success([progress])
        if progress.node is self.dag.final:
            self._request_exit(0)

    def _propagate_success(self, done: list[NodeProgress]) -> None:
        while done:
            self._set_node_state(progress := done.pop(), NodeState.DONE)
            self._release_children(progress.node.children, done)

    def _release_children(self, children: Iterable[Node], done: list[NodeProgress]) -> None:
        for child in map(self.progress.__getitem__, children):
            child.pending_parent_count -= 1
            if not child.pending_parent_count:
                self._unblock_node(child, done)

    def _mark_failed(self, progress: NodeProgress) -> None:
        node, weak_children = progress.node, progress.node.weak_children or ()
        self._set_node_state(progress, NodeState.ERROR)
        if node.kind != SERVICE:
            self.status = self.status or DagStatus.NODE_FAILED
        if node is self.dag.final:
            self._priority_commands.append(messages.WriteRescue())
            self._request_exit(_EXIT_FAILURE)
        descendants = [child for child in node.children if child not in weak_children]
        while descendants:
            if (descendant := self.progress[descendants.pop()]).state == NodeState.NOT_READY:
                self._set_node_state(descendant, NodeState.FUTILE)
                descendants += descendant.node.children
        done: list[NodeProgress] = []
        self._release_children((child for child in node.children if child in weak_children), done)
        self._propagate_success(done)

    def _shut_down(self, status: DagStatus, exit_status: int) -> None:
        """Stop all running work, then start the FINAL node unless it has already started."""
        self.status, self._is_shutting_down = status, True
        self._priority_commands.clear()
        if exit_status:
            self._priority_commands.append(messages.WriteRescue())
        if self._has_work():
            self._priority_commands.append(messages.AbortRunningWork(keeps_services=True))
        for progress in self.jobs.clusters.copy().values():
            self.jobs.remove_cluster(progress.attempt)
        self._ready_queues = {kind: ReadyQueue() for kind in self._ready_queues}
        self._throttled_queues.clear()
        self._deferred_scripts.clear()
        self.running_scripts.clear()
        if self.dag.final and not self._has_final_node_started():
            self._start_node(self.progress[self.dag.final])
        else:
            self._request_exit(exit_status)

    def _request_exit(self, status: int) -> None:
        self.exit_status = status
        if self.dag.services:
            self._priority_commands.append(messages.AbortRunningWork())
        self._priority_commands.append(messages.Exit(status))

"""One run of condor_dagman: it acquires the lock, starts or recovers the DAG, runs it, and reports the
result.

It needs no graceful shutdown. On SIGTERM, as when its job is held or the pool stops, it writes a provisional
rescue file, exits and leaves the lock file, and the next run recovers as it would from a crash.
"""

import contextlib
import fcntl
import os
import re
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TextIO

from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED, REMOVED
from pyschedd.common.errors import PyscheddError
from pyschedd.dag import messages, status_formats
from pyschedd.dag.event_reporter import format_graph
from pyschedd.dag.graph import HOLD, POST, PRE, Dag, DagError
from pyschedd.dag.manager import LIMIT_ATTRIBUTES, DagManager, Inbox, Interrupted, get_limits_from_ad
from pyschedd.dag.node_state import DagStatus, NodeState
from pyschedd.dag.node_submit import NodeAdBuilder, select_inherited_attributes
from pyschedd.dag.nodes_log import NodesLog
from pyschedd.dag.options import DagOptions, load_dag_settings
from pyschedd.dag.parser import read_rescue_file
from pyschedd.dag.rescue import RescueFiles
from pyschedd.dag.schedd_client import ScheddClient, format_node_constraint
from pyschedd.dag.state_machine import MAX_IDLE_KEY, MAX_JOBS_KEY, MAX_SUBMITS_KEY, DagPolicy, DagStateMachine
from pyschedd.dag.submit_file import read_dag_with_options
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import write_text_file

_EXIT_FAILURE, _EXIT_RESTART, _EXIT_EXCEPTION = 1, 3, 4  # on_exit_remove removes the job only for the first
_FINAL_NODE_GRACE_SECONDS = 24 * 3600  # for the FINAL node of a removed DAG
_HTCONDOR_LOCK_PID = re.compile(r"^PID = (\d+)$", re.MULTILINE)
_LIMIT_SOURCES = {
    MAX_JOBS_KEY: ("maxjobs", "DAGMAN_MAX_JOBS_SUBMITTED"),
    MAX_IDLE_KEY: ("maxidle", "DAGMAN_MAX_JOBS_IDLE"),
    PRE: ("maxpre", "DAGMAN_MAX_PRE_SCRIPTS"),
    POST: ("maxpost", "DAGMAN_MAX_POST_SCRIPTS"),
    HOLD: ("maxhold", "DAGMAN_MAX_HOLD_SCRIPTS"),
}


def run_dagman(options: DagOptions, cluster: int, environ: Mapping[str, str]) -> int:
    inbox = Inbox()
    signal.signal(signal.SIGUSR1, lambda *_: inbox.put(messages.DagRemoved()))
    name = f"condor_scheduniv_exec.{cluster}.0 (condor_DAGMAN)"
    with _open_debug_log(environ.get("_CONDOR_DAGMAN_LOG") or options.debug_log) as log:
        log(f"** {name} STARTING UP\n** PID = {os.getpid()}")
        schedd = ScheddClient(Client(), cluster, log)
        try:
            signal.signal(signal.SIGTERM, _raise_interrupted)
            try:
                status = _DagmanRun(options, schedd, environ, log).run(inbox)
            except Exception as error:
                is_expected = isinstance(error, PyscheddError | OSError)
                log(f"ERROR: {error if is_expected else traceback.format_exc().rstrip()}")
                status = _handle_fatal_error(schedd, str(error) if is_expected else repr(error))
        except Interrupted:
            status = _EXIT_RESTART
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        log(f"**** {name} pid {os.getpid()} EXITING WITH STATUS {status}")
    return status


def _handle_fatal_error(schedd: ScheddClient, cause: str) -> int:
    """Return the exit status.

    A DAGMan that may have node jobs stays in the queue, so they are not orphaned.
    """
    dagman_ad = schedd.get_job_ad(schedd.cluster, ["DAG_InRecovery", "ExitCode"])
    if "DAG_InRecovery" not in dagman_ad:
        return _EXIT_FAILURE
    if dagman_ad.get("ExitCode") == _EXIT_EXCEPTION:  # The previous run failed too.
        schedd.hold_dagman_job(f"DAGMan cannot continue: {cause}")
    return _EXIT_EXCEPTION


def _is_htcondor_dagman(pid: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
        return file.read() == b"condor_dagman\n"
    return False


def _raise_interrupted(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Interrupted


@contextlib.contextmanager
def _open_debug_log(path: str) -> Iterator[Callable[[str], None]]:
    def write_log(text: str) -> None:
        timestamp = time.strftime("%m/%d/%y %H:%M:%S")
        with contextlib.suppress(OSError):  # A failed debug message must not stop the DAG.
            file.write(
                "".join(f"{timestamp} {line}\n" for line in text.split("\n")).encode(errors="surrogateescape")
            )

    with open(path, "ab", buffering=0) as file:
        yield write_log


class _DagmanRun:
    def __init__(
        self,
        options: DagOptions,
        schedd: ScheddClient,
        environ: Mapping[str, str],
        log: Callable[[str], None],
    ) -> None:
        self._start_time = time.time()
        self._options = options
        self._schedd = schedd
        self._settings = load_dag_settings(environ)
        # A sub-DAG has a configuration of its own.
        self._environ = {
            name: value for name, value in environ.items() if name != "_CONDOR_DAGMAN_CONFIG_FILE"
        }
        self._log = log
        self._dagman_ad = schedd.get_job_ad(schedd.cluster, ())
        if not self._dagman_ad:
            raise DagError(f"job {schedd.cluster}.0 is not in the queue")

    def run(self, inbox: Inbox) -> int:
        lock_file = self._options.lock_file
        try:
            dag = self._read_dag()
            with open(lock_file, "a+", encoding="utf-8", errors="surrogateescape") as lock:
                status = self._run_dag(dag, inbox, lock)
                os.remove(lock_file)
        except Exception:
            # Keep the lock file, so that the next run recovers from the nodes log.
            self._schedd.update_dagman_ad({"DAG_Status": int(DagStatus.ERROR)})
            raise
        return status

    def _read_dag(self) -> Dag:
        try:
            dag = read_dag_with_options(self._options, self._settings)
        except DagError:
            self._log(f"Failed to parse {' '.join(self._options.files)}")
            raise
        if "dryrun" in self._options:
            for node in dag.nodes.values():
                node.is_noop = True
        return dag

    def _acquire_lock(self, lock: TextIO) -> bool:
        """Lock the file, and return whether a run was interrupted. The file names that run's job and pool."""
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DagError(f"another DAGMan is running this DAG: it holds {lock.name}") from None
        lock.seek(0)
        owner_cluster, _, directory = (text := lock.read()).strip().partition(" ")
        if (match := _HTCONDOR_LOCK_PID.search(text)) and _is_htcondor_dagman(match[1]):
            raise DagError(f"HTCondor's DAGMan is running this DAG: process {match[1]} is in {lock.name}")
        if (
            owner_cluster.isdecimal()
            and directory == self._schedd.pool_directory
            and self._is_other_active_dagman(int(owner_cluster))
        ):
            raise DagError(f"job {owner_cluster}.0 is running this DAG, or is held: release it or remove it")
        return bool(owner_cluster)

    def _is_other_active_dagman(self, cluster: int) -> bool:
        job = self._schedd.get_job_ad(cluster, ["JobStatus"])
        return cluster != self._schedd.cluster and bool(job) and job["JobStatus"] not in (REMOVED, COMPLETED)

    def _run_dag(self, dag: Dag, inbox: Inbox, lock: TextIO) -> int:
        options, dagman_ad = self._options, self._dagman_ad
        nodes_log = NodesLog(self._get_nodes_log_path(), self._schedd.cluster, dag.nodes)
        has_run_before = "DAG_InRecovery" in dagman_ad
        is_restart = "force" in options or options.has_start_file
        is_takeover = self._acquire_lock(lock) and not is_restart and os.path.exists(nodes_log.path)
        is_recovery = has_run_before or is_takeover or "dorecovery" in options
        logged_number = nodes_log.read_rescue_number() if is_recovery else None
        rescue_number = self._load_rescue_file(dag, logged_number)
        if not is_recovery:
            nodes_log.create_log(rescue_number)
        elif logged_number is None:
            self._log("Continuing the run of HTCondor's DAGMan")
            nodes_log.write_rescue_number(rescue_number)
        lock.truncate(0)  # Not earlier, or after a crash the lock would point to an older run's log.
        print(self._schedd.cluster, self._schedd.pool_directory, file=lock, flush=True)
        machine = DagStateMachine(dag, _build_policy(options, self._settings, dagman_ad))
        self._initialize_dagman_ad(machine, is_recovery)
        inherited_attributes = select_inherited_attributes(dagman_ad, self._settings)
        ad_builder = NodeAdBuilder(
            machine,
            options,
            self._settings,
            self._environ,
            dagman_ad,
            nodes_log.path,
            self._log,
            inherited_attributes,
        )
        manager = DagManager(ad_builder, self._schedd, nodes_log, inbox, self._log)
        self._log(format_graph(dag))
        self._log(f"Dag contains {dag.node_count} total nodes")
        self._log(f"Number of pre-completed nodes: {machine.node_counts[NodeState.DONE]}")
        if is_recovery:
            self._log(f"Running in RECOVERY mode, from {nodes_log.path}")
        with self._protect_services(dag):
            status = manager.run(is_recovery)
        run_metadata = {
            "exitcode": status,
            "dagman_id": str(self._schedd.cluster),
            "parent_dagman_id": str(dagman_ad.get("DAGManJobId", "")),
            "rescue_dag_number": rescue_number,
        }
        write_text_file(
            f"{options.files[0]}.metrics",
            status_formats.format_metrics(machine, self._start_time, time.time(), run_metadata),
        )
        return status

    @contextlib.contextmanager
    def _protect_services(self, dag: Dag) -> Iterator[None]:
        """Exempt SERVICE jobs from the removal of the DAGMan job while it runs, so they outlive FINAL."""
        cluster, name = self._schedd.cluster, "OtherJobRemoveRequirements"
        if not dag.services or not dag.final:
            yield
            return
        self._schedd.update_dagman_ad({name: format_node_constraint(cluster, excludes_services=True)})
        try:
            yield
        finally:
            with contextlib.suppress(PyscheddError):
                self._schedd.client.edit(cluster, {name: format_node_constraint(cluster)})

    def _get_nodes_log_path(self) -> str:
        directory, file = os.path.split(self._options.files[0])
        macros = {
            "DAG_DIR": directory or ".",
            "DAG_FILE": file,
            "CLUSTER": self._schedd.cluster,
            "OWNER": self._dagman_ad["Owner"],
            "NODE_NAME": self._dagman_ad.get("DAGNodeName", "undef"),
        }
        path = self._settings.get_text("DAGMAN_DEFAULT_NODE_LOG") or "@(DAG_DIR)/@(DAG_FILE).nodes.log"
        for name, value in macros.items():
            path = path.replace(f"@({name})", str(value))
        return os.path.join(os.getcwd(), path)

    def _load_rescue_file(self, dag: Dag, number: int | None) -> int:
        """Apply a rescue file to `dag` and return its number.

        A recovered run passes the `number` it started from.
        """
        rescue_files = RescueFiles(self._options, self._settings)
        if number is None:
            number = rescue_files.select_number()
            if self._options.get_integer("dorescuefrom") or "rescuefile" in self._options:
                self._log("Rescue DAG file specified")
                rescue_files.rename_newer_files(number, self._log)
        else:
            rescue_files.remove_provisional_files(number)
        file = rescue_files.get_start_file(number)
        if file:
            is_save_point = "load_save" in self._options
            self._log(
                f"Loading saved progress from {file} for DAG."
                if is_save_point
                else f"USING RESCUE DAG {file}"
            )
            read_rescue_file(dag, file)
        return number

    def _initialize_dagman_ad(self, machine: DagStateMachine, is_recovery: bool) -> None:
        """Set the DAGMan job's attributes.

        DAG_InRecovery indicates to a later run that the log is this job's.
        """
        cluster, dagman_ad = self._schedd.cluster, self._dagman_ad
        name = (
            self._options.get_string("batch-name") or f"{os.path.basename(self._options.files[0])}+{cluster}"
        )
        values = {
            "JobBatchName": dagman_ad.setdefault("JobBatchName", name),
            "JobBatchId": dagman_ad.setdefault("JobBatchId", f"{cluster}.0"),
            "DAG_InRecovery": int(is_recovery),
            "DisableCoolDown": True,  # DAGMan limits its own restarts, and its nodes must not wait for one.
            **{name: machine.policy.limits[kind] for name, kind in LIMIT_ATTRIBUTES.items()},
        }
        self._schedd.update_dagman_ad(
            values | ({"JobMaxVacateTime": _FINAL_NODE_GRACE_SECONDS} if machine.dag.final else {})
        )


def _build_policy(options: DagOptions, settings: Settings, dagman_ad: Mapping[str, Any]) -> DagPolicy:
    limits = {
        kind: options.get_integer(name, settings.get_integer(knob))
        for kind, (name, knob) in _LIMIT_SOURCES.items()
    }
    always_runs_post = settings.get_boolean("DAGMAN_ALWAYS_RUN_POST")
    return DagPolicy(
        {MAX_SUBMITS_KEY: 0} | limits | get_limits_from_ad(dagman_ad),
        max_held_jobs=settings.get_integer("DAGMAN_MAX_JOB_HOLDS"),
        is_depth_first=settings.get_boolean("DAGMAN_SUBMIT_DEPTH_FIRST"),
        retries_first=settings.get_boolean("DAGMAN_RETRY_NODE_FIRST"),
        always_runs_post=options.get_flag("alwaysrunpost", "dontalwaysrunpost", always_runs_post),
        removes_siblings=settings.get_boolean("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE"),
        failure_tolerance=settings.get_integer("DAGMAN_NODE_JOB_FAILURE_TOLERANCE"),
        holds_failed_jobs=settings.get_boolean("DAGMAN_PUT_FAILED_JOBS_ON_HOLD"),
    )

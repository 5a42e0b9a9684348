"""Runs the PRE, POST and HOLD scripts of nodes."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import IO

from pyschedd.classad.job_arguments import format_arguments
from pyschedd.dag import messages
from pyschedd.dag.graph import PRE, Node
from pyschedd.dag.node_state import NodeAttempt, NodeState
from pyschedd.dag.state_machine import DagStateMachine

_EXIT_CANNOT_RUN = 127  # as in a shell


def build_script_argv(machine: DagStateMachine, node: Node, kind: str, dag_id: int) -> list[str]:
    """Return the script's arguments with macros expanded.

    A macro is an entire argument; unknown ones are kept.
    """
    progress = machine.progress[node]
    macros = {
        "$NODE": node.name,
        "$JOB": node.name,
        "$RETRY": progress.retries,
        "$MAX_RETRIES": node.retries,
        "$DAGID": dag_id,
        "$DAG_STATUS": int(machine.status),
        "$NODE_COUNT": machine.dag.node_count,
        "$QUEUED_COUNT": machine.node_counts[NodeState.SUBMITTED],
        "$DONE_COUNT": machine.node_counts[NodeState.DONE],
        "$FAILED_COUNT": machine.node_counts[NodeState.ERROR],
        "$FUTILE_COUNT": machine.node_counts[NodeState.FUTILE],
        **({} if kind == PRE else _build_job_macros(progress.attempt)),
    }
    return [str(macros.get(word.upper(), word)) for word in node.scripts[kind].argv]


def _build_job_macros(attempt: NodeAttempt) -> dict[str, object]:
    codes = [code for _, code in sorted(attempt.exit_codes.items())]
    counts = sorted(Counter(code for code in codes if code != messages.ABORTED).items())
    return {
        "$CLUSTERID": attempt.cluster,
        "$JOBID": f"{attempt.cluster}.{attempt.job_count - 1}",
        "$JOB_COUNT": attempt.job_count,
        "$JOB_ABORT_COUNT": codes.count(messages.ABORTED),
        "$SUCCESS": not attempt.job_exit_code,
        "$RETURN": attempt.job_exit_code,
        "$PRE_SCRIPT_RETURN": attempt.pre_exit_code,
        "$EXIT_CODES": ",".join(str(code) for code, _ in counts),
        "$EXIT_CODE_COUNTS": ",".join(f"{code}:{count}" for code, count in counts),
        "$EXIT_CODE_LIST": ",".join("" if code == messages.ABORTED else str(code) for code in codes),
    }


class ScriptRunner:
    """Runs scripts. `on_exit` is called, from any thread, when each script exits."""

    def __init__(self, on_exit: Callable[[messages.ScriptEnded], None], log: Callable[[str], None]) -> None:
        self._on_exit = on_exit
        self._log = log
        self._debug_file_lock = threading.Lock()
        self._processes: set[subprocess.Popen[bytes]] = set()

    def start_script(self, node: Node, kind: str, argv: list[str]) -> None:
        script = node.scripts[kind]
        try:
            # The output is buffered in files, since the banner before it has the exit code.
            outputs: dict[str, IO[bytes]] = {
                stream: tempfile.TemporaryFile()  # noqa: SIM115
                for stream in ("STDOUT", "STDERR")
                if script.streams in (stream, "ALL")
            }
            process = _spawn_script(node, argv, outputs)
        except OSError as error:
            self._log(f"ERROR: cannot run the {kind} script of node {node.name}: {error}")
            self._on_exit(messages.ScriptEnded(node, kind, _EXIT_CANNOT_RUN))
        else:
            self._processes.add(process)
            debug_path = os.path.abspath(os.path.join(node.directory, script.debug_file))
            arguments = process, node, kind, argv, debug_path, outputs
            threading.Thread(target=self._wait_for_exit, args=arguments, daemon=True).start()

    def kill_scripts(self) -> None:
        """Kill all running scripts, without calling `on_exit`."""
        running, self._processes = self._processes, set()
        for process in list(running):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def _wait_for_exit(
        self,
        process: subprocess.Popen[bytes],
        node: Node,
        kind: str,
        argv: list[str],
        debug_path: str,
        outputs: dict[str, IO[bytes]],
    ) -> None:
        code = process.wait()
        if outputs:
            result = f"Signal={-code}" if code < 0 else f"ExitCode={code}"
            banner = f"*** Node={node.name} Type={kind} {result} Completion={int(time.time())}"
            self._write_debug_file(debug_path, f"{banner} Cmd='{format_arguments(argv)}'\n", outputs)
        if process in self._processes:
            self._processes.discard(process)
            self._on_exit(messages.ScriptEnded(node, kind, code))

    def _write_debug_file(self, path: str, banner: str, outputs: dict[str, IO[bytes]]) -> None:
        try:
            with self._debug_file_lock, open(path, "ab") as debug_file:
                debug_file.write(os.fsencode(banner))
                for output in outputs.values():
                    output.seek(0)
                    shutil.copyfileobj(output, debug_file)
        except OSError as error:
            self._log(f"ERROR: cannot write the script output to {path}: {error.strerror}")
        for output in outputs.values():
            output.close()


def _spawn_script(node: Node, argv: list[str], outputs: dict[str, IO[bytes]]) -> subprocess.Popen[bytes]:
    directory = os.path.abspath(node.directory)
    return subprocess.Popen(
        argv,
        executable=os.path.join(directory, argv[0]),  # PATH is not searched
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=outputs.get("STDOUT", subprocess.DEVNULL),
        stderr=outputs.get("STDERR", subprocess.DEVNULL),
        process_group=0,
    )

"""Rescue files and save point files, which record the completed nodes so that a DAG can resume."""

import os
import time
from collections.abc import Callable

from pyschedd.dag.graph import JOB, DagError, Node
from pyschedd.dag.node_state import NodeProgress, NodeState
from pyschedd.dag.options import DagOptions
from pyschedd.dag.state_machine import DagStateMachine
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file, write_text_file

_PROVISIONAL_HEADER = "# DAGMan was interrupted. It deletes this file when it resumes.\n"


class RescueFiles:
    def __init__(self, options: DagOptions, settings: Settings) -> None:
        self._options = options
        self._settings = settings
        self._written_path = ""
        self.max_number = min(settings.get_integer("DAGMAN_MAX_RESCUE_NUM"), 999)

    def get_path(self, number: int) -> str:
        files = self._options.files
        return f"{files[0]}{'_multi' * (len(files) > 1)}.rescue{number:03d}"

    def list_numbers(self) -> list[int]:
        return [number for number in range(1, self.max_number + 1) if os.path.exists(self.get_path(number))]

    def select_number(self) -> int:
        """Return the number of the rescue file to start from, or 0."""
        if number := self._options.get_integer("dorescuefrom"):
            if not os.path.exists(file := self.get_path(number)):
                raise DagError(
                    f"-dorescuefrom {number} specified, but rescue DAG file {file} does not exist!"
                )
            return number
        if self._options.has_start_file:
            return self.get_requested_number()
        return (
            max(self.list_numbers(), default=0) if self._options.is_auto_rescue_enabled(self._settings) else 0
        )

    def get_requested_number(self) -> int:
        """Return the number of the rescue file that -DoRescueFrom or -RescueFile names, or 0."""
        if file := self._options.get_string("rescuefile"):
            prefix, _, suffix = os.path.abspath(file).rpartition(".rescue")
            is_numbered = suffix.isdecimal() and f"{prefix}.rescue{suffix}" == os.path.abspath(
                self.get_path(int(suffix))
            )
            return int(suffix) if is_numbered else 0
        return self._options.get_integer("dorescuefrom")

    def get_start_file(self, number: int) -> str:
        """Return the file that a run with the rescue file `number` starts from, or ""."""
        if "load_save" in self._options:
            return self._get_save_point_path(self._options.get_string("load_save"))
        return self.get_path(number) if number else self._options.get_string("rescuefile")

    def _get_save_point_path(self, name: str) -> str:
        return (
            name if "/" in name else os.path.join(os.path.dirname(self._options.files[0]), "save_files", name)
        )

    def write_save_point(self, machine: DagStateMachine, node: Node, log: Callable[[str], None]) -> None:
        """Write the save point file of `node`. An existing file is kept with the suffix .old."""
        path = self._get_save_point_path(node.save_file)
        log(f"Writing Save File to {path}...")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path):
            os.replace(path, f"{path}.old")
        write_text_file(
            path, _format_progress(machine, f"# Save file written at Start Node {node.name}\n", True)
        )

    def write_rescue_file(
        self, machine: DagStateMachine, log: Callable[[str], None], is_provisional: bool = False
    ) -> None:
        """Write this run's rescue file. A FINAL node that fails writes it again.

        A provisional file covers the removal of a DAGMan job that is not running. It overwrites no file.
        """
        if self.max_number <= 0 or (
            is_provisional and (self._written_path or os.path.exists(self.get_next_path()))
        ):
            return
        self._written_path = self._written_path or self.get_next_path()
        log(f"Writing Rescue DAG to {self._written_path}...")
        header = f"# Rescue DAG file, created after running\n#   the {self._options.files[0]} DAG file\n"
        resets_retries = self._settings.get_boolean("DAGMAN_RESET_RETRIES_UPON_RESCUE")
        write_text_file(
            self._written_path,
            _format_progress(machine, _PROVISIONAL_HEADER * is_provisional + header, resets_retries),
        )

    def remove_provisional_files(self, start_number: int) -> None:
        """Remove the provisional files of the run that started from the rescue file `start_number`."""
        for number in self.list_numbers():
            if number > start_number and read_text_file(self.get_path(number)).startswith(
                _PROVISIONAL_HEADER
            ):
                os.remove(self.get_path(number))

    def rename_newer_files(self, last_number: int, log: Callable[[str], None]) -> None:
        log(f"Renaming rescue DAGs newer than number {last_number}")
        for number in self.list_numbers():
            if number > last_number:
                log(f"Renaming {self.get_path(number)}")
                os.replace(self.get_path(number), self.get_path(number) + ".old")

    def get_next_path(self) -> str:
        return self.get_path(min(max(self.list_numbers(), default=0) + 1, self.max_number))


def _format_progress(machine: DagStateMachine, header: str, resets_retries: bool) -> str:
    nodes = [machine.progress[node] for node in machine.dag.iter_counted_nodes()]
    failed = "".join(f"{progress.node.name}," for progress in nodes if progress.state == NodeState.ERROR)
    utc = time.gmtime()
    lines = [
        f"# Created {utc.tm_mon}/{utc.tm_mday}/{utc.tm_year} {time.strftime('%H:%M:%S', utc)} UTC",
        "# Rescue DAG version: 2.0.1 (partial)",
        "#",
        f"# Total number of Nodes: {len(nodes)}",
        f"# Nodes premarked DONE: {machine.node_counts[NodeState.DONE]}",
        f"# Nodes that failed: {machine.node_counts[NodeState.ERROR]}",
        f"#   {failed}<ENDLIST>",
        "",
    ]
    for progress in nodes:
        node, used_retries = progress.node, 0 if resets_retries else progress.retries
        if node.kind == JOB and _is_finished(progress):
            lines.append(f"DONE {node.name}")
        if progress.state == NodeState.ERROR and progress.attempt.result == node.unless_exit_code:
            retry_summary = f"{progress.retries} of {node.retries} retries performed"
            lines.append(
                f"# {retry_summary}; remaining attempts aborted after node returned {node.unless_exit_code}"
            )
        if node.retries:
            unless_clause = "" if node.unless_exit_code is None else f" UNLESS-EXIT {node.unless_exit_code}"
            lines.append(f"RETRY {node.name} {max(0, node.retries - used_retries)}{unless_clause}")
    return header + "\n".join(lines) + "\n"


def _is_finished(progress: NodeProgress) -> bool:
    """Return whether the node has succeeded, or has failed and has only weak children."""
    node = progress.node
    if progress.state == NodeState.ERROR and node.weak_children:
        return all(
            child in node.weak_children or not (child.name or child.children) for child in node.children
        )
    return progress.state == NodeState.DONE

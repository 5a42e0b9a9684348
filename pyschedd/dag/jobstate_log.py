"""The JOBSTATE_LOG file. A node's line is `TIME NODE EVENT JOB_ID TAG - SEQUENCE`.

The sequence number identifies one attempt of one node, and continues across runs.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable

from pyschedd.dag.graph import Node
from pyschedd.settings.errors import MacroError
from pyschedd.settings.sources import read_text_file


class JobstateLog:
    """Appends to `path`, or does nothing if `path` is empty."""

    def __init__(self, path: str, log: Callable[[str], None]) -> None:
        self._path = path and os.path.abspath(path)
        self._log = log
        self._last_sequence = 0
        self._sequences: dict[tuple[Node, int], int] = {}  # by node and retry
        self._tags: dict[Node, str] = {}
        # The sequence numbers of the existing lines, by node name, event and job id
        self._logged_events: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        for line in read_text_file(path).splitlines() if os.path.isfile(path) else ():
            match line.split():
                case [_, name, event, job, *_, "-", sequence] if sequence.isdecimal():
                    self._logged_events[name, event, job].append(int(sequence))
                    self._last_sequence = max(self._last_sequence, int(sequence))

    def write_dagman_event(self, text: str) -> None:
        self._append_line(f"INTERNAL *** {text} ***", time.time())

    def write_node_event(self, node: Node, retry: int, event: str, job: str, timestamp: float = 0) -> None:
        if not self._path:
            return
        if (node, retry) not in self._sequences:
            self._last_sequence += 1
            self._sequences[node, retry] = self._last_sequence
        if self._tags.get(node, "-") == "-":  # A PRE script may create the submit file later.
            self._tags[node] = _read_job_tag(node)
        line = f"{node.name} {event} {job} {self._tags[node]} - {self._sequences[node, retry]}"
        self._append_line(line, timestamp or time.time())

    def consume_logged_event(self, node: Node, retry: int, event: str, job: str) -> bool:
        """Return whether an earlier run wrote this replayed event. Each line matches one event."""
        if sequences := self._logged_events.get((node.name, event, job)):
            self._sequences[node, retry] = sequences.pop()
            return True
        return False

    def _append_line(self, text: str, timestamp: float) -> None:
        if self._path:
            try:
                with open(self._path, "a", encoding="utf-8", errors="surrogateescape") as file:
                    file.write(f"{int(timestamp)} {text}\n")
            except OSError as error:
                self._log(f"ERROR: cannot write the jobstate log {self._path}: {error.strerror}")


def _read_job_tag(node: Node) -> str:
    """Return the value of the command that +job_tag_name names, by default +pegasus_site."""
    try:
        text = node.text or read_text_file(os.path.join(node.directory, node.file))
    except MacroError:
        return "-"
    return _find_command_value(text, _find_command_value(text, "+job_tag_name") or "+pegasus_site") or "-"


def _find_command_value(text: str, name: str) -> str:
    values: list[str] = re.findall(rf"(?im)^[ \t]*{re.escape(name)}[ \t]*=(.*)", text)
    return values[-1].strip().strip('"') if values else ""

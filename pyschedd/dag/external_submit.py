"""Submits a node by running condor_submit, as -SubmitMethod 0 requests.

The cluster id is not known beforehand, so the nodes log announces the submission, and the node's submit event
then supplies the id. That holds in recovery too, so a crash neither loses nor repeats a submission.
"""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

from pyschedd.common.errors import RefusedError
from pyschedd.dag.graph import DagError, Node
from pyschedd.dag.node_submit import NodeAdBuilder, get_submit_file
from pyschedd.dag.nodes_log import NodesLog

_EVENT_POLL_SECONDS = 0.5


def submit_externally(
    node: Node, ad_builder: NodeAdBuilder, nodes_log: NodesLog, process_events: Callable[[], None]
) -> None:
    """Run DAGMAN_CONDOR_SUBMIT_EXE for `node`, and raise an error unless its jobs were queued.

    `process_events` waits for the daemon's pending writes, and applies the new events of `nodes_log`.
    """
    settings = ad_builder.settings
    job_count = ad_builder.read_cluster(node).size
    prepended, appended = ad_builder.build_commands(node)
    argv = [settings.get_text("DAGMAN_CONDOR_SUBMIT_EXE")]
    argv += [f"{name}={value}" for name, value in prepended.items()]
    argv += [word for name, value in appended.items() for word in ("-a", f"{name}={value}")]
    nodes_log.announce_submission(node, job_count)
    with _open_submit_file(node) as path:
        result = subprocess.run(
            [*argv, path],
            cwd=node.directory or None,
            env=ad_builder.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    # The log decides: a command that lost its connection may have queued the jobs.
    process_events()
    deadline = time.monotonic() + settings.get_real("PYSCHEDD_DAG_LOG_TIMEOUT")
    while nodes_log.is_submission_pending(node):
        if result.returncode:
            raise RefusedError(
                "submit", f"{argv[0]} exited with {result.returncode}: {result.stdout.strip()}"
            )
        if time.monotonic() >= deadline:
            raise DagError(f"{argv[0]} succeeded, but {nodes_log.path} has no submit event for the node")
        time.sleep(_EVENT_POLL_SECONDS)
        process_events()


@contextlib.contextmanager
def _open_submit_file(node: Node) -> Iterator[str]:
    """Yield the path of the description of `node`. An inline description gets a temporary file."""
    if node.text is None:
        path = get_submit_file(node)
        yield os.path.join(".", path) if path.startswith("-") else path
        return
    with tempfile.NamedTemporaryFile("w", suffix=".sub", encoding="utf-8", errors="surrogateescape") as file:
        print(node.text, file=file, flush=True)
        yield file.name

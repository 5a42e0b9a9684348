"""Hints after a submission from a terminal: the jobs that no slot could run, even in an empty pool."""

from collections.abc import Sequence
from contextlib import suppress

from pyschedd.client import Client
from pyschedd.common.constants import IDLE
from pyschedd.common.errors import PyscheddError
from pyschedd.tools.stdio import print_hint

# The jobs of a cluster are mostly alike, so a huge one is not worth a longer delay.
_MAX_CHECKED_PROCS = 100_000


def print_mismatch_hints(client: Client, clusters: Sequence[tuple[int, int]]) -> None:
    """Print a hint for each cause that keeps jobs from matching. `clusters` has each one's id and size."""
    selector = {
        "ids": [str(cluster) for cluster, _ in clusters],
        "constraint": f"JobStatus == {IDLE} && ProcId < {_MAX_CHECKED_PROCS}",
    }
    is_partial = any(size > _MAX_CHECKED_PROCS for _, size in clusters)
    with suppress(PyscheddError):  # The jobs are queued, so the command has succeeded.
        for group in client.request("why", jobs=selector)["groups"]:
            if group["cause"] == "no match":
                example, count = group["example"], f"{'at least ' * is_partial}{group['count']:,}"
                subject = f"{count} jobs, such as {example}" if group["count"] > 1 else f"job {example}"
                print_hint(f"No slot can run {subject}: {group['reason']}.\nSee: pyschedd why {example}")

"""condor_q's default view: a line for each DAG, each batch name, and each cluster that has neither."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyschedd.common.constants import HELD, IDLE, SCHEDULER
from pyschedd.tools.output.renderers import STYLES, format_batch_name, get_node_or_owner
from pyschedd.tools.output.table import Column, Table, to_byte_characters
from pyschedd.tools.queue_views.sources import JobGroup
from pyschedd_protocol.ad_frame import Cell, Frame

MATERIALIZATION_ATTRIBUTES = ("JobMaterializeNextProcId", "JobMaterializeLimit", "JobMaterializeMaxIdle")
GROUP_BY = (
    "ClusterId",
    "Owner",
    "JobBatchName",
    "QDate",
    "JobUniverse",
    "DAGManJobId",
    "DAGNodeName",
    "DAG_NodesTotal ?: TotalSubmitProcs",
    "DAG_NodesDone",
    *MATERIALIZATION_ATTRIBUTES,
)
_COUNTER_HEADINGS = ("  DONE", "  RUN ", "  IDLE", "  HOLD", " TOTAL")
_FIXED_WIDTH = 50  # of the date, the counters and the blanks between columns


def parse_dagman_cluster(cell: Cell) -> int | None:
    """Return the cluster id in `cell`, a DAGManJobId. Old HTCondor versions wrote it as "12.0"."""
    if type(cell) is str and cell.isascii() and cell.partition(".")[0].isdigit():
        return int(cell.partition(".")[0][:20]) or None
    return cell if type(cell) is int and cell > 0 else None


def count_materialized_jobs(cluster: JobGroup, total: int) -> int:
    """Return how many jobs of `cluster` have entered the queue.

    Its values end with those of MATERIALIZATION_ATTRIBUTES.
    """
    values, counts, _, (_, last_proc) = cluster
    next_proc, max_jobs, max_idle = values[-3:]
    if type(next_proc) is int:
        return next_proc
    # The daemon materializes jobs in order, as soon as the limits allow, so only a full cluster has
    # unmaterialized jobs.
    is_full = type(max_jobs) is int and sum(counts) >= max_jobs
    is_full |= type(max_idle) is int and counts[IDLE] + counts[HELD] >= max_idle
    return last_proc + 1 if is_full else total


class BatchRow:
    """One row of the batch view. Its owner, name and date are those of its first job."""

    __slots__ = (
        "counts",
        "date",
        "done_count",
        "first_job",
        "is_total_known",
        "last_job",
        "name",
        "owner",
        "total",
    )

    def __init__(self, owner: str, name: str, date: Cell) -> None:
        self.owner, self.name, self.date = owner, name, date
        self.counts: Sequence[int] = (0,) * 8
        self.done_count = self.total = 0
        self.is_total_known = True
        self.first_job: Sequence[int] = ()
        self.last_job: Sequence[int] = ()

    def add_cluster(self, cluster: JobGroup, is_partial: bool) -> None:
        values, counts, first, last = cluster
        universe, dag, _, total, nodes_done = values[4:9]
        total = total if type(total) is int else 0
        if universe == SCHEDULER:
            # The DAGMan job is not counted, but its ad has the node counts.
            self.total += total
            self.done_count += nodes_done if type(nodes_done) is int else 0
            return
        self.counts = list(map(int.__add__, self.counts, counts)) if self.first_job else counts
        self.first_job, self.last_job = self.first_job or first, last
        if dag and parse_dagman_cluster(dag):
            return
        self.is_total_known &= total > 0
        self.total += total
        if not is_partial:
            self.done_count += count_materialized_jobs(cluster, total) - sum(counts)

    def get_counters(self) -> tuple[int, ...]:
        _, idle, running, _, _, held, transferring, suspended = self.counts
        done, total = (self.done_count, self.total) if self.is_total_known else (0, 0)
        return done, running + transferring, idle + suspended, held, total

    def format_id_range(self) -> str:
        (cluster, proc), (last_cluster, last_proc) = self.first_job or (0, 0), self.last_job or (0, 0)
        if cluster != last_cluster:
            return f"{cluster}.{proc} ... {last_cluster}.{last_proc}"
        return f"{cluster}.{proc}" if proc == last_proc else f"{cluster}.{proc}-{last_proc}"


def build_batch_rows(
    groups: Iterable[JobGroup], *, is_partial: bool, shows_node_names: bool
) -> list[BatchRow]:
    """Group clusters into rows.

    With `is_partial` the query may omit jobs of a cluster, so absent jobs do not count as done.
    """
    batches = []
    by_cluster: dict[int | None, BatchRow] = {}
    by_name: dict[tuple[Cell, Cell], BatchRow] = {}
    for cluster in merge_cluster_groups(groups):
        cluster_id, owner, name, date, universe, dag, node = cluster[0][:7]
        parent, is_named = parse_dagman_cluster(dag) if dag else None, type(name) is str
        if parent:
            batch = by_cluster.get(parent)
        else:
            batch = by_name.get((name, owner)) if is_named and universe != SCHEDULER else None
        if batch is None:
            display_name = format_batch_name(name, universe, cluster_id, dag, node)
            label = get_node_or_owner(owner, dag if shows_node_names else None, node) or "[??????]"
            batch = BatchRow(
                to_byte_characters(label),
                f"ID: {cluster_id!r}" if display_name is None else to_byte_characters(display_name),
                date,
            )
            batches.append(batch)
        if is_named and not parent:
            by_name.setdefault((name, owner), batch)
        by_cluster[cluster[2][0]] = batch
        batch.add_cluster(cluster, is_partial)
    return batches


def render_batches(
    batches: Sequence[BatchRow], *, screen_width: int | None, always_shows_holds: bool, zero_text: str
) -> Iterator[str]:
    """Render the table. `screen_width` is the width to fit, if any, and `zero_text` is printed for a count
    of 0.
    """
    owners, names = [batch.owner for batch in batches], [batch.name for batch in batches]
    ids = list(map(BatchRow.format_id_range, batches))
    cells: dict[str, Any] = {
        "owner": owners,
        "name": names,
        "date": [batch.date for batch in batches],
        "ids": ids,
    }
    owner_width, name_width = _compute_widths(owners, names, ids, screen_width) if batches else (5, 12)
    columns = [
        Column("OWNER", "owner", width=-owner_width, truncates=True),
        Column("BATCH_NAME", "name", width=-name_width, truncates=True),
        STYLES["QDATE"].build_column("   SUBMITTED", "date", 12),
    ]
    counters = list(zip(*map(BatchRow.get_counters, batches), strict=True)) or [()] * len(_COUNTER_HEADINGS)
    for heading, numbers in zip(_COUNTER_HEADINGS, counters, strict=True):
        if heading != "  HOLD" or any(numbers) or always_shows_holds or not batches:
            cells[heading] = [number if number > 0 else zero_text for number in numbers]
            columns.append(Column(heading, heading, width=max(6, len(str(max(numbers, default=0))))))
    columns.append(Column("JOB_IDS", "ids"))
    table = Table(columns, line_width=screen_width - 1 if screen_width else 0)
    return table.render([Frame(len(batches), {}, cells)])


def merge_cluster_groups(groups: Iterable[JobGroup]) -> Iterator[JobGroup]:
    """Merge consecutive `groups` of one cluster into one group, with the values of the first."""
    cluster = None
    for group in groups:
        if cluster and cluster[2][0] == group[2][0]:
            values, counts, first, last = cluster
            cluster = values, list(map(int.__add__, counts, group[1])), first, max(last, group[3])
            continue
        if cluster:
            yield cluster
        cluster = group
    if cluster:
        yield cluster


def _compute_widths(
    owners: list[str], names: list[str], ids: list[str], screen_width: int | None
) -> tuple[int, int]:
    """Return the widths of the owner and batch name columns."""
    max_owner_width, name_width, id_width = (max(map(len, texts)) for texts in (owners, names, ids))
    owner_width = max_owner_width
    if screen_width and owner_width + name_width + id_width > screen_width - _FIXED_WIDTH:
        owner_width, name_width = _distribute_width(
            screen_width - _FIXED_WIDTH, owner_width, name_width, id_width
        )
    return owner_width if owner_width >= max(max_owner_width, len("OWNER")) else max(owner_width, 8), max(
        name_width, 10
    )


def _distribute_width(
    available_width: int, owner_width: int, name_width: int, id_width: int
) -> tuple[int, int]:
    """Give each of three columns its minimum width and a third of the remainder, and redistribute what a
    column does not use.
    """
    share = int((available_width - 8 - 10 - 9) / 3)
    owner_limit, name_limit, id_limit = 8 + share, 10 + share, 9 + share
    if share < min(id_width, 10) and owner_width + name_width - owner_limit - name_limit > 7:
        id_width //= 2  # Only the first id fits.
    unused_width = max(id_limit - id_width, 0)
    owner_limit, name_limit = owner_limit + unused_width // 2, name_limit + unused_width - unused_width // 2
    if name_limit > name_width:
        owner_limit = min(owner_limit + name_limit - name_width, owner_width)
    if owner_limit > owner_width:
        name_limit = min(name_limit + owner_limit - owner_width, name_width)
    return min(owner_width, owner_limit), min(name_width, name_limit)

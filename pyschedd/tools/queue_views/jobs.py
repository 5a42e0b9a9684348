"""condor_q's views with a line for each job: -nobatch, -run, -idle, -hold, -hold-codes, -io and -dag."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from pyschedd.tools.output.column_ops import get_cells, merge_frames, take_rows, to_item_list
from pyschedd.tools.output.output_options import build_autoformat_column
from pyschedd.tools.output.printf import PrintfFormat
from pyschedd.tools.output.renderers import (
    ID_ATTRIBUTES,
    OWNER_WIDTH,
    STYLES,
    ColumnStyle,
    build_date_column,
    build_owner_column,
    format_unknown,
    make_job_id_renderer,
    make_number_renderer,
)
from pyschedd.tools.output.table import Column, Table, format_duration
from pyschedd.tools.queue_views.batches import parse_dagman_cluster
from pyschedd_protocol.ad_frame import Cell, Frame

_HOLD_CODE_ATTRIBUTES = ("HoldReasonCode", "HoldReasonSubCode")
_CUMULATIVE_TIME_EXPRESSION = """(RemoteWallClockTime ?: 0) + ifThenElse(
    member(JobStatus, {2, 6, 7}) && (ShadowBday ?: 0) > 0, time() - ShadowBday, 0)"""

# option -> the style of the time column
TIME_STYLES = {
    "currentrun": STYLES["CPU_TIME"],
    "cputime": ColumnStyle(make_number_renderer(format_duration), ["RemoteUserCpu"]),
    "cumulative-time": ColumnStyle(make_number_renderer(format_duration), [_CUMULATIVE_TIME_EXPRESSION]),
}


def build_integer_column(heading: str, expression: str, missing: str = "") -> Column:
    column = PrintfFormat(f"%{len(heading)}d").build_column(expression, heading)
    column.width, column.auto_width, column.missing = len(heading), True, missing.ljust(len(heading))
    return column


class JobTable(Table):
    """A table that begins with the id and owner columns, whose widths adapt to the jobs."""

    def __init__(self, columns: Sequence[Column], owner: Column | None = None) -> None:
        self.id = Column(" ID", ID_ATTRIBUTES, make_job_id_renderer("%4d.", "%-3d"), -8)
        self.owner = owner or build_owner_column()
        super().__init__([self.id, self.owner, *columns])
        self.max_owner_width = 0

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        frames = [frame for frame in frames if frame.size]
        if frames:
            self._widen_columns(frames)
        return super().render(frames)

    def _widen_columns(self, frames: list[Frame]) -> None:
        cluster, proc = (_find_max_integer(frames, name) for name in ID_ATTRIBUTES)
        owner = _measure_max_width(frames, self.owner)
        if cluster < 9999 and proc < 999 and owner <= OWNER_WIDTH:
            return
        digits, proc_digits = max(len(str(cluster)), 4), max(len(str(proc)), 3)
        self.id.render, self.id.width = (
            make_job_id_renderer(f"%{digits}d.", f"%-{proc_digits}d"),
            digits + 1 + proc_digits,
        )
        self.owner.width = max(self.owner.width, min(owner, self.max_owner_width))
        for column in self.columns:
            if column.heading == "SIZE":
                # HTCondor widens the SIZE column only in this case, and otherwise truncates it.
                column.width = max(column.width, _measure_max_width(frames, column))


class DagTable(JobTable):
    """Lists each node under its DAGMan, by name."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__(
            columns, STYLES["DAG_OWNER"].build_column("OWNER/NODENAME", width=-17, truncates=True)
        )

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        frame = merge_frames(list(frames))
        clusters, parents = (
            frame.get_column("ClusterId"),
            list(map(parse_dagman_cluster, frame.get_column("DAGManJobId"))),
        )
        paths: dict[Cell, tuple[int, ...]] = {}
        for row, (cluster, parent) in enumerate(zip(clusters, parents, strict=True)):
            if cluster not in paths:
                paths[cluster] = (*paths.get(parent, ()), row) if parent else (row,)
        names = zip(
            clusters, parents, frame.get_column("DAGNodeName"), frame.get_column("Owner"), strict=True
        )
        frame.columns["DAGNodeName"] = [
            " " * (len(paths[cluster]) - 1) + f"|-{node or owner!s}" if parent else None
            for cluster, parent, node, owner in names
        ]
        order = sorted(range(frame.size), key=list(map(paths.__getitem__, clusters)).__getitem__)
        return super().render([take_rows(frame, order)])


class HoldCodesTable(Table):
    """Lists the first job and the job count of each hold code and subcode."""

    def __init__(self) -> None:
        count = build_integer_column("   COUNT ", "JobStatus")
        first = STYLES["JOB_ID"].build_column("OLDEST_JOB_ID", width=-13, auto_width=True)
        since = build_date_column("HELD_SINCE", "EnteredCurrentStatus")
        super().__init__(
            [
                build_owner_column(),
                *_build_hold_code_columns(),
                count,
                first,
                since,
                _build_hold_reason_column(),
            ]
        )

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        frame = merge_frames(list(frames))
        codes = list(zip(*map(frame.get_column, _HOLD_CODE_ATTRIBUTES), strict=True))
        counts = Counter(codes)
        first_rows = dict(zip(reversed(codes), reversed(range(frame.size)), strict=True))
        order = sorted(counts, key=lambda pair: list(map(str, pair)))
        first_jobs = take_rows(frame, [first_rows[pair] for pair in order])
        first_jobs.columns["JobStatus"] = [counts[pair] for pair in order]
        return super().render([first_jobs])


def build_view_table(view: str, time_option: str) -> Table:
    time = TIME_STYLES[time_option].build_column(
        "    CPU_TIME" if time_option == "cputime" else "    RUN_TIME", width=12, truncates=True
    )
    status = STYLES["JOB_STATUS"].build_column("ST", width=-2)
    match view:
        case "run":
            time.missing = format_unknown(12)
            host = STYLES["REMOTE_HOST"].build_column("HOST(S)")
            return JobTable([build_date_column("  SUBMITTED", "QDate"), time, host])
        case "idle":
            universe = STYLES["JOB_UNIVERSE"].build_column("UNIVERSE ", "JobUniverse", -9, auto_width=True)
            requests = [
                build_integer_column("CPUS", "RequestCpus"),
                build_integer_column("MEMORY", "RequestMemory"),
            ]
            starts = build_integer_column("STARTS", "NumShadowStarts ?: 0")
            return JobTable([universe, *requests, starts, Column("LAST_HOST", "LastRemoteHost")])
        case "hold":
            return JobTable(
                [
                    build_date_column("HELD_SINCE", "EnteredCurrentStatus"),
                    *_build_hold_code_columns(),
                    _build_hold_reason_column(),
                ]
            )
        case "hold-codes":
            return HoldCodesTable()
        case "io":
            return JobTable(
                [build_integer_column("RUNS", "NumJobStarts", "?"), status, *_build_transfer_columns()]
            )
    priority = build_autoformat_column("JobPrio", heading="PRI")
    size = STYLES["MEMORY_USAGE"].build_column("SIZE", width=4, truncates=True)
    columns = [build_date_column("  SUBMITTED", "QDate", ""), time, status, priority, size]
    return (DagTable if view == "dag" else JobTable)(
        [*columns, STYLES["JOB_DESCRIPTION"].build_column("CMD")]
    )


def _build_hold_code_columns() -> list[Column]:
    code = build_integer_column("CODE", _HOLD_CODE_ATTRIBUTES[0], "?")
    subcode = PrintfFormat("/%-3d").build_column(_HOLD_CODE_ATTRIBUTES[1], "/SUB")
    code.has_suffix = subcode.has_prefix = False
    subcode.width, subcode.is_left_aligned, subcode.auto_width = 4, False, True
    return [code, subcode]


def _build_hold_reason_column() -> Column:
    return Column("HOLD_REASON", "HoldReason")


def _build_transfer_columns() -> list[Column]:
    return [
        build_autoformat_column("BytesRecvd", heading=" INPUT"),
        build_autoformat_column("BytesSent", heading=" OUTPUT"),
        Column(" RATE", "BytesRecvd + BytesSent", width=10, truncates=True),
        build_autoformat_column("JobUniverse", heading="MISC"),
    ]


def _find_max_integer(frames: Sequence[Frame], name: str) -> int:
    cells: Any = chain.from_iterable(to_item_list(get_cells(frame, name)) for frame in frames)
    return max(filter(int.__instancecheck__, cells), default=0)


def _measure_max_width(frames: Sequence[Frame], column: Column) -> int:
    texts = (column.render_texts([get_cells(frame, name) for name in column.inputs]) for frame in frames)
    return max(map(len, chain.from_iterable(map(to_item_list, texts))))

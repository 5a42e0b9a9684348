"""Named value renderers, which the built-in views and PRINTAS share."""

from collections.abc import Callable, Sequence
from typing import Any

from pyschedd.common.constants import ACTIVE, HELD, IDLE, SCHEDULER, SLOTLESS_UNIVERSES, TRANSFERRING_OUTPUT
from pyschedd.tools.output.column_ops import Cells, Renderer, concat_columns, to_item_list, vectorize_function
from pyschedd.tools.output.table import Column, format_date, format_duration
from pyschedd_protocol.ad_frame import Cell

ID_ATTRIBUTES = ("ClusterId", "ProcId")
OWNER_WIDTH = 14
_STATUS_LETTERS = dict(enumerate("IRXCH>S", 1))
_STATUS_NAMES = dict(enumerate(["Idle", "Running", "Removed", "Complet", "Held", "XFerOut", "Suspend"], 1))
_UNIVERSES = "Standard Pipe Linda PVM Vanilla PVMD Scheduler MPI Grid Java Parallel Local VM"


class ColumnStyle:
    """A renderer and its input attributes. With no `inputs`, it renders the column's expression."""

    __slots__ = ("inputs", "render")

    def __init__(self, render: Renderer, inputs: Sequence[str] = ()) -> None:
        self.render = render
        self.inputs = inputs

    def build_column(self, heading: str, expression: str = "", width: int = 0, **settings: Any) -> Column:
        return Column(heading, self.inputs or expression, self.render, width, **settings)


def make_job_id_renderer(cluster_format: str = "%d.", proc_format: str = "%d") -> Renderer:
    """Return a renderer for the two columns of ID_ATTRIBUTES."""
    render_clusters, render_procs = make_id_part_renderer(cluster_format), make_id_part_renderer(proc_format)
    return lambda cluster, proc: concat_columns(render_clusters(cluster), render_procs(proc))


def make_id_part_renderer(format_text: str) -> Renderer:
    def format_cell(cell: Cell) -> str:
        return format_text % cell if type(cell) is int else format_text.replace("d", "s") % ""

    return vectorize_function(format_cell, {int: repr if format_text == "%d" else format_text.__mod__})


def make_number_renderer(function: Callable[[Any], str | None]) -> Renderer:
    """Return a renderer that formats numbers with `function`, and treats other cells as missing."""
    return vectorize_function(lambda cell: function(cell) if isinstance(cell, int | float) else None)


def _get_string_or_none(cell: Cell) -> str | None:
    return cell if type(cell) is str else None


def _format_host(slot: Cell, universe: Cell, global_id: Cell) -> str | None:
    """Return the host of a job. A job that uses no slot runs on its schedd's machine."""
    if universe in SLOTLESS_UNIVERSES and type(global_id) is str:
        return global_id.partition("#")[0].rpartition("@")[2]
    return _get_string_or_none(slot)


def _format_status(status: Cell, is_input: Cell, is_output: Cell, is_queued: Cell) -> str | None:
    if type(status) is not int:
        return None
    queued_marker = "q" if is_queued is True else " "
    if is_output is True or status == TRANSFERRING_OUTPUT:
        return queued_marker + ">"
    return "<" + queued_marker if is_input is True else _STATUS_LETTERS.get(status, " ") + " "


def _format_run_time(cpu: Cell, status: Cell, start_time: Cell, last_run: Cell, now: int) -> str | None:
    if not isinstance(cpu, int | float):
        return None
    if status in ACTIVE and isinstance(start_time, int) and start_time:
        return format_duration(now - start_time)
    return format_duration(last_run if status in (IDLE, HELD) and isinstance(last_run, int | float) else 0)


def _format_megabytes(usage: Cell, image_size: Cell) -> str | None:
    if isinstance(usage, int | float):
        return f"{int(usage):.1f}"
    return f"{int(image_size) / 1024:.1f}" if isinstance(image_size, int | float) else None


def _format_description(command: Cell, description: Cell, arguments: Cell, old_arguments: Cell) -> str | None:
    if type(command) is not str:
        return None
    if description and type(description) is str:
        return f"({description})"
    argument_text = _get_string_or_none(arguments if type(arguments) is str else old_arguments)
    return command.rpartition("/")[2] + (" " + argument_text if argument_text else "")


def _render_descriptions(command: Cells, description: Cells, arguments: Cells, old_arguments: Cells) -> Any:
    """Render job descriptions, with a fast path for a parameter sweep, whose jobs differ only in their
    arguments.
    """
    argument_text = old_arguments if arguments is None else arguments
    is_sweep = (
        type(command) is str and description is None and set(map(type, to_item_list(argument_text))) == {str}
    )
    if is_sweep and all(to_item_list(argument_text)):
        return concat_columns(f"{_format_description(command, None, None, None)} ", argument_text)  # type: ignore[arg-type]
    return vectorize_function(_format_description)(command, description, arguments, old_arguments)


def _format_command_line(command: Cell, old_arguments: Cell, arguments: Cell) -> str | None:
    if type(command) is not str:
        return None
    argument_text = _get_string_or_none(old_arguments if type(old_arguments) is str else arguments)
    return command if argument_text is None else f"{command} {argument_text}"


def format_batch_name(name: Cell, universe: Cell, cluster: Cell, dag: Cell, node: Cell) -> str | None:
    if type(name) is str:
        return name
    if universe == SCHEDULER:
        return f"DAG: {cluster!r}"
    return f"NODE: {node}" if dag is not None and type(node) is str else None


def get_node_or_owner(owner: Cell, dag: Cell, node: Cell) -> str | None:
    return node if dag is not None and type(node) is str else _get_string_or_none(owner)


def _format_transfers(*flags: Cell) -> str:
    labels = [label for label, flag in zip(("in", "out", "queued"), flags, strict=True) if flag is True]
    return " transfer=" + ",".join(labels) if labels else ""


def _format_universe(number: float) -> str:
    return dict(enumerate(_UNIVERSES.split(), 1)).get(int(number), "Unknown")


def _make_size_style(unit: int) -> ColumnStyle:
    def format_size(number: float) -> str:
        size = number * unit
        power = sum(size > 1024**power for power in range(1, 5))
        return f"{size / 1024**power:.1f} {('B ', 'KB', 'MB', 'GB', 'TB')[power]}"

    return ColumnStyle(make_number_renderer(format_size))


_TRANSFER_ATTRIBUTES = ("TransferringInput", "TransferringOutput", "TransferQueued")
_DURATION, _DATE = (
    ColumnStyle(make_number_renderer(format_duration)),
    ColumnStyle(make_number_renderer(format_date)),
)

STYLES = {
    "BATCH_NAME": ColumnStyle(
        vectorize_function(format_batch_name),
        ("JobBatchName", "JobUniverse", "ClusterId", "DAGManJobId", "DAGNodeName"),
    ),
    "BUFFER_IO_MISC": ColumnStyle(vectorize_function(_format_transfers), _TRANSFER_ATTRIBUTES),
    "CPU_TIME": ColumnStyle(
        vectorize_function(_format_run_time),
        ("RemoteUserCpu", "JobStatus", "ShadowBday", "LastRemoteWallClockTime", "time()"),
    ),
    "DAG_OWNER": ColumnStyle(vectorize_function(get_node_or_owner), ("Owner", "DAGManJobId", "DAGNodeName")),
    "DATE": _DATE,
    "JOB_COMMAND": ColumnStyle(vectorize_function(_format_command_line), ("Cmd", "Args", "Arguments")),
    "JOB_DESCRIPTION": ColumnStyle(_render_descriptions, ("Cmd", "JobDescription", "Arguments", "Args")),
    "JOB_ID": ColumnStyle(make_job_id_renderer(), ID_ATTRIBUTES),
    "JOB_STATUS": ColumnStyle(vectorize_function(_format_status), ("JobStatus", *_TRANSFER_ATTRIBUTES)),
    "JOB_STATUS_RAW": ColumnStyle(
        make_number_renderer(lambda status: _STATUS_NAMES.get(status, "Unk").ljust(7))
    ),
    "JOB_UNIVERSE": ColumnStyle(make_number_renderer(_format_universe)),
    "LOAD_AVG": ColumnStyle(make_number_renderer("{:.3f}".format)),
    "MEMORY_USAGE": ColumnStyle(vectorize_function(_format_megabytes), ("MemoryUsage", "ImageSize")),
    "OWNER": ColumnStyle(vectorize_function(_get_string_or_none), ("Owner",)),
    "QDATE": _DATE,
    "READABLE_BYTES": _make_size_style(1),
    "READABLE_KB": _make_size_style(1 << 10),
    "READABLE_MB": _make_size_style(1 << 20),
    "REMOTE_HOST": ColumnStyle(
        vectorize_function(_format_host), ("RemoteHost", "JobUniverse", "GlobalJobId")
    ),
    "RUNTIME": _DURATION,
    "TIME": _DURATION,
}


def format_unknown(width: int) -> str:
    """Return the placeholder of `width` characters that HTCondor's views print for a missing value."""
    return f"[{'?' * (width - 2)}]"


def build_owner_column() -> Column:
    return STYLES["OWNER"].build_column(
        "OWNER", width=-OWNER_WIDTH, truncates=True, missing=format_unknown(OWNER_WIDTH)
    )


def build_date_column(heading: str, expression: str, missing: str = format_unknown(11)) -> Column:
    return _DATE.build_column(heading, expression, 11, truncates=True, missing=missing)

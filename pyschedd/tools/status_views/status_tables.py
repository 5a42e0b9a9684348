"""The built-in tables of condor_status. The widths are HTCondor's."""

from collections.abc import Callable, Iterable, Iterator

from pyschedd.tools.output.renderers import STYLES, format_unknown, make_number_renderer
from pyschedd.tools.output.table import Column, Table, format_duration
from pyschedd.tools.status_views import totals
from pyschedd.tools.status_views.totals import TotalsTable
from pyschedd_protocol.ad_frame import Frame

type View = tuple[Table, TotalsTable]


def build_text_column(heading: str, expression: str = "", width: int = 0) -> Column:
    """Build a left-aligned column, which fits its content unless `width` is set."""
    missing = format_unknown(width) if width else "?"
    return Column(
        heading, expression or heading, width=-(width or len(heading)), auto_width=not width, missing=missing
    )


def build_number_column(heading: str, expression: str, format_text: str, missing: str = "") -> Column:
    width = len(format_text % 0)
    return Column(heading, expression, make_number_renderer(format_text.__mod__), width, missing=missing)


def _build_integer_column(heading: str, expression: str, width: int) -> Column:
    return build_number_column(heading, expression, f"%{width}d", format_unknown(width))


def _build_platform_columns() -> list[Column]:
    return [
        build_text_column("Name", width=34),
        build_text_column("OpSys", width=10),
        build_text_column("Arch", width=8),
    ]


def _build_load_column() -> Column:
    return build_number_column("LoadAv", "CondorLoadAvg", "%6.3f", format_unknown(6))


def _build_duration_column(heading: str, expression: str) -> Column:
    return Column(heading, expression, make_number_renderer(format_duration), 12, missing=format_unknown(12))


def _build_elapsed_column(heading: str, attribute: str) -> Column:
    return _build_duration_column(heading, f"(MyCurrentTime ?: LastHeardFrom) - {attribute}")


def build_slots_view(is_wide: bool) -> View:
    activity_time = _build_elapsed_column(
        "ActivityTime" if is_wide else "  ActvtyTime", "EnteredCurrentActivity"
    )
    activity_time.has_prefix = is_wide
    columns = [
        build_text_column("State"),
        build_text_column("Activity", width=8),
        _build_load_column(),
        _build_integer_column("Mem", "Memory", 4),
    ]
    return Table([*_build_platform_columns(), *columns, activity_time]), totals.build_state_totals(
        totals.PLATFORM
    )


def build_claimed_view(_: bool) -> View:
    columns = [
        _build_load_column(),
        build_text_column("RemoteUser", width=20),
        build_text_column("ClientMachine", width=16),
    ]
    return Table([*_build_platform_columns(), *columns]), totals.build_claim_totals()


def build_server_view(_: bool) -> View:
    widths = {"Memory": 8, "Disk": 9, "Mips": 7, "KFlops": 9}
    columns = [_build_integer_column(name, name, width) for name, width in widths.items()]
    return Table([*_build_platform_columns(), _build_load_column(), *columns]), totals.build_resource_totals()


def build_state_view(_: bool) -> View:
    columns = [
        build_text_column("Name", width=34),
        build_text_column("Cpu", "Cpus"),
        _build_integer_column(" Mem", "Memory", 5),
        _build_load_column(),
        _build_duration_column("  KbdIdle", "KeyboardIdle"),
        build_text_column("State"),
        _build_elapsed_column("  StateTime", "EnteredCurrentState"),
        build_text_column("Activ", "Activity"),
        _build_elapsed_column("  ActvtyTime", "EnteredCurrentActivity"),
    ]
    return Table(columns), totals.build_activity_totals()


def build_gpus_view(_: bool) -> View:
    columns = [
        build_text_column("Name"),
        build_text_column("ST", "strcat(substr(State, 0, 1), toLower(substr(Activity, 0, 1)))"),
        build_text_column("User", 'RemoteUser ?: "_"'),
        build_number_column("GPUs", "GPUs", "%4d"),
        Column("GPU-Memory", "GPUs_GlobalMemoryMb", STYLES["READABLE_MB"].render, -10, missing=""),
        build_text_column("GPU-Name", 'GPUs_DeviceName ?: "*"'),
    ]
    return Table(columns), totals.build_activity_totals()


def _build_job_count_table(prefix: str) -> Table:
    counts = [
        build_number_column(f"{status}Jobs".rjust(width), f"{prefix}{status}Jobs", f"%{width}d")
        for status, width in (("Running", 11), ("Idle", 10), ("Held", 10))
    ]
    return Table([build_text_column("Name"), build_text_column("Machine"), *counts])


def build_schedd_view(_: bool) -> View:
    return _build_job_count_table("Total"), totals.build_job_totals("", "Total", (18, 18, 18))


def build_submitters_view(_: bool) -> View:
    return _build_job_count_table(""), totals.build_job_totals("Name", "", (11, 10, 10))


class _AnyAdTable(Table):
    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        """Yield the table with an empty line under its headings."""
        lines = super().render(frames)
        if self.has_headings:
            yield next(lines) + "\n"
        yield from lines


def build_any_table() -> Table:
    """Build the table for ads of any type."""
    return _AnyAdTable(
        Column(name, f'{name} ?: "None"', width=-width, auto_width=True)
        for name, width in (("MyType", 18), ("TargetType", 18), ("Name", 41))
    )


# option -> the ad type, and a function that builds the view from `is_wide`
VIEWS: dict[str, tuple[str, Callable[[bool], View]]] = {
    "slots": ("slot", build_slots_view),
    "claimed": ("slot", build_claimed_view),
    "server": ("slot", build_server_view),
    "state": ("slot", build_state_view),
    "gpus": ("slot", build_gpus_view),
    "schedd": ("schedd", build_schedd_view),
    "submitters": ("submitter", build_submitters_view),
}

"""The totals below condor_status's tables."""

from collections.abc import Callable, Sequence

from pyschedd.tools.status_views.ads import Row, get_number

type Aggregate = Callable[[Sequence[Row]], object]

PLATFORM = 'strcat(Arch, "/", OpSys)'
_KEY_WIDTH = 14


class TotalsTable:
    """A row for each value of `key`, and a grand total.

    `row_format` formats the `aggregates`, under `heading`.
    """

    def __init__(
        self,
        key: str,
        heading: str,
        row_format: str,
        aggregates: Sequence[Aggregate],
        inputs: Sequence[str],
    ) -> None:
        self.key = key
        self.heading = heading
        self.row_format = row_format
        self.aggregates = aggregates
        self.inputs = [key, *inputs] if key else list(inputs)

    def format_text(self, rows: Sequence[Row], *, fits_key_width: bool) -> str:
        groups: dict[str, list[Row]] = {}
        for row in rows:
            groups.setdefault(str(row.get(self.key, "")), []).append(row)
        width = max(5 if fits_key_width else _KEY_WIDTH, *map(len, groups), 0)
        lines = [
            key.rjust(width) + self._format_aggregates(groups[key]) * bool(self.key) for key in sorted(groups)
        ]
        lines = ["", " " * width + self.heading, "", *lines, *[""] * bool(self.key)]
        lines.append("Total".rjust(width) + self._format_aggregates(rows))
        return "\n".join(lines) + "\n"

    def _format_aggregates(self, rows: Sequence[Row]) -> str:
        return self.row_format % tuple(compute(rows) for compute in self.aggregates)


def _make_state_counter(*states: str) -> Aggregate:
    return lambda rows: sum(row.get("State") in states for row in rows)


def _make_attribute_sum(name: str) -> Aggregate:
    return lambda rows: sum(get_number(row, name) for row in rows)


def _compute_mean_load(rows: Sequence[Row]) -> float:
    return sum(get_number(row, "LoadAvg") for row in rows) / len(rows)


def build_state_totals(key: str, states: str = "Owner Claimed Unclaimed Matched Preempting") -> TotalsTable:
    state_names = states.split()
    heading = f" Total {states}  Drain Backfill BkIdle"
    row_format = " ".join(f"%{width}d" for width in (6, *map(len, state_names), 6, 8, 6))
    sums = [len, *map(_make_state_counter, [*state_names, "Drained", "Backfill"]), _make_state_counter()]
    return TotalsTable(key, heading, row_format, sums, ["State"])


def build_activity_totals() -> TotalsTable:
    """Build the totals by activity. HTCondor always prints 0 in the first column."""
    table = build_state_totals("Activity", "Owner Unclaimed Claimed Preempting Matched")
    table.aggregates = [_make_state_counter(), *table.aggregates[1:]]
    return table


def build_resource_totals() -> TotalsTable:
    names = ["Memory", "Disk", "Mips", "KFlops"]
    heading = " Machines Avail  Memory        Disk        MIPS      KFLOPS"
    sums = [len, _make_state_counter("Claimed", "Unclaimed"), *map(_make_attribute_sum, names)]
    return TotalsTable(PLATFORM, heading, "%9d %5d %11d %11d %11d %11d", sums, ["State", *names])


def build_claim_totals() -> TotalsTable:
    heading = " Machines         MIPS       KFLOPS   AvgLoadAvg"
    sums = [len, _make_attribute_sum("Mips"), _make_attribute_sum("KFlops"), _compute_mean_load]
    return TotalsTable(PLATFORM, heading, "%9d  %11d  %11d   %.3f", sums, ["Mips", "KFlops", "LoadAvg"])


def build_job_totals(key: str, prefix: str, widths: Sequence[int]) -> TotalsTable:
    names = [f"{prefix}{status}Jobs" for status in ("Running", "Idle", "Held")]
    heading = " ".join(map(str.rjust, names, widths))
    return TotalsTable(
        key, heading, " ".join(f"%{width}d" for width in widths), list(map(_make_attribute_sum, names)), names
    )

"""condor_status."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from pyschedd.classad.cells import quote
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS
from pyschedd.tools.job_selection import join_constraints
from pyschedd.tools.output.appended_columns import append_columns
from pyschedd.tools.output.column_ops import take_rows
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.output_options import APPEND_OPTION, OUTPUT_OPTIONS, select_printer
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views.header_footer import get_terminal_width, parse_wide_option
from pyschedd.tools.status_views import ads, compact
from pyschedd.tools.status_views.ads import Row
from pyschedd.tools.status_views.status_tables import VIEWS, build_any_table
from pyschedd_protocol.ad_frame import Frame

_SINGLE_DAEMON_REASON = "pyschedd is one daemon, and -schedd shows its ad"
_AD_TYPE_UNSUPPORTED_REASON = "use -any with -constraint"
_MIN_WIDE_SCREEN_WIDTH = 100
_CONSTRAINTS = {
    "avail": 'State == "Unclaimed" && Cpus > 0 && Memory > 0',
    "claimed": 'State == "Claimed"',
    "gpus": "(TotalSlotGPUs ?: GPUs) > 0",
    "compact": "DynamicSlot =!= true",
}

COMMAND = Command(
    "condor_status [NAME | MACHINE]... [OPTIONS]",
    "List the pool's slots, or its schedd or submitters, with totals.",
    [
        Option("con|straint", "EXPRESSION", "Only ads that meet it; may be repeated"),
        Option("av|ail", help="Only slots with free resources for a job"),
        Option("cl|aimed r|un", help="Only slots that run a job, and whose it is; also -run"),
        Option("com|pact", help="One line for each machine"),
        Option("stat|e", help="How long each slot has been in its state"),
        Option("se|rver", help="Each slot's memory and disk"),
        Option("gpu|s", help="Only slots that have GPUs, and which"),
        Option("sc|hedd", help="The schedd, with its numbers of jobs"),
        Option("an|y", help="The type and name of every ad in the collector"),
        Option("ge|neric", help="The same for the ads that condor_advertise has sent as generic"),
        Option("subs|ystem", "TYPE", "The same for the ads of this MyType"),
        Option("subm|itters", help="The users who have jobs, with their numbers of jobs"),
        Option("sl|ots star|td"),
        Option("t|otals", help="Only the totals"),
        Option("so|rt", "EXPRESSION", "Sort by this instead of by name; may be repeated"),
        Option("li|mit", "N", "Show only the first N"),
        Option("wid|e", help="Do not truncate lines to the terminal; -wide:N truncates at N"),
        Option("ad|s", "FILE", "Read the ads from this file and not from the pool"),
        *OUTPUT_OPTIONS,
        APPEND_OPTION,
        *SCHEDD_OPTIONS,
        Option("pool p", "HOST"),
        Option("xml x"),
        Option("dir|ect", "NAME"),
        Option("nocom|pact"),
        Option("e|xpert"),
        Option("ver|sion", help="Print the version"),
        *(
            Option(name, unsupported_reason=_SINGLE_DAEMON_REASON)
            for name in ("m|aster", "col|lector", "neg|otiator")
        ),
        *(Option(name, unsupported_reason=_AD_TYPE_UNSUPPORTED_REASON) for name in ("g|rid", "def|rag")),
        *(
            Option(name, unsupported_reason="the pool has no such slots")
            for name in ("ab|sent", "of|fline", "j|ava", "vm", "cod", "brok|en")
        ),
        *(
            Option(name, unsupported_reason="use -long or -af")
            for name in ("da|ta", "stati|stics", "targ|et", "merge", "group|-by", "nat|ural")
        ),
    ],
    "condor_status -compact\ncondor_status -constraint 'Memory > 2048' -af Name Cpus Memory",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    if any(option.name == "version" for option in parsed_options):
        return version.main([])
    sys.stdout.writelines(_StatusQuery(parsed_options).render_output())
    return 0


class _StatusQuery:
    def __init__(self, parsed_options: Sequence[ParsedOption]) -> None:
        self.parsed_options = parsed_options
        self.options_by_name = {option.name: option for option in parsed_options}
        views = [name for name in VIEWS if name in self.options_by_name and name != "slots"]
        if len(views) > 1:
            raise UsageError(f"-{views[0]} cannot be combined with -{views[1]}")
        self.view = views[0] if views else "slots"
        self.ad_type = VIEWS[self.view][0]
        self.output = select_printer(parsed_options)
        if types := [option for option in parsed_options if option.name in ("any", "generic", "subsystem")]:
            if views or types[1:] or "compact" in self.options_by_name:
                raise UsageError(f"-{types[0].name} cannot be combined with another view")
            self._select_collector_ads("".join(types[0].values).lower() or types[0].name)
        if self.output and "aaf" in self.options_by_name:
            append_columns(self.output, parsed_options)
        elif self.options_by_name.keys() >= {"aaf", "compact"}:
            raise UsageError("-aaf cannot be combined with -compact")
        if "nocompact" in self.options_by_name:
            self.options_by_name.pop("compact", None)
        if "totals" in self.options_by_name and "compact" in self.options_by_name:
            del self.options_by_name["compact"]
            print("Warning: ignoring -compact option because -total option is also set", file=sys.stderr)
        if "compact" in self.options_by_name and views and not (self.output and self.ad_type == "slot"):
            raise UsageError(f"-compact cannot be combined with -{self.view}")
        self.sort_keys = [text for text in self._get_values("sort") if text.lower() not in ("no", "false")]

    def _select_collector_ads(self, type_name: str) -> None:
        self.ad_type = {"startd": "slot", "machine": "slot", "scheduler": "schedd"}.get(type_name, type_name)
        if not self.output:
            self.output = build_any_table()

    def _get_values(self, name: str) -> list[str]:
        return [option.value for option in self.parsed_options if option.name == name and option.value != "-"]

    def _build_constraint(self) -> str | None:
        constraints = self._get_values("constraint") + getattr(self.output, "where", [])
        constraints += [text for name, text in _CONSTRAINTS.items() if name in self.options_by_name]
        constraints += [f"({key}) =!= undefined" for key in self.sort_keys]
        attributes = ["Name", "Machine", 'split(Machine, ".")[0]', *["RemoteUser"] * (self.view == "claimed")]
        names = [*self._get_values(""), *self._get_values("direct")]
        name_terms = [f"({attribute} == {quote(name)})" for name in names for attribute in attributes]
        return join_constraints([*constraints, " || ".join(name_terms)] if name_terms else constraints)

    def _read_sorted_ads(
        self, projection: dict[str, Any], attribute_expressions: Sequence[str] = ()
    ) -> tuple[Frame, list[Row]]:
        keys = [*self.sort_keys, "Machine", "Name"]
        frame, rows = ads.read_pool_ads(
            self.parsed_options,
            self.ad_type,
            self._build_constraint(),
            projection,
            [*attribute_expressions, *keys],
        )
        order = sorted(
            range(len(rows)), key=lambda index: [_make_natural_sort_key(rows[index].get(key)) for key in keys]
        )
        if "limit" in self.options_by_name and self.options_by_name["limit"].parse_integer() > 0:
            del order[self.options_by_name["limit"].parse_integer() :]
        return take_rows(frame, order), [rows[index] for index in order]

    def render_output(self) -> Iterator[str]:
        width = (
            parse_wide_option(self.options_by_name["wide"])
            if "wide" in self.options_by_name
            else get_terminal_width()
        )
        is_wide = "wide" in self.options_by_name and not width
        if self.output:
            yield from self._render_custom_output(self.output)
        elif "compact" in self.options_by_name:
            if rows := self._read_sorted_ads({"values": ["Name"]}, compact.INPUTS)[1]:
                yield compact.format_compact_view(rows, is_wide=is_wide)
        else:
            table, totals = VIEWS[self.view][1](is_wide or (width or 0) >= _MIN_WIDE_SCREEN_WIDTH)
            if "aaf" in self.options_by_name:
                append_columns(table, self.parsed_options)
            frame, rows = self._read_sorted_ads(table.projection, totals.inputs)
            if rows and "totals" not in self.options_by_name:
                _fit_to_width(table, frame, width)
                headings, *lines = table.render([frame])
                yield from (headings, "\n", *lines)
            if rows:
                yield totals.format_text(rows, fits_key_width=is_wide or self.ad_type == "submitter")

    def _render_custom_output(self, output: Table | AdPrinter) -> Iterator[str]:
        has_summary = getattr(output, "has_summary", False)
        totals = VIEWS[self.view][1](False)[1]
        frame, rows = self._read_sorted_ads(
            output.projection, [*totals.inputs * has_summary, *compact.GROUP_KEYS]
        )
        if "compact" in self.options_by_name and isinstance(output, Table):
            frame = take_rows(frame, [group[0] for group in compact.group_slots(rows)])
        if isinstance(output, Table):
            output.has_headings &= bool(rows)
        elif output.format_name == "xml":
            output.end += "\n"
        yield from output.render([frame])
        if rows and has_summary:
            yield totals.format_text(rows, fits_key_width=False)


def _fit_to_width(table: Table, frame: Frame, width: int | None) -> None:
    """Fit `table` to a screen of `width` by truncating the name column, to at least 12 characters."""
    if width:
        name_column = table.columns[0]
        name_column.auto_width = True
        excess = max(map(len, "".join(table.render([frame])).splitlines())) - width + 1
        if excess > 0:
            name_column.width, name_column.auto_width, name_column.truncates = (
                max(12, name_column.width - excess),
                False,
                True,
            )
        table.line_width = width - 1


def _make_natural_sort_key(value: object) -> tuple[float, list[tuple[str, int]]]:
    """Return a sort key by which slot2 comes before slot10."""
    if isinstance(value, int | float):
        return value, []
    runs = ["".join(run) for _, run in groupby(str(value), "0123456789".__contains__)]
    return 0, [("0", int(run[:99])) if "0" <= run[0] <= "9" else (run, 0) for run in runs]

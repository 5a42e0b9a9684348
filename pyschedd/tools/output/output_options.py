"""The output options that listing commands share, and the selection of a printer."""

from collections.abc import Mapping, Sequence

from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Option, ParsedOption, get_option_values
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.print_format import read_print_format
from pyschedd.tools.output.printf import PrintfFormat, unescape_text
from pyschedd.tools.output.renderers import (
    ID_ATTRIBUTES,
    ColumnStyle,
    make_id_part_renderer,
    make_job_id_renderer,
)
from pyschedd.tools.output.table import Column, Table

_AUTOFORMAT_HELP = """Print these values; -af for short. Letters may follow a colon, as in -af:jh:
j job ids, h headings, l labels, V quoted strings, r unevaluated,
, commas, t tabs, n a line for each value, g an empty line before each ad"""

OUTPUT_OPTIONS = [
    Option("autof|ormat af", "EXPRESSION...", _AUTOFORMAT_HELP),
    Option("f|ormat", "FORMAT EXPRESSION", "Print it with a printf format; may be repeated"),
    Option("pr|int-format", "FILE", "Print the table that the file describes"),
    Option("l|ong", help="Print full ads; -long:FORM takes long, new, json, jsonl or xml"),
    Option("js|on", help="Print full ads as a JSON list"),
    Option("jsonl", help="Print full ads as JSON, one a line"),
    Option("xml", help="Print full ads as XML"),
    Option("at|tributes", "A,B,...", "Keep only these attributes of full ads"),
]
APPEND_OPTION = Option(
    "aaf",
    "EXPRESSION...",
    "Append these columns to the usual table. A letter may follow a colon:\n"
    "V quoted strings, r unevaluated, T a duration, Y a date",
)

AD_FORMAT_NAMES = ("long", "new", "json", "jsonl", "xml")


def select_printer(
    parsed_options: Sequence[ParsedOption], styles: Mapping[str, ColumnStyle] = {}
) -> Table | AdPrinter | None:
    """Return the printer that OUTPUT_OPTIONS request, or None for the command's default view. Other options
    are ignored.

    Every printer has `.projection`, the fields for the request, and `.render(frames)`, which yields text.
    -print-format gives a `PrintFormat`: a table whose `.where` the command must add to its constraints.
    `styles` are the command's additional PRINTAS names.
    """
    table = _build_custom_table(parsed_options)
    if format_name := _get_format_name(parsed_options):
        return AdPrinter(format_name, _get_attribute_names(parsed_options, table))
    # "!" asks HTCondor to ignore the default files that its configuration may name.
    files = [
        option.value for option in parsed_options if option.name == "print-format" and option.value != "!"
    ]
    if files and (table or len(files) > 1):
        raise UsageError("-print-format cannot be combined with -format, -af or another -print-format")
    if files:
        return read_print_format(files[0], styles)
    return table


def _get_format_name(parsed_options: Sequence[ParsedOption]) -> str | None:
    format_names = set()
    for option in parsed_options:
        if option.name in AD_FORMAT_NAMES:
            format_names |= {option.name, *option.modifiers.replace(",", " ").split()}
    specific_names = format_names - {"long", "auto", "nosort"}
    if unknown_names := specific_names.difference(AD_FORMAT_NAMES):
        raise UsageError(f"-long:{min(unknown_names)} names no form; there are {', '.join(AD_FORMAT_NAMES)}")
    if len(specific_names) > 1:
        names = sorted(map(str.upper, specific_names), reverse=True)
        raise UsageError(f"Cannot print as both {' and '.join(names)}")
    return min(specific_names or {"long"}) if format_names else None


def _get_attribute_names(parsed_options: Sequence[ParsedOption], table: Table | None) -> list[str]:
    lists = get_option_values(parsed_options, "attributes")
    names = " ".join(lists).replace(",", " ").split()
    if table:
        names += ["ClusterId", "ProcId"]
        for text in [text for column in table.columns for text in column.inputs + column.raw_attributes]:
            expression = compile_text(text)
            names += [expression.attribute] if expression.attribute else sorted(expression.references)
    return list({name.lower(): name for name in reversed(names)}.values())


def _build_custom_table(parsed_options: Sequence[ParsedOption]) -> Table | None:
    table = Table([], has_headings=False)
    table.prefix = table.row_suffix = ""
    for option in parsed_options:
        if option.name == "format":
            table.columns.append(_build_format_column(*option.values))
        elif option.name == "autoformat":
            _add_autoformat(table, option)
    return table if table.columns else None


def _build_format_column(format_text: str, expression: str) -> Column:
    return PrintfFormat(unescape_text(format_text)).build_column(expression)


def _add_autoformat(table: Table, option: ParsedOption) -> None:
    if option.value.startswith("-"):
        raise UsageError("-autoformat requires at least one attribute parameter")
    modifiers = option.modifiers
    table.row_prefix, table.prefix, table.suffix, table.row_suffix = "\n" * ("g" in modifiers), " ", "", "\n"
    for modifier in modifiers:
        table.prefix = {"g": "", "t": "\t"}.get(modifier, table.prefix)
        table.suffix = {",": ",", "n": "\n"}.get(modifier, table.suffix)
    table.has_headings |= "h" in modifiers
    if "j" in modifiers:
        table.columns += _build_id_columns(table.has_headings, is_labelled="l" in modifiers)
    table.columns += [
        build_autoformat_column(text, modifiers, text if table.has_headings else "") for text in option.values
    ]


def build_autoformat_column(expression: str, modifiers: str = "", heading: str = "") -> Column:
    """Build the column that -autoformat with `modifiers` prints for `expression`."""
    conversion = next((modifier for modifier in "rVYT" if modifier in modifiers.replace("o", "r")), "v")
    if conversion == "v" and not heading and "l" not in modifiers:
        return Column("", expression)
    printf_format = PrintfFormat("%" + conversion)
    if "l" in modifiers and not heading:
        printf_format.prefix = f"{expression} = "
    column = printf_format.build_column(expression, heading)
    if heading:
        column.width, column.is_left_aligned, column.auto_width = len(heading), True, True
    return column


def _build_id_columns(has_heading: bool, is_labelled: bool) -> list[Column]:
    if not has_heading:
        return [Column("", ID_ATTRIBUTES, make_job_id_renderer("ID = %d." if is_labelled else "%d.", "%d"))]
    cluster = Column(" ID", "ClusterId", make_id_part_renderer("%4d."), 5, auto_width=True)
    proc = Column("", "ProcId", make_id_part_renderer("%-3d"), 3, auto_width=True)
    cluster.has_suffix = proc.has_prefix = False
    return [cluster, proc]

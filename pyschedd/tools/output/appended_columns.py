"""-aaf, which appends columns to a command's usual table."""

from collections.abc import Sequence

from pyschedd.common.errors import UsageError
from pyschedd.common.options import ParsedOption
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.print_format import PrintFormat
from pyschedd.tools.output.table import Table


def append_columns(output: Table | AdPrinter, parsed_options: Sequence[ParsedOption]) -> None:
    """Add the columns of each -aaf in `parsed_options` to `output`.

    An argument is a column of a print-format file, so it may have AS, WIDTH or PRINTF.
    """
    for option in parsed_options:
        if option.name != "aaf":
            continue
        if not isinstance(output, Table):
            raise UsageError("output formatting options conflict with -aaf options")
        if option.value.startswith("-"):
            raise UsageError("-aaf requires at least one attribute parameter")
        if option.modifiers not in ("", *"VrTY"):
            raise UsageError(f"-aaf takes one of V, r, T and Y after its colon, not '{option.modifiers}'")
        for last_column in output.columns[-1:] if output.has_headings else ():
            if not last_column.width:  # It could overflow while it was the last.
                last_column.width, last_column.is_left_aligned = len(last_column.heading) or 1, True
            last_column.auto_width, output.is_streaming = True, False
        parser = PrintFormat({})
        output.columns += [parser.parse_column(text, f"%{option.modifiers or 'v'}") for text in option.values]

"""Item lists that spreadsheets export: header rows, quoted fields, and layouts that would be misread."""

import csv
from collections.abc import Container, Sequence
from itertools import compress, repeat, zip_longest

from pyschedd.classad import job_arguments
from pyschedd.settings.errors import MacroError
from pyschedd.submit.items import WHITESPACE, LineItems, QueueItems

# The layout is inferred from this many rows, so its cost does not grow with the list.
_SAMPLE_SIZE = 100
_MAX_TITLE_ROWS = 20
_SEPARATORS_BY_EXTENSION = {"csv": ",", "tsv": "\t"}
_UNSUPPORTED_SEPARATORS = {";": "semicolons", "|": "vertical bars"}


class ItemSource:
    """The `text` of an item list, and its `name` in the queue statement. An inline list has no name."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.separator = _SEPARATORS_BY_EXTENSION.get(name.rpartition(".")[2].lower(), "")

    def make_error(self, row: str, reason: str) -> MacroError:
        """Return an error that names the line that holds `row`."""
        lines = [line.strip(WHITESPACE) for line in self.text.split("\n")]
        number = f":{lines.index(row.strip(WHITESPACE)) + 1}" if row.strip(WHITESPACE) in lines else ""
        return MacroError(
            f"{self.name + number if self.name else 'item list'}: the row '{row[:80]}' {reason}"
        )

    def has_blank_line_after(self, row: str) -> bool:
        next_line = self.text.partition(row)[2].split("\n", 2)[1:2]
        return not "".join(next_line).strip(WHITESPACE + ",")


class DelimitedRows(QueueItems):
    """Rows whose fields end only at `separator`, and may be in double quotes.

    `indexes` maps each variable to its field. The last of `field_count` fields takes the rest of its row.
    The variables in `verbatim_names` (lower case) keep their quotes.
    """

    def __init__(
        self,
        source: ItemSource,
        lines: list[str],
        selected: slice,
        separator: str,
        indexes: dict[str, int],
        field_count: int,
        verbatim_names: Container[str],
    ) -> None:
        super().__init__(list(indexes), range(len(lines))[selected])
        self._lines = lines
        self._separator = separator
        self._indexes = indexes
        self._field_count = field_count
        self._verbatim_indexes = {index for name, index in indexes.items() if name.lower() in verbatim_names}
        for line in lines if '"' in source.text else ():
            if line.count('"') % 2 and _ends_inside_quotes(line, separator):
                raise source.make_error(line, "has an unclosed quote: a field cannot hold a line break")

    def _get_fields(self, row_slice: slice) -> list[list[str]]:
        lines, separator = self._lines[row_slice], self._separator
        text = "".join(lines)
        if '"' not in text and set(map(str.count, lines, repeat(separator))) == {self._field_count - 1}:
            fields = separator.join(lines).split(separator)
            columns = [fields[index :: self._field_count] for index in self._indexes.values()]
        else:
            rows = self._split_rows(lines, has_quotes='"' in text)
            all_columns = list(zip_longest(*rows, [""] * self._field_count, fillvalue=""))
            columns = [list(all_columns[index][:-1]) for index in self._indexes.values()]
        if " " in text or "\t" in text:
            return [list(map(str.strip, column, repeat(WHITESPACE))) for column in columns]
        return columns

    def _split_rows(self, lines: list[str], *, has_quotes: bool) -> list[list[str]]:
        if not has_quotes:
            return [line.split(self._separator, self._field_count - 1) for line in lines]
        try:
            rows = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True))
        except csv.Error:
            rows = []
        if (
            len(rows) == len(lines)
            and max(map(len, rows)) <= self._field_count
            and not self._verbatim_indexes
        ):
            return rows
        return list(map(self._split_row, lines))

    def _split_row(self, line: str) -> list[str]:
        last = self._field_count - 1
        fields = _split_quoted(line, self._separator)
        if len(fields) > self._field_count:
            # The rest of the row keeps its quotes and blanks, as it does in any other item list.
            separator_count = last + "".join(fields[:last]).count(self._separator)
            fields[last:] = line.split(self._separator, separator_count)[-1:]
        for index in self._verbatim_indexes:
            if index < len(fields) and (quoted := job_arguments.add_double_quotes(fields[index])) in line:
                fields[index] = quoted
        return fields


def read_items(
    source: ItemSource,
    names: Sequence[str],
    lines: list[str],
    selected: slice,
    verbatim_names: Container[str],
) -> QueueItems:
    """Return the items of `queue NAMES from SOURCE`. Raises `MacroError` for rows that would be misread."""
    if "\x1f" in "".join(lines[:1]):
        return LineItems(names, lines, selected)
    if lines and source.separator and lines[0].lower() == f"sep={source.separator}":
        lines = lines[1:]
    header, separator = _find_header(source, names, lines)
    if not header:
        _check_separator(source, len(names), lines[:_SAMPLE_SIZE])
        separator = source.separator
        if separator and not _are_most_rows_complete(lines[:_SAMPLE_SIZE], separator, len(names)):
            separator = ""
        _check_first_row(source, len(names), lines[:_SAMPLE_SIZE], separator)
    keys = list(map(_normalize_name, names))
    if not separator:
        original_case = dict(zip(keys, names, strict=True))
        return LineItems([original_case[key] for key in header] or names, lines[bool(header) :], selected)
    if separator == "\t" and "\n\t" in "\n" + source.text:
        # Trimming the lines removed their empty leading fields.
        lines = [line.rstrip(WHITESPACE) for line in source.text.split("\n") if line.strip(WHITESPACE)]
    lines = remove_padding(lines, separator)
    if header:
        header, lines = list(map(_normalize_name, split_header(lines[0], separator))), lines[1:]
        _check_summary_rows(source, lines, separator)
    field_indexes = {key: index for index, key in enumerate(header or keys)}
    indexes = {name: field_indexes[key] for name, key in zip(names, keys, strict=True)}
    return DelimitedRows(source, lines, selected, separator, indexes, len(header or keys), verbatim_names)


def remove_padding(lines: list[str], separator: str) -> list[str]:
    """Return `lines` without the empty rows and trailing empty columns that spreadsheets export."""
    padded_count = "\n".join([*lines, ""]).count(separator + "\n")
    if not padded_count:
        return lines
    stripped = map(str.rstrip, lines, repeat(separator + WHITESPACE))
    return list(filter(None, stripped) if padded_count == len(lines) else compress(lines, stripped))


def split_header(line: str, separator: str) -> list[str]:
    """Return the column names in `line`. An empty `separator` stands for any blanks."""
    fields = _split_quoted(line.rstrip(separator + WHITESPACE), separator) if separator else line.split()
    return [field.strip() for field in fields]


def _split_quoted(line: str, separator: str) -> list[str]:
    """A quote that does not enclose a whole field is text."""
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(separator)


def _ends_inside_quotes(line: str, separator: str) -> bool:
    try:
        return len(list(csv.reader([line, "next"], delimiter=separator, skipinitialspace=True))) == 1
    except csv.Error:
        return False


def _normalize_name(name: str) -> str:
    """Ignore letter case and word separators in `name`. An option such as `--name` is not the name."""
    return name if name.startswith("-") else name.lower().replace(" ", "").replace("_", "").replace("-", "")


def _find_header(source: ItemSource, names: Sequence[str], lines: list[str]) -> tuple[list[str], str]:
    """Return the normalized column names in the first row and their separator, or no names."""
    keys = set(map(_normalize_name, names))
    if len(keys) < len(names) or (len(keys) == 1 and not source.name):
        return [], ""
    # In a list of single words, only the first can be distinguished from an item.
    candidates = lines[: _MAX_TITLE_ROWS if len(keys) > 1 or source.separator else 1]
    for index, line in enumerate(candidates):
        separator = next((character for character in "\t,;|" if character in line), "")
        header = list(map(_normalize_name, split_header(line, separator)))
        is_table = bool(separator and (source.separator or len(keys) > 1))
        if not (keys <= set(header) if is_table else sorted(header) == sorted(keys)):
            if source.name and separator and not index and len(set(header)) > 1 and set(header) < keys:
                missing = ", ".join(name for name in names if _normalize_name(name) not in header)
                raise source.make_error(line, f"is a header that has no column for {missing}")
            continue
        if separator in _UNSUPPORTED_SEPARATORS:
            raise _make_separator_error(source, line, separator)
        if not index:
            return header, separator or (source.separator if len(keys) == 1 else "")
        first_row = split_header(lines[0], separator)
        if source.separator or len(first_row) != len(header) or not all(first_row):
            raise source.make_error(lines[0], f"is a title above the header '{line[:80]}': delete it")
    return [], ""


def _check_summary_rows(source: ItemSource, lines: list[str], separator: str) -> None:
    """Refuse a row of units below the header, and a row of totals at the end."""
    if len(lines) < 2:
        return
    if lines[-1].lower().startswith((f"total{separator * 2}", f"sum{separator * 2}")):
        raise source.make_error(lines[-1], "is a totals row: delete it")
    has_digits = [any(map(str.isdigit, row)) for row in lines[:_SAMPLE_SIZE]]
    if lines[0].startswith(separator) and not has_digits[0] and all(has_digits[1:]):
        raise source.make_error(lines[0], "has no first field and no number, like a row of units: delete it")


def _are_most_rows_complete(rows: list[str], separator: str, field_count: int) -> bool:
    return 2 * sum(row.count(separator) >= field_count - 1 for row in rows) >= len(rows)


def _check_separator(source: ItemSource, field_count: int, rows: list[str]) -> None:
    """Refuse `rows` that have `field_count` fields only when split at an unsupported separator."""
    for separator in _UNSUPPORTED_SEPARATORS if field_count > 1 else ():
        complete = [row for row in rows if row.count(separator) >= field_count - 1]
        if 2 * len(complete) <= len(rows):
            continue
        for row in complete:
            fields = row.split(",") if source.separator == "," else row.replace(",", " ").split()
            if separator in fields[0] and (source.separator or len(fields) < field_count):
                raise _make_separator_error(source, row, separator)


def _make_separator_error(source: ItemSource, row: str, separator: str) -> MacroError:
    return source.make_error(
        row,
        f"is separated by {_UNSUPPORTED_SEPARATORS[separator]}, not by commas or blanks: "
        f"save the list with commas, or use 'from table(sep={separator})'",
    )


def _check_first_row(source: ItemSource, field_count: int, rows: list[str], separator: str) -> None:
    """Refuse a title: a first row of one field, above rows that all have `field_count` fields.

    An item may omit its last fields too, so a title must also differ in form from the other rows.
    """
    rows = [row for row in rows if row.strip(WHITESPACE + ",")]
    if field_count < 2 or len(rows) < 2:
        return
    title = rows[0].rstrip(WHITESPACE + ",")
    is_isolated = bool(source.name) and source.has_blank_line_after(rows[0])
    delimiter = separator or ("," if "," in rows[-1] else "\t" if "\t" in rows[-1] else None)
    is_single = [len(row.rstrip(WHITESPACE + ",").split(delimiter)) == 1 for row in rows]
    title_count = is_single.index(False) if False in is_single else 0
    if not title_count or any(len(row.split(delimiter)) < field_count for row in rows[title_count:]):
        return
    if delimiter and title == rows[0]:
        # Without the delimiter, blanks would end its fields: `a 1` above `b,2` is an item.
        is_title = bool(separator) or is_isolated or len(title.split()) not in (1, field_count)
    else:
        is_title = is_isolated
    if is_title and len(rows) - title_count > title_count:
        raise source.make_error(
            rows[0],
            f"has 1 of {field_count} fields and looks like a title: "
            "delete it, or end it with a comma if it is an item",
        )

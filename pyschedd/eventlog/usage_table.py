"""The resource table at the end of a run: usage, request and allocation."""

import re
from collections.abc import Sequence

type Amount = int | float | str | None
# resource -> (used, requested, allocated, names of the devices assigned)
type Table = dict[str, tuple[Amount, ...]]

TABLE_HEADER = "\tPartitionable Resources :"
_UNITS = {
    "Disk": " (KB)",
    "Memory": " (MB)",
    "GpusMemory": " (MB)",
    "TimeExecute": " (s)",
    "TimeSlotBusy": " (s)",
}


def format_table(table: Table) -> list[str]:
    names = sorted(table, key=str.lower)
    used, requested, allocated, assigned = map(
        _format_column, zip(*map(table.__getitem__, names), strict=True)
    )
    label_width = max(len("Memory (MB) "), *map(len, names)) + 8
    cells = (
        f" %{max(8, *map(len, used))}s %{max(8, *map(len, requested))}s %{max(9, *map(len, allocated))}s %s"
    )
    titles = ("Usage", "Request", "Allocated" if any(allocated) else "", "Assigned" if any(assigned) else "")
    labels = [name + _UNITS.get(name, "") for name in names]
    row = f"\t   %-{label_width}s :{cells}"
    return [
        TABLE_HEADER + cells % titles,
        *map(row.__mod__, zip(labels, used, requested, allocated, assigned, strict=True)),
    ]


def _format_amount(amount: Amount) -> str:
    if type(amount) is float:
        return f"{amount:.2f}" if amount % 1 else f"{amount:.0f}"
    return "" if amount is None else str(amount)


def _format_column(amounts: Sequence[Amount]) -> list[str]:
    """Format `amounts`, padding integers so that decimal points align."""
    texts = list(map(_format_amount, amounts))
    if "." in "".join(texts):
        return [text + "   " if text.isdigit() else text for text in texts]
    return texts


def parse_table(text: str) -> Table:
    """Parse the table in `text`. Cells may be blank, so columns are located by where the titles end."""
    heading, *rows = text.split("\n")
    titles = heading.partition(":")[2]
    usage_end, request_end = (titles.find(title) + len(title) for title in ("Usage", "Request"))
    assigned_start = titles.find("Assigned") if "Assigned" in titles else None
    table: Table = {}
    for row in rows:
        if match := re.fullmatch(r"\t   (\w+)[^:]*:(.*)", row):
            cells = match[2]
            amounts = map(
                _parse_amount,
                (cells[:usage_end], cells[usage_end:request_end], cells[request_end:assigned_start]),
            )
            table[match[1]] = (*amounts, cells[assigned_start:].strip() or None if assigned_start else None)
    return table


def _parse_amount(text: str) -> Amount:
    match = re.fullmatch(r"\s*-?\d{1,99}(\.\d+)?\s*", text, re.ASCII)
    return None if match is None else float(text) if match[1] else int(text)


def _get_attribute_names(resource: str) -> tuple[str, ...]:
    return f"{resource}Usage", f"Request{resource}", resource, f"Assigned{resource}"


def to_attributes(table: Table) -> dict[str, Amount]:
    """Return `table` as the attributes of a terminated event's ad."""
    return {
        name: amount.strip('"') if isinstance(amount, str) else amount
        for resource, amounts in table.items()
        for name, amount in zip(_get_attribute_names(resource), amounts, strict=True)
        if amount is not None
    }


def from_attributes(ad: dict[str, Amount]) -> Table:
    requested = [name.removeprefix("Request") for name in ad if name.startswith("Request")]
    return {resource: tuple(map(ad.get, _get_attribute_names(resource))) for resource in requested}

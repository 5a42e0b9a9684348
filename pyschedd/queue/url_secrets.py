"""Finds the passwords and signatures in the URLs of job ads, which other users must not read."""

from pyschedd.common.urls import redact_url_bytes, redact_urls
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column


def build_url_redactions(block: Block) -> dict[str, Cell | Column]:
    """Return the changes that redact every URL in `block`, including those in expressions and provenance."""
    changes: dict[str, Cell | Column] = {
        name: redacted
        for name, cell in block.common.items()
        if isinstance(cell, str | bytes) and (redacted := redact_cell(name, cell)) != cell
    }
    for name, column in block.varying.items():
        if b"://" in column.to_bytes():  # A packed column is searched without unpacking it.
            values = list(column.get_values())
            if (redacted_values := [redact_cell(name, cell) for cell in values]) != values:
                changes[name] = column.replace_values(redacted_values)
    return changes


def redact_cell(name: str, cell: Cell) -> Cell:
    """Return `cell`, the value of the lower-case attribute `name`, without the secrets of its URLs."""
    if isinstance(cell, bytes):
        return redact_url_bytes(cell)
    if not isinstance(cell, str) or "://" not in cell:
        return cell
    # In a list of files, a comma ends the query.
    return ",".join(map(redact_urls, cell.split(","))) if name == "transferinput" else redact_urls(cell)

"""Reads the files that options name: ads to list, and print formats."""

from pyschedd.common.errors import PyscheddError


def read_text(path: str) -> str:
    """Return the text of the file at `path`, or of standard input if `path` is "-"."""
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    except OSError as error:
        raise PyscheddError(f"Can't open {path}: {error.strerror}") from None

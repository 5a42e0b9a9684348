"""Replacing control characters, so that text from a job cannot send commands to a reader's terminal."""

import io
import re
import sys
from typing import IO

# C0, DEL and C1; the bidirectional overrides; and C1 as bytes that are not UTF-8
_CONTROL_RANGES = ((0, 0x20), (0x7F, 0xA0), (0x202A, 0x202F), (0x2066, 0x206A), (0xDC80, 0xDCA0))
_IN_CELL = {code: "?" for start, stop in _CONTROL_RANGES for code in range(start, stop)} | {ord("\t"): " "}
_IN_STREAM = {code: text for code, text in _IN_CELL.items() if chr(code) not in "\t\n"}


class FilteredStream(io.TextIOWrapper):
    """A terminal's stream that writes `?` for each control character, except in `allowed_sequences`."""

    def __init__(self, unfiltered: IO[str]) -> None:
        super().__init__(
            open(unfiltered.fileno(), "wb", closefd=False),  # noqa: SIM115
            encoding="utf-8",
            errors="surrogateescape",
            line_buffering=True,
        )
        self.unfiltered = unfiltered
        self.allowed_sequences: set[str] = set()

    def write(self, text: str) -> int:
        super().write(_replace_outside(text, sorted(self.allowed_sequences, key=len)))
        return len(text)


def install_filters() -> None:
    """Filter standard output and standard error if they are terminals. Programs get the exact bytes."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream.isatty() and not isinstance(stream, FilteredStream):
            setattr(sys, name, FilteredStream(stream))


def get_unfiltered(stream: IO[str]) -> IO[str]:
    """Return the stream behind `stream`, for a command that draws with escape sequences of its own."""
    stream.flush()
    return stream.unfiltered if isinstance(stream, FilteredStream) else stream


def allow_sequences(format_text: str) -> None:
    """Let standard output pass the control sequences that the reader wrote in `format_text`."""
    if isinstance(sys.stdout, FilteredStream) and not format_text.replace("\n", "").isprintable():
        sys.stdout.allowed_sequences.update(re.findall(r"\x1b\[[\d;]*[A-Za-z]|[\a\b\f\r\v]", format_text))


def sanitize_cell(text: str) -> str:
    """Return `text` as one line without control characters."""
    return _replace_controls(text, _IN_CELL)


def _replace_outside(text: str, sequences: list[str]) -> str:
    if not sequences:
        return _replace_controls(text, _IN_STREAM)
    *shorter, longest = sequences
    return longest.join(_replace_outside(part, shorter) for part in text.split(longest))


def _replace_controls(text: str, replacements: dict[int, str]) -> str:
    if not text.isascii():
        # Tables hold one surrogate for each byte of a character.
        text = text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    return text.translate(replacements)

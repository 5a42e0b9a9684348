"""Sources of statements: files and command output."""

import io
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from pyschedd.settings.errors import MacroError

MAX_SIZE = 256 * 1024 * 1024


class Line:
    """A logical line: trimmed, with its continuations joined. It runs from `line` to `last_line`."""

    __slots__ = ("file", "last_line", "line", "text")

    def __init__(self, text: str, file: str, line: int, last_line: int) -> None:
        self.text = text
        self.file = file
        self.line = line
        self.last_line = last_line

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


class Source:
    """The lines of one text. `line_numbers` has the number of each line in `file`."""

    def __init__(self, text: str, file: str, line_numbers: Sequence[int]) -> None:
        self.file = file
        self.lines_read = 0
        self._lines = text.removeprefix("\ufeff").split("\n")
        self._line_numbers = line_numbers

    @property
    def line(self) -> int:
        """The number of the last line read."""
        return self._line_numbers[self.lines_read - 1]

    def read_line(self) -> Line | None:
        """Return the next line that is neither blank nor a comment, or None at the end."""
        while self.lines_read < len(self._lines):
            text = self._lines[self.lines_read].strip()
            first = last = self._line_numbers[self.lines_read]
            self.lines_read += 1
            if text.startswith("#"):
                continue
            if text.endswith("\\"):
                text, last = self._join_continuation_lines(text), self.line
            if text:
                return Line(text, self.file, first, last)
        return None

    def _join_continuation_lines(self, text: str) -> str:
        parts = [text[:-1]]
        while text.endswith("\\") and self.lines_read < len(self._lines):
            text = self._lines[self.lines_read].strip()
            self.lines_read += 1
            # A comment among continuation lines is skipped; its trailing backslash continues the line.
            if not text.startswith("#"):
                parts.append(text.removesuffix("\\"))
        return "".join(parts)


def read_text_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            is_bounded = 0 < os.fstat(file.fileno()).st_size <= MAX_SIZE  # A pipe or device has no size.
            data = file.read(-1 if is_bounded else MAX_SIZE + 1)
    except OSError as error:
        raise MacroError(f"can't open file {path}: {error.strerror}") from error
    except ValueError:
        raise MacroError(f"{path!r} is not the name of a file") from None
    if len(data) > MAX_SIZE:
        raise MacroError(f"{path} is longer than {MAX_SIZE:,} bytes")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()


def run_command(command: str, environ: Mapping[str, str]) -> tuple[str, int]:
    """Run `command` without a shell, and return its output and exit status."""
    try:
        result = subprocess.run(
            _split_command(command), env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
    except OSError as error:
        raise MacroError(f"not a valid command, errno={error.errno} : {error.strerror}") from None
    except ValueError, IndexError:
        raise MacroError(f"not a valid command: {command}") from None
    return result.stdout.decode("utf-8-sig", "surrogateescape"), result.returncode


def _split_command(command: str) -> list[str]:
    """Split `command` at spaces. If it is enclosed in double quotes, single quotes group words."""
    command = command.strip()
    if not (command.startswith('"') and command.endswith('"')):
        return command.split()
    lexer = shlex.shlex(command[1:-1].replace('""', '"'), posix=True)
    lexer.whitespace_split = True
    lexer.quotes = "'"
    lexer.escape = lexer.commenters = ""
    return list(lexer)


def write_text_file(path: str, text: str) -> None:
    """Write `text` to `path` atomically, because another command may be reading the same configuration."""
    temporary_path = f"{path}.{os.getpid()}"
    try:
        with open(temporary_path, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
        os.replace(temporary_path, path)
    except OSError as error:
        raise MacroError(f"can't write file {path}: {error.strerror}") from None

"""Errors in text that is written in HTCondor's configuration language."""

from pyschedd.common.errors import PyscheddError


def format_location(file: str, line: int) -> str:
    """`file:line`, or the bare name of a source without lines, such as <Environment>."""
    return f"{file}:{line}" if line else file


class MacroError(PyscheddError):
    """A value cannot be expanded. The caller adds the file and line."""


class ConfigError(PyscheddError):
    """An error in a configuration file, submit file or transform, with its location."""

    def __init__(self, reason: str, file: str = "", line: int = 0) -> None:
        super().__init__(f"{format_location(file, line)}: {reason}" if file else reason)
        self.reason = reason
        self.file = file
        self.line = line


class DirectiveError(ConfigError):
    """An `error` line, or an `include` of a missing file.

    `subject` is the location that condor_submit prints.
    """

    def __init__(self, reason: str, file: str, line: int, subject: str) -> None:
        super().__init__(reason, file, line)
        self.subject = subject


class ConditionError(ConfigError):
    """An error in an if, elif, else or endif, which HTCondor's tools report in a separate format."""

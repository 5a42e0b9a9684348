"""Errors in a submit description."""

from pyschedd.common.errors import PyscheddError
from pyschedd.settings.errors import format_location

_WIDTH = 78


class SubmitError(PyscheddError):
    """An error at `location`, a `file:line`. Each subclass has one of HTCondor's report formats."""

    exit_status = 1

    def __init__(self, reason: str, location: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}" if self.location else self.reason

    def format_report(self) -> str:
        """Return the text that condor_submit prints."""
        return f"ERROR: {self.reason}\n"


class SubmitRejectedError(SubmitError):
    """Input that HTCondor would accept and pyschedd rejects, so the message is pyschedd's."""

    def format_report(self) -> str:
        return f"\nERROR: {self}\n"


class SubmitCheckError(SubmitError):
    """A failed check of a file or a limit."""

    def format_report(self) -> str:
        return f"\nERROR: {self.reason}\n"


class ClusterSizeError(SubmitCheckError):
    exit_status = 255


class TransferError(SubmitError):
    """File transfer commands that contradict each other."""

    def format_report(self) -> str:
        lines = ["", ""]
        for word in f"ERROR: {self.reason}".split():
            if len(lines[-1]) + len(word) + (len(lines) == 2) >= _WIDTH:
                lines.append("")
            lines[-1] += word + " "
        return "\n".join(lines) + "\n" * (1 + self.reason.endswith("\n"))


class ExpansionError(SubmitError):
    """A macro that cannot be expanded for that `step` and `item` of the queue statement at `line`."""

    exit_status = 4

    def __init__(self, reason: str, location: str, line: int, step: int, item: int) -> None:
        super().__init__(reason, location)
        self._report = (
            f"ERROR at Queue statement on Line {line}: {reason}\n\t at Step {step}, ItemIndex {item}\n"
        )

    def format_report(self) -> str:
        return self._report


class SubmitSyntaxError(SubmitError):
    """A line that cannot be parsed.

    `reported_text` is what HTCondor prints, if that differs from `reason`.
    """

    def __init__(self, reason: str, file: str, line: int, reported_text: str | None = None) -> None:
        super().__init__(reason, format_location(file, line))
        self.heading = (
            f"\nERROR: on Line {line} of {file}: {reason if reported_text is None else reported_text}\n"
        )
        self.line = line

    def format_report(self) -> str:
        return f"{self.heading}\nERROR: Failed to parse command file (line {self.line}).\n"


class DagFileError(SubmitSyntaxError):
    def format_report(self) -> str:
        return f"{self.heading}\nERROR: {self.reason}\n"

"""Exceptions for errors that users can cause and correct."""

from pyschedd_protocol.ad_frame import Cell


class PyscheddError(Exception):
    """The base class of pyschedd's exceptions. Its message can be shown to a user unchanged."""


class UsageError(PyscheddError):
    """An invalid command line. `report` is the complete text that the command prints."""

    def __init__(self, message: str, report: str = "") -> None:
        super().__init__(message)
        self.report = report or f"Error: {message}"


class NoDaemonError(PyscheddError):
    """No daemon is reachable, or the connection closed during a request."""


class UnknownScheddError(NoDaemonError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Can't find address of schedd {name}")
        self.name = name


class RefusedError(PyscheddError):
    """The daemon refused a request and changed nothing. `code` is the machine-readable reason."""

    def __init__(self, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class RunError(PyscheddError):
    """The run has failed, and the job is to be held. The subcode is an errno where there is one."""

    def __init__(self, code: int, subcode: int | None, reason: str) -> None:
        super().__init__(reason)
        self.attributes: dict[str, Cell] = {
            "HoldReason": reason,
            "HoldReasonCode": code,
            "HoldReasonSubCode": subcode or 0,
        }

"""Typed access to a client's request ad."""

import sys

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.values import UNDEFINED, Value, is_true
from pyschedd.classad.wire import format_wire_value, parse_ad_lines
from pyschedd_protocol.ad_frame import Cell


class RequestAd:
    """A request ad. As in HTCondor, an attribute of the wrong type counts as missing."""

    def __init__(self, lines: list[str], now: float) -> None:
        self.now = now
        self._ad = to_lowercase_keys(parse_ad_lines(lines))

    @property
    def is_for_own_jobs(self) -> bool:
        """Whether MyJobs is set. It may be true, or an expression that need not be evaluated."""
        return self.get_cell("MyJobs") not in (None, 0)

    def get_cell(self, name: str) -> Cell:
        return self._ad.get(name.lower())

    def get_expression(self, name: str) -> str | None:
        cell = self.get_cell(name)
        return None if cell is None else format_wire_value(cell)

    def get_boolean(self, name: str, default: bool = False) -> bool:
        value = self._evaluate_attribute(name)
        return default if value is UNDEFINED else is_true(value)

    def get_string(self, name: str) -> str:
        value = self._evaluate_attribute(name)
        return value if isinstance(value, str) else ""

    def get_integer(self, name: str) -> int | None:
        value = self._evaluate_attribute(name)
        return value if type(value) is int else None

    def get_limit(self, name: str) -> int:
        limit = self.get_integer(name)
        return sys.maxsize if limit is None or limit < 0 else limit

    def _evaluate_attribute(self, name: str) -> Value:
        if (cell := self._ad.get(name.lower())) is None:
            return UNDEFINED
        return evaluate_attribute(name.lower(), self._ad, now=self.now) if isinstance(cell, bytes) else cell

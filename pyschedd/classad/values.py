"""The values that expressions evaluate to.

Integers, reals, booleans, strings and lists are Python's built-in types. Distinguish them with `type(value)
is`, since `isinstance` treats a bool as an int; only lists need `isinstance`.
"""

from collections.abc import Callable
from typing import Any

from pyschedd.common.errors import PyscheddError
from pyschedd_protocol.ad_frame import Cell

MIN_INTEGER = -(2**63)
MAX_INTEGER = 2**63 - 1

# The maximum characters or items in a computed string or list. It stops exponential growth.
MAX_SIZE = 4_000_000


class ExpressionError(PyscheddError):
    """The text is not a valid expression. `position` is a zero-based character index."""

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(reason if position is None else f"{reason} at character {position + 1}")
        self.reason = reason
        self.position = position


class SpecialValue:
    """The type of UNDEFINED and ERROR. Both are falsy in Python."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        return False

    def __reduce__(self) -> str:
        return self.name.upper()


UNDEFINED = SpecialValue("undefined")
ERROR = SpecialValue("error")


class AbsoluteTime:
    """A Unix timestamp, and the UTC offset in seconds of the time zone that it is displayed in."""

    __slots__ = ("offset", "seconds")

    def __init__(self, seconds: int, offset: int) -> None:
        self.seconds = seconds
        self.offset = offset

    def __eq__(self, other: object) -> bool:
        return type(other) is AbsoluteTime and (self.seconds, self.offset) == (other.seconds, other.offset)

    def __hash__(self) -> int:
        return hash(self.seconds)

    def __repr__(self) -> str:
        return f"AbsoluteTime({self.seconds}, {self.offset})"


class RelativeTime:
    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        self.seconds = float(seconds)

    def __eq__(self, other: object) -> bool:
        return type(other) is RelativeTime and self.seconds == other.seconds

    def __hash__(self) -> int:
        return hash(self.seconds)

    def __repr__(self) -> str:
        return f"RelativeTime({self.seconds})"


class Record:
    """A nested ad. `cells` has its attributes under their original-case names, and `scope` evaluates them
    lazily.
    """

    __slots__ = ("cells", "scope")

    def __init__(self, cells: dict[str, Cell], scope: Any) -> None:
        self.cells = cells
        self.scope = scope  # a `scope.Scope`; that module depends on this one

    def __repr__(self) -> str:
        return f"Record({self.cells!r})"


class ComputedList(list["Value"]):
    """The values of a list such as {N + 1}, with the `tree` that HTCondor prints instead of them.

    `size` is the total size of its contents, including nested and repeated items.
    """

    __slots__ = ("size", "tree")
    size: int
    tree: Any  # a `syntax_tree.Node` or None; that module depends on this one


type Value = int | float | bool | str | list["Value"] | Record | AbsoluteTime | RelativeTime | SpecialValue
type Function = Callable[..., Value]  # a built-in function


def is_true(value: Value) -> bool:
    """Return whether a constraint or policy with this `value` holds: true, or a non-zero number."""
    return value is True or ((type(value) is int or type(value) is float) and value != 0)


def wrap_int64(number: int) -> int:
    """Wrap `number` around as a signed 64-bit integer overflows."""
    return (number - MIN_INTEGER) % 2**64 + MIN_INTEGER


def truncate_to_int64(number: float) -> int:
    """Truncate `number` to an integer. An out-of-range value becomes MIN_INTEGER, as in HTCondor."""
    return int(number) if MIN_INTEGER <= number <= MAX_INTEGER else MIN_INTEGER


def to_bytes(text: str) -> bytes:
    """Encode `text`. HTCondor measures, slices and orders strings as bytes."""
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")

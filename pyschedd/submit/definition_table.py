"""The definitions of a submit description, and the snapshot of them that each queue statement keeps.

A script may define a new macro before each of thousands of statements. Copying and scanning them all for each
statement would be quadratic, so beyond a few hundred, snapshots share the macros that are only looked up.
"""

from pyschedd.settings.statements import Definition
from pyschedd.submit.commands import COMMANDS_BY_KEY, SUPPORTED_COMMANDS

_MAX_COPIED_MACROS = 200


class DefinitionSnapshot(dict[str, Definition]):
    """`definitions`, and for lookups but not iteration, the first `shared_count` of `shared_macros`."""

    __slots__ = ("_shared_macros", "shared_count")

    def __init__(
        self,
        definitions: dict[str, Definition],
        shared_macros: dict[str, tuple[int, Definition]],
        shared_count: int,
    ) -> None:
        super().__init__(definitions)
        self._shared_macros = shared_macros
        self.shared_count = shared_count

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._is_shared(str(key))

    def __missing__(self, key: str) -> Definition:
        if not self._is_shared(key):
            raise KeyError(key)
        return self._shared_macros[key][1]

    def __or__(self, other: dict[str, Definition]) -> DefinitionSnapshot:  # type: ignore[override]
        return DefinitionSnapshot(super().__or__(other), self._shared_macros, self.shared_count)

    def _is_shared(self, key: str) -> bool:
        return key in self._shared_macros and self._shared_macros[key][0] < self.shared_count


class DefinitionTable:
    """`current` has the latest definition of each lower-case name."""

    def __init__(self) -> None:
        self.current: dict[str, Definition] = {}
        self._copied: dict[str, Definition] = {}
        self._shared_macros: dict[str, tuple[int, Definition]] = {}  # each with its index; never replaced

    def add_definition(self, definition: Definition) -> None:
        key = definition.name.lower()
        if (
            len(self._copied) < _MAX_COPIED_MACROS
            or key in self.current
            or _needs_iteration(key, definition.raw)
        ):
            self._copied[key] = definition
        else:
            self._shared_macros[key] = len(self._shared_macros), definition
        self.current[key] = definition

    def take_snapshot(self) -> dict[str, Definition]:
        if not self._shared_macros:
            return self._copied.copy()
        return DefinitionSnapshot(self._copied, self._shared_macros, len(self._shared_macros))


def count_shared_macros(definitions: dict[str, Definition]) -> int:
    return definitions.shared_count if isinstance(definitions, DefinitionSnapshot) else 0


def _needs_iteration(key: str, raw: str) -> bool:
    """Return whether a rule or hint may find the definition `key = raw` by iterating over a snapshot."""
    may_be_command = (
        key in COMMANDS_BY_KEY or key.startswith(("my.", "request_", "jobset.")) or key in SUPPORTED_COMMANDS
    )
    return may_be_command or "$F" in raw or "$$" in raw

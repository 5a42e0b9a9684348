"""A parsed queue statement."""

from pyschedd.settings.statements import Definition, Line
from pyschedd.submit.items import QueueItems


class QueueStatement:
    """A queue statement: `count` jobs for each item, with the definitions in effect at that line."""

    __slots__ = ("count", "definitions", "items", "line")

    def __init__(self, definitions: dict[str, Definition], line: Line, count: int, items: QueueItems) -> None:
        # A variable may be a command too, as in `queue arguments from list`.
        variables = {
            name.lower(): Definition(name, f"$({name})", line.file, line.line) for name in items.names
        }
        self.definitions = definitions | variables
        self.line = line
        self.count = count
        self.items = items

    @property
    def size(self) -> int:
        return self.count * len(self.items.rows)

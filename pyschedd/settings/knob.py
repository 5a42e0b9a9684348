"""One row of the table of knobs."""

TYPES = ("text", "integer", "real", "boolean", "list", "path", "expression")


class Knob:
    """`type` is one of TYPES, and `default` is raw configuration text. A `*` in `name` makes a family."""

    __slots__ = ("default", "description", "name", "type")

    def __init__(self, name: str, type: str, default: str, description: str) -> None:
        self.name = name
        self.type = type
        self.default = default
        self.description = description

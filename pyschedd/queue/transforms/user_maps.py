"""The maps that userMap() reads in transforms and submit requirements."""

import re
from typing import NamedTuple

from pyschedd.classad.expression import Expression
from pyschedd.classad.functions.regexp import Pattern
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.syntax_tree import Call, Node, walk_tree
from pyschedd.classad.values import ERROR, UNDEFINED, Value
from pyschedd.queue.transforms.backreferences import compile_pattern, expand_backreferences
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.settings import Settings

_FIELD = r'"(?:\\.|[^"\\])*"|\S+'
_RULE = re.compile(
    rf"(?P<method>\S+)\s+(?:/(?P<pattern>(?:\\.|[^/\\])*)/(?P<flags>i?)|(?P<key>{_FIELD}))"
    rf"\s+(?P<value>{_FIELD})\s*(?:#.*)?"
)


class _Rule(NamedTuple):
    line: int
    value: str
    pattern: Pattern | None = None


class _UserMap:
    """The first matching line wins. Literal keys are in a dictionary, since there may be thousands."""

    def __init__(self) -> None:
        self.keys: dict[str, _Rule] = {}
        self.patterns: list[_Rule] = []

    def find_value(self, key: str) -> str | None:
        literal_rule = self.keys.get(key)
        for rule in self.patterns:
            if literal_rule and literal_rule.line < rule.line:
                break
            if rule.pattern and rule.pattern.search(key) is True:
                return expand_backreferences(rule.value, rule.pattern, key)
        return literal_rule.value if literal_rule else None


class UserMaps:
    """The constructor reads the maps, and raises ConfigError for one that is missing or malformed."""

    def __init__(self, settings: Settings) -> None:
        self._maps: dict[str, _UserMap] = {}  # by "name.method"
        for name in settings.get_list("SCHEDD_CLASSAD_USER_MAP_NAMES"):
            self._read_map(settings, name)

    def compile_expression(self, text: str) -> Expression:
        return self.bind_calls(parse_expression(text, old_syntax=True))

    def bind_calls(self, tree: Node) -> Expression:
        """Bind the userMap() calls in `tree`, which is modified and must not be shared or compiled."""
        for node in walk_tree(tree):
            if isinstance(node, Call) and node.key == "usermap" and 2 <= len(node.children) <= 4:
                node.function = self._select_preferred if len(node.children) > 2 else self._lookup_value
        return Expression(tree)

    def _lookup_value(self, name: Value, key: Value) -> Value:
        if type(name) is not str or type(key) is not str:
            return ERROR if name is ERROR or key is ERROR else UNDEFINED
        user_map = self._maps.get(name.lower() if "." in name else f"{name.lower()}.*")
        value = user_map.find_value(key) if user_map else None
        return UNDEFINED if value is None else value

    def _select_preferred(
        self, name: Value, key: Value, preferred: Value, default: Value = UNDEFINED
    ) -> Value:
        value = self._lookup_value(name, key)
        if not isinstance(value, str):
            return ERROR if value is ERROR else default
        items = [item.strip() for item in value.split(",") if item.strip()]
        preferred_key = preferred.lower() if isinstance(preferred, str) else None
        return next((item for item in items if item.lower() == preferred_key), items[0] if items else default)

    def _read_map(self, settings: Settings, name: str) -> None:
        knob = f"CLASSAD_USER_MAPFILE_{name}"
        if path := settings.get_text(knob):
            try:
                with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                    text = file.read()
            except OSError as error:
                raise settings.make_error(knob, f"{knob}: cannot read {path}: {error.strerror}") from None
        else:
            text = settings.get_text(knob := f"CLASSAD_USER_MAPDATA_{name}")
        for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if (
                line
                and not line.startswith("#")
                and (error_message := self._add_rule(name, line_number, line))
            ):
                reason = f"{knob}: {error_message}"
                raise ConfigError(reason, path, line_number) if path else settings.make_error(knob, reason)

    def _add_rule(self, name: str, line_number: int, line: str) -> str | None:
        """Add the rule in `line` to map `name`. Return an error message, or None."""
        if not (rule := _RULE.fullmatch(line)):
            return f"'{line}' is not of the form * KEY VALUE, with quotes around whatever has a space"
        user_map = self._maps.setdefault(f"{name}.{rule['method']}".lower(), _UserMap())
        value = _unquote_field(rule["value"])
        if rule["key"]:
            user_map.keys.setdefault(_unquote_field(rule["key"]), _Rule(line_number, value))
        elif pattern := compile_pattern(rule["pattern"], rule["flags"]):
            user_map.patterns.append(_Rule(line_number, value, pattern))
        else:
            return f"/{rule['pattern']}/ is not a regular expression"
        return None


def _unquote_field(field: str) -> str:
    return field[1:-1].replace('\\"', '"') if field[0] == field[-1] == '"' else field

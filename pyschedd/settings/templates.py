"""`use CATEGORY : name(arguments)`: named pieces of configuration."""

from collections.abc import Iterator

from pyschedd.settings.errors import MacroError
from pyschedd.settings.macro_syntax import match_parentheses
from pyschedd.settings.template_texts import TEMPLATES

_LABELS_BY_KEY = {label.lower(): label for label in TEMPLATES}


def find_template_labels(category: str, name: str = "") -> list[str]:
    """Return the CATEGORY:Name label of template `name`, or of all templates in `category` if it is empty."""
    key = f"{category}:{name}".lower()
    return [
        label
        for label_key, label in sorted(_LABELS_BY_KEY.items())
        if (label_key == key if name else label_key.startswith(key))
    ]


def expand_templates(category: str, names: str) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each configuration template in the list `names`."""
    for name, arguments in parse_template_calls(names):
        label = _LABELS_BY_KEY.get(f"{category}:{name}".lower())
        if label is None:
            raise MacroError(f"use {category}: does not recognise {name}")
        yield label, substitute_arguments(TEMPLATES[label], arguments)


def parse_template_calls(names: str) -> Iterator[tuple[str, str]]:
    """Yield the name and arguments of each item of `names`, such as `A, B(1, 2) C`."""
    closing_indexes = match_parentheses(names)
    position = 0
    while True:
        opening = names.find("(", position)
        plain_names = names[position : opening if opening >= 0 else None].replace(",", " ").split()
        if opening < 0:
            yield from ((name, "") for name in plain_names)
            return
        if not plain_names or opening not in closing_indexes:
            raise MacroError(f"expected NAME or NAME(arguments) in '{names}'")
        yield from ((name, "") for name in plain_names[:-1])
        position = closing_indexes[opening] + 1
        yield plain_names[-1], names[opening + 1 : position - 1]


def substitute_arguments(text: str, arguments: str) -> str:
    """Substitute `arguments` in `text`.

    $(1), $(1:default), $(1?) (whether present), $(2+) (from the second on), $(0) (all), $(0#) (count).
    """
    closing_indexes = match_parentheses(text)
    parts = []
    literal_start = position = 0
    while (dollar := text.find("$(", position)) >= 0:
        position = dollar + 2
        close = closing_indexes.get(dollar + 1, position)
        selector, _, default = text[position:close].partition(":")
        if selector.rstrip("?#+").isdecimal():
            parts += [
                text[literal_start:dollar],
                _select_argument(selector, arguments) or substitute_arguments(default, arguments),
            ]
            literal_start = position = close + 1
    return "".join(parts) + text[literal_start:]


def _select_argument(selector: str, arguments: str) -> str:
    index = int(selector.rstrip("?#+"))
    items = arguments.split(",") if arguments.strip() else []
    if selector.endswith(("#", "+")):
        return ",".join(items[index - 1 :]).strip() if index else str(len(items))
    value = ("".join(items[index - 1 : index]) if index else arguments).strip()
    return str(int(bool(value))) if selector.endswith("?") else value

"""Escapes literal items that a command puts between quotes, so that an item cannot end the quotation.

The items' special characters are masked before the command is expanded. Each quote in the result is then
the description's own. Outside those quotes, an item is unmasked as it is, and is the command's syntax.
"""

import re
from collections.abc import Callable

from pyschedd.classad.cells import quote
from pyschedd.submit.commands import COMMANDS_BY_KEY
from pyschedd.submit.items import QUOTING_CHARACTERS

# Lone surrogates that decoding never yields, so no user's text has them
_MASKS = "\ud801\ud802\ud803\ud804\ud805"
_MASK_TABLE = str.maketrans(QUOTING_CHARACTERS, _MASKS)
_UNMASK_TABLE = str.maketrans(_MASKS, QUOTING_CHARACTERS)

_ARGUMENT_KEYS = ("arguments", "args", "arguments2", "environment", "env", "environment2")
# Commands that are ClassAd expressions, apart from those with that type in the table of commands
_EXPRESSION_KEY = re.compile(
    r"my\..*|(?:request|require|periodic|on_?exit).*|rank|preferences|retry_until|concurrency_limits_expr"
)
_CLASSAD_STRING = re.compile(r'"(?:\\"(?!$)|[^"])*"', re.MULTILINE)
_QUOTED_ARGUMENT = re.compile(r"'[^']*'")
_SHELL_QUOTATION = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def mask_item(item: str) -> str:
    return item.translate(_MASK_TABLE)


def find_escape_function(key: str) -> Callable[[str], str] | None:
    """Return the function that unmasks the value of the command `key`, or None if it has no quoting."""
    if key in _ARGUMENT_KEYS:
        return _escape_arguments
    if key == "shell":
        return _escape_shell_command
    is_expression = key in COMMANDS_BY_KEY and COMMANDS_BY_KEY[key].type == "expression"
    return _escape_expression if is_expression or _EXPRESSION_KEY.fullmatch(key) else None


def _unmask_text(text: str, escapes: dict[str, str] | None = None) -> str:
    """Unmask `text`. `escapes` has the replacements of the special characters that need one."""
    for character, replacement in (escapes or {}).items():
        text = text.replace(mask_item(character), replacement)
    return text.translate(_UNMASK_TABLE)


def _escape_expression(text: str) -> str:
    def escape_string(match: re.Match[str]) -> str:
        content = match[0][1:-1].replace('\\"', '"')
        return match[0] if (unmasked := _unmask_text(content)) == content else quote(unmasked)

    return _unmask_text(_CLASSAD_STRING.sub(escape_string, text))


def _escape_arguments(text: str) -> str:
    if text.lstrip().startswith('"'):  # The old syntax has no quoting.
        text = _QUOTED_ARGUMENT.sub(lambda match: _unmask_text(match[0], {"'": "''", '"': '""'}), text)
    return _unmask_text(text)


def _escape_shell_command(text: str) -> str:
    escapes_by_quote = {"'": {"'": "'\\''"}, '"': {character: f"\\{character}" for character in '"\\$`'}}
    return _unmask_text(
        _SHELL_QUOTATION.sub(lambda match: _unmask_text(match[0], escapes_by_quote.get(match[0][0])), text)
    )

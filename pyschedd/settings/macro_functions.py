"""The macro functions: $ENV(), $INT(), $Fnx() and the rest.

Most take the name of a macro where they take a value, and fall back to the text itself.
"""

import os
from collections.abc import Callable
from typing import Any

from pyschedd.classad.literals import PrintfConversion
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.settings import literals
from pyschedd.settings.errors import MacroError
from pyschedd.settings.interfaces import Expander
from pyschedd.settings.macro_syntax import Macro

_MAX_FORMAT_DIGITS = 4
_CONVERSIONS = {"INT": "diuxXo", "REAL": "eEfFgG", "STRING": "s"}


def call_function(macro: Macro, expansion: Expander) -> str:
    if macro.function == "ENV":
        return _expand_env(macro, expansion)
    body = expansion.expand_text(macro.body)
    function = _FUNCTIONS.get(macro.function)
    if function is None:
        return _format_path(_resolve_argument(body, expansion), macro.function[1:].lower(), expansion)
    return function(body, expansion)


def _expand_env(macro: Macro, expansion: Expander) -> str:
    fallback = "UNDEFINED" if macro.default is None else macro.default
    return expansion.expand_text(expansion.scope.environ.get(macro.name, fallback))


def _resolve_argument(text: str, expansion: Expander) -> str:
    value = expansion.expand_name(text.strip())
    return text if value is None else value


def _parse_integer_argument(text: str, expansion: Expander, error_template: str) -> int:
    text = _resolve_argument(text, expansion)
    number = literals.to_integer(text, expansion.scope.now)
    if number is None:
        raise MacroError(error_template.format(text))
    return number


def split_format(body: str) -> tuple[str, str | None]:
    """Split `body` into an expression and a format at the first comma outside parentheses and quotes."""
    depth = 0
    quoted = False
    for position, character in enumerate(body if "," in body else ""):
        if character == '"':
            quoted = not quoted
        elif not quoted:
            depth += (character in "({") - (character in ")}")
            if character == "," and not depth:
                return body[:position], body[position + 1 :]
    return body, None


def compile_printf(function: str, format: str) -> Callable[[Any], str]:
    """Return a C-style formatter for `format`, which must have one conversion that `function` accepts."""
    prefix, _, rest = format.replace("%%", "\0").partition("%")
    conversion = PrintfConversion(rest)
    tail = conversion.rest
    is_too_wide = max(len(conversion.width), len(conversion.precision)) > _MAX_FORMAT_DIGITS
    is_unsupported = "'" in conversion.flags or "q" in conversion.length_modifier
    if not tail or tail[0] not in _CONVERSIONS[function] or "%" in tail or is_too_wide or is_unsupported:
        raise MacroError(f"${function}() macro: '{format}' is not a valid format specifier!")
    pattern = f"{prefix}{conversion.spec}{tail}".replace("\0", "%%")
    if tail[0] not in "uxXo":
        return pattern.__mod__
    modulus = 2**32 if conversion.length_modifier[:1] in ("", "h") else 2**64
    return lambda number: pattern % (number % modulus)


def _expand_int(body: str, expansion: Expander) -> str:
    text, format = split_format(body)
    number = _parse_integer_argument(text, expansion, "$INT() macro: {} does not evaluate to an integer!")
    return str(number) if format is None else compile_printf("INT", format)(number)


def _expand_real(body: str, expansion: Expander) -> str:
    text, format = split_format(body)
    text = _resolve_argument(text, expansion)
    number = literals.to_real(text, expansion.scope.now)
    if number is None:
        raise MacroError(f"$REAL() macro: {text} does not evaluate to an real!")
    if format is None:
        return f"{number:.16G}"
    formatted = compile_printf("REAL", format)(number)
    return formatted if "." in formatted else formatted + ".0"


def _expand_string(body: str, expansion: Expander) -> str:
    text, format = split_format(body)
    text = _resolve_argument(text, expansion)
    value = literals.evaluate_text(text, expansion.scope.now)
    text = value if isinstance(value, str) else text
    return text if format is None else compile_printf("STRING", format)(text)


def _expand_eval(body: str, expansion: Expander) -> str:
    text = _resolve_argument(body, expansion)
    value = literals.evaluate_text(text, expansion.scope.now, expansion.scope.ad)
    if value is None:
        return ""
    return value if isinstance(value, str) else format_expression(value, NEW_SYNTAX)


def _expand_substr(body: str, expansion: Expander) -> str:
    name, *bounds = body.split(",", 2)
    if not bounds:
        raise MacroError("$SUBSTR() macro: no length specified!")
    start = _parse_integer_argument(bounds[0], expansion, "$SUBSTR() macro: {} is invalid start index!")
    rest = (expansion.expand_name(name.strip()) or "")[start:]
    if len(bounds) == 1:
        return rest
    return rest[: _parse_integer_argument(bounds[1], expansion, "$SUBSTR() macro: {} is invalid length !")]


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _expand_choice(body: str, expansion: Expander) -> str:
    first, _, rest = body.partition(",")
    index = _parse_integer_argument(first, expansion, "$CHOICE() macro: {} is invalid index!")
    items = _split_items(rest)
    if not items:
        raise MacroError("$CHOICE() macro: no list!")
    if len(items) == 1:
        list_value = expansion.expand_name(items[0])
        if list_value is None:
            raise MacroError(f'$CHOICE() macro: no list named "{items[0]}"!')
        items = _split_items(list_value)
    if not 0 <= index < len(items):
        raise MacroError(f"$CHOICE() config macro: index {index} is out of range!")
    return items[index]


def _expand_random_choice(body: str, expansion: Expander) -> str:
    items = _split_items(body)
    if len(items) == 1 and (list_value := expansion.expand_name(items[0])) is not None:
        items = literals.split_list(list_value)
    if not items:
        raise MacroError("$RANDOM_CHOICE() macro is empty!")
    return items[expansion.get_random_below(len(items))]


def _expand_random_integer(body: str, expansion: Expander) -> str:
    low, high, step, *_ = (*_split_items(body), "", "", "")
    first, last, stride = (
        _parse_integer_argument(text, expansion, f"$RANDOM_INTEGER() config macro: invalid {role}!")
        for role, text in (("min", low), ("max", high), ("step", step or "1"))
    )
    if stride < 1:
        raise MacroError("$RANDOM_INTEGER() config macro: invalid step!")
    if first > last:
        raise MacroError("$RANDOM_INTEGER() config macro: min > max!")
    return str(first + stride * expansion.get_random_below((last - first) // stride + 1))


def _expand_basename(body: str, expansion: Expander) -> str:
    text, _, suffix = body.rpartition(",") if "," in body else (body, "", "")
    name = _format_path(_resolve_argument(text, expansion), "nx", expansion)
    suffix = suffix.lstrip()
    return name[: len(name) - len(suffix)] if name.lower().endswith(suffix.lower()) else name


def _expand_dirname(body: str, expansion: Expander) -> str:
    return _format_path(_resolve_argument(body, expansion), "p", expansion)


def _format_path(path: str, letters: str, expansion: Expander) -> str:
    """Apply the $F options in `letters` to `path`.

    f full path, p directory, d last directory, n name, x extension, b bare, u and w slashes, q and a quotes.
    """
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if "f" in letters and not path.startswith("/"):
        path = os.path.join(os.path.abspath(expansion.scope.directory), path.removeprefix("./"))
    if "w" in letters:
        path = path.replace("/", "\\")
    elif "u" in letters:
        path = path.replace("\\", "/")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + _select_path_parts(path, letters) + quote


def _select_path_parts(path: str, letters: str) -> str:
    normalized = path.replace("\\", "/")
    name_index = normalized.rfind("/") + 1
    dot_index = path.rfind(".", name_index + 1)
    extension_index = dot_index if dot_index >= 0 else len(path)
    end = len(path) if "x" in letters else extension_index
    bare = "b" in letters
    if "n" not in letters and "x" not in letters:
        if "p" not in letters and "d" not in letters:
            return path
        end = max(name_index - bare, 0)
    if "d" in letters and name_index:
        return path[len(normalized) - len("/".join(normalized.split("/")[-1 - letters.count("d") :])) : end]
    if "p" in letters and name_index:
        return path[:end]
    return path[name_index if "n" in letters else extension_index + bare : end]


_FUNCTIONS = {
    "INT": _expand_int,
    "REAL": _expand_real,
    "STRING": _expand_string,
    "EVAL": _expand_eval,
    "SUBSTR": _expand_substr,
    "CHOICE": _expand_choice,
    "RANDOM_CHOICE": _expand_random_choice,
    "RANDOM_INTEGER": _expand_random_integer,
    "BASENAME": _expand_basename,
    "DIRNAME": _expand_dirname,
}

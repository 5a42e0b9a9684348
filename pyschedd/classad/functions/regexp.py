"""Regular expression functions.

HTCondor matches PCRE patterns against bytes; `regex` is nearly compatible.
"""

import logging
from functools import lru_cache  # `regex` has imported it already

import regex

from pyschedd.classad import budget
from pyschedd.classad.functions.string_lists import parse_string_list
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.values import ERROR, MAX_SIZE, UNDEFINED, Function, Value, from_bytes, to_bytes

MATCH_TIMEOUT_SECONDS = 0.25  # CPU time per match, since backtracking can be exponential
MAX_EXPANDED_SIZE = 65_535  # with each a{N} expanded, as `regex` does when compiling

_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL, "x": regex.VERBOSE}
_TOKEN_REPLACEMENTS = {
    r"\Z": r"(?=\n?\Z)",
    r"\e": r"\x1b",
    r"\H": r"[^ \t]",
    r"\N": r"[^\n]",
    r"\E": "",
    "{": r"\{",  # To `regex`, a{e} is a fuzzy match.
}
_TOKEN_PATTERN = regex.compile(
    r"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
      | \\(?: k[<{'] | g\{ )(?P<repeated>\w+)[>}'] | \\g(?P<repeated>\d+)
      | \\x\{(?P<code>[\da-fA-F]{1,2})\}
      | \(\?'(?P<named>\w+)'
      | \{(?P<least>\d+)(?:,\d*)?\}
      | \[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]?
      | \\[pP]\{[\w^]+\} | \\. | .""",
    regex.VERBOSE | regex.DOTALL | regex.ASCII,
)
_REWRITES = {"repeated": r"\g<{}>", "code": r"\x{:0>2}", "named": "(?<{}>"}


def _translate_pattern(pattern: str) -> str:
    """Translate a PCRE `pattern` for `regex`. Raise ValueError if it exceeds MAX_EXPANDED_SIZE."""
    tokens = []
    size = last_size = 0
    group_starts: list[int] = []
    has_comments = "(?#" in pattern or ("#" in pattern and "\n" in pattern)
    for match in _TOKEN_PATTERN.finditer(pattern):
        token, kind = match[0], match.lastgroup
        if kind == "least":
            size += last_size * max(int(match[kind]) - 1, 0)
            last_size *= max(int(match[kind]), 1)
        else:
            if token[0] == "(":
                group_starts.append(size)
            size += len(token)
            # Whitespace and comments may separate a group from its quantifier.
            last_size = (
                size - group_starts.pop()
                if token == ")" and group_starts
                else last_size
                if token.isspace()
                else len(token)
            )
            last_size = size if has_comments else last_size
        if size > MAX_EXPANDED_SIZE:
            raise ValueError
        if kind == "quoted":
            token = regex.escape(match[kind])
        tokens.append(
            _REWRITES[kind].format(match[kind])
            if kind in _REWRITES
            else _TOKEN_REPLACEMENTS.get(token, token)
        )
    return "".join(tokens)


def _to_byte_string(text: str) -> str:
    """Return one character for each byte of `text`. ASCII text, the usual case, needs no conversion."""
    return text if text.isascii() else to_bytes(text).decode("latin-1")


class Pattern:
    __slots__ = ("_timeout_length", "compiled")

    def __init__(self, compiled: regex.Pattern[str]) -> None:
        self.compiled = compiled
        self._timeout_length = float("inf")

    def search(self, text: str) -> Value:
        if self.is_expected_to_time_out(text):
            return ERROR
        budget.count_match()
        try:
            # Releasing the GIL for each match would be slow when another thread is busy.
            return (
                self.compiled.search(_to_byte_string(text), None, None, False, False, MATCH_TIMEOUT_SECONDS)
                is not None
            )
        except TimeoutError, MemoryError:
            return self.handle_timeout(text)

    def is_expected_to_time_out(self, text: str) -> bool:
        """Return whether to skip matching `text` because a string that is no longer has already timed out.

        An evaluation without a budget, such as the policy of a million jobs, must not time out a million
        times.
        """
        return len(text) >= self._timeout_length and not budget.get_current_budget()

    def handle_timeout(self, text: str) -> Value:
        """Under a budget, raise BudgetExceededError. Otherwise log the cause; the value is error."""
        message = (
            f"the pattern {self.compiled.pattern!r:.200} takes more than {MATCH_TIMEOUT_SECONDS} s to match"
        )
        if budget.get_current_budget():
            raise budget.BudgetExceededError(f"{message} {text!r:.80}; simplify it")
        self._timeout_length = len(text)
        logging.getLogger(__name__).warning(
            "%s; it is error for texts of length %d or more", message, len(text)
        )
        return ERROR


@lru_cache(maxsize=100)
def compile_pattern(pattern: str, options: str) -> Pattern | None:
    flags = regex.ASCII | regex.V0 | sum(flag for letter, flag in _FLAGS.items() if letter in options)
    try:
        return Pattern(
            regex.compile(_translate_pattern(_to_byte_string(pattern)), flags, cache_pattern=False)
        )
    except Exception:  # For unusual patterns, `regex` raises several types besides its own error.
        return None


def match_regexp(pattern: Value, text: Value, options: Value = "") -> Value:
    if type(pattern) is not str or type(text) is not str or type(options) is not str:
        return get_type_error_value(pattern, text, options)
    compiled = compile_pattern(pattern, options)
    return ERROR if compiled is None else compiled.search(text)


def match_any_item(pattern: Value, items: Value, options: Value = "") -> Value:
    if type(pattern) is not str or not isinstance(items, list) or type(options) is not str:
        return get_type_error_value(pattern, items, options)
    result: Value = False
    for item in items:
        budget.check_budget()
        is_match = match_regexp(pattern, item, options)
        if is_match is True or is_match is ERROR:
            return is_match
        if is_match is UNDEFINED:
            result = UNDEFINED
    return result


def match_string_list(pattern: Value, text: Value, delimiters: Value = ", ", options: Value = "") -> Value:
    if type(pattern) is str and type(text) is str and type(delimiters) is str and type(options) is str:
        items: list[Value] = [*parse_string_list(text, delimiters)]
        if compile_pattern(pattern, options.lower()) is not None:
            return match_any_item(pattern, items, options.lower()) if items else UNDEFINED
    return ERROR


def _substitute_matches(pattern: Pattern, text: str, template: str, options: str) -> Value:
    """Substitute `template` for matches.

    Option f keeps unmatched text, and g continues after the first match.
    """
    parts = regex.split(r"\\([0-9])", template)  # text, a group's number, text, ...
    result, position = "", 0
    for match in pattern.compiled.finditer(text, concurrent=False, timeout=MATCH_TIMEOUT_SECONDS):
        budget.check_budget()
        budget.count_operations(len(parts))
        if "f" in options:
            result += text[position : match.start()]
        for index, part in enumerate(parts):
            if index % 2 and all(start < 0 for start, _ in match.regs[int(part) :]):
                return ERROR  # a group after the last one that matched
            result += match[int(part)] or "" if index % 2 else part
            if len(result) > MAX_SIZE:
                return ERROR
        position = match.end()
        if "g" not in options:
            break
    return from_bytes((result + text[position:] if "f" in options else result).encode("latin-1"))


def _make_substitution_function(implied_options: str) -> Function:
    def substitute_pattern(pattern: Value, text: Value, template: Value, options: Value = "") -> Value:
        if type(pattern) is str and type(text) is str and type(template) is str and type(options) is str:
            compiled = compile_pattern(pattern, options)
            if compiled is not None and not compiled.is_expected_to_time_out(text):
                budget.count_match()
                try:
                    return _substitute_matches(
                        compiled, _to_byte_string(text), _to_byte_string(template), options + implied_options
                    )
                except TimeoutError, MemoryError:
                    return compiled.handle_timeout(text)
        return get_type_error_value(pattern, text, template, options)

    return substitute_pattern


FUNCTIONS: dict[str, Function] = {
    "regexp": match_regexp,
    "regexpmember": match_any_item,
    "stringlist_regexpmember": match_string_list,
    "regexps": _make_substitution_function(""),
    "replace": _make_substitution_function("f"),
    "replaceall": _make_substitution_function("fg"),
}

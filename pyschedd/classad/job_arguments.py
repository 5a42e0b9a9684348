"""Parsing and formatting of HTCondor's two syntaxes for a job's arguments and environment.

- V1, in Args and Env: arguments are split at whitespace, and NAME=value entries at semicolons.
- V2, in Arguments and Environment: both are split at whitespace outside 'single quotes'.

A submit file marks V2 syntax by enclosing the value in double quotes.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from pyschedd.classad.ad import Ad
from pyschedd.common.errors import PyscheddError

WHITESPACE = " \t\n\r"
_NEEDS_QUOTES = frozenset(WHITESPACE + "'")


class QuotingError(PyscheddError):
    """Arguments or an environment cannot be parsed. The message is HTCondor's."""


def get_job_arguments(ad: Ad) -> list[str]:
    """Return the arguments of the job `ad`, without the executable's name."""
    v2_text, v1_text = ad.get("arguments"), ad.get("args")
    if isinstance(v2_text, str):
        return split_v2_arguments(v2_text)
    return split_v1_arguments(v1_text) if isinstance(v1_text, str) else []


def get_job_environment(ad: Ad) -> dict[str, str]:
    """Return the environment variables that the job `ad` specifies."""
    v2_text, v1_text, delimiter = ad.get("environment"), ad.get("env"), ad.get("envdelim")
    if isinstance(v2_text, str):
        return parse_environment_entries(split_v2_arguments(v2_text))
    if isinstance(v1_text, str):
        return parse_environment_entries(
            split_v1_environment(v1_text, delimiter if isinstance(delimiter, str) else "")
        )
    return {}


def parse_environment(text: str) -> dict[str, str]:
    """Parse the value `text` of a submit command or a knob, in V1 or V2 syntax."""
    is_v2 = text.lstrip(WHITESPACE).startswith('"')
    return parse_environment_entries(
        split_v2_arguments(remove_double_quotes(text)) if is_v2 else split_v1_environment(text)
    )


def filter_environment(environ: Mapping[str, str], patterns: list[str]) -> dict[str, str]:
    """Return the variables of `environ` that match a pattern such as `lc_*` and none such as `!lc_all`.

    Without a positive pattern in `patterns`, every name matches.
    """
    if not patterns:
        return dict(environ)

    def matches_any(name: str, patterns: list[str]) -> bool:
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)

    exclude_patterns = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    include_patterns = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    return {
        name: environ[name]
        for name in environ
        if matches_any(name, include_patterns) and not matches_any(name, exclude_patterns)
    }


def format_arguments(arguments: Iterable[str]) -> str:
    """Format `arguments` as the value of the Arguments attribute."""
    return " ".join(map(_quote_argument, arguments))


def format_environment(environment: Mapping[str, str]) -> str:
    """Format `environment` as the value of the Environment attribute."""
    return format_arguments(f"{name}={value}" for name, value in sorted(environment.items()))


def add_double_quotes(text: str) -> str:
    """Quote the V2 `text` for a submit file."""
    return '"' + text.replace('"', '""') + '"'


def remove_double_quotes(text: str) -> str:
    """Reverse `add_double_quotes`."""
    text = text.strip(WHITESPACE)
    end = _find_closing_quote(text, 0)
    if end < 0:
        raise QuotingError("Unterminated double-quote.")
    if end != len(text) - 1:
        raise QuotingError(
            "Unexpected characters following double-quote.  Did you forget to escape the double-quote "
            f"by repeating it?  Here is the quote and trailing characters: {text[end:]}\n"
        )
    return text[1:-1].replace('""', '"')


def unescape_v1_arguments(text: str) -> str:
    """Unescape V1 arguments from a submit file, where a double quote must follow a backslash."""
    unescaped_index = text.replace('\\"', "  ").find('"')
    if unescaped_index >= 0:
        raise QuotingError(f"Found illegal unescaped double-quote: {text[unescaped_index:]}")
    return text.replace('\\"', '"')


def split_v1_arguments(text: str) -> list[str]:
    return [word for word in _split_on_whitespace(text) if word]


def split_v2_arguments(text: str) -> list[str]:
    words: list[str] = []
    word: list[str] = []
    position = 0
    while position < len(text):
        if text[position] == "'":
            end = _find_closing_quote(text, position)
            if end < 0:
                raise QuotingError(f"Unbalanced quote starting here: {text[position:]}")
            word.append(text[position + 1 : end].replace("''", "'"))
            position = end + 1
            continue
        end = text.find("'", position)
        end = len(text) if end < 0 else end
        for index, fragment in enumerate(_split_on_whitespace(text[position:end])):
            if index and word:
                words.append("".join(word))
                word = []
            if fragment:
                word.append(fragment)
        position = end
    return [*words, "".join(word)] if word else words


def split_v1_environment(text: str, delimiter: str = "") -> list[str]:
    """Split `text` into NAME=value entries.

    Its first character may be a delimiter that replaces the semicolon.
    """
    if not delimiter:
        delimiter = text[0] if text and text[0] in "!#$%&*+,-/:;<>?@^`|~\x1f" else ";"
    entries = (entry.lstrip(WHITESPACE) for entry in text.replace("\n", delimiter).split(delimiter))
    return [entry for entry in entries if entry]


def parse_environment_entries(entries: Iterable[str]) -> dict[str, str]:
    """Parse NAME=value `entries` into a dictionary."""
    environment = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals:
            raise QuotingError(f"ERROR: Missing '=' after environment variable '{entry}'.")
        if not name:
            raise QuotingError(f"ERROR: missing variable in '{entry}'.")
        environment[name] = value
    return environment


def _split_on_whitespace(text: str) -> list[str]:
    # str.split() would also split at a no-break space, which is part of a word.
    return text.replace("\t", " ").replace("\n", " ").replace("\r", " ").split(" ")


def _find_closing_quote(text: str, start: int) -> int:
    """Return the index of the quote that closes the one at `start`, or -1. A doubled quote is a literal."""
    quote = text[start]
    end = text.find(quote, start + 1)
    while end >= 0 and text.startswith(quote, end + 1):
        end = text.find(quote, end + 2)
    return end


def _quote_argument(argument: str) -> str:
    """Quote only the characters of `argument` that need it, as HTCondor does."""
    if _NEEDS_QUOTES.isdisjoint(argument):
        return argument or "''"
    parts = []
    is_in_quotes = False
    for character in argument:
        if is_in_quotes != (character in _NEEDS_QUOTES):
            is_in_quotes = not is_in_quotes
            parts.append("'")
        parts.append("''" if character == "'" else character)
    return "".join(parts) + "'" * is_in_quotes

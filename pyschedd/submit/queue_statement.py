"""Parses the arguments of a queue statement, and reads its items.

queue [COUNT] [NAME,...] in|from|matching [files|dirs|any|table] [SLICE] ITEMS
"""

import glob
import os
import sys
from collections.abc import Callable

from pyschedd.settings import literals, sources
from pyschedd.settings.errors import MacroError
from pyschedd.settings.macro_syntax import is_name
from pyschedd.submit import item_table
from pyschedd.submit.items import LineItems, QueueItems, split_item_lines
from pyschedd.submit.macros import SubmitMacros

_QUALIFIERS = {"in": (), "from": ("table",), "matching": ("files", "dirs", "any")}
_QUOTED_COMMANDS = ("arguments", "args", "environment", "env")
_DIRECTORY_CHOICES = {"": "any", "yes": "any", "true": "any", "only": "dirs"} | dict.fromkeys(
    ("never", "no", "false"), "files"
)


def get_queue_arguments(line: str) -> str | None:
    """Return the text after the keyword, or None if `line` is not a queue statement."""
    word, *rest = line.split(None, 1) or [""]
    is_queue = word.lower() == "queue" or (len(word) >= 4 and "iterate".startswith(word.lower()))
    return "".join(rest) if is_queue else None


class QueueArguments:
    """One statement. Faults are `MacroError`, without a place: the caller knows it.

    Without `infers_layout`, every row is an item, as in a list that a client has already counted.
    """

    def __init__(self, arguments: str, macros: SubmitMacros, *, infers_layout: bool = True) -> None:
        self._infers_layout = infers_layout
        self._macros = macros
        self._context = macros.context
        self._qualifier = self._table_options = ""
        self._slice = slice(None)
        head, self._keyword, rest = _split_at_keyword(macros.scope.expand(arguments))
        count, self._names = _split_count(head) if self._keyword else (head, [])
        self.count = _evaluate_count(count, self._context.now)
        self._item_text = self._consume_options(rest.strip()) if self._keyword else ""

    def _consume_options(self, text: str) -> str:
        while True:
            word = (text.replace("(", " (").replace("[", " [").split(None, 1) or [""])[0]
            if word.startswith("[") and (selection := _parse_slice(text.partition("]")[0][1:])):
                self._slice, text = selection, text.partition("]")[2].lstrip()
            elif word.startswith("[") and self._keyword != "matching":
                raise MacroError("Invalid [::] statement")
            elif word.lower() in _QUALIFIERS[self._keyword] and text[len(word) :].strip():
                self._qualifier, text = word.lower(), text[len(word) :]
                if self._qualifier == "table" and text.startswith("("):
                    self._table_options, _, text = text[1:].partition(")")
                text = text.lstrip()
            else:
                return text

    def read_items(self, read_lines_until_brace: Callable[[], list[str]]) -> QueueItems:
        if not self._keyword:
            return QueueItems()
        text, source = self._item_text, None
        if not text.startswith("(") and self._keyword == "from":
            source = item_table.ItemSource(text, self._read_source(text))
            lines = split_item_lines(source.text)
        elif not text.startswith("("):
            lines = [text]
        elif text.endswith(")"):
            lines = split_item_lines(text[1:-1])
        else:
            lines = split_item_lines(text[1:]) + read_lines_until_brace()
        names = self._names or ["Item"]
        if self._keyword != "from":
            lines = literals.split_list(" ".join(lines))
        if self._keyword == "matching":
            matches = LineItems(names, self._expand_globs(lines), self._slice)
            matches.is_literal = True
            return matches
        if self._keyword == "in" or not self._infers_layout:
            return LineItems(names, lines, self._slice)
        source = source or item_table.ItemSource("", "\n".join(lines))
        if self._qualifier == "table":
            return self._parse_table(source, lines)
        if not self._names and not source.separator:
            return LineItems(names, lines, self._slice)
        return item_table.read_items(source, names, lines, self._slice, self._find_verbatim_names())

    def _find_verbatim_names(self) -> set[str]:
        """Return the variables that are the whole value of a command to which double quotes are syntax."""
        names = set(_QUOTED_COMMANDS).union(name.lower() for name in self._names if name[:3].lower() == "my.")
        for key, definition in self._macros.definitions.items():
            if definition.raw.startswith("$(") and (key in _QUOTED_COMMANDS or key.startswith("my.")):
                names.add(definition.raw[2:-1].lower())
        return names

    def _read_source(self, source: str) -> str:
        if not source:
            raise MacroError("queue from needs a file, a command or a list in parentheses")
        if source.endswith("|"):
            text, status = sources.run_command(source.rstrip("| "), self._context.environ)
            if status:
                self._context.add_hint(f"'{source}' exited with status {status}.")
        elif source == "-":
            text = read_standard_input()
        else:
            text = sources.read_text_file(
                source if self._is_current_directory() else self._context.resolve_path(source)
            )
        if "\0" in text:
            raise MacroError(f"{source} is not UTF-8 text: it has a NUL byte, as UTF-16 does")
        return text

    def _is_current_directory(self) -> bool:
        """Return whether the submit directory is the current one, so that messages can show a path as the
        user wrote it.
        """
        return self._context.directory == os.getcwd()

    def _parse_table(self, source: item_table.ItemSource, lines: list[str]) -> QueueItems:
        """Parse `lines` as comma-separated values, whose first line names the variables."""
        pairs = [option.partition("=") for option in self._table_options.split(",") if option.strip()]
        options = {name.strip().lower(): value.strip() for name, _, value in pairs}
        separator = options.pop("sep", ",")[:1]
        header = options.pop("header", "0").lower()
        if set(options) - {"standard", "csv"} or header not in ("0", "none"):
            raise MacroError("Invalid TABLE options: only sep=CHARACTER and header=none are supported")
        names = self._names or ["Item"]
        if header != "none" and lines:
            names, lines = item_table.split_header(lines[0], separator), lines[1:]
        if invalid_names := [name for name in names if not is_name(name)]:
            raise MacroError(f"Columns have names that are not allowed : {','.join(invalid_names)}")
        if not (source.separator and separator):
            return LineItems(names, lines, self._slice, separator)
        lines = item_table.remove_padding(lines, separator)
        indexes = {name: index for index, name in enumerate(names)}
        verbatim_names = self._find_verbatim_names()
        return item_table.DelimitedRows(
            source, lines, self._slice, separator, indexes, len(names), verbatim_names
        )

    def _expand_globs(self, patterns: list[str]) -> list[str]:
        choice = self._get_option("SubmitMatchDirectories", "submit_match_directories")
        if choice not in _DIRECTORY_CHOICES:
            raise MacroError(f"{choice} is not a valid value for SubmitMatchDirectories")
        entry_type = self._qualifier or _DIRECTORY_CHOICES[choice]
        matches: list[str] = []
        for pattern in patterns:
            names = glob.glob(pattern.replace("[^", "[!"), root_dir=self._context.directory)
            suffixed_names = [
                name.rstrip("/") + "/" * os.path.isdir(self._context.resolve_path(name)) for name in names
            ]
            pattern_matches = [
                name
                for name in suffixed_names
                if entry_type == "any" or name.endswith("/") == (entry_type == "dirs")
            ]
            if not pattern_matches:
                if self._get_option("SubmitFailEmptyMatches", "submit_fail_empty_matches") == "true":
                    raise MacroError(f"no matches for pattern(s): '{pattern}' ")
                self._context.add_hint(f"'{pattern}' matches nothing in {self._context.directory}.")
            matches += sorted(pattern_matches, key=os.fsencode)
        keeps_duplicates = self._get_option("SubmitAllowDuplicateMatches", "submit_allow_duplicate_matches")
        return matches if keeps_duplicates == "true" else list(dict.fromkeys(matches))

    def _get_option(self, name: str, other_name: str) -> str:
        return (self._macros.scope.get_value(name) or self._macros.scope.get_value(other_name)).lower()


def read_standard_input() -> str:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as file:
        return file.read()


def _split_at_keyword(text: str) -> tuple[str, str, str]:
    position = 0
    for word in text.replace("(", " ").replace("\t", " ").split(" "):
        if word.lower() in _QUALIFIERS:
            return text[:position], word.lower(), text[position + len(word) :]
        position += len(word) + 1
    return text, "", ""


def _split_count(text: str) -> tuple[str, list[str]]:
    """Split `text` into the count expression and the variable names after it."""
    names, end = list[str](), len(text)
    for word in reversed(text.replace(",", " ").replace("\t", " ").split(" ")):
        if word and (not is_name(word) or word.isdigit()):
            return text[:end], names[::-1]
        names += [word] if word else []
        end -= len(word) + 1
    return "", names[::-1]


def _evaluate_count(text: str, now: float) -> int:
    count = literals.to_integer(text, now) if text.strip() else 1
    if count is None:
        raise MacroError("Invalid Queue count expression")
    if not 0 <= count < 2**31 - 1:
        raise MacroError("Queue count out of range")
    return count


def _parse_slice(text: str) -> slice | None:
    parts = text.split(":")
    numbers = [literals.parse_integer_literal(part) for part in parts]
    if len(parts) > 3 or numbers.count(None) != sum(not part.strip() for part in parts):
        return None
    start, stop, step, *_ = *numbers, None, None
    return slice(start, stop, step) if step is None or step > 0 else None

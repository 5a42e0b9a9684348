"""The statement reader, shared by configuration, submit files and transforms.

    table = {}
    reader = Reader(Scope(table.get, environ), submit=True)
    for statement in reader.read_file(path):
        if isinstance(statement, Definition):
            table[statement.name.lower()] = statement.raw
        else:
            ...  # a Line for the caller to parse: `queue 3`, `SET Attr expr`, or a syntax error

The reader handles comments, continuation lines, `@=end` blocks, `+=`, conditionals, `include`, `use`, `error
:` and `warning :`. It stores no values: store each definition in the scope's table before reading the next
statement, since later lines depend on it. Errors are `ConfigError`, with `.file`, `.line` and `.reason`
(HTCondor's message where it has one).
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pyschedd.settings import sources
from pyschedd.settings.conditionals import KEYWORDS, ConditionalStack
from pyschedd.settings.errors import ConditionError, ConfigError, DirectiveError, MacroError, format_location
from pyschedd.settings.macro_syntax import is_name
from pyschedd.settings.macros import Scope
from pyschedd.settings.sources import Line, Source

type Statements = Iterator["Definition | Line"]
type Templates = Callable[[str, str, Line], Iterable[tuple[str, str]]]

__all__ = ["Definition", "Line", "Reader", "split_statement"]

MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 10_000
_DIRECTIVES = ("include", "use", "error", "warning")
# Append operator, as in `NAME +,= value` -> the separator between the old value and the new
_APPEND_SEPARATORS = (
    {"+=": " "} | {f"+{suffix}=": suffix for suffix in ",;|&*"} | {f"+{m}{m}=": f" {m}{m} " for m in ",;|&*"}
)


class Definition:
    """`name = raw`, where `raw` is unexpanded except for self-references.

    The statement spans `line` to `last_line`; both are 0 for a source without lines. `block_lines` has the
    number of each line of a `@=end` block, whose comments are removed from `raw`. `template` is
    "CATEGORY:Name+N" if it came from line N of a template that a `use` names. It `extends` the name's earlier
    value if it refers to it, or has `+=`.
    """

    __slots__ = ("block_lines", "extends", "file", "last_line", "line", "name", "raw", "template")

    def __init__(self, name: str, raw: str, file: str, line: int = 0, last_line: int = 0) -> None:
        self.name = name
        self.raw = raw
        self.file = file
        self.line = line
        self.last_line = last_line or line
        self.block_lines: Sequence[int] = ()
        self.template = ""
        self.extends = False

    def to_source(self) -> Source:
        """Return a source for the value, which contains statements, as a transform does."""
        line_count = self.raw.count("\n") + 1
        is_block = len(self.block_lines) == line_count
        return Source(self.raw, self.file, self.block_lines if is_block else [self.line] * line_count)

    @property
    def location(self) -> str:
        return format_location(self.file, self.line)


class Reader:
    """Reads statements, and processes their includes.

    With `submit`, `+Attr = v` defines `MY.Attr`, `-Attr =` empties it, and `queue` is never a name.
    `templates(category, list_text, line)` returns the (label, text) pairs that a `use` expands to, or raises
    `MacroError`; without it `use` is an error. Without `includes`, so is `include`: text from another user
    must not read files or run commands. `subsystem_scopes` maps lower-case subsystem names ("" for none) to
    the scope in which `schedd.X = $(X)` finds its current value.

    `warnings` collects a Line for each `warning :`, and `included` the name of each include.
    """

    def __init__(
        self,
        scope: Scope,
        *,
        submit: bool = False,
        templates: Templates | None = None,
        includes: bool = True,
        subsystem_scopes: Mapping[str, Scope] | None = None,
    ) -> None:
        self.scope = scope
        self.warnings: list[Line] = []
        self.included: list[str] = []
        self._submit = submit
        self._templates = templates
        self._includes = includes
        self._included_texts: dict[str, str] = {}
        self._subsystem_scopes = subsystem_scopes or {}
        self._sources: list[Source] = []

    def read_file(self, path: str) -> Statements:
        try:
            text = sources.read_text_file(path)
        except MacroError as error:
            raise ConfigError(str(error)) from None
        return self.read_text(text, path)

    def read_text(self, text: str, file: str, first_line: int = 1) -> Statements:
        """`file` is the name under which definitions and errors are reported."""
        if "\0" in text:
            line = first_line + text.count("\n", 0, text.index("\0"))
            raise ConfigError("this is not UTF-8 text: it has a NUL byte, as UTF-16 does", file, line)
        return self._read_source(Source(text, file, range(first_line, first_line + len(text) + 1)))

    def read_definition(self, definition: Definition) -> Statements:
        """Read a value that itself holds statements, as a transform does, with their lines in the file."""
        return self._read_source(definition.to_source())

    def read_line(self) -> Line | None:
        """Return the line after the current statement, uninterpreted, as `queue from (` needs.

        Blank lines and comments are skipped. Return None at the end of that statement's file.
        """
        return self._sources[-1].read_line()

    def read_block(self, tag: str, start: Line) -> str:
        """Return the lines up to `@tag`, for a statement that ended in `@=tag`."""
        return "\n".join(line.text for line in self._iter_block_lines(tag, start))

    def _iter_block_lines(self, tag: str, start: Line) -> Iterator[Line]:
        while (line := self.read_line()) is not None:
            if line.text == "@" + tag:
                return
            yield line
        raise ConfigError(f"Found end-of-file while scanning for '@{tag}'", start.file, start.line)

    def _read_source(self, source: Source) -> Statements:
        conditionals = ConditionalStack(self.scope)
        self._sources.append(source)
        try:
            while (line := source.read_line()) is not None:
                try:
                    yield from self._process_line(line, conditionals)
                except MacroError as error:
                    raise ConfigError(str(error), line.file, line.line) from None
        finally:
            self._sources.remove(source)
        if conditionals.open_conditionals:
            raise ConditionError(
                "endif(s) not found before end-of-file", source.file, conditionals.open_conditionals[-1].line
            )

    def _process_line(self, line: Line, conditionals: ConditionalStack) -> Statements:
        text = line.text
        if text[0] == ":" and (conditionals.open_conditionals or text.split()[0] == ":if"):
            # Legacy syntax: a leading colon hid conditionals from HTCondor versions that lacked them.
            text = text[1:].lstrip() or text
        word = (text.split(None, 1) or [text])[0]
        if word.lower() in KEYWORDS:
            try:
                conditionals.handle_keyword(word.lower(), text.removeprefix(word).strip(), line.line)
            except MacroError as error:
                raise ConditionError(str(error), line.file, line.line) from None
            return
        name, options, operator, value = split_statement(text)
        if not conditionals.is_active:
            if operator == "@=" and not options:
                self.read_block(value, line)
        elif operator == ":" and (directive := name.lower().removeprefix("@")) in _DIRECTIVES:
            yield from self._process_directive(directive, options, value, line)
        elif not operator or operator == ":" or options or (self._submit and name.lower() == "queue"):
            yield line
        else:
            yield self.build_definition(name, value, line, operator)

    def build_definition(self, name: str, value: str, line: Line, operator: str = "=") -> Definition:
        """Return the definition for `name = value` on `line`. Raises `MacroError`."""
        name = self.scope.expand(name)
        if self._submit and name.startswith(("+", "-")):
            name, value = "MY." + name[1:], value if name[0] == "+" else ""
        if not is_name(name):
            raise MacroError(f"Illegal Identifier: <{name}>")
        definition = Definition(name, value, line.file, line.line, line.last_line)
        if operator == "@=":
            block = list(self._iter_block_lines(value, line))
            value = "\n".join(inner.text for inner in block)
            definition.block_lines = [inner.line for inner in block]
            definition.last_line = self._sources[-1].line
        definition.raw = self._resolve_previous_value(name.lower(), value, operator)
        definition.extends = definition.raw != value
        return definition

    def _resolve_previous_value(self, key: str, value: str, operator: str) -> str:
        prefix, _, unprefixed_key = key.rpartition(".")
        scope = self._subsystem_scopes.get(prefix)
        if scope is None:
            scope, unprefixed_key = self.scope, key
        value = scope.resolve_self_references(value, (key, unprefixed_key))
        if operator in _APPEND_SEPARATORS and (old := scope.lookup(key)):
            return old + _APPEND_SEPARATORS[operator] + value
        return value

    def _process_directive(self, directive: str, options: str, value: str, line: Line) -> Statements:
        if directive == "error":
            subject = f'"{line.file}", Line {line.line}'
            raise DirectiveError(self.scope.expand(value), line.file, line.line, subject)
        if directive == "warning":
            self.warnings.append(Line(self.scope.expand(value), line.file, line.line, line.last_line))
        elif len(self._sources) >= MAX_INCLUDE_DEPTH:
            raise MacroError("includes nested too deep")
        elif directive == "use":
            yield from self._process_use(self.scope.expand(options), value, line)
        else:
            yield from self._process_include(options, self.scope.expand(value).strip(), line)

    def _process_use(self, category: str, names: str, line: Line) -> Statements:
        if not category:
            raise MacroError(f"use needs a keyword before : {names}")
        if self._templates is None:
            raise MacroError(f"use {category}: does not recognise {names}")
        for label, text in self._templates(category, names, line):
            source = Source(text, line.file, [line.line] * (text.count("\n") + 1))
            for statement in self._read_source(source):
                if isinstance(statement, Definition):
                    statement.template = statement.template or f"{label}+{source.lines_read - 1}"
                yield statement

    def _process_include(self, options: str, target: str, line: Line) -> Statements:
        if not self._includes:
            raise MacroError("include statement is not allowed in this context")
        if len(self.included) >= MAX_INCLUDES:
            raise MacroError(f"more than {MAX_INCLUDES:,} files are included")
        optional, is_command, cache = _parse_include_options(options)
        if is_command or target.endswith("|"):
            included_source = self._read_command_output(
                target.rstrip("| "), self.scope.expand(cache), optional
            )
        else:
            included_source = (
                None
                if optional and not os.path.exists(target)
                else (self._read_included_file(target, line), target)
            )
        if included_source is not None:
            self.included.append(included_source[1])
            yield from self.read_text(*included_source)

    def _read_included_file(self, path: str, line: Line) -> str:
        try:
            if path not in self._included_texts:
                self._included_texts[path] = sources.read_text_file(path)
            return self._included_texts[path]
        except MacroError as error:
            subject = f'"{path}", Line 0, Include Depth {len(self._sources)}'
            raise DirectiveError(str(error), line.file, line.line, subject) from None

    def _read_command_output(self, command: str, cache: str, optional: bool) -> tuple[str, str] | None:
        """Return the output of `command` and its source name.

        If `cache` is set, the output is stored in that file.
        """
        if cache and os.path.exists(cache):
            return sources.read_text_file(cache), cache
        self._included_texts.clear()  # The command may rewrite those files.
        try:
            text, status = sources.run_command(command, self.scope.environ)
            if cache:
                if status:
                    raise MacroError(f"command '{command}' exited with status {status}")
                sources.write_text_file(cache, text)
        except MacroError:
            if optional:
                return None
            raise
        return text, cache or f"{command} |"


def split_statement(text: str) -> tuple[str, str, str, str]:
    """The first word, any other words before the operator, the operator ("" if none), and the rest."""
    head, equals, value = text.partition("=")
    operator = equals
    if ":" in head:
        colon = _find_colon_outside_macros(head)
        if colon >= 0:
            head, operator, value = text[:colon], ":", text[colon + 1 :]
    if operator == "=":
        for suffix in (head[-3:], head[-2:], head[-1:]):
            if (suffix == "@" or suffix + "=" in _APPEND_SEPARATORS) and head != suffix:
                head, operator = head.removesuffix(suffix), suffix + "="
                break
    name, options, *_ = (*head.split(None, 1), "", "")
    return name, options.strip(), operator, value.lstrip()


def _find_colon_outside_macros(head: str) -> int:
    colon = head.find(":")
    if "$(" in head[:colon] and ")" not in head[head.rfind("$(", 0, colon) : colon]:
        return head.find(":", head.rfind(")"))
    return colon


def _parse_include_options(options: str) -> tuple[bool, bool, str]:
    """`[ifexist] [command [into FILE]]`"""
    words = options.split()
    keywords = [word.lower() for word in words]
    optional = keywords[:1] in (["ifexist"], ["ifexists"])
    rest = keywords[optional:]
    is_command = rest[:1] in (["command"], ["output"])
    rest = rest[is_command:]
    if is_command and len(rest) == 2 and rest[0] == "into":
        return optional, True, words[-1]
    if rest:
        raise MacroError(f"unexpected keyword(s) '{options}' after include")
    return optional, is_command, ""

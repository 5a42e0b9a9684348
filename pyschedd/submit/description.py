"""Parses a submit description into its queue statements."""

from collections.abc import Iterator, Mapping, Sequence

from pyschedd.settings.errors import ConfigError, DirectiveError, MacroError
from pyschedd.settings.statements import Definition, Line, Reader
from pyschedd.settings.templates import parse_template_calls, substitute_arguments
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.definition_table import DefinitionTable
from pyschedd.submit.errors import DagFileError, SubmitSyntaxError
from pyschedd.submit.items import QueueItems
from pyschedd.submit.macros import SubmitMacros
from pyschedd.submit.queue_statement import QueueArguments, get_queue_arguments
from pyschedd.submit.statement import QueueStatement

COMMAND_LINE = "<command line>"
_DAG_COMMANDS = (
    "JOB PROVISIONER FINAL SERVICE SPLICE SUBDAG PARENT SUBMIT-DESCRIPTION DONE PRE_SKIP SCRIPT "
    "PRIORITY VARS CATEGORY MAXJOBS ABORT-DAG-ON CONFIG ENV SET_JOB_ATTR DOT JOBSTATE_LOG "
    "NODE_STATUS_FILE SAVE_POINT_FILE REJECT"
)
_STRICTNESS = {"true": "true", "harsh": "true", "false": "false"}


class DescriptionParser:
    """Give it definitions and text, and then `finish_parsing`.

    `appended` lines are read just before each queue statement, and then `overrides` are defined. `queue` is
    the arguments of a statement that is given apart from the text. `count` and `items` take the place of
    any statement's own.
    """

    def __init__(self, context: SubmitContext) -> None:
        self.context = context
        self._table = DefinitionTable()
        self.definitions = self._table.current
        self.statements: list[QueueStatement] = []
        self.appended_lines: Sequence[str] = ()
        self.overrides: Mapping[str, str] = {}
        self.queue_override: str | None = None
        self.count: int | None = None
        self.items: QueueItems | None = None
        self._macros = SubmitMacros(context, self.definitions)
        self._reader = Reader(self._macros.scope, submit=True, templates=self._expand_templates)

    def define_command(self, name: str, value: str) -> None:
        """Define the command `name`, which comes from no file."""
        try:
            self._add_definition(self._reader.build_definition(name, value, Line("", COMMAND_LINE, 0, 0)))
        except MacroError as error:
            raise SubmitSyntaxError(str(error), COMMAND_LINE, 0) from None

    def parse_text(self, text: str, file: str) -> None:
        try:
            for statement in self._reader.read_text(text, file):
                if isinstance(statement, Definition):
                    self._add_definition(statement)
                else:
                    self._parse_queue_line(statement)
        except DirectiveError as error:
            reported_text = f"\nSubmit:-1:Error {error.subject}: {error.reason}"
            raise SubmitSyntaxError(error.reason, error.file, error.line, reported_text) from None
        except ConfigError as error:
            raise SubmitSyntaxError(error.reason, error.file, error.line) from None

    def finish_parsing(self) -> None:
        """Collect the warnings, and add an implicit queue statement if there is none."""
        if not self.statements:
            self._add_statement(self.queue_override or "", Line("", COMMAND_LINE, 0, 0))
        for line in self._reader.warnings:
            self.context.add_warning(f'Warning "{line.file}", Line {line.line}: {line.text}')

    def _add_definition(self, definition: Definition) -> None:
        self._table.add_definition(definition)

    def _parse_queue_line(self, line: Line) -> None:
        arguments = get_queue_arguments(line.text)
        if arguments is None or line.file == COMMAND_LINE:
            raise _make_syntax_error(line)
        if self.queue_override is not None:
            reason = "-queue argument conflicts with queue statement in submit file"
            raise SubmitSyntaxError(reason, line.file, line.line)
        self._add_statement(arguments, line)

    def _add_statement(self, arguments: str, line: Line) -> None:
        for text in self.appended_lines:
            self.parse_text(text, COMMAND_LINE)
        for name, value in self.overrides.items():
            self.define_command(name, value)
        try:
            queue = QueueArguments(arguments, self._macros)
            items = queue.read_items(lambda: self._read_lines_until_brace(line))
        except MacroError as error:
            raise SubmitSyntaxError(str(error), line.file, line.line) from None
        count = queue.count if self.count is None else self.count
        self.statements.append(QueueStatement(self._table.take_snapshot(), line, count, self.items or items))

    def _read_lines_until_brace(self, start: Line) -> list[str]:
        lines: list[str] = []
        last = start
        while start.line and (line := self._reader.read_line()):
            if line.text.startswith(")"):
                return lines
            lines.append(line.text)
            last = line
        reason = (
            f"Reached end of file without finding closing brace ')' for Queue command on line {start.line}"
        )
        raise SubmitSyntaxError(reason, start.file, last.last_line)

    def _expand_templates(self, category: str, names: str, line: Line) -> Iterator[tuple[str, str]]:
        settings = self.context.settings
        template_names = settings.get_text("SUBMIT_TEMPLATE_NAMES").lower().replace(",", " ").split()
        for name, arguments in parse_template_calls(names):
            if category.lower() == "strict" and name.lower() in _STRICTNESS:
                text = f"SubmitFailEmptyMatches = {_STRICTNESS[name.lower()]}"
            elif category.lower() == "template" and name.lower() in template_names:
                text = substitute_arguments(settings.get_raw(f"SUBMIT_TEMPLATE_{name}") or "", arguments)
            else:
                raise MacroError(f"use {category}: does not recognise {name}")
            yield f"{category}:{name}", text


def _make_syntax_error(line: Line) -> SubmitSyntaxError:
    if line.text.split()[0] in _DAG_COMMANDS.split():
        reason = "A DAG file was provided. Please provide a submit file or use condor_submit_dag."
        return DagFileError(reason, line.file, line.line, reported_text="")
    reason = f"expected NAME = value or a queue statement, not '{line.text[:200]}'"
    return SubmitSyntaxError(
        reason, line.file, line.line, reported_text=None if line.file == COMMAND_LINE else ""
    )

"""Hints about input that HTCondor accepts silently, but that is probably a mistake."""

from pyschedd.submit.macros import BatchMacros
from pyschedd.submit.rules.executable import INITIAL_DIRECTORY_KEYS
from pyschedd.submit.statement import QueueStatement

_FILE_KEYS = (
    "executable",
    "input",
    "output",
    "error",
    "stdin",
    "stdout",
    "stderr",
    "log",
    *INITIAL_DIRECTORY_KEYS,
)
_OTHER_KEYS = ("arguments", "transfer_input_files", "transfer_output_files", "batch_name")


def add_hints(macros: BatchMacros, source_statements: list[QueueStatement]) -> None:
    """Add hints for the jobs of `macros`.

    `source_statements` are their queue statements as written in the file.
    """
    add_hint = macros.context.add_hint
    definitions = dict.fromkeys(
        definition for statement in source_statements for definition in statement.definitions.values()
    )
    for definition in definitions:
        key, name, raw = definition.name.lower(), definition.name, definition.raw
        if key in _FILE_KEYS and raw.startswith(('"', "'")):
            add_hint(f"{definition.location}: the quotes in {name} = {raw} are part of the file's name.")
        if key in _FILE_KEYS + _OTHER_KEYS and " #" in raw.replace("\t", " "):
            add_hint(
                f"{definition.location}: the # in {name} starts no comment. "
                "A comment needs a line of its own."
            )
    for name in sorted(macros.scope.undefined):
        locations = (definition.location for definition in definitions if f"$({name})" in definition.raw)
        if location := next(locations, ""):
            add_hint(f"{location}: $({name}) is not defined, so it expands to an empty string.")
    names = source_statements[0].items.names
    if len(names) > 1 and "" in macros.fields[names[-1].lower()]:
        add_hint(
            f"{source_statements[0].line.location}: some items have no value for {names[-1]}. "
            "Fields are separated by commas or blanks."
        )

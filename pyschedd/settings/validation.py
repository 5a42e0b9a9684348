"""Validation of a loaded configuration: invalid values, likely mistakes and settings without effect."""

import difflib
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from typing import Literal, NamedTuple

from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.settings import detected_macros, knob_table, literals
from pyschedd.settings.errors import ConfigError, MacroError, format_location
from pyschedd.settings.knob import Knob
from pyschedd.settings.macro_syntax import iter_macros
from pyschedd.settings.macros import Scope
from pyschedd.settings.restrictions import find_unsupported, is_security_knob
from pyschedd.settings.settings import DAEMON_ROLES, ENVIRONMENT, Settings
from pyschedd.settings.statements import Definition
from pyschedd.settings.template_texts import TEMPLATES

Level = Literal["error", "warning", "note"]
Diagnostic = tuple[Level, str]

_COMMAND_ROLES = ("tool", "submit")
_LIST_SUFFIXES = ("_attrs", "_exprs", "_names", "_list", "_joblist")
_LISTED_FAMILIES = ("JOB_TRANSFORM_", "SUBMIT_REQUIREMENT_", "SUBMIT_TEMPLATE_", "SYSTEM_PERIODIC_")
# The similarity ratio above which one name counts as a typo of another
_MIN_SIMILARITY = 0.86


class Finding(NamedTuple):
    """An error stops the daemon from starting; a warning is likely a mistake; a note says what is ignored."""

    level: Level
    file: str
    line: int
    message: str

    @classmethod
    def from_error(cls, error: ConfigError) -> Finding:
        return cls("error", error.file, error.line, error.reason)

    def __str__(self) -> str:
        location = f"{format_location(self.file, self.line)}: " if self.file else ""
        return f"{location}{self.level}: {self.message}"


def validate_settings(settings: Settings) -> None:
    """Raise ConfigError for the first pyschedd knob in `settings` that has an invalid value."""
    for error in find_errors(settings):
        raise error


def find_errors(settings: Settings) -> Iterator[ConfigError]:
    for definition in settings.configuration.definitions.values():
        name = definition.name.rpartition(".")[2]
        knob = _find_knob(name)
        if knob and settings.get_definition(name) is definition:
            try:
                _check_value(settings, name, knob)
            except ConfigError as error:
                yield error
    if settings.subsystem == "SCHEDD":
        yield from find_unsupported(settings, cache(lambda: _find_referenced_names(settings)))


def _find_knob(name: str) -> Knob | None:
    """Return the knob for `name`, ignoring families such as *_LIMIT, which also match users' macros."""
    knob = knob_table.find_knob(name)
    return None if knob is None or knob.name.startswith("*") else knob


def _check_value(settings: Settings, name: str, knob: Knob) -> None:
    if _is_expanded_later(knob):
        return
    text = settings.get_text(name)
    if knob.type in ("integer", "real", "boolean"):
        getattr(settings, f"get_{knob.type}")(name)
    elif (
        knob.type == "path"
        and not os.path.exists(text)
        and (syntax_hint := _describe_syntax_mistake(name, settings.get_raw(name) or ""))
    ):
        raise settings.make_error(name, syntax_hint)
    elif knob.type == "expression" and text.strip():
        try:
            compile_text(text)
        except ExpressionError as error:
            raise settings.make_error(name, f"{name} is not a valid expression: {error}") from None
        if calls_user_map(text) and not knob.name.startswith("SUBMIT_REQUIREMENT_"):
            raise settings.make_error(
                name, f"{name} calls userMap(), which has its maps only in transforms and submit requirements"
            )


def calls_user_map(text: str) -> bool:
    return re.search(r"(?i)\busermap\s*\(", text) is not None


def _describe_syntax_mistake(name: str, text: str, check_quotes: bool = True) -> str:
    """Return a hint if `text` has an inline comment or quotes, which become part of the value, or ""."""
    if re.search(r"\s#", text):
        return f"the # and what follows it are part of {name}: a comment needs a line of its own"
    if check_quotes and text.startswith(('"', "'")):
        return f"the quotes are part of {name}: leave them out"
    return ""


def _is_expanded_later(knob: Knob) -> bool:
    """Return whether `knob` is a transform or submit template, which is expanded for each job."""
    return knob.type == "text" and "*" in knob.name


def collect_findings(settings: Settings) -> list[Finding]:
    """Return all errors, warnings and notes about the daemon's configuration, in file order."""
    configuration = settings.configuration
    views = [settings, *map(settings.as_subsystem, _COMMAND_ROLES)]
    results = [Finding.from_error(error) for view in views for error in find_errors(view)]
    results += [Finding("warning", line.file, line.line, line.text) for line in configuration.warnings]
    results += _find_ineffective_templates(settings)
    referenced = _find_referenced_names(settings)
    for definition in configuration.definitions.values():
        if not definition.template:
            diagnostics = _check_definition(definition, views, referenced)
            results += [Finding(level, definition.file, definition.line, text) for level, text in diagnostics]
    return sort_findings(settings, results)


def sort_findings(settings: Settings, results: Iterable[Finding]) -> list[Finding]:
    configuration = settings.configuration
    order = {file: index for index, file in enumerate([configuration.root_file, *configuration.local_files])}
    return sorted(dict.fromkeys(results), key=lambda item: (order.get(item.file, len(order)), item.line))


def _find_ineffective_templates(settings: Settings) -> Iterator[Finding]:
    """Yield a note for each `use` whose template is empty or sets no pyschedd knob."""
    template_definitions = [item for item in settings.configuration.definitions.values() if item.template]
    ineffective_locations = {item.location for item in template_definitions} - {
        item.location for item in template_definitions if knob_table.find_knob(item.name)
    }
    for use in settings.configuration.used_templates:
        if not TEMPLATES[use.text] or use.location in ineffective_locations:
            yield Finding("note", use.file, use.line, f"use {use.text} has no effect here")


def _find_referenced_names(settings: Settings) -> set[str]:
    """Return the lower-case names that the configuration refers to."""
    names = set(settings.configuration.referenced_names)
    for key, definition in settings.configuration.definitions.items():
        try:
            for macro in iter_macros(definition.raw):
                names.update(literals.split_list(macro.body.lower() if macro.function else macro.key))
            names.update(_find_indirect_references(settings, definition))
            if key.endswith(_LIST_SUFFIXES):
                names.update(word.lstrip("+").lower() for word in settings.get_list(key))
        except MacroError, ConfigError:
            continue
    return names


def _find_indirect_references(settings: Settings, definition: Definition) -> list[str]:
    """Return the names that `definition` looks up through $($(X)), which only expansion reveals."""
    keys: list[str] = []

    def lookup_and_record(key: str) -> str | None:
        keys.append(key)
        return settings.lookup_macro(key)

    if any(macro.is_indirect for macro in iter_macros(definition.raw)):
        Scope(lookup_and_record, settings.configuration.environ).expand(definition.raw)
    return keys


def _check_definition(
    definition: Definition, views: list[Settings], referenced: set[str]
) -> Iterator[Diagnostic]:
    prefix, _, name = definition.name.rpartition(".")
    knob = _find_knob(name)
    if knob is None or not _is_expanded_later(knob):
        for undefined in _find_undefined_names(views, definition):
            yield "warning", f"{definition.name} uses $({undefined}), which is not defined"
    if is_security_knob(definition.name):  # The access policy validates these.
        return
    if knob is None:
        if not referenced & {name.lower(), definition.name.lower()}:
            yield from _check_unknown_name(name, definition)
    elif view := next((view for view in views if view.get_definition(name) is definition), None):
        for message in (*_find_value_warnings(definition, knob), *_find_list_warnings(view, name, knob)):
            yield "warning", message
    elif prefix.lower() in DAEMON_ROLES:
        yield "note", f"{definition.name} has no effect: {prefix} would not read it, or another prefix wins"
    elif prefix:
        yield "note", f"{definition.name} has no effect here: there is no {prefix}"


def _check_unknown_name(name: str, definition: Definition) -> Iterator[Diagnostic]:
    """Yield diagnostics for a `name` that is not a pyschedd knob and is never referenced."""
    if knob_table.find_knob(name) and name.upper() not in _load_htcondor_knobs()[0]:
        return
    if not _is_htcondor_knob(name):
        if suggestion := _suggest_knob_name(name):
            yield "warning", f"{name} is not a knob; did you mean {suggestion}?"
    elif definition.file != ENVIRONMENT:  # HTCondor gives every job several such variables
        yield "note", f"{name} is a knob of HTCondor that has no effect here"


def _find_value_warnings(definition: Definition, knob: Knob) -> Iterator[str]:
    if _is_expanded_later(knob):
        return
    syntax_hint = _describe_syntax_mistake(definition.name, definition.raw, check_quotes=knob.type == "list")
    if syntax_hint and knob.type in ("text", "list"):
        yield syntax_hint


def _find_undefined_names(views: list[Settings], definition: Definition) -> list[str]:
    """Return the names without a value that `definition` refers to, itself or through an indirect macro."""
    prefix, _, name = definition.name.rpartition(".")
    settings = next((view for view in views if view.get_definition(name) is definition), None)
    settings = settings or views[0].as_subsystem(prefix)
    scope = Scope(settings.lookup_macro, settings.configuration.environ)
    try:
        scope.expand(definition.raw)
        macros = list(iter_macros(definition.raw))
    except MacroError:
        return []
    own_keys = {macro.key for macro in macros}
    is_indirect = any(macro.is_indirect for macro in macros)
    # A transform that refers to this definition supplies $(MY.Name).
    undefined = [name for name in sorted(scope.undefined) if not name.lower().startswith("my.")]
    return [name for name in undefined if is_indirect or name.lower() in own_keys]


def _find_list_warnings(settings: Settings, name: str, knob: Knob) -> Iterator[str]:
    """Yield warnings if a family member such as JOB_TRANSFORM_X and its *_NAMES list disagree."""
    if not knob.name.startswith(_LISTED_FAMILIES):
        return
    prefix, star, suffix = knob.name.partition("*")
    try:
        is_member = star and not suffix and name.upper() not in _load_htcondor_knobs()[0]
        if is_member and f"{prefix}names".lower() in knob_table.KNOBS:
            member = name[len(prefix) :]
            listed_members = [word.lower() for word in settings.get_list(f"{prefix}NAMES")]
            if not any(f"{member.lower()}_".startswith(f"{word}_") for word in listed_members):
                yield f"{name} is not used, since {prefix}NAMES does not list {member}"
        elif knob.name.endswith("_NAMES"):
            prefix = knob.name.removesuffix("NAMES")
            for member in settings.get_list(name):
                if knob_table.find_knob(prefix + member) and not settings.get_raw(prefix + member):
                    yield f"{name} lists {member}, but {prefix}{member} is not set"
    except ConfigError:
        return


def _suggest_knob_name(name: str) -> str | None:
    candidates = [knob.name for knob in knob_table.KNOBS.values()]
    for knob in (
        knob for section in knob_table.SECTIONS.values() for knob in section if knob.name.endswith("_*")
    ):
        *prefix_parts, member = name.split("_", knob.name.count("_"))
        # Compare prefixes only: a long member name would inflate the similarity.
        if _find_closest_name("_".join(prefix_parts).upper(), [knob.name.removesuffix("_*")]):
            candidates.append(knob.name.replace("*", member))
    # OUR_START is a user's macro, not a typo of START.
    return _find_closest_name(
        name.upper(), [other for other in candidates if not name.upper().endswith(f"_{other}")]
    )


def _find_closest_name(name: str, candidates: list[str]) -> str | None:
    original_names = {candidate.upper(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name, original_names, 1, _MIN_SIMILARITY)
    # A transposition lowers a short name's similarity below the threshold.
    matches = matches or [
        other for other in original_names if other[0] == name[:1] and sorted(other) == sorted(name)
    ]
    return original_names[matches[0]] if matches else None


def _is_htcondor_knob(name: str) -> bool:
    names, families = _load_htcondor_knobs()
    is_known = name.upper() in names or name.lower() in detected_macros.DETECTORS
    return is_known or families.match(name.upper()) is not None


@cache
def _load_htcondor_knobs() -> tuple[frozenset[str], re.Pattern[str]]:
    _, *names = resources.files(__package__).joinpath("htcondor_knobs.txt").read_text("ascii").splitlines()
    return frozenset(names), re.compile("|".join(fnmatch.translate(name) for name in names if "*" in name))

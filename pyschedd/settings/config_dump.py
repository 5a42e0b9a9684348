"""A configuration as plain data, for `condor_config_val` and the daemon's reply to it."""

from collections.abc import Mapping
from typing import Any

from pyschedd.classad.ad import Ad
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.common.errors import RefusedError
from pyschedd.settings import detected_macros, htcondor_defaults, knob_table, literals
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.settings import DEFAULT, Settings
from pyschedd.settings.statements import Definition

type Entry = dict[str, Any]


def describe_config(
    settings: Settings, request_fields: Mapping[str, Any], ad: Ad | None = None, now: float | None = None
) -> dict[str, Any]:
    """Return the reply to a "config" request.

    `request_fields` may have `names`; `pattern`, to add every name that contains it ("" for all); `subsystem`
    and `local_name`, to resolve prefixes as that subsystem does, or `ignore_prefixes`; and `evaluate`, to
    evaluate each value in `ad` at the time `now`.

    The reply has `sources`, in read order, and `entries`: for each name None, or a map of `name` (as defined,
    with any prefix), `raw`, `value`, `default`, `file`, `line` and `template`. A value that cannot be
    expanded has `error` instead of `value`.
    """
    names = request_fields.get("names") or []
    pattern = request_fields.get("pattern")
    subsystem = request_fields.get("subsystem") or settings.subsystem
    local_name = request_fields.get("local_name") or settings.local_name
    if not isinstance(names, list | tuple) or not all(
        isinstance(text, str) for text in (*names, pattern or "", subsystem, local_name)
    ):
        raise RefusedError("invalid", "names must be a list of strings, and the other fields strings")
    ignore_prefixes = request_fields.get("ignore_prefixes")
    view = settings.as_subsystem("") if ignore_prefixes else settings.as_subsystem(subsystem, local_name)
    if pattern is not None:
        names = [*names, *(name for name in list_all_names(view) if pattern.lower() in name.lower())]
    entries = {name: _build_entry(view, name) for name in names}
    if request_fields.get("evaluate"):
        for entry in filter(None, entries.values()):
            _evaluate_entry(entry, ad, view.scope.now if now is None else now)
    configuration = settings.configuration
    return {"sources": [configuration.root_file, *configuration.local_files], "entries": entries}


def list_all_names(settings: Settings) -> list[str]:
    """Return every name that is set or has a default, sorted."""
    original_names = {key: key.upper() for key in detected_macros.DETECTORS}
    original_names |= {key: name for key, (name, _) in knob_table.PREDEFINED_MACROS.items()}
    original_names |= {key: knob.name for key, knob in knob_table.KNOBS.items()}
    original_names |= {name.lower(): name for name in settings.get_names()}
    return [original_names[key] for key in sorted(original_names)]


def _build_entry(settings: Settings, name: str) -> Entry | None:
    default = settings.get_default(name)
    if default is None and (unread := htcondor_defaults.find_default(name)):
        default = Definition(*unread, DEFAULT)
    definition = settings.get_definition(name) or default
    if definition is None:
        return None
    entry = {
        "name": definition.name,
        "raw": definition.raw,
        "default": default.raw if default and default.file == DEFAULT else None,
        "file": definition.file,
        "line": definition.last_line,
        "template": definition.template,
    }
    try:
        return entry | {"value": settings.get_text(name) or settings.scope.get_value(name)}
    except (ConfigError, MacroError) as error:
        return entry | {"error": str(error)}


def _evaluate_entry(entry: Entry, ad: Ad | None, now: float) -> None:
    value = literals.evaluate_text(entry.get("value", ""), now, ad)
    if value is not None:
        entry["value"] = format_expression(value, NEW_SYNTAX)

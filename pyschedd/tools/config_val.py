"""condor_config_val: the values of knobs, and where they were set."""

import os
import re
import sys
from collections.abc import Iterable
from typing import Any

from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.settings.config_dump import Entry, describe_config
from pyschedd.settings.errors import ConditionError, ConfigError
from pyschedd.settings.loader import load
from pyschedd.settings.settings import DEFAULT, DETECTED, ENVIRONMENT, Settings
from pyschedd.settings.statements import Definition
from pyschedd.settings.template_texts import TEMPLATES
from pyschedd.settings.templates import find_template_labels
from pyschedd.tools import config_edit, version
from pyschedd.tools.connection import connect_to_schedd

_DAEMONS = ("schedd", "startd", "negotiator", "collector", "master")
_USAGE_UNSUPPORTED_REASON = "`pyschedd config check` lists what has no effect"

COMMAND = Command(
    "condor_config_val [options] NAME...\n       condor_config_val use CATEGORY[:TEMPLATE]",
    "Print the values of configuration knobs.",
    [
        Option("v|erbose", help="Also print where each was set, and its text before expansion"),
        Option("raw", help="Print values without expanding their macros"),
        Option("def|ault", help="Print what the values would be if nothing set them"),
        Option("d|ump", help="Print all knobs, or those that match the regular expressions given"),
        Option("ex|panded", help="With -dump, expand the macros"),
        Option("sum|mary", help="Print all that differs from the defaults, file by file"),
        Option("co|nfig", help="List the files that were read"),
        Option("mac|ro", help="Expand the arguments as if they were values"),
        Option("sub|system", "NAME", "Read the configuration as that subsystem does"),
        Option("lo|cal-name", "NAME", "Read it as a daemon with that local name does"),
        Option("root|-config", "FILE", "Read that file in place of CONDOR_CONFIG"),
        Option(
            "sc|hedd", help="Query the running daemon; so do -startd, -negotiator, -collector and -master"
        ),
        Option("st|artd"),
        Option("neg|otiator"),
        Option("col|lector"),
        Option("ma|ster"),
        Option("ev|aluate", help="Have the daemon evaluate the values as ClassAd expressions"),
        Option("n|ame", "NAME", "Query the daemon of that name"),
        Option("p|ool", "HOST[:PORT]", "Look for it in that pool"),
        Option("a|ddress", "ADDRESS", "Query the daemon at that address"),
        Option("o|wner"),
        Option("tr|ace", help="Also print the earlier definitions that were replaced, and their locations"),
        Option("t|ilde"),
        Option("mi|xedcase"),
        Option("de|bug"),
        Option("ver|sion"),
        Option("se|t", help="Define each 'NAME = VALUE' persistently in the daemon, from its next reconfig"),
        Option("rse|t", help="Like -set, but until the daemon restarts"),
        Option("uns|et", help="Undo -set for each NAME"),
        Option("runse|t", help="Undo -rset for each NAME"),
        *(
            Option(name, unsupported_reason=_USAGE_UNSUPPORTED_REASON)
            for name in ("us|ed", "unus|ed", "stat|s")
        ),
        Option("wri|teconfig", "FILE", "Write the definitions to FILE; with :upgrade, omit the defaults"),
        Option("inf|o", unsupported_reason="docs/reference/knobs.md describes each knob"),
    ],
    examples="condor_config_val -verbose START\ncondor_config_val -dump '^JOB_TRANSFORM'\n"
    "condor_config_val -schedd MAX_JOBS_RUNNING",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    options = {option.name: "".join(option.values) for option in parsed_options if option.name}
    names = get_option_values(parsed_options)
    if "version" in options:
        return version.main([])
    if "pool" in options and "name" not in options:
        raise UsageError("you must specify -name with -pool")
    if not names and not options.keys() & {"dump", "summary", "config", "owner", "tilde", "writeconfig"}:
        raise UsageError("name a knob, or give -dump, -summary or -config")
    daemon = next((name for name in reversed(options) if name in _DAEMONS), "")
    if edit_options := [name for name in options if name in ("set", "unset", "rset", "runset")]:
        if len(edit_options) > 1:
            raise UsageError(f"-{edit_options[0]} cannot be combined with -{edit_options[1]}")
        client = connect_to_schedd(parsed_options)
        return config_edit.edit_knobs(client, daemon or "master", edit_options[0], names)
    if daemon or "name" in options or "address" in options:
        if options.keys() & {"trace", "writeconfig"}:
            raise UsageError("-trace and -writeconfig read the files, and cannot query a daemon")
        return _RemoteConfigPrinter(options, parsed_options, daemon or "master").run(names)
    settings = _load_settings(options)
    if settings is None:
        return 1
    for option in parsed_options:
        if option.name == "writeconfig":
            config_edit.write_config(settings, option.value, option.modifiers)
    if "trace" in options:
        _print_trace(settings, names, are_patterns="dump" in options)
    return _LocalConfigPrinter(options, settings).run(names)


def _print_trace(settings: Settings, names: list[str], are_patterns: bool) -> None:
    """Print each definition of `names` that a later one replaced, in the order of replacement."""
    patterns = names if are_patterns else [f"^{re.escape(name)}$" for name in names]
    traced_names = {name for pattern in patterns for name in _filter_names(settings.get_names(), pattern)}
    previous_by_name: dict[str, Definition] = {}
    for definition in settings.configuration.history:
        if definition.name in traced_names and (previous := previous_by_name.get(definition.name)):
            location = {"file": previous.file, "line": previous.last_line, "template": previous.template}
            print(f" # trace: {previous.name}\n  # was: {previous.raw}")
            print(f"  # set at: {_format_location(location)}")
        previous_by_name[definition.name] = definition


def _load_settings(options: dict[str, str]) -> Settings | None:
    environ = dict(os.environ)
    if "root-config" in options:
        environ["CONDOR_CONFIG"] = options["root-config"]
    try:
        settings = load(
            environ, options.get("subsystem", "TOOL"), options.get("local-name", ""), single_role=True
        )
    except ConfigError as error:
        if not error.line:
            raise
        source_type = (
            "global config source" if error.file == environ.get("CONDOR_CONFIG") else "config source"
        )
        heading = f"Configuration Error Line {error.line} while reading {source_type} {error.file}"
        if isinstance(error, ConditionError):
            _print_stderr(f"{heading}\n{error.reason}")
        else:
            _print_stderr(f'Config source Error "{error.file}", Line {error.line}: {error.reason}\n{heading}')
        return None
    for warning in settings.configuration.warnings:
        _print_stderr(f'Config source Warning "{warning.file}", Line {warning.line}: {warning.text}')
    return settings


class _ConfigPrinter:
    """Base class that prints configuration values, from local files or from the daemon."""

    def __init__(self, options: dict[str, str]) -> None:
        self.options = options
        self.verbose = "verbose" in options

    def query_config(self, **fields: object) -> dict[str, Any]:
        raise NotImplementedError

    def format_heading(self, for_summary: bool) -> str:
        raise NotImplementedError

    def print_value(self, name: str, entry: Entry | None) -> bool:
        """Print the value of knob `name`, and return whether it is defined."""
        raise NotImplementedError

    def run(self, names: list[str]) -> int:
        if "config" in self.options:
            _print_sources(self.query_config()["sources"])
        if "summary" in self.options:
            self._print_summary()
        if "dump" in self.options:
            self._print_dump(names)
            return 0
        entries = self.query_config(names=names)["entries"] if names else {}
        are_defined = [self.print_value(name, entries[name]) for name in names]
        return 0 if all(are_defined) else 1

    def select_text(self, entry: Entry | None) -> str | None:
        """Return the value, raw text or default of `entry`, as the options request, or None if it is not
        defined.
        """
        if entry is None:
            return None
        if "default" in self.options:
            return entry["default"] or None
        return str(entry["raw"]) if "raw" in self.options else _get_value(entry) or None

    def _print_dump(self, patterns: list[str]) -> None:
        reply = self.query_config(pattern="")
        print(self.format_heading(for_summary=False))
        for pattern in patterns or [""]:
            if pattern:
                print(f"\n# Parameters with names that match {pattern}:")
            for name in _filter_names(reply["entries"], pattern):
                self._print_dump_entry(name, reply["entries"][name])
        if not self.verbose:
            print("# Contributing configuration file(s):")
            print("".join(f"#\t{source}\n" for source in reply["sources"] if source), end="")

    def _print_dump_entry(self, name: str, entry: Entry) -> None:
        raw: str = entry["raw"]
        value: str = entry.get("value", raw)
        is_expanded = "expanded" in self.options
        if "default" in self.options:
            print(_format_assignment(name, entry["default"] or ""))
        else:
            print(_format_assignment(name, value) if is_expanded else _format_assignment(entry["name"], raw))
        if self.verbose:
            print(f" # at: {_format_location(entry)}")
            label, other_text = ("raw", raw) if is_expanded else ("expanded", value)
            print(f" # {label}: {_indent_lines(other_text, ' #     ')}")
            if entry["default"]:
                print(f" # default: {entry['default']}")

    def _print_summary(self) -> None:
        reply = self.query_config(pattern="", ignore_prefixes=True)
        print(self.format_heading(for_summary=True))
        by_source: dict[str, dict[str, Entry]] = {source: {} for source in (*reply["sources"], ENVIRONMENT)}
        for entry in reply["entries"].values():
            if entry["file"] not in (DEFAULT, DETECTED) and not _is_default(entry):
                by_source.setdefault(entry["file"], {})[entry["name"]] = entry
        for source, entries in by_source.items():
            if entries:
                print(f"\n#\n# from {source}\n#")
            for entry in sorted(entries.values(), key=lambda entry: entry["line"]):
                print(_format_assignment(entry["name"], entry["raw"]))


class _LocalConfigPrinter(_ConfigPrinter):
    def __init__(self, options: dict[str, str], settings: Settings) -> None:
        super().__init__(options)
        self.settings = settings

    def query_config(self, **fields: object) -> dict[str, Any]:
        return describe_config(self.settings, fields)

    def format_heading(self, for_summary: bool) -> str:
        if for_summary:
            return f"# condor_config_val {CONDOR_VERSION}"
        return f"# Configuration from machine: {self.settings.get_text('FULL_HOSTNAME')}"

    def run(self, names: list[str]) -> int:
        if "owner" in self.options or "tilde" in self.options:
            text = self.settings.get_text("USERNAME" if "owner" in self.options else "TILDE")
            if not text:
                raise ConfigError("Specified -tilde but can't find condor's home directory")
            print(text)
        elif "macro" in self.options:
            print(*map(self.settings.scope.expand, names), sep="\n")
        elif len(names) > 1 and names[0].lower() == "use":
            _print_templates(names[1:])
        else:
            return super().run(names)
        return 0

    def print_value(self, name: str, entry: Entry | None) -> bool:
        text = self.select_text(entry)
        original_case = entry["name"] if entry else name.upper()
        if text is None:
            _print_stderr(f"Not defined: {original_case}")
        else:
            print(_format_assignment(original_case, text) if self.verbose else text)
        if self.verbose:
            print(_format_provenance(entry, with_raw="raw" not in self.options) if entry else "")
        return text is not None


class _RemoteConfigPrinter(_ConfigPrinter):
    def __init__(self, options: dict[str, str], parsed_options: list[ParsedOption], daemon: str) -> None:
        super().__init__(options)
        self.daemon = daemon
        self.client = connect_to_schedd(parsed_options)

    def query_config(self, **fields: object) -> dict[str, Any]:
        evaluate = "evaluate" in self.options
        return self.client.request("config", subsystem=self.daemon, evaluate=evaluate, **fields)

    def format_heading(self, for_summary: bool) -> str:
        identity = self.client.request("identify")
        location = f"{identity['name']} {identity['address']}"
        if for_summary:
            return f"# {self.daemon.upper()} {CONDOR_VERSION}\n#  at {location}"
        return f"# Configuration from {self.daemon} on {location}"

    def print_value(self, name: str, entry: Entry | None) -> bool:
        text = self.select_text(entry)
        if not self.options.keys() & {"verbose", "raw", "default"}:
            # HTCondor's daemons reply with this text, and the command treats it as a value.
            print("Not defined" if text is None else text)
        elif entry is None:
            _print_stderr(f"Not defined: {name.upper()}")
            return False
        elif self.verbose:
            default = f" # default: {entry['default']}\n" if entry["default"] else ""
            print(
                f"{_format_assignment(name.upper(), text or '')}\n"
                f"{_format_provenance(entry, with_raw=True)}{default}"
            )
        else:
            print(text or "")
        return True


def _print_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def _get_value(entry: Entry) -> str:
    if "error" in entry:
        raise ConfigError(entry["error"])
    return str(entry["value"])


def _is_default(entry: Entry) -> bool:
    raw, default = entry["raw"], entry["default"] or ""
    is_boolean = raw.lower() in ("true", "false")
    return entry["default"] is not None and (raw.lower() == default.lower() if is_boolean else raw == default)


def _filter_names(names: Iterable[str], pattern: str) -> list[str]:
    try:
        return list(filter(re.compile(pattern, re.IGNORECASE).search, names))
    except re.error as error:
        raise UsageError(f"'{pattern}' is not a regular expression: {error}") from None


def _indent_lines(text: str, indent: str) -> str:
    return "".join(f"\n{indent}{line}" for line in text.split("\n") if line) if "\n" in text else text


def _format_assignment(name: str, text: str) -> str:
    return f"{name} @=end{_indent_lines(text, '   ')}\n@end" if "\n" in text else f"{name} = {text}"


def _format_location(entry: Entry) -> str:
    line = f", line {entry['line']}" if entry["line"] else ""
    template = f", use {entry['template']}" if entry["template"] else ""
    return f"{entry['file']}{line}{template}"


def _format_provenance(entry: Entry, with_raw: bool) -> str:
    raw = _indent_lines(f"{entry['name']} = {entry['raw']}", " #   ")
    return f" # at: {_format_location(entry)}\n" + (f" # raw: {raw}\n" if with_raw else "")


def _print_sources(sources: list[str]) -> None:
    """Print the configuration sources. Only the names go to standard output, so that they can be piped."""
    root, *others = sources
    _print_stderr("Configuration source:")
    print(f"\t{root}", flush=True)
    if others:
        _print_stderr(f"Local configuration source{'s' * (len(others) > 1)}:")
        print(*(f"\t{source}" for source in others), sep="\n", flush=True)
        _print_stderr("")


def _print_templates(arguments: list[str]) -> None:
    for argument in (argument for argument in arguments if argument.lower() != "use"):
        category, _, name = argument.partition(":")
        template_labels = find_template_labels(category, name)
        if not template_labels:
            print(f"Not defined: use {argument.upper()}")
        elif name:
            lines = (TEMPLATES[template_labels[0]] or "# no effect here").split("\n")
            print(f"use {template_labels[0]} is", *lines, sep="\n\t")
        else:
            print(
                f"use {category.upper()} accepts",
                *(label.partition(":")[2] for label in template_labels),
                sep="\n  ",
            )

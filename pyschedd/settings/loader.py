"""Loads a configuration from its sources, in HTCondor's order. Later definitions override earlier ones."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from pyschedd.common.pool_paths import CONFIG_NAME, get_default_directory
from pyschedd.settings import sources
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.knobs.pool import EXCLUDED_FILES
from pyschedd.settings.macro_syntax import is_name
from pyschedd.settings.macros import Scope
from pyschedd.settings.settings import ENVIRONMENT, Configuration, Settings
from pyschedd.settings.statements import Definition, Line, Reader, split_statement
from pyschedd.settings.templates import expand_templates

__all__ = ["ConfigError", "Settings", "apply_text", "from_text", "load"]

_VARIABLE_PREFIX = "_condor_"
_EXCLUDED_SUFFIXES = (".pl", ".py", ".sh", "~", ".rpmsave", ".rpmnew", ".dpkg-old", ".dpkg-dist", ".cfsaved")


def load(
    environ: Mapping[str, str], subsystem: str = "TOOL", local_name: str = "", *, single_role: bool = False
) -> Settings:
    """Load the configuration that CONDOR_CONFIG in `environ` names, or else the default personal pool's."""
    root = environ.get("CONDOR_CONFIG", "")
    only_environment = root.upper() == "ONLY_ENV"
    directory = get_default_directory(environ)
    if only_environment or root == os.devnull:
        root = ""
    elif not root:
        root = os.path.join(directory, CONFIG_NAME)
        root = root if os.path.lexists(root) else ""
    elif not root.endswith("|"):
        directory = os.path.dirname(os.path.abspath(root))
    loader = _Loader(
        Settings(Configuration(environ, directory), subsystem, local_name, single_role=single_role)
    )
    if root:
        loader.read_root(root)
    if not only_environment:
        loader.read_local_sources()
        loader.read_user_file()
    loader.read_environment()
    loader.use_automatic_templates()
    return loader.settings


def from_text(text: str, subsystem: str = "SCHEDD") -> Settings:
    """Load the defaults and `text`, whose file name is "<text>", in an empty environment."""
    loader = _Loader(Settings(Configuration({}, os.getcwd()), subsystem))
    loader.apply_statements(loader.reader.read_text(text, "<text>"))
    loader.read_local_sources()
    loader.use_automatic_templates()
    return loader.settings


def apply_text(settings: Settings, text: str, file: str) -> None:
    """Add the statements of `text`, whose file name is `file`, to the loaded `settings`."""
    configuration = settings.configuration
    warnings, local_files = configuration.warnings, configuration.local_files
    loader = _Loader(settings)
    configuration.warnings, configuration.local_files = warnings, local_files
    loader.apply_statements(loader.reader.read_text(text, file))


class _Loader:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.configuration = settings.configuration
        roles = {"": settings.subsystem, settings.local_name.lower(): settings.subsystem}
        roles |= {role: role for role in settings.roles}
        self.reader = Reader(
            Scope(self._lookup_and_record, self.configuration.environ, now=settings.scope.now),
            templates=self._expand_templates,
            subsystem_scopes={
                prefix: settings.as_subsystem(role, settings.local_name).scope
                for prefix, role in roles.items()
            },
        )
        self.configuration.warnings = self.reader.warnings
        self.configuration.local_files = self.reader.included

    def _lookup_and_record(self, key: str) -> str | None:
        self.configuration.referenced_names.add(key)
        return self.settings.lookup_macro(key)

    def apply_statements(self, statements: Iterable[Definition | Line]) -> None:
        for statement in statements:
            if isinstance(statement, Definition):
                self.settings.add_definition(statement)
            elif not statement.text.startswith("["):  # a heading, as in an .ini file
                self.settings.add_definition(self._parse_legacy_assignment(statement))

    def _parse_legacy_assignment(self, line: Line) -> Definition:
        """Parse `line` leniently, as HTCondor does: accept `NAME : value`, and ignore words before
        the `=`.
        """
        name, ignored_words, operator, value = split_statement(line.text)
        if not operator or (ignored_words and operator == ":"):
            raise ConfigError(f"expected NAME = value, not '{line.text[:200]}'", line.file, line.line)
        if ignored_words:
            self._add_warning(
                line, f"this sets {name}, and '{ignored_words}' is ignored: a name has no spaces"
            )
        elif name.lower() != "runbenchmarks":
            self._add_warning(line, f"obsolete use of ':' for parameter assignment at {name} : {value}")
        try:
            return self.reader.build_definition(name, value, line, operator)
        except MacroError as error:
            raise ConfigError(str(error), line.file, line.line) from None

    def _add_warning(self, line: Line, text: str) -> None:
        self.configuration.warnings.append(Line(text, line.file, line.line, line.last_line))

    def read_root(self, source: str) -> None:
        self.configuration.root_file = source
        try:
            text = self._read_source_text(source)
        except MacroError as error:
            raise ConfigError(f"CONDOR_CONFIG: {error}") from None
        self.apply_statements(self.reader.read_text(text, source))

    def read_local_sources(self) -> None:
        directories = self.settings.get_text("LOCAL_CONFIG_DIR")
        self._read_directories()
        self._read_local_files()
        if self.settings.get_text("LOCAL_CONFIG_DIR") != directories:
            self._read_directories()

    def read_user_file(self) -> None:
        name = self.settings.get_text("USER_CONFIG_FILE")
        home = self.configuration.environ.get("HOME")
        if name and home and os.geteuid() != 0:
            path = os.path.join(home, ".condor", name)
            if os.path.isfile(path):
                self.configuration.local_files.append(path)
                self.apply_statements(self.reader.read_file(path))

    def read_environment(self) -> None:
        line = Line("", ENVIRONMENT, 0, 0)
        environ = self.configuration.environ
        for variable in environ:
            name = variable[len(_VARIABLE_PREFIX) :]
            if variable.lower().startswith(_VARIABLE_PREFIX) and is_name(name):
                try:
                    self.settings.add_definition(
                        self.reader.build_definition(name, environ[variable].strip(), line)
                    )
                except MacroError as error:
                    raise ConfigError(f"{variable}: {error}", ENVIRONMENT) from None

    def use_automatic_templates(self) -> None:
        for key in sorted(key for key in self.configuration.definitions if key.startswith("auto_use_")):
            knob = self.configuration.definitions[key]
            category, _, name = knob.name[len("auto_use_") :].partition("_")
            text = f"if $({key})\nuse {category} : {name}\nendif"
            self.apply_statements(
                self.reader.read_definition(Definition(knob.name, text, knob.file, knob.line))
            )

    def _read_source_text(self, source: str) -> str:
        if not source.endswith("|"):
            return sources.read_text_file(source)
        text, status = sources.run_command(source.rstrip("| "), self.configuration.environ)
        if status:
            raise MacroError(f"command '{source}' exited with status {status}")
        return text

    def _read_local_source(self, source: str, knob: str) -> None:
        try:
            text = self._read_source_text(source)
        except MacroError as error:
            if isinstance(error.__cause__, OSError) and not self.settings.get_boolean(
                "REQUIRE_LOCAL_CONFIG_FILE"
            ):
                return
            raise self.settings.make_error(knob, f"{knob}: {error}") from None
        self.configuration.local_files.append(source)
        self.apply_statements(self.reader.read_text(text, source))

    def _read_local_files(self) -> None:
        """Read each LOCAL_CONFIG_FILE once. A file may change the list."""
        visited: set[str] = set()
        while True:
            list_value = self.settings.get_text("LOCAL_CONFIG_FILE").strip()
            names = [list_value] if list_value.endswith("|") else self.settings.get_list("LOCAL_CONFIG_FILE")
            source = next((name for name in names if name not in visited), None)
            if source is None:
                return
            visited.add(source)
            self._read_local_source(source, "LOCAL_CONFIG_FILE")

    def _read_directories(self) -> None:
        for directory in self.settings.get_list("LOCAL_CONFIG_DIR"):
            try:
                names = sorted(entry.name for entry in os.scandir(directory) if entry.is_file())
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError as error:
                reason = f"LOCAL_CONFIG_DIR: can't list {directory}: {error.strerror}"
                raise self.settings.make_error("LOCAL_CONFIG_DIR", reason) from None
            for name in self._filter_excluded(names):
                self._read_local_source(os.path.join(directory, name), "LOCAL_CONFIG_DIR")

    def _filter_excluded(self, names: list[str]) -> list[str]:
        knob = "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"
        pattern = self.settings.get_text(knob)
        if pattern == EXCLUDED_FILES:  # avoids importing re in every command
            return [
                name
                for name in names
                if not name.startswith((".", "#")) and not name.endswith(_EXCLUDED_SUFFIXES)
            ]
        try:
            return [name for name in names if not (pattern and re.search(pattern, name))]
        except re.error as error:
            raise self.settings.make_error(knob, f"{knob} is not a regular expression: {error}") from None

    def _expand_templates(self, category: str, names: str, line: Line) -> Iterator[tuple[str, str]]:
        for label, text in expand_templates(category, names):
            self.configuration.used_templates.append(Line(label, line.file, line.line, line.last_line))
            yield label, text

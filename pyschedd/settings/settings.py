"""A loaded configuration, and the typed values in it."""

import time
from collections.abc import Callable, Mapping

from pyschedd.common.errors import PyscheddError
from pyschedd.settings import detected_macros, htcondor_defaults, knob_table, literals
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.macros import Scope
from pyschedd.settings.sources import Line
from pyschedd.settings.statements import Definition

type Origin = tuple[str, str, str]

DEFAULT = "<Default>"
DETECTED = "<Detected>"
ENVIRONMENT = "<Environment>"
# The daemon implements all of these subsystems. If several prefixes define a name, the first wins.
DAEMON_ROLES = ("schedd", "startd", "negotiator", "starter", "shadow")
# Only the roles that read a knob in HTCondor apply to it: STARTER.LOG must not move the daemon's log.
_SECTION_ROLES = {
    "matching": ("startd", "negotiator", "schedd"),
    "execute": ("starter", "startd", "shadow", "schedd"),
    "eventlog": ("schedd", "shadow"),
    "": DAEMON_ROLES,
}


class Configuration:
    """All definitions that were loaded, and their sources.

    `definitions` has the last one of each lower-case name, and `history` every one, in order.
    `used_templates` has each `use`, and `referenced_names` the names that conditions and includes looked up.
    """

    def __init__(self, environ: Mapping[str, str], directory: str) -> None:
        self.environ = environ
        self.directory = directory
        self.definitions: dict[str, Definition] = {}
        self.history: list[Definition] = []
        self.root_file = ""
        self.local_files: list[str] = []
        self.warnings: list[Line] = []
        self.used_templates: list[Line] = []
        self.referenced_names: set[str] = set()


class Settings:
    """One subsystem's view of a configuration: for the schedd, `SCHEDD.X` overrides `X`.

    The subsystem "SCHEDD" is the entire daemon, unless `single_role` is set: it also sees `STARTD.X`,
    `NEGOTIATOR.X`, `STARTER.X` and `SHADOW.X`, for the knobs that those would read. Expanded values are
    cached, so $RANDOM_CHOICE() keeps its first result.
    """

    def __init__(
        self, configuration: Configuration, subsystem: str, local_name: str = "", *, single_role: bool = False
    ) -> None:
        self.configuration = configuration
        self.subsystem = subsystem.upper()
        self.local_name = local_name
        is_daemon = self.subsystem == "SCHEDD" and not single_role
        self.roles: tuple[str, ...] = DAEMON_ROLES if is_daemon else (subsystem.lower(),)
        self.prefixes = (local_name.lower(), *self.roles) if local_name else self.roles
        self.scope = Scope(self.lookup_macro, configuration.environ, now=time.time())
        self._text_cache: dict[str, str] = {}
        self._is_detecting = False

    def as_subsystem(self, subsystem: str, local_name: str = "") -> Settings:
        """Return a view of the same configuration for `subsystem` only."""
        return Settings(self.configuration, subsystem, local_name, single_role=True)

    def add_definition(self, definition: Definition) -> None:
        key = definition.name.lower()
        if previous := self.configuration.definitions.get(key):
            definition.name = previous.name  # As in HTCondor, the first definition's case is preserved.
        self.configuration.definitions[key] = definition
        self.configuration.history.append(definition)
        self._text_cache.clear()

    def get_names(self) -> list[str]:
        """Return the names that were set, in original case and with any prefix."""
        return [definition.name for definition in self.configuration.definitions.values()]

    def get_definition(self, name: str) -> Definition | None:
        """Return the definition that sets `name`, or None if it has only its default."""
        key = name.lower()
        definitions = self.configuration.definitions
        for prefix in self.prefixes:
            if f"{prefix}.{key}" in definitions:
                return self._find_most_specific(key)
        return definitions.get(key)

    def _find_most_specific(self, key: str) -> Definition | None:
        roles = self.roles
        if roles is DAEMON_ROLES:
            roles = _SECTION_ROLES.get(knob_table.get_section(key), ("schedd",))
        keys = [*(f"{prefix}.{key}" for prefix in (self.local_name.lower(), *roles)), key]
        return next(filter(None, map(self.configuration.definitions.get, keys)), None)

    def get_default(self, name: str) -> Definition | None:
        """Return the default definition of `name`, or None."""
        key = name.lower()
        if knob := knob_table.KNOBS.get(key):
            return Definition(knob.name, knob.default, DEFAULT)
        if key in detected_macros.DETECTORS:
            return Definition(key.upper(), self._detect_value(key), DETECTED)
        if key in knob_table.PREDEFINED_MACROS:
            return Definition(*knob_table.PREDEFINED_MACROS[key], DEFAULT)
        knob = knob_table.find_knob(key)
        return Definition(name, knob.default, DEFAULT) if knob and knob.default else None

    def _detect_value(self, key: str) -> str:
        """Compute the detected macro `key`.

        It may depend on knobs that refer to it: NETWORK_HOSTNAME = $(HOSTNAME).example.org.
        """
        configuration = self.configuration
        if self._is_detecting:
            configuration = Configuration(configuration.environ, configuration.directory)
        view = Settings(
            configuration, self.subsystem, self.local_name, single_role=self.roles is not DAEMON_ROLES
        )
        view._is_detecting = True
        return detected_macros.DETECTORS[key](view)

    def get_raw(self, name: str) -> str | None:
        definition = self.get_definition(name) or self.get_default(name)
        return definition.raw if definition else None

    def lookup_macro(self, name: str) -> str | None:
        """Return the raw value of `$(name)`. Unlike `raw`, this has the defaults of unread knobs."""
        raw = self.get_raw(name)
        if raw is None and (default := htcondor_defaults.find_default(name)):
            return default[1]
        return raw

    def get_origin(self, name: str) -> Origin:
        definition = self.get_definition(name)
        return ("knob", definition.location, name.upper()) if definition else ("default", "", name.upper())

    def make_error(self, name: str, reason: str) -> ConfigError:
        """Return a ConfigError with `reason`, at the location where `name` was set."""
        definition = self.get_definition(name)
        return ConfigError(reason, definition.file, definition.line) if definition else ConfigError(reason)

    def get_text(self, name: str) -> str:
        """Return the expanded value of `name`, or "" if it is undefined or empty."""
        text = self._text_cache.get(name)
        if text is None:
            try:
                text = self._text_cache[name] = self.scope.get_value(name) if self.get_raw(name) else ""
            except MacroError as error:
                raise self.make_error(name, f"{name}: {error}") from None
        return text

    def get_list(self, name: str) -> list[str]:
        return literals.split_list(self.get_text(name))

    def get_integer(self, name: str) -> int:
        return self._get_typed(name, literals.to_integer, "an integer")

    def get_real(self, name: str) -> float:
        return self._get_typed(name, literals.to_real, "a number")

    def get_boolean(self, name: str) -> bool:
        return self._get_typed(name, literals.to_boolean, "True or False")

    def get_parsed[T](self, name: str, parse: Callable[[str], T]) -> T | None:
        """Return `parse` of the value of `name`, or None if it is empty. Errors get the knob's location."""
        text = self.get_text(name)
        try:
            return parse(text) if text else None
        except PyscheddError as error:
            raise self.make_error(name, f"{name}: {error}") from None

    def _get_typed[T](self, name: str, convert: Callable[[str, float], T | None], expected: str) -> T:
        """Return the value of `name` through `convert`.

        As in HTCondor, an empty knob has its default, or zero.
        """
        text = self.get_text(name).strip()
        if not text and (default := self.get_default(name)):
            text = self.scope.expand(default.raw)
        value = convert(text or "0", self.scope.now)
        if value is None:
            hint = " (a comment needs a line of its own)" if "#" in text else ""
            raise self.make_error(name, f"{name} must be {expected}, not '{text}'{hint}")
        return value

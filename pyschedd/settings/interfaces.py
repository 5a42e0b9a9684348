"""What macro functions and detectors may use of the objects that call them. For annotations only."""

from collections.abc import Mapping
from typing import Protocol

from pyschedd.classad.ad import Ad


class Environment(Protocol):
    """The environment variables of a configuration or description, and the base of its relative paths."""

    environ: Mapping[str, str]
    directory: str


class EvaluationEnvironment(Environment, Protocol):
    ad: Ad | None
    now: float


class Expander(Protocol):
    """An expansion in progress: see `macros.Expansion`."""

    @property
    def scope(self) -> EvaluationEnvironment: ...
    def expand_text(self, text: str) -> str: ...
    def expand_name(self, name: str) -> str | None: ...
    def get_random_below(self, limit: int) -> int: ...


class KnobReader(Protocol):
    """One subsystem's view of a configuration: see `settings.Settings`."""

    subsystem: str
    local_name: str
    roles: tuple[str, ...]

    @property
    def configuration(self) -> Environment: ...
    def get_text(self, name: str, /) -> str: ...
    def get_boolean(self, name: str, /) -> bool: ...

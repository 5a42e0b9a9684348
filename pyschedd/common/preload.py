"""Makes a long-running process independent of the installed files, which an upgrade replaces."""

import functools
import sys
from types import LazyImportType, ModuleType


@functools.cache
def preload_modules(prefixes: tuple[str, ...] = ("pyschedd.", "pyschedd_protocol.")) -> None:
    """Resolve the lazy imports of the modules whose names have `prefixes`, and of those that this loads."""
    resolved: set[str] = set()
    while names := {name for name in list(sys.modules) if name.startswith(prefixes)} - resolved:
        for name in names:
            _resolve_lazy_imports(sys.modules[name])
        resolved |= names


def _resolve_lazy_imports(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        if type(value) is LazyImportType:
            getattr(module, name)

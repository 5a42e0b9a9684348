"""Temporarily configures this process, its children and HTCondor's bindings to use a pool."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_BINDINGS_MODULES = ("htcondor2", "htcondor")
_SITE_CONFIGS = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")


@contextmanager
def use_pool_environment(variables: Mapping[str, str]) -> Iterator[None]:
    try:
        with _override_environment(variables):
            reload_bindings()
            yield
    finally:
        reload_bindings()


def reload_bindings() -> None:
    """Reload the bindings' configuration, which they read on import.

    They exit the process if they find none.
    """
    modules = [
        sys.modules[name] for name in _BINDINGS_MODULES if hasattr(sys.modules.get(name), "reload_config")
    ]
    has_config = "CONDOR_CONFIG" in os.environ or any(
        map(os.path.isfile, map(os.path.expanduser, _SITE_CONFIGS))
    )
    with _override_environment({} if has_config else {"CONDOR_CONFIG": os.devnull}):
        for module in modules:
            module.reload_config()


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

"""The defaults of HTCondor's knobs that pyschedd does not read, but that configurations refer to."""

import os

_defaults: dict[str, tuple[str, str]] = {}


def find_default(name: str) -> tuple[str, str] | None:
    """Return the knob's name in its original case and its raw default, or None if it has none."""
    if not _defaults:
        with open(os.path.join(os.path.dirname(__file__), "htcondor_defaults.txt"), encoding="ascii") as file:
            pairs = [line.rstrip("\n").partition(" = ")[::2] for line in file if not line.startswith("#")]
        _defaults.update({knob.lower(): (knob, raw) for knob, raw in pairs})
    return _defaults.get(name.lower())

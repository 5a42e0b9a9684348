"""The table of knobs: the source of defaults, validation and the reference page."""

from pyschedd.settings.knob import Knob
from pyschedd.settings.knobs import (
    containers,
    daemon,
    dag,
    eventlog,
    execute,
    injection,
    matchmaking,
    network,
    operations,
    pool,
    queue,
    service,
    spool,
    submit,
    testing,
    tools,
)

SECTIONS = {
    "pool": pool.KNOBS,
    "daemon": daemon.KNOBS,
    "queue": queue.KNOBS,
    "submit": submit.KNOBS,
    "injection": injection.KNOBS,
    "matching": matchmaking.KNOBS,
    "execute": execute.KNOBS,
    "containers": containers.KNOBS,
    "eventlog": eventlog.KNOBS,
    "tools": tools.KNOBS,
    "network": network.KNOBS,
    "spooling": spool.KNOBS,
    "service": service.KNOBS,
    "operations": operations.KNOBS,
    "dag": dag.KNOBS,
    "testing": testing.KNOBS,
}
_ALL_KNOBS = [knob for section in SECTIONS.values() for knob in section]
# By lower-case name
KNOBS = {knob.name.lower(): knob for knob in _ALL_KNOBS if "*" not in knob.name}
PREDEFINED_MACROS = {name.lower(): (name, raw) for name, raw in pool.PREDEFINED_MACROS.items()}
# Longest first: SUBMIT_REQUIREMENT_*_REASON is tested before SUBMIT_REQUIREMENT_*.
_FAMILIES = [
    (*knob.name.lower().partition("*")[::2], knob)
    for knob in sorted(_ALL_KNOBS, key=lambda knob: -len(knob.name))
    if "*" in knob.name
]


def find_knob(name: str) -> Knob | None:
    """Return the knob that `name` matches, exactly or as a member of a family, or None."""
    key = name.lower()
    if key in KNOBS:
        return KNOBS[key]
    for prefix, suffix, knob in _FAMILIES:
        if key.startswith(prefix) and key.endswith(suffix) and len(key) > len(prefix) + len(suffix):
            return knob
    return None


def get_section(name: str) -> str:
    """Return the section that contains the knob `name`, or ""."""
    knob = find_knob(name)
    return next((section for section, knobs in SECTIONS.items() if knob in knobs), "")

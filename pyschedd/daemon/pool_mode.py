"""The knobs that select a daemon's components."""

from dataclasses import dataclass

from pyschedd.queue.flocking import FlockConfig
from pyschedd.settings.record_knobs import parse_record_knobs
from pyschedd.settings.settings import Settings


@dataclass(frozen=True, slots=True)
class PoolMode:
    is_remote: bool  # Jobs run on the machines of an HTCondor pool.
    is_flocking: bool
    is_simulated: bool
    has_manual_clock: bool
    is_test: bool


def parse_pool_mode(settings: Settings) -> PoolMode:
    """Raises ConfigError."""
    executor = _parse_choice(settings, "PYSCHEDD_EXECUTOR", "local", "pool", "simulated")
    is_simulated = executor == "simulated"
    has_manual_clock = _parse_choice(settings, "PYSCHEDD_CLOCK", "real", "manual") == "manual"
    is_test = settings.get_boolean("PYSCHEDD_TESTING") or is_simulated or has_manual_clock
    for knob in () if is_test else parse_record_knobs(settings, "PYSCHEDD_MACHINE_"):
        raise settings.make_error(knob, f"{knob} needs PYSCHEDD_TESTING or PYSCHEDD_EXECUTOR = simulated")
    for knob in () if is_simulated else parse_record_knobs(settings, "PYSCHEDD_SIMULATE_"):
        raise settings.make_error(knob, f"{knob} needs PYSCHEDD_EXECUTOR = simulated")
    if is_test and executor == "pool":
        reason = "a pool for testing cannot run its jobs on a real pool"
        raise settings.make_error("PYSCHEDD_EXECUTOR", reason)
    flock_config = FlockConfig(settings)
    if is_test and flock_config.pools:
        reason = (
            f"a pool for testing cannot run its jobs on a real pool, so {flock_config.knob} must be empty"
        )
        raise settings.make_error(flock_config.knob, reason)
    return PoolMode(executor == "pool", bool(flock_config.pools), is_simulated, has_manual_clock, is_test)


def _parse_choice(settings: Settings, knob: str, *choices: str) -> str:
    value = settings.get_text(knob).strip()
    if value.lower() not in ("", *choices):
        raise settings.make_error(knob, f"{knob} must be {' or '.join(choices)}, not '{value}'")
    return value.lower()

"""The knobs whose changes a reconfiguration cannot apply."""

from pyschedd.queue.flocking import FlockConfig
from pyschedd.settings.settings import Settings

_STARTUP_KNOBS = (
    "NETWORK_INTERFACE",
    "PYSCHEDD_CLOCK",
    "PYSCHEDD_EXECUTOR",
    "PYSCHEDD_MANY_USERS",
    "PYSCHEDD_METRICS_ADDRESS",
    "PYSCHEDD_METRICS_PORT",
    "PYSCHEDD_PORT",
    "PYSCHEDD_TESTING",
    "SPOOL",
)


class StartupKnobs:
    """The values in `settings`, with which the daemon started. Unless `can_flock`, it can use no pool."""

    def __init__(self, settings: Settings, can_flock: bool) -> None:
        self._values = {knob: settings.get_text(knob) for knob in _STARTUP_KNOBS}
        self._can_flock = can_flock

    def list_warnings(self, settings: Settings) -> list[str]:
        """Return a warning for each change in `settings` that needs a restart."""
        knobs = [knob for knob, value in self._values.items() if settings.get_text(knob) != value]
        if not self._can_flock and (flock_config := FlockConfig(settings)).pools:
            knobs.append(flock_config.knob)
        return [f"the new value of {knob} takes effect only after condor_restart" for knob in knobs]

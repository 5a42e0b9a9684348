"""The flocking knobs, and the pools in which a job may run."""

from itertools import batched

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.common.errors import RefusedError
from pyschedd.settings.literals import split_list
from pyschedd.settings.settings import Settings
from pyschedd_storage.block import Block

HOME_POOL = ""  # the name of the pool that PYSCHEDD_EXECUTOR = pool joins
# The job attributes that `find_exclusion_reason` reads
FLOCK_ATTRIBUTES = ("flockto", "interactivejob", "killsig", "removekillsig", "holdkillsig")
# A starter does not receive the reason for a stop, so it can send only one signal.
_SIGNAL_COMMANDS = {"removekillsig": "remove_kill_sig", "holdkillsig": "hold_kill_sig"}
_ALL_POOLS = "default"  # in FlockTo


def uses_remote_pool(settings: Settings) -> bool:
    """Return whether `settings` replace this machine's slots with those of a real HTCondor pool."""
    return settings.get_text("PYSCHEDD_EXECUTOR").strip().lower() == "pool"


def find_distinct_signal_command(job: Ad) -> str:
    """Return the submit command with which `job` asks for a signal other than kill_sig, or ""."""
    kill_signal = evaluate_attribute("killsig", job, now=0)
    if not isinstance(kill_signal, str | int):
        kill_signal = "SIGTERM"
    for name, command in _SIGNAL_COMMANDS.items():
        signal = evaluate_attribute(name, job, now=0)
        if isinstance(signal, str | int) and signal != kill_signal:
            return command
    return ""


class FlockConfig:
    """`pools` are the collectors to flock to, in order of preference. Raises ConfigError."""

    def __init__(self, settings: Settings) -> None:
        self.knob = (
            "FLOCK_COLLECTOR_HOSTS" if settings.get_definition("FLOCK_COLLECTOR_HOSTS") else "FLOCK_TO"
        )
        self.pools = list(dict.fromkeys(settings.get_list("FLOCK_COLLECTOR_HOSTS")))
        self.has_home_pool = uses_remote_pool(settings)
        self._is_default = settings.get_boolean("FLOCK_BY_DEFAULT")
        self._increment = _get_integer_at_least(settings, "FLOCK_INCREMENT", 1)
        self._min_level = _get_integer_at_least(settings, "MIN_FLOCK_LEVEL", 0)

    def list_levels(self) -> list[tuple[str, ...]]:
        """Return all remote pools, grouped by the step in which they are offered jobs."""
        home_pools = [HOME_POOL] if self.has_home_pool else []
        first_level = (*home_pools, *self.pools[: self._min_level])
        return [first_level, *batched(self.pools[self._min_level :], self._increment, strict=False)]

    def find_exclusion_reason(self, job: Ad, pool: str) -> str:
        """Return why `job`, which has lower-case names, may not run in `pool`, or "" if it may."""
        if pool == HOME_POOL and self.has_home_pool:
            return ""
        if pool not in self.pools:
            return f"it is not in {self.knob}"
        requested_pools = _parse_pool_names(evaluate_attribute("flockto", job, now=0))
        if not self._is_default and {_ALL_POOLS, pool.lower()}.isdisjoint(requested_pools):
            return "FLOCK_BY_DEFAULT is false, and the job's FlockTo does not name it"
        if evaluate_attribute("interactivejob", job, now=0) is True:
            return "an interactive job runs only on this machine"
        if command := find_distinct_signal_command(job):
            return f"only this machine supports a {command} other than kill_sig"
        return ""

    def list_unknown_pools(self, flock_to: object) -> list[str]:
        """Return the names in the FlockTo value `flock_to` that are not in `pools`."""
        known_names = {_ALL_POOLS, *map(str.lower, self.pools)}
        return [name for name in _parse_pool_names(flock_to) if name not in known_names]

    def check_block(self, block: Block) -> None:
        """Raise RefusedError if the FlockTo of a job in `block` names a pool that is not in `pools`."""
        for cell in block.get_column("flockto").get_values() if block.has_attribute("flockto") else ():
            if unknown_pools := self.list_unknown_pools(cell):
                raise RefusedError(
                    "invalid",
                    f"FlockTo names {unknown_pools[0]}, but a job may flock only to the pools "
                    f"in this schedd's {self.knob}: {', '.join(self.pools) or 'there are none'}",
                )


def _parse_pool_names(flock_to: object) -> list[str]:
    return split_list(flock_to.lower()) if isinstance(flock_to, str) else []


def _get_integer_at_least(settings: Settings, knob: str, min_value: int) -> int:
    if (value := settings.get_integer(knob)) < min_value:
        raise settings.make_error(knob, f"{knob} must be at least {min_value}, not {value}")
    return value

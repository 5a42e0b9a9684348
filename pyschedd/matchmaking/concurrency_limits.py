"""Concurrency limits: pool-wide counts of resources, such as licences, that belong to no slot."""

import math

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.matchmaking.config_expressions import find_knob_suffixes
from pyschedd.settings.literals import parse_real_literal, split_list, to_real
from pyschedd.settings.settings import Settings

LIMITS_EXPRESSION = "concurrencylimitsexpr"

LimitRequest = tuple[str, float]  # a limit's name, and the amount that a job needs
LimitUsage = tuple[LimitRequest, ...]


def parse_limit_usage(text: object) -> LimitUsage:
    """Parse a `ConcurrencyLimits` value such as "database:2, matlab".

    As in HTCondor, an invalid amount is 1.
    """
    limit_usage: dict[str, float] = {}
    for word in split_list(text.lower()) if isinstance(text, str) else ():
        name, _, number = word.partition(":")
        amount = parse_real_literal(number) or 1
        limit_usage[name] = limit_usage.get(name, 0) + (amount if 0 < amount < math.inf else 1)
    return tuple(limit_usage.items())


def evaluate_limit_usage(job: Ad, slot: Ad | None, now: float) -> LimitUsage:
    name = LIMITS_EXPRESSION if job.get(LIMITS_EXPRESSION) is not None else "concurrencylimits"
    return parse_limit_usage(evaluate_attribute(name, job, slot, now=now))


class ConcurrencyLimits:
    def __init__(self, settings: Settings) -> None:
        self._default = settings.get_real("CONCURRENCY_LIMIT_DEFAULT")
        sets = find_knob_suffixes(settings, r"CONCURRENCY_LIMIT_DEFAULT_(\w+)")
        self._set_defaults = {
            name.lower(): settings.get_real(f"CONCURRENCY_LIMIT_DEFAULT_{name}") for name in sets
        }
        self._settings = settings
        self._used: dict[str, float] = {}

    def get_limit(self, name: str) -> float:
        # Other knobs end in _LIMIT too, so none is validated in advance. A non-numeric value is a limit of 0.
        if text := self._settings.get_text(f"{name}_LIMIT").strip():
            return to_real(text, 0) or 0
        return self._set_defaults.get(name.rpartition(".")[0], self._default)

    def has_capacity(self, name: str, amount: float) -> bool:
        return round(self._used.get(name, 0) + amount, 9) <= self.get_limit(name)

    def find_exceeded_limit(self, limit_usage: LimitUsage) -> LimitRequest | None:
        return next((request for request in limit_usage if not self.has_capacity(*request)), None)

    def find_blocking_reason(self, limit_usage: LimitUsage) -> str | None:
        if not (request := self.find_exceeded_limit(limit_usage)):
            return None
        name, amount = request
        used, limit = self._used.get(name, 0), self.get_limit(name)
        return f"concurrency limit {name}: {used:g} of {limit:g} in use, and the job needs {amount:g}"

    def update_usage(self, limit_usage: LimitUsage, sign: int) -> None:
        for name, amount in limit_usage:
            if used := round(self._used.pop(name, 0) + sign * amount, 9):
                self._used[name] = used

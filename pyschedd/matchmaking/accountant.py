"""Fair share: each submitter's usage, and the order in which submitters are served.

A submitter's real priority decays toward the number of cores that it is using, halving the difference in each
half-life, and never falls below 0.5. Multiplied by the priority factor, it gives the effective priority.
Cores are shared in inverse proportion to the effective priority.
"""

import math
from dataclasses import dataclass
from typing import Any

from pyschedd.classad.ad import Ad
from pyschedd.common.errors import PyscheddError
from pyschedd.matchmaking.config_expressions import find_knob_suffixes
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

BEST_PRIORITY = 0.5
SUBMITTER_ATTRIBUTES = ("user", "owner", "accountinggroup", "niceuser")

_NO_GROUP = "<none>"
_STORED_FIELDS = (
    "priority",
    "factor",
    "ceiling",
    "floor",
    "seconds",
    "weighted_seconds",
    "began",
    "last_used",
    "as_of",
)
# condor_userprio change -> the Account field, and its minimum value
_SETTABLE_FIELDS = {
    "factor": ("factor", 1),
    "priority": ("priority", 0),
    "ceiling": ("ceiling", -1),
    "floor": ("floor", 0),
    "usage": ("weighted_seconds", 0),
    "begin": ("began", 0),
    "last": ("last_used", 0),
}


class AccountError(PyscheddError):
    """An invalid change to a user's accounting record."""


@dataclass(slots=True, eq=False)
class Account:
    """One submitter's usage. The field names in `_STORED_FIELDS` are keys of the stored `usage` record."""

    name: str
    as_of: float
    priority: float = BEST_PRIORITY
    factor: float | None = None  # None: the default
    ceiling: float = -1
    floor: float = 0
    seconds: float = 0
    weighted_seconds: float = 0
    began: float = 0
    last_used: float = 0
    slots: int = 0
    weight: float = 0


class FairShareConfig:
    """The fair share configuration."""

    def __init__(self, settings: Settings) -> None:
        for group in find_knob_suffixes(
            settings, r"GROUP_QUOTA_(?!ROUND_ROBIN_RATE|MAX_ALLOCATION_ROUNDS)([\w.]+)"
        ):
            knob = f"GROUP_QUOTA_{group}"
            suggestion = (
                "weigh groups with GROUP_PRIO_FACTOR_<group>, or cap users with condor_userprio -setceiling"
            )
            raise settings.make_error(knob, f"{knob}: group quotas are not supported; {suggestion}")
        self.half_life = _get_positive_knob(settings, "PRIORITY_HALFLIFE")
        self.default_factor = _get_positive_knob(settings, "DEFAULT_PRIO_FACTOR")
        self.domain = settings.get_text("UID_DOMAIN")
        self.nice_group = settings.get_text("NICE_USER_ACCOUNTING_GROUP_NAME")
        groups = find_knob_suffixes(settings, r"GROUP_PRIO_FACTOR_([\w.]+)")
        self.group_factors = {
            name.lower(): _get_positive_knob(settings, f"GROUP_PRIO_FACTOR_{name}") for name in groups
        }
        self.group_factors[self.nice_group.lower()] = _get_positive_knob(settings, "NICE_USER_PRIO_FACTOR")

    def get_submitter(self, job: Ad) -> str:
        """Return the name of the submitter that is charged for `job`."""
        user, owner, group, is_nice = map(job.get, SUBMITTER_ATTRIBUTES)
        if type(group) is str and group:
            return f"{group}@{self.domain}"
        name = user if type(user) is str else f"{owner!s}@{self.domain}"
        return f"{self.nice_group}.{name}" if is_nice is True else name

    def get_priority_factor(self, account: Account) -> float:
        if account.factor is not None:
            return account.factor
        group = account.name.partition("@")[0].lower()
        while group and group not in self.group_factors:
            group = group.rpartition(".")[0]
        return self.group_factors.get(group, self.default_factor)


def _get_positive_knob(settings: Settings, knob: str) -> float:
    number = settings.get_real(knob)
    if not 0 < number < math.inf:
        raise settings.make_error(knob, f"{knob} must be more than 0, not {settings.get_text(knob)}")
    return number


class Accountant:
    def __init__(self, config: FairShareConfig, stored_usage: Any) -> None:
        self.config = config
        self._accounts = {name: Account(name, **fields) for name, fields in (stored_usage or {}).items()}

    def get_updated_account(self, name: str, now: float) -> Account:
        """Return the account `name`, updated to `now`. Create it if it does not exist."""
        account = self._accounts.get(name)
        if account is None:
            account = self._accounts[name] = Account(name, now)
        elif (elapsed := now - account.as_of) > 0:
            decay_factor = 0.5 ** (elapsed / self.config.half_life)
            account.priority = max(
                BEST_PRIORITY, account.priority * decay_factor + account.weight * (1 - decay_factor)
            )
            account.seconds += account.slots * elapsed
            account.weighted_seconds += account.weight * elapsed
            account.last_used = now if account.slots else account.last_used
        account.as_of = now
        return account

    def set_config(self, config: FairShareConfig, now: float) -> None:
        """Replace the configuration. The time up to `now` is accounted with the old half-life."""
        self.get_updated_accounts(now)
        self.config = config

    def find_account(self, name: str) -> Account | None:
        return self._accounts.get(name)

    def shift_times(self, seconds: float) -> None:
        """Keep a step of the calendar clock by `seconds` from counting as usage, or as decay."""
        for account in self._accounts.values():
            account.as_of += seconds

    def get_updated_accounts(self, now: float) -> list[Account]:
        return [self.get_updated_account(name, now) for name in sorted(self._accounts)]

    def charge_usage(self, name: str, slots: int, weight: float, now: float) -> None:
        """Add `slots` and `weight`, which may be negative, to the current usage of submitter `name`."""
        account = self.get_updated_account(name, now)
        account.slots += slots
        account.weight = account.weight + weight if account.slots else 0
        account.began = account.began or now
        account.last_used = now

    def compute_sort_key(self, name: str, now: float) -> tuple[bool, float, str]:
        """Return the key that orders submitters, lowest first.

        Adding 0.5 rounds shares to the nearest core.
        """
        account = self.get_updated_account(name, now)
        effective = account.priority * self.config.get_priority_factor(account)
        return account.weight >= account.floor, (account.weight + 0.5) * effective, name

    def serialize_usage(self, now: float) -> dict[str, dict[str, float | None]]:
        return {
            account.name: {field: getattr(account, field) for field in _STORED_FIELDS}
            for account in self.get_updated_accounts(now)
        }

    def apply_change(self, name: str, change: str, value: object, now: float) -> None:
        if change == "reset-all":
            for account in self.get_updated_accounts(now):
                self.apply_change(account.name, "reset", None, now)
        elif change == "reset":
            account = self.get_updated_account(name, now)
            account.seconds = account.weighted_seconds = 0
            account.began = now
        elif change == "delete":
            deleted_account = self._accounts.pop(name, None)
            if deleted_account and deleted_account.slots:
                self.charge_usage(name, deleted_account.slots, deleted_account.weight, now)
        elif change in _SETTABLE_FIELDS:
            field, min_value = _SETTABLE_FIELDS[change]
            if not isinstance(value, int | float) or not min_value <= value < math.inf:
                raise AccountError(
                    f"the {change} of {name} must be a number, {min_value} or more, not {value}"
                )
            setattr(
                self.get_updated_account(name, now),
                field,
                max(value, BEST_PRIORITY) if field == "priority" else value,
            )
        else:
            valid_changes = ", ".join([*_SETTABLE_FIELDS, "reset", "reset-all", "delete"])
            raise AccountError(
                f"'{change}' is not a valid change to a user's record; expected one of {valid_changes}"
            )

    def build_ads(self, now: float) -> list[dict[str, Cell]]:
        """Build the ad of the one accounting group, followed by an ad for each submitter."""
        accounts = self.get_updated_accounts(now)
        group_account = Account(
            _NO_GROUP, now, began=min((account.began for account in accounts if account.began), default=0)
        )
        for field in ("slots", "weight", "seconds", "weighted_seconds"):
            setattr(group_account, field, sum(getattr(account, field) for account in accounts))
        group_account.last_used = max((account.last_used for account in accounts), default=0)
        group_account.priority += sum(account.priority - BEST_PRIORITY for account in accounts)
        group = self._build_ad(group_account, now)
        group |= {"IsAccountingGroup": True, "SurplusPolicy": "byquota"}
        group |= dict.fromkeys(
            ("ConfigQuota", "EffectiveQuota", "SubtreeQuota", "GroupSortKey", "Requested"), 0.0
        )
        users = [
            self._build_ad(account, now) | {"Ceiling": int(account.ceiling), "Floor": int(account.floor)}
            for account in accounts
        ]
        return [group, *users]

    def _build_ad(self, account: Account, now: float) -> dict[str, Cell]:
        factor = float(self.config.get_priority_factor(account))
        return {
            "MyType": "Accounting",
            "Name": account.name,
            "AccountingGroup": _NO_GROUP,
            "IsAccountingGroup": False,
            "Priority": account.priority * factor,
            "PriorityFactor": factor,
            "ResourcesUsed": account.slots,
            "WeightedResourcesUsed": float(account.weight),
            "AccumulatedUsage": float(account.seconds),
            "WeightedAccumulatedUsage": float(account.weighted_seconds),
            "BeginUsageTime": int(account.began),
            "LastUsageTime": int(account.last_used),
            "LastUpdate": int(now),
            "LastHeardFrom": int(now),
        }

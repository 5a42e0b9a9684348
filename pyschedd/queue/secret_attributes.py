"""Attributes that may hold credentials. No query returns a secret one, and only owners see private ones."""

from functools import lru_cache

from pyschedd.settings.settings import Settings

_SECRET_NAMES = frozenset(
    {"capability", "childclaimids", "claimid", "claimidlist", "claimids", "transferkey"}
)
_SECRET_PREFIX = "_condor_priv"


def is_secret_attribute(name: str) -> bool:
    """Return whether lower-case `name` is a private attribute, or its provenance or $$() expansion."""
    name = name.rpartition(":")[2].removeprefix("match_exp_")
    return name in _SECRET_NAMES or name.startswith(_SECRET_PREFIX)


@lru_cache(maxsize=256)
def select_secret_attributes(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of the lower-case `names` that are secret. Most blocks have the same names."""
    return tuple(filter(is_secret_attribute, names))


def get_private_attributes(settings: Settings) -> list[str]:
    """Return the lower-case names of the attributes whose values are hidden from other users."""
    return ["environment", "env", *map(str.lower, settings.get_list("PYSCHEDD_PRIVATE_JOB_ATTRS"))]


def add_quoting_attributes(names: list[str]) -> list[str]:
    """Return the lower-case `names`, and those of the attributes that quote or expand their values."""
    names = [*names, "literalmacros", *(f"literalmacros_{name}" for name in names)]
    return names + [f"match_exp_{name}" for name in names]  # the copy that $$() expansion makes

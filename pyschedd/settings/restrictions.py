"""The names of HTCondor's security knobs, and the restrictions among them that pyschedd cannot enforce."""

import re
from collections.abc import Callable, Collection, Iterator
from difflib import get_close_matches

from pyschedd.settings import literals
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.settings import Settings

LEVELS = (
    "READ",
    "WRITE",
    "ADMINISTRATOR",
    "DAEMON",
    "NEGOTIATOR",
    "CONFIG",
    "ADVERTISE_SCHEDD",
    "ADVERTISE_STARTD",
    "ADVERTISE_MASTER",
)
# The HTCondor daemons whose commands the one daemon serves
SUBSYSTEMS = ("SCHEDD", "COLLECTOR", "NEGOTIATOR", "MASTER", "STARTD")

_CONTEXTS = (*LEVELS, "DEFAULT", "CLIENT")
_FEATURES = (
    "AUTHENTICATION(_METHODS)?|ENCRYPTION|INTEGRITY|NEGOTIATION|CRYPTO_METHODS|SESSION_(DURATION|LEASE)"
)
_SECURITY_KNOB = (
    f"(?i)(({'|'.join(SUBSYSTEMS)})\\.)?"
    f"((ALLOW|DENY)_({'|'.join(_CONTEXTS)})|SEC_({'|'.join(_CONTEXTS)})_({_FEATURES}))"
    f"(_({'|'.join(SUBSYSTEMS)}))?"
)
_SETTABLE_KNOB = f"(?i)(({'|'.join(SUBSYSTEMS)}|STARTD)[._])?SETTABLE_ATTRS_({'|'.join(LEVELS)})"
_MIN_SIMILARITY = 0.8


def is_security_knob(name: str) -> bool:
    """Return whether the access policy reads `name`, which may have a subsystem as prefix or suffix."""
    return any(re.fullmatch(pattern, name) for pattern in (_SECURITY_KNOB, _SETTABLE_KNOB))


def _is_not_true(settings: Settings, name: str) -> bool:
    """An expression that depends on the job may restrict, so only a constant true does not."""
    return literals.to_boolean(settings.get_text(name).strip(), settings.scope.now) is not True


def _restricts_local_jobs(settings: Settings, name: str) -> bool:
    return settings.get_boolean("PYSCHEDD_MANY_USERS") and _is_not_true(settings, name)


def _is_enabled_on_local_slots(settings: Settings, name: str) -> bool:
    """An expression that depends on the job may be true, so only a constant false disables `name`."""
    value = literals.to_boolean(settings.get_text(name).strip(), settings.scope.now)
    return settings.get_text("PYSCHEDD_EXECUTOR").strip().lower() == "local" and value is not False


def _joins_pool(settings: Settings, name: str) -> bool:
    return settings.get_text("PYSCHEDD_EXECUTOR").strip().lower() == "pool" or bool(
        settings.get_list("FLOCK_COLLECTOR_HOSTS")
    )


def _restricts_joined_pool(settings: Settings, name: str) -> bool:
    return _joins_pool(settings, name) and _is_not_true(settings, name)


def _excludes_trust_domain(settings: Settings, name: str) -> bool:
    return settings.get_boolean(name) and settings.get_text("TRUST_DOMAIN") != settings.get_text("UID_DOMAIN")


def _maps_supported_methods(settings: Settings, name: str) -> bool:
    """Lines for methods that pyschedd lacks, such as SSL, apply to no client."""
    try:
        with open(settings.get_text(name), encoding="utf-8-sig", errors="replace") as file:
            return any(re.match(r'(?i)\s*"?(FS|(ID)?TOKENS?|\*|@include)"?\s', line) for line in file)
    except OSError:
        return False


# Knob -> the subsystem that reads it, a test of whether its value restricts, and why that is not enforced
_UNSUPPORTED: dict[str, tuple[str, Callable[[Settings, str], bool], str]] = {
    "ALLOW_CLIENT": (
        "SCHEDD",
        lambda settings, name: not {"*", "*/*", "*@*", "*@*/*"} & set(settings.get_list(name)),
        "outgoing connections are not checked against a list of servers",
    ),
    "DENY_CLIENT": (
        "SCHEDD",
        lambda *_: True,
        "outgoing connections are not checked against a list of servers",
    ),
    "ALLOW_SUBMIT_FROM_KNOWN_USERS_ONLY": (
        "SCHEDD",
        Settings.get_boolean,
        "there are no user records; list the users in ALLOW_WRITE",
    ),
    "ALLOW_FORCE_RM": ("SCHEDD", _is_not_true, "whoever may remove a job may use condor_rm -forcex"),
    "ALLOW_TRANSFER_REMAP_TO_MKDIR": ("SHADOW", _is_not_true, "missing output directories are created"),
    "CERTIFICATE_MAPFILE": ("SCHEDD", _maps_supported_methods, "FS and IDTOKENS identities are not mapped"),
    "COLLECTOR_REQUIREMENTS": ("COLLECTOR", _is_not_true, "ads are not filtered; use ALLOW_ADVERTISE_SCHEDD"),
    "DENY_NEGOTIATOR": ("SCHEDD", _joins_pool, "a negotiator is admitted by its match session"),
    "ENABLE_PEEK_JOB": ("STARTER", _is_not_true, "whoever may change a job may use condor_tail"),
    "JOB_OWNER_MUST_BE_FROM_UID_DOMAIN": (
        "SCHEDD",
        _excludes_trust_domain,
        "a token for USER@$(TRUST_DOMAIN) stands for the local account USER",
    ),
    "SCHEDD_ALLOW_LATE_MATERIALIZE": ("SCHEDD", _is_not_true, "late materialization is always available"),
    "SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION": (
        "SCHEDD",
        _restricts_joined_pool,
        "the daemons of a joined pool authenticate with match sessions only",
    ),
    "STARTER_ALLOW_RUNAS_OWNER": ("STARTER", _restricts_local_jobs, "each job runs as its owner"),
    "SINGULARITY_MOUNT_HOME": (
        "STARTER",
        _is_enabled_on_local_slots,
        "a container's HOME is the scratch directory; mount other paths with SINGULARITY_BIND_EXPR",
    ),
    "SINGULARITY_ALLOWED_JOB_ENV_VARS": (
        "STARTER",
        _is_enabled_on_local_slots,
        "a job's environment never configures the container runtime",
    ),
    "USE_DEFAULT_CONTAINER": (
        "STARTER",
        _is_enabled_on_local_slots,
        "DEFAULT_CONTAINER_IMAGE is not read; use SINGULARITY_JOB and SINGULARITY_IMAGE_EXPR",
    ),
}


def find_unsupported(
    settings: Settings, get_referenced: Callable[[], Collection[str]]
) -> Iterator[ConfigError]:
    """Yield an error for each restriction in `settings` that would not be enforced.

    `get_referenced` returns the lower-case names that other values refer to, which are the site's own macros.
    """
    for definition in settings.configuration.definitions.values():
        name = definition.name.rpartition(".")[2].upper()
        reason = ""
        if name in _UNSUPPORTED:
            subsystem, restricts, cause = _UNSUPPORTED[name]
            view = settings.as_subsystem(subsystem)
            if view.get_definition(name) is definition and view.get_text(name) and restricts(view, name):
                reason = f"cannot be enforced: {cause}"
        elif definition.raw.strip() and (suggestion := _suggest_list_name(name)):
            reason = (
                "" if name.lower() in get_referenced() else f"is not enforced; did you mean {suggestion}?"
            )
        if reason:
            yield ConfigError(f"{definition.name} {reason}", definition.file, definition.line)


def _suggest_list_name(name: str) -> str:
    """Return the ALLOW or DENY knob for which `name` is an obsolete or misspelled form, or ""."""
    match = re.fullmatch("(HOST)?(ALLOW|DENY)_(.+)", name)
    if not match or (not match[1] and re.fullmatch(f"({'|'.join(_CONTEXTS)})(_.+)?", match[3])):
        return ""
    if match[1]:
        return name.removeprefix("HOST")
    levels = get_close_matches(match[3], LEVELS, 1, _MIN_SIMILARITY) or ["ADMINISTRATOR"] * (
        match[3] == "ADMIN"
    )
    return f"{match[2]}_{levels[0]}" if levels else ""

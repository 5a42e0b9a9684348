"""The access policy: which authorization levels a client has. Both front ends ask it before each request.

A client has a level if its token's scope covers the level, its connection meets the level's SEC_* knobs,
no DENY entry matches it, and an ALLOW entry of that level or of one that implies it does. Where a level has
no ALLOW list, the pool's default applies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import trio

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.network.access_lists import (
    AccessEntry,
    Host,
    parse_address,
    parse_entry,
    resolve_address,
    resolve_name,
)
from pyschedd.settings import literals
from pyschedd.settings.restrictions import LEVELS, SUBSYSTEMS
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.constants import FS, TOKEN, parse_auth_methods

MAX_SESSION_SECONDS = 86400
USER_LEVELS = frozenset({"READ", "WRITE"})
ALL_LEVELS = frozenset(LEVELS)

_ADVERTISE_LEVELS = ("ADVERTISE_SCHEDD", "ADVERTISE_STARTD", "ADVERTISE_MASTER")
_IMPLIED_BY = {
    "READ": ("WRITE", "NEGOTIATOR", "CONFIG", *_ADVERTISE_LEVELS),
    "WRITE": ("ADMINISTRATOR", "DAEMON"),
}
# The levels that a word of a token's scope covers. Any other covers only the level that it names.
_LEVELS_BY_SCOPE = {
    "WRITE": USER_LEVELS,
    "ADMINISTRATOR": USER_LEVELS | {"ADMINISTRATOR"},
    "DAEMON": USER_LEVELS | {"DAEMON", *_ADVERTISE_LEVELS},
}
# HTCondor reads only the first letter, so YES and TRUE mean REQUIRED too.
_REQUIREMENTS = (
    dict.fromkeys("RYT", "REQUIRED") | dict.fromkeys("NF", "NEVER") | {"P": "PREFERRED", "O": "OPTIONAL"}
)
_LOOPBACK = frozenset(map(parse_address, ("127.0.0.1", "::1")))


@dataclass(frozen=True, slots=True)
class Peer:
    """An authenticated client, and the properties of its connection."""

    user_names: tuple[str, ...]  # USER@DOMAIN as authenticated, then the account that it acts as
    default_levels: frozenset[str]  # those that it has where no ALLOW list is set
    max_levels: frozenset[str]  # those that an ALLOW list can give it
    is_service_account: bool  # root or the daemon's own account, which ALLOW entries for `condor` match
    host: Host | None = None  # None: this machine
    method: int | None = None  # FS or TOKEN; None on the Unix socket
    is_encrypted: bool = True  # The Unix socket counts as encrypted, since its data stays in the kernel.
    token: str = ""  # without its signature
    token_levels: frozenset[str] = frozenset()  # `max_levels` for the commands that need no account


@dataclass(frozen=True, slots=True)
class Setting[T]:
    """A value, and the knob that supplied it: "" for a default."""

    knob: str
    value: T


class LevelRules:
    """The security settings of one `level` of the subsystem that `settings` is a view for."""

    def __init__(self, settings: Settings, level: str, defined_names: set[str]) -> None:
        self._settings = settings
        self._defined_names = defined_names
        self._contexts = [level, *["DAEMON"] * (level in _ADVERTISE_LEVELS)]
        if "DAEMON" in self._contexts and settings.get_boolean("LEGACY_ALLOW_SEMANTICS"):
            self._contexts.append("WRITE")
        self._contexts.append("DEFAULT")
        self.allow: Setting[tuple[AccessEntry, ...]] = self._read_knob(
            "ALLOW_{}", partial(_parse_list, is_denial=False), ()
        )
        self.deny: Setting[tuple[AccessEntry, ...]] = self._read_knob(
            "DENY_{}", partial(_parse_list, is_denial=True), ()
        )
        parse_methods = partial(_parse_methods, is_required=level in USER_LEVELS)
        self.methods = self._read_knob("SEC_{}_AUTHENTICATION_METHODS", parse_methods, FS | TOKEN)
        self.prefers_token = self._read_knob("SEC_{}_AUTHENTICATION_METHODS", _lists_token_first, False).value
        # AES-GCM provides both, so the stricter one decides.
        encryption, integrity, *_ = (
            self._read_knob(f"SEC_{{}}_{feature}", _parse_requirement, "OPTIONAL")
            for feature in ("ENCRYPTION", "INTEGRITY", "AUTHENTICATION", "NEGOTIATION")
        )
        is_stricter = integrity.value in ("REQUIRED", "PREFERRED") and encryption.value != "REQUIRED"
        self.encryption = integrity if is_stricter else encryption
        self._read_knob("SEC_{}_CRYPTO_METHODS", _require_aes, None)
        # Sessions keep no state, so a lease cannot be renewed and bounds the whole session.
        self.session_seconds = min(
            self._read_knob(f"SEC_{{}}_SESSION_{limit}", _parse_seconds, 0).value or MAX_SESSION_SECONDS
            for limit in ("DURATION", "LEASE")
        )

    def _read_knob[T](self, template: str, parse: Callable[[str], T], default: T) -> Setting[T]:
        """Parse the most specific knob that has a value. `template` has {} for the level."""
        for context in self._contexts:
            for knob in (f"{template.format(context)}_{self._settings.subsystem}", template.format(context)):
                if knob in self._defined_names and self._settings.get_text(knob):
                    value = self._settings.get_parsed(knob, parse)
                    return Setting(knob, default if value is None else value)
        return Setting("", default)


class AccessPolicy:
    """The constructor raises ConfigError, and may block while it resolves host names."""

    def __init__(self, settings: Settings) -> None:
        defined_names = {name.rpartition(".")[2].upper() for name in settings.get_names()}
        views = {subsystem: settings.as_subsystem(subsystem) for subsystem in SUBSYSTEMS}
        self.rules = {
            (subsystem, level): LevelRules(view, level, defined_names)
            for subsystem, view in views.items()
            for level in LEVELS
        }
        self.session_seconds = min(
            MAX_SESSION_SECONDS, *(rules.session_seconds for rules in self.rules.values())
        )
        self._allows_admin_commands = views["MASTER"].get_boolean("ALLOW_ADMIN_COMMANDS")
        self._service_name = f"condor@{settings.get_text('UID_DOMAIN')}"
        entries = [
            entry for rules in self.rules.values() for entry in (*rules.allow.value, *rules.deny.value)
        ]
        host_patterns = {entry.name_pattern for entry in entries} - {"*"}
        self._needs_host_names = any(host_patterns)
        self._local_host = _describe_local_host(settings) if host_patterns else Host()
        self.find_denial = lru_cache(maxsize=4096)(self._find_denial)

    async def resolve_host(self, client_address: str, server_address: str) -> Host:
        """Return the host of a TCP client for `Peer.host`. DNS is asked only if an entry names a host."""
        address = parse_address(client_address)
        if address.is_loopback or client_address == server_address:
            return Host(self._local_host.addresses | {address}, self._local_host.names)
        if not self._needs_host_names:
            return Host(frozenset([address]))
        return await trio.to_thread.run_sync(resolve_address, address, abandon_on_cancel=True)

    def require_level(self, peer: Peer, subsystem: str, level: str, operation: str) -> None:
        """Raise RefusedError unless `peer` has the `level` of `subsystem` that `operation` needs."""
        if reason := self.find_denial(peer, subsystem, level):
            raise RefusedError("denied", f"{peer.user_names[0]} may not '{operation}' {reason}", level=level)

    def _find_denial(self, peer: Peer, subsystem: str, level: str) -> str:
        """Return why `peer` lacks `level`, as the end of a sentence, or "" if it has the level."""
        rules = self.rules[subsystem, level]
        if level not in peer.max_levels:
            return "with this token" if peer.method == TOKEN else "in this pool"
        # The Unix socket identifies a local account, as FS does. The service account can sign any token.
        if not rules.methods.value & (peer.method or FS) and (peer.method or not peer.is_service_account):
            return f"with an authentication method that {rules.methods.knob} does not list"
        if rules.encryption.value == "REQUIRED" and not peer.is_encrypted:
            return f"without the encryption that {rules.encryption.knob} requires"
        if reason := self._check_lists(peer, subsystem, level):
            return reason
        if subsystem != "MASTER":
            return ""
        # The master's commands act on the schedd too, since they are one process.
        if not self._allows_admin_commands:
            return "because ALLOW_ADMIN_COMMANDS is false"
        return self._find_denial(peer, "SCHEDD", level)

    def _check_lists(self, peer: Peer, subsystem: str, level: str) -> str:
        rules = self.rules[subsystem, level]
        if self._is_denied(peer, rules):
            return f"because {rules.deny.knob} denies it"
        if self._is_listed(peer, subsystem, level):
            return ""
        if rules.allow.knob:
            return f"because {rules.allow.knob} does not allow it"
        if level not in peer.default_levels:
            return f"without {level} access, which queue super users have and ALLOW_{level} grants"
        # A default must not let a client write that the lists keep from reading.
        return self._check_lists(peer, subsystem, "READ") if level == "WRITE" else ""

    def _is_denied(self, peer: Peer, rules: LevelRules) -> bool:
        host = peer.host or self._local_host
        return any(entry.matches_client(peer.user_names, host) for entry in rules.deny.value)

    def _is_listed(self, peer: Peer, subsystem: str, level: str) -> bool:
        """Whether an ALLOW entry gives `peer` the level, directly or through a level that implies it."""
        rules, host = self.rules[subsystem, level], peer.host or self._local_host
        user_names = (*peer.user_names, *[self._service_name] * peer.is_service_account)
        return not self._is_denied(peer, rules) and (
            any(entry.matches_client(user_names, host) for entry in rules.allow.value)
            or any(self._is_listed(peer, subsystem, higher) for higher in _IMPLIED_BY.get(level, ()))
        )


@lru_cache(maxsize=1)
def load_policy(settings: Settings) -> AccessPolicy:
    """Return the policy of `settings`. The thread that validates them fills this cache."""
    return AccessPolicy(settings)


def get_scope_levels(scope: str) -> frozenset[str]:
    """Return the levels that a token with the claim `scope` can have."""
    names = (word.removeprefix("condor:/") for word in scope.split() if word.startswith("condor:/"))
    return ALL_LEVELS & {level for name in names for level in _LEVELS_BY_SCOPE.get(name, (name,))}


def _describe_local_host(settings: Settings) -> Host:
    name = settings.get_text("FULL_HOSTNAME").lower()
    return Host(_LOOPBACK | resolve_name(name), frozenset({name, "localhost"}))


def _parse_list(text: str, is_denial: bool) -> tuple[AccessEntry, ...]:
    return tuple(parse_entry(word, is_denial) for word in literals.split_list(text))


def _parse_methods(text: str, is_required: bool) -> int:
    """CLAIMTOBE accepts any name unproved, so it also admits a name that FS has proved."""
    methods = parse_auth_methods(text.upper().replace("CLAIMTOBE", "FS"))
    if is_required and not methods:
        raise PyscheddError(f"'{text}' has neither FS nor IDTOKENS, the only methods that pyschedd supports")
    return methods


def _lists_token_first(text: str) -> bool:
    return next(filter(None, map(parse_auth_methods, literals.split_list(text))), FS) == TOKEN


def _parse_requirement(text: str) -> str:
    if requirement := _REQUIREMENTS.get(text[0].upper()):
        return requirement
    raise PyscheddError(f"expected REQUIRED, PREFERRED, OPTIONAL or NEVER, not '{text}'")


def _require_aes(text: str) -> None:
    if not {"AES", "AESGCM"} & set(literals.split_list(text.upper())):
        raise PyscheddError(f"'{text}' does not list AES, the only cipher that pyschedd supports")


def _parse_seconds(text: str) -> int:
    seconds = literals.to_integer(text, 0)
    if seconds is None or seconds < 0:
        raise PyscheddError(f"expected a number of seconds, not '{text}'")
    return seconds

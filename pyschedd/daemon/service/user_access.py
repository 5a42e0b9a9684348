"""Which users may use the pool, and with which privileges. Every front end gets its callers here."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.authorization import ALL_LEVELS, USER_LEVELS, Peer, load_policy
from pyschedd.queue import memory_quota
from pyschedd.queue.access import Caller
from pyschedd.queue.memory_quota import ConnectionMemoryUsage, MemoryQuota
from pyschedd.queue.provenance.origins import get_daemon_purpose
from pyschedd.queue.provenance.recorder import INITIAL_VALUES, ORIGINS, get_value_column_names
from pyschedd.queue.secret_attributes import add_quoting_attributes, get_private_attributes
from pyschedd.settings.settings import Settings

MULTI_USER_KNOB = "PYSCHEDD_MANY_USERS"
_MAX_CONNECTIONS_KNOB = "PYSCHEDD_MAX_CONNECTIONS_PER_USER"


class UserAccess:
    def __init__(self, settings: Settings) -> None:
        self.owner = get_user_name(os.getuid())
        self.is_multi_user = settings.get_boolean(MULTI_USER_KNOB)  # for as long as the daemon runs
        if self.is_multi_user and os.geteuid() != 0:
            raise settings.make_error(
                MULTI_USER_KNOB,
                f"{MULTI_USER_KNOB} needs a daemon that is root, to run each job as its owner",
            )
        self._memory_quotas: dict[str, MemoryQuota] = {}
        self.apply_settings(settings)

    def apply_settings(self, settings: Settings) -> None:
        self.policy = load_policy(settings)
        self._domain_suffix = domain = f"@{settings.get_text('UID_DOMAIN')}"
        self._super_users = {name.removesuffix(domain) for name in settings.get_list("QUEUE_SUPER_USERS")}
        self._is_owner_super = self.owner in self._super_users or settings.get_boolean(
            "PERSONAL_CONDOR_IS_SUPER_USER"
        )
        private_names = add_quoting_attributes(get_private_attributes(settings))
        self._private_attributes = frozenset(
            [*private_names, *(copy for name in private_names for copy in get_value_column_names(name))]
        )
        if any(name == "requirements" or get_daemon_purpose(name) for name in private_names):
            # These columns hold the submitted values of such attributes.
            self._private_attributes |= {INITIAL_VALUES, ORIGINS}
        self._max_connections = settings.get_integer(_MAX_CONNECTIONS_KNOB)
        self._max_bytes = settings.get_integer(memory_quota.MEMORY_QUOTA_KNOB) << 20
        for quota in self._memory_quotas.values():
            quota.max_bytes = self._max_bytes

    def get_caller_by_uid(self, uid: int) -> Caller:
        """Return the caller for `uid`.

        A personal pool accepts only its owner, because ads contain environments.
        """
        if not self.is_multi_user:
            return self.get_caller_by_name(self.owner if uid in (os.getuid(), 0) else get_user_name(uid))
        try:
            return self._make_caller(pwd.getpwuid(uid))
        except KeyError:
            raise RefusedError("denied", f"user id {uid} has no account on this machine") from None

    def get_caller_by_name(self, name: str) -> Caller:
        """Return the caller for an authenticated `name`, such as a token's subject."""
        if not self.is_multi_user:
            if name != self.owner:
                raise RefusedError("denied", f"this pool belongs to {self.owner}")
            return Caller(self.owner, is_super=self._is_owner_super, owns_pool=True)
        try:
            return self._make_caller(pwd.getpwnam(name))
        except KeyError, ValueError:
            raise RefusedError("denied", f"{name!r:.80} has no account on this machine") from None

    def make_peer(self, caller: Caller, name: str) -> Peer:
        """Describe a client to the access policy. It authenticated as `name`, and acts as `caller`."""
        account = caller.name + self._domain_suffix
        return Peer(
            user_names=(name if "@" in name else name + self._domain_suffix, account),
            default_levels=ALL_LEVELS if caller.is_super or caller.owns_pool else USER_LEVELS,
            max_levels=ALL_LEVELS,
            is_service_account=caller.name == self.owner,
        )

    def _make_caller(self, account: pwd.struct_passwd) -> Caller:
        is_root = account.pw_uid == 0
        if is_root or account.pw_name in self._super_users:
            return Caller(account.pw_name, is_super=True, may_submit=not is_root)
        return Caller(account.pw_name, hidden_attributes=self._private_attributes)

    @contextmanager
    def track_connection(self, caller: Caller) -> Iterator[Caller]:
        """Counts a connection against its user's limits, and yields the caller to use on it."""
        if caller.is_super or caller.owns_pool:
            yield caller
            return
        quota = self._memory_quotas.setdefault(caller.name, MemoryQuota(self._max_bytes))
        if len(quota.connections) >= self._max_connections:
            message = (
                f"{caller.name} has {len(quota.connections):,} connections, and "
                f"{_MAX_CONNECTIONS_KNOB} allows no more"
            )
            raise RefusedError("too-many-connections", message, knob=_MAX_CONNECTIONS_KNOB)
        quota.connections.append(memory_usage := ConnectionMemoryUsage(quota))
        try:
            yield replace(caller, memory_usage=memory_usage)
        finally:
            quota.connections.remove(memory_usage)


def get_user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"  # as in a container that was started with --user

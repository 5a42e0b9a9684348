"""Types for CEDAR commands. A connection carries one command, and is closed when its handler returns.

A handler is an async function that takes a `CommandContext`, receives its request from `context.channel`, and
sends its reply there. A module registers it as `COMMANDS = {12345: Command(handle_count, AccessLevel.READ)}`.

A PyscheddError that a handler raises is logged, and the connection is closed without a reply.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from pyschedd.daemon.service.authorization import Peer
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.cedar_channel import Channel
from pyschedd.queue.access import Caller


class AccessLevel(StrEnum):
    """HTCondor's authorization levels. A token may be limited to some."""

    READ = "READ"
    WRITE = "WRITE"
    ADMINISTRATOR = "ADMINISTRATOR"
    DAEMON = "DAEMON"
    NEGOTIATOR = "NEGOTIATOR"
    CONFIG = "CONFIG"
    ADVERTISE = "ADVERTISE_SCHEDD"
    ADVERTISE_STARTD = "ADVERTISE_STARTD"
    ADVERTISE_MASTER = "ADVERTISE_MASTER"


@dataclass(frozen=True, slots=True)
class CommandContext:
    """A command whose sender is authenticated and authorized."""

    schedd: Schedd
    caller: Caller
    command: int
    channel: Channel
    peer: Peer


@dataclass(frozen=True, slots=True)
class Command:
    handler: Callable[[CommandContext], Awaitable[None]]
    access_level: AccessLevel
    subsystem: str = "SCHEDD"  # the HTCondor daemon whose security knobs apply
    carries_secret: bool = False  # It is encrypted even on loopback.
    needs_account: bool = True  # Otherwise an ALLOW list can admit a token whose subject is no user.

    def get_effective_peer(self, peer: Peer) -> Peer:
        """Return `peer` as the access policy is to see it for this command."""
        if self.needs_account or not peer.token:
            return peer
        return replace(peer, max_levels=peer.token_levels)

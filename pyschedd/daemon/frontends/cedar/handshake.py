"""The security handshake, from a new connection to an authenticated command.

The client sends its security options and the server decides. Every client is authenticated. A daemon that
listens only on loopback leaves the stream unencrypted unless either side requests encryption, which speeds up
a large submission. Only an encrypted session can be resumed: without a key, the session id alone would
authenticate the client. So a client that connects frequently gets encryption too.
"""

import logging
import os
import time
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import ad_to_lines, parse_literal_lines
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.daemon.frontends.cedar import auth_methods, frequent_clients, session_tickets
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.daemon.frontends.cedar.frequent_clients import FrequentClients
from pyschedd.daemon.frontends.cedar.identities import Identity, copy_peer
from pyschedd.daemon.service.authorization import AccessPolicy, LevelRules
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.addresses import is_loopback
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.keyring import Keyring
from pyschedd.network.match_sessions import MatchSessionHandler, MatchSessions
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.cedar.constants import (
    AUTHENTICATE,
    FS,
    NATIVE,
    SECURITY_QUERY,
    TOKEN,
    parse_auth_methods,
)
from pyschedd_protocol.cedar.key_exchange import KeyExchange
from pyschedd_protocol.cedar.serialization import Encoding, Message
from pyschedd_protocol.native import ProtocolError

logger = logging.getLogger(__name__)

# A session must expire on the client first, or one of its calls fails.
_SESSION_MARGIN_RATIO, _MIN_SESSION_MARGIN_SECONDS = 1 / 24, 20
# These ask about another command, or make a session for it.
_INDIRECT_COMMANDS = (AUTHENTICATE, SECURITY_QUERY)
_ENABLING_VALUES = ("REQUIRED", "PREFERRED", "YES")


@lru_cache(maxsize=128)
def _parse_option(line: str) -> tuple[str, Cell] | None:
    """Return the lower-case name and the value in `line`. A client repeats its options at each connection."""
    return next(iter(to_lowercase_keys(parse_literal_lines([line])).items()), None)


@lru_cache(maxsize=128)
def _encode_ad(encoding: Encoding, attributes: tuple[tuple[str, Cell], ...]) -> bytes:
    return encoding.encode_ad(ad_to_lines(dict(attributes)))


class Handshake:
    def __init__(
        self,
        schedd: Schedd,
        channel: Channel,
        commands: Mapping[int, Command],
        is_exposed: bool,
        clients: FrequentClients | None,
    ) -> None:
        self._schedd = schedd
        self._channel = channel
        self._commands = commands
        self._is_exposed = is_exposed
        self._frequent_clients = clients
        self._client_options: dict[str, Cell] = {}

    @property
    def _policy(self) -> AccessPolicy:
        return self._schedd.user_access.policy

    @property
    def session_id(self) -> str:
        """The session that the client asks to resume."""
        return str(self._client_options.get("sid"))

    def read_client_options(self, command: int, message: Message) -> None:
        """Read the rest of the client's first `message`. Raises ProtocolError, as do the other methods."""
        if command != AUTHENTICATE:
            raise ProtocolError("a command came without authentication")
        self._client_options = dict(filter(None, map(_parse_option, message.read_ad_lines())))

    def resume_match_session(self, match_sessions: MatchSessions) -> MatchSessionHandler | None:
        """Return the command's handler if the client uses one of `match_sessions`, otherwise None."""
        if not (session := match_sessions.get(self.session_id)):
            return None
        command = self._client_options.get("command")
        if type(command) is not int or command not in session.handlers:
            raise ProtocolError(f"its session is not for the command {command!r:.40}")
        if self._client_options.get("resumeresponse") is True:
            self._send_resume_response("AUTHORIZED")
        self._channel.codec.enable_encryption(session.key)
        return session.handlers[command]

    async def authorize_command(self) -> CommandContext | None:
        """Authenticate the client and authorize its command. Return None if it is refused."""
        command = self._client_options.get("command")
        if (
            command not in self._commands
            and self._get_client_option("usesession") == "YES"
            and command not in _INDIRECT_COMMANDS
        ):
            logger.info(
                "refused command %.40r from %s, which has no session for it",
                command,
                self._channel.peer_address,
            )
            self._send_resume_response("SID_NOT_FOUND")
            return None
        target_command = self._client_options.get("authcommand") if command in _INDIRECT_COMMANDS else command
        if (
            type(command) is not int
            or type(target_command) is not int
            or target_command not in self._commands
        ):
            raise ProtocolError(f"there is no command {target_command!r:.40}")
        is_resumed = self._get_client_option("usesession") == "YES"
        context = await (
            self._resume_session(command, target_command)
            if is_resumed
            else self._start_session(command, target_command)
        )
        if context and (reason := self._find_denial(context, target_command)):
            name = context.peer.user_names[0]
            logger.warning(
                "%.200r at %s may not send command %d %s",
                name,
                self._channel.peer_address,
                target_command,
                reason,
            )
            return None
        return context

    async def _make_context(self, command: int, identity: Identity, is_encrypted: bool) -> CommandContext:
        caller, peer = identity.resolve_caller_and_peer(self._schedd)
        server_address = self._channel.stream.socket.getsockname()[0]
        host = await self._policy.resolve_host(self._channel.peer_address, server_address)
        peer = copy_peer(peer, host=host, is_encrypted=is_encrypted)
        return CommandContext(self._schedd, caller, command, self._channel, peer)

    def _find_denial(self, context: CommandContext, number: int) -> str:
        command = self._commands[number]
        return self._policy.find_denial(
            command.get_effective_peer(context.peer), command.subsystem, command.access_level
        )

    def _get_rules(self, number: int) -> list[LevelRules]:
        """Return the rules that a connection for the command `number` should meet, its own level's first."""
        command = self._commands[number]
        rules = [self._policy.rules[command.subsystem, command.access_level]]
        if number == NATIVE:  # It carries requests of other levels too.
            rules += [
                self._policy.rules["SCHEDD", level]
                for level in (AccessLevel.WRITE, AccessLevel.ADMINISTRATOR)
            ]
        return rules

    def _get_client_option(self, name: str) -> str:
        return str(self._client_options.get(name, "")).upper()

    async def _resume_session(self, command: int, target_command: int) -> CommandContext | None:
        session = session_tickets.redeem_ticket(self._schedd, self.session_id)
        # Without our nonce in the transcript, a recorded connection could be replayed.
        if (
            not session
            or not self._is_resumable(target_command)
            or self._client_options.get("resumeresponse") is not True
        ):
            self._channel.send({"ReturnCode": "SID_NOT_FOUND"})
            return None
        identity, key = session
        context = await self._make_context(command, identity, is_encrypted=True)
        self._send_resume_response(self._get_return_code(context, target_command))
        self._channel.codec.enable_encryption(key)
        return context

    def _send_resume_response(self, return_code: str) -> None:
        nonce = b64encode(os.urandom(33)).decode()
        self._channel.send({"ReturnCode": return_code, "RemoteVersion": CONDOR_VERSION, "Nonce": nonce})

    def _is_resumable(self, number: int) -> bool:
        """Return whether command `number` may use a resumed session.

        Some administrative commands have no message to prove that the sender has the key.
        """
        return self._commands[number].access_level is not AccessLevel.ADMINISTRATOR

    def _get_return_code(self, context: CommandContext, target_command: int) -> str:
        return "DENIED" if self._find_denial(context, target_command) else "AUTHORIZED"

    async def _start_session(self, command: int, target_command: int) -> CommandContext | None:
        offered_methods = self._get_usable_methods(target_command)
        duration, is_encrypted = self._policy.session_seconds, self._should_encrypt(command, target_command)
        if not is_encrypted and self._should_offer_session(target_command):
            duration, is_encrypted = min(duration, frequent_clients.SESSION_SECONDS), True
        policy_ad, key = self._build_policy_ad(offered_methods, duration), None
        if is_encrypted:
            exchange = KeyExchange()
            policy_ad |= {"Encryption": "YES", "Integrity": "YES", "ECDHPublicKey": exchange.public_key}
            # Listing Blowfish prevents errors in clients that always send a datagram. Datagrams are never
            # read.
            policy_ad |= {"CryptoMethods": "AES", "CryptoMethodsList": "AES,BLOWFISH"}
            self._channel.send(policy_ad)
            key = exchange.derive_shared_key(str(self._client_options.get("ecdhpublickey", "")))
        else:
            self._send_constant_ad(policy_ad)
        if not (identity := await self._authenticate_client(offered_methods, target_command)):
            logger.warning("a client at %s failed to authenticate", self._channel.peer_address)
            return None
        self._channel.send(0)  # No wrapped key follows.
        if key:
            self._channel.codec.enable_encryption(key)
        else:
            self._channel.codec.disable_encryption()
        context = await self._make_context(command, identity, is_encrypted=key is not None)
        session_ad = self._build_session_ad(context, identity, key, target_command, duration)
        if key:
            self._channel.send(session_ad)
        else:
            self._send_constant_ad(session_ad)
        return context

    def _send_constant_ad(self, ad: dict[str, Cell]) -> None:
        """Send an `ad` that is the same on many connections, and has no secret."""
        self._channel.send_encoded(_encode_ad(self._channel.encoding, tuple(ad.items())))

    def _get_usable_methods(self, target_command: int) -> int:
        settings, peer_address = self._schedd.settings, self._channel.peer_address
        usable_methods = (
            FS
            if is_loopback(peer_address) or peer_address == self._channel.stream.socket.getsockname()[0]
            else 0
        )
        usable_methods |= TOKEN if os.path.exists(settings.get_text("SEC_TOKEN_POOL_SIGNING_KEY_FILE")) else 0
        return (
            usable_methods
            & self._get_rules(target_command)[0].methods.value
            & parse_auth_methods(self._get_client_option("authmethods"))
        )

    def _build_policy_ad(self, offered_methods: int, duration: int) -> dict[str, Cell]:
        names = [name for name, bit in (("FS", FS), ("TOKEN", TOKEN)) if offered_methods & bit]
        return {
            "Enact": "YES",
            "Authentication": "YES",
            "AuthMethods": names[0] if names else "",
            "AuthMethodsList": ",".join(names),
            "Encryption": "NO",
            "Integrity": "NO",
            "IssuerKeys": ",".join(Keyring(self._schedd.settings).list_key_names())
            if offered_methods & TOKEN
            else "POOL",
            "TrustDomain": self._schedd.settings.get_text("TRUST_DOMAIN"),
            "RemoteVersion": CONDOR_VERSION,
            "SessionDuration": str(duration),
            "SessionLease": 0,
        }

    def _should_encrypt(self, command: int, target_command: int) -> bool:
        server_values = [rules.encryption.value for rules in self._get_rules(target_command)]
        if self._commands[target_command].carries_secret:
            server_values.append("PREFERRED")
        client_values = (self._get_client_option("encryption"), self._get_client_option("integrity"))
        if self._is_exposed or "REQUIRED" in server_values:
            return True
        is_requested = command in _INDIRECT_COMMANDS or any(
            value in _ENABLING_VALUES for value in (*server_values, *client_values)
        )
        return (
            is_requested and "ecdhpublickey" in self._client_options and client_values != ("NEVER", "NEVER")
        )

    def _should_offer_session(self, target_command: int) -> bool:
        """Return whether to encrypt only so that the client can resume the session."""
        values = [rules.encryption.value for rules in self._get_rules(target_command)]
        return (
            self._frequent_clients is not None
            and self._is_resumable(target_command)
            and "NEVER" not in (*values, *map(self._get_client_option, ("encryption", "integrity")))
            and "AES" in self._get_client_option("cryptomethods")
            and "ecdhpublickey" in self._client_options
            and self._frequent_clients.record_connection(self._client_options)
        )

    async def _authenticate_client(self, offered_methods: int, target_command: int) -> Identity | None:
        """Try methods until one succeeds: the client sends its remaining methods, and the server selects
        one.
        """
        prefers_token = any(
            rules.prefers_token or not rules.methods.value & FS for rules in self._get_rules(target_command)
        )
        while usable_methods := offered_methods & (
            client_methods := (await self._channel.receive()).read_integer()
        ):
            method = TOKEN if usable_methods == TOKEN or (usable_methods & TOKEN and prefers_token) else FS
            offered_methods &= ~method
            self._channel.send(method)
            if method == FS:
                identity = await auth_methods.authenticate_fs(
                    self._schedd, self._channel, bool(offered_methods & client_methods)
                )
            else:
                identity = await auth_methods.authenticate_token(self._schedd, self._channel)
            if identity:
                return identity
        self._channel.send(0)
        return None

    def _build_session_ad(
        self,
        context: CommandContext,
        identity: Identity,
        key: bytes | None,
        target_command: int,
        duration: int,
    ) -> dict[str, Cell]:
        caller = context.caller
        # A client needs an id and a list. These name no session and no command.
        ticket, valid_commands = "none", {-1}
        if key and context.peer.max_levels:
            expiry_time = (
                time.time() + duration + max(duration * _SESSION_MARGIN_RATIO, _MIN_SESSION_MARGIN_SECONDS)
            )
            ticket = session_tickets.issue_ticket(self._schedd, identity, key, expiry_time)
            allowed = (number for number in self._commands if not self._find_denial(context, number))
            valid_commands = set(filter(self._is_resumable, allowed))
        if self._client_options["command"] in _INDIRECT_COMMANDS:
            valid_commands.add(target_command)
        return {
            "ReturnCode": self._get_return_code(context, target_command),
            "Sid": ticket,
            "User": identity.subject or f"{caller.name}@{self._schedd.settings.get_text('UID_DOMAIN')}",
            "IsQueueSuperUser": caller.is_super,
            "TriedAuthentication": True,
            "ValidCommands": ",".join(map(str, sorted(valid_commands))),
        }

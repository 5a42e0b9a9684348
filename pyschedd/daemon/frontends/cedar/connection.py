"""One connection, from its handshake to the end of its command."""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

import trio

from pyschedd.classad.budget import EvaluationBudget
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.cedar import (
    admin_commands,
    collector_commands,
    credential_commands,
    management_commands,
    negotiator_commands,
    tunnel,
)
from pyschedd.daemon.frontends.cedar.command_types import Command, CommandContext
from pyschedd.daemon.frontends.cedar.frequent_clients import FrequentClients
from pyschedd.daemon.frontends.cedar.handshake import Handshake
from pyschedd.daemon.frontends.cedar.jobs import command_table as jobs
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.match_sessions import MatchSessions, accept_reverse_connection
from pyschedd_protocol.cedar.constants import CCB_REVERSE_CONNECT, NATIVE, SECURITY_QUERY
from pyschedd_protocol.native import MAX_MESSAGE_BYTES, ProtocolError

logger = logging.getLogger(__name__)

COMMANDS: dict[int, Command] = {
    **admin_commands.COMMANDS,
    **collector_commands.COMMANDS,
    **credential_commands.COMMANDS,
    **management_commands.COMMANDS,
    **negotiator_commands.COMMANDS,
    **tunnel.COMMANDS,
    **jobs.COMMANDS,
}
HANDSHAKE_TIMEOUT_SECONDS = 20
MAX_HANDSHAKE_BYTES = 1 << 15  # in one message
_MAX_MATCH_SESSION_BYTES = 1 << 22
_MAX_COMMAND_BYTES = 1 << 20  # in a message of any command but those on jobs


async def _admit_immediately(_is_counted: bool) -> None:
    await trio.lowlevel.checkpoint()


async def handle_connection(
    schedd: Schedd,
    match_sessions: MatchSessions,
    stream: trio.SocketStream,
    scope: trio.CancelScope,
    is_exposed: bool,
    frequent_clients: FrequentClients | None = None,
    admit_connection: Callable[[bool], Awaitable[None]] = _admit_immediately,
    exempt_from_eviction: Callable[[str], None] = lambda _session_id: None,
) -> None:
    """Run the handshake and the command on `stream`, inside `scope`, whose deadline this function sets.

    `admit_connection` is awaited once the client is authenticated, with whether the connection counts against
    the limit. Those of a pool's daemons do not: a thousand queued transfers must not lock out the users.
    Before that, `exempt_from_eviction` receives the id of the match session that the client names.
    """
    channel = Channel(stream, MAX_HANDSHAKE_BYTES)
    handshake = Handshake(schedd, channel, COMMANDS, is_exposed, frequent_clients)
    scope.relative_deadline = HANDSHAKE_TIMEOUT_SECONDS
    with scope:
        try:
            message = await channel.receive()
            if (command := message.read_integer()) == CCB_REVERSE_CONNECT:
                await accept_reverse_connection(match_sessions, channel, message)
                return
            handshake.read_client_options(command, message)
            # During shutdown, only the starters of the remaining jobs are served.
            if session_handler := handshake.resume_match_session(match_sessions):
                exempt_from_eviction(handshake.session_id)
                first_message = await channel.receive()  # Only this proves that the peer has the session key.
                scope.deadline = math.inf
                await admit_connection(False)
                channel.codec.limit = _MAX_MATCH_SESSION_BYTES
                await session_handler(channel, first_message)
            elif not schedd.stop_requested.is_set() and (context := await handshake.authorize_command()):
                scope.deadline = math.inf
                with schedd.user_access.track_connection(context.caller) as caller:
                    await admit_connection(True)
                    is_job_command = context.command in jobs.COMMANDS
                    channel.set_caller(caller, MAX_MESSAGE_BYTES if is_job_command else _MAX_COMMAND_BYTES)
                    await _run_command(
                        context if caller is context.caller else replace(context, caller=caller)
                    )
                    await channel.flush()
                    return
        except (ProtocolError, PyscheddError) as error:
            logger.warning("closed the connection from %s: %s", channel.peer_address, error)
        scope.relative_deadline = HANDSHAKE_TIMEOUT_SECONDS
        await channel.flush()


async def _run_command(context: CommandContext) -> None:
    if context.command != NATIVE:  # Faults are injected into each tunneled request instead.
        await context.schedd.inject_request_faults()
    if context.command == SECURITY_QUERY:
        context.channel.send({"AuthorizationSucceeded": True})
    elif command := COMMANDS.get(context.command):  # Otherwise the client only requested a session.
        with EvaluationBudget(context.schedd.settings.get_real("PYSCHEDD_MAX_EVALUATION_TIME")):
            await command.handler(context)

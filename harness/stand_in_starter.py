"""A starter that runs no program, but makes a real starter's calls and transfers in the same order.

Its job's only output is standard output, which has the job's id. The job attribute StandInKillPoint makes the
machine of the job's first run unreachable at one of KILL_POINTS.
"""

from collections import Counter
from contextlib import asynccontextmanager, suppress

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_literal_lines
from pyschedd.network.addresses import Address
from pyschedd.network.session_client import NETWORK_ERRORS, Session, resume_session
from pyschedd_protocol.cedar.capabilities import Capability

KILL_POINTS = ("before_output", "during_output", "before_result", "after_output")
GET_JOB_AD, REPORT_EXIT, BEGIN_EXECUTION, UPDATE_JOB, GET_SESSIONS = -63, -65, -78, -81, 288
FETCH_INPUT, SEND_OUTPUT = 61000, 61001
END_OF_FILES, FILE, GO_AHEAD_ALWAYS, JOB_EXITED = 0, 1, 2, 100
TIMEOUT_SECONDS = UPDATE_INTERVAL_SECONDS = 300
MAX_CONNECTING_COUNT = 100
JOB_ATTRIBUTES = ("clusterid", "procid", "jobleaseduration", "transfersocket", "transferkey", "standin")
USAGE = {"JobPid": 100, "RemoteUserCpu": 1.0, "ImageSize": 2500, "ResidentSetSize": 1500, "DiskUsage": 40}


class StarterGroup:
    """The state that all starters share. `max_transfer_count` keeps them within the descriptor limit."""

    def __init__(self, max_transfer_count):
        self.transfer_semaphore = trio.Semaphore(max_transfer_count)
        self.connect_semaphore = trio.Semaphore(MAX_CONNECTING_COUNT)
        self.starters = set()
        self.should_exit = False
        self.start_counts = Counter()  # by job id
        self.event_counts = Counter()

    def end_jobs(self):
        """Make the running jobs exit, and later ones as soon as they start."""
        self.should_exit = True
        for starter in self.starters:
            starter.idle_scope.cancel()


class StandInStarter:
    def __init__(self, group, channel):
        self.kill_scope, self.idle_scope = trio.CancelScope(), trio.CancelScope()
        self.is_unreachable = self.has_ended = self._has_sent_output = False
        self._group, self._channel = group, channel
        self._connection_scope, self._reconnected_event = trio.CancelScope(), trio.Event()

    async def run_job(self):
        self._group.starters.add(self)
        try:
            with self.kill_scope:
                await self._start_job()
                await self._serve_shadows()
        except NETWORK_ERRORS:
            self._group.event_counts["failed to start"] += 1
        finally:
            self.has_ended = True
            self._group.starters.remove(self)
            self._channel.stream.socket.close()

    def replace_shadow(self, channel, request):
        """Continue on `channel`, which brought the CA_RECONNECT_JOB `request`."""
        self._connection_scope.cancel()
        self._channel.stream.socket.close()
        self._channel, self._transfer_address = channel, Address(request["transfersocket"])
        self._reconnected_event.set()
        self._group.event_counts["reconnected"] += 1

    async def _start_job(self):
        lines = (await self._call_shadow(GET_JOB_AD)).read_ad_lines()
        job = to_lowercase_keys(
            parse_literal_lines(line for line in lines if line.lower().startswith(JOB_ATTRIBUTES))
        )
        self._job_id, self._lease_seconds = f"{job['clusterid']}.{job['procid']}", job["jobleaseduration"]
        self._transfer_address, self._transfer_key = Address(job["transfersocket"]), job["transferkey"]
        self._kill_point = None if self._group.start_counts[self._job_id] else job.get("standinkillpoint")
        reply = await self._call_shadow(GET_SESSIONS)
        name, policy, secret = [reply.read_string() for _ in range(6)][3:]
        self._transfer_session = Session(name, Capability(f"{name}#{policy}{secret}").key)
        await self._fetch_input()
        await self._call_shadow(BEGIN_EXECUTION)
        self._group.start_counts[self._job_id] += 1

    async def _serve_shadows(self):
        """Serve one shadow after another, until one acknowledges the exit or the lease expires."""
        while True:
            self._reconnected_event = trio.Event()
            with trio.CancelScope() as self._connection_scope, suppress(*NETWORK_ERRORS):
                await self._wait_for_exit()
                await self._report_exit()
                return
            if not self._reconnected_event.is_set():
                self._channel.stream.socket.close()
                with trio.move_on_after(self._lease_seconds) as lease_scope:
                    await self._reconnected_event.wait()
                if lease_scope.cancelled_caught:
                    self._group.event_counts["lease expired"] += 1
                    return

    async def _wait_for_exit(self):
        while not self._group.should_exit:
            await self._call_shadow(UPDATE_JOB, USAGE | {"JobState": "Running"})
            with trio.move_on_after(0 if self._group.should_exit else UPDATE_INTERVAL_SECONDS) as scope:
                self.idle_scope = scope
                await self._channel.receive()  # This detects a closed connection.

    async def _report_exit(self):
        exit_ad = USAGE | {"JobState": "Exited", "ExitBySignal": False, "ExitCode": 0}
        if not self._has_sent_output:
            await self._call_shadow(UPDATE_JOB, exit_ad)
            await self._die_at("before_output")
            await self._send_output()
            self._has_sent_output = True
        await self._die_at("after_output")
        await self._call_shadow(REPORT_EXIT, 0, JOB_EXITED, exit_ad)

    async def _die_at(self, point, channel=None):
        """If `point` is the job's kill point, flush `channel` and end without another message."""
        if point == self._kill_point:
            if channel:
                await channel.flush()
            self.is_unreachable = True
            self.kill_scope.cancel()
            await trio.lowlevel.checkpoint()

    async def _call_shadow(self, *values):
        self._channel.send(*values)
        reply = await self._channel.receive()
        assert reply.read_integer() == 0, f"the shadow refused the call {values[0]}"
        return reply

    @asynccontextmanager
    async def _open_transfer(self, command):
        address = self._transfer_address
        async with self._group.transfer_semaphore, await self._connect(address) as stream:
            try:
                if not (channel := await resume_session(stream, address, self._transfer_session, command)):
                    raise ConnectionRefusedError("the shadow does not know the transfer session")
                channel.send(self._transfer_key)
                yield channel
            except NETWORK_ERRORS:
                self._group.event_counts["transfer failed"] += 1
                raise

    async def _connect(self, address):
        # A real starter sends its first message at once. Thousands in one thread would send it seconds later.
        async with self._group.connect_semaphore:
            return await trio.open_tcp_stream(address.host, address.port)

    async def _fetch_input(self):
        async with self._open_transfer(FETCH_INPUT) as channel:
            await channel.receive()  # the header
            is_first = True
            while (await channel.receive()).read_integer() == FILE:
                await channel.receive()  # the name
                if is_first:
                    await send_go_ahead(channel)
                    await receive_go_ahead(channel)
                    is_first = False
                await channel.receive()  # the mode
                remaining_bytes = (await channel.receive()).read_integer()
                remaining_bytes -= len(
                    (await channel.receive()).read_remaining()
                )  # or an empty file's marker
                while remaining_bytes > 0:
                    remaining_bytes -= len((await channel.receive()).read_remaining())
            await receive_result(channel)
            channel.send({"Result": 0})
            await channel.flush()

    async def _send_output(self):
        data = f"{self._job_id}\n".encode()
        async with self._open_transfer(SEND_OUTPUT) as channel:
            channel.send(True, {"SandboxSize": len(data)})
            channel.send(FILE)
            channel.send("_condor_stdout")
            await receive_go_ahead(channel)
            await send_go_ahead(channel)
            channel.send(0o644)
            channel.send(len(data), len(data))
            channel.send(data)
            await self._die_at("during_output", channel)
            channel.send(END_OF_FILES)
            channel.send({"Result": 0})
            await self._die_at("before_result", channel)
            await receive_result(channel)


async def send_go_ahead(channel):
    await channel.receive()  # the peer's timeout
    channel.send({"Result": GO_AHEAD_ALWAYS})


async def receive_go_ahead(channel):
    channel.send(TIMEOUT_SECONDS)
    while (await channel.receive_ad())["result"] != GO_AHEAD_ALWAYS:
        pass


async def receive_result(channel):
    if (result := await channel.receive_ad())["result"] != 0:
        raise ConnectionAbortedError(f"the shadow reports a failed transfer: {result}")

"""Startds that exist only in this process, but speak CEDAR on loopback to a real collector and to pyschedd.

Each has one partitionable slot, and gives a core to each claim. A real negotiator makes the matches.
"""

import itertools
import os
import resource
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial

import trio

from harness.stand_in_starter import StandInStarter, StarterGroup
from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import ad_to_lines, parse_literal_lines
from pyschedd.execute.remote.startd_client import KILL, RELEASE, VACATE, get_condor_version_number
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.cedar_client import start_command
from pyschedd.network.session_client import MAX_MESSAGE_BYTES, NETWORK_ERRORS
from pyschedd.settings.loader import from_text
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.cedar.constants import UPDATE
from pyschedd_protocol.cedar.serialization import LENGTH_PREFIXED_ENCODING

REQUEST_CLAIM, ACTIVATE_CLAIM, CLASSAD_COMMAND = 442, 444, 1200
REFUSED, OK, TRY_AGAIN, LEFTOVERS, SLOT_AD = 0, 1, 2, 5, 7
RESERVED_DESCRIPTOR_COUNT = 500
COMMON_ATTRIBUTES = {
    "MyType": "Machine",
    "TargetType": "Job",
    "Arch": os.uname().machine.upper(),
    "OpSys": "LINUX",
    "HasFileTransfer": True,
    "Requirements": b"MY.Cpus > 0",
    "Rank": 0,
    "Memory": 1 << 20,
    "Disk": 1 << 30,
    "State": "Unclaimed",
    "Activity": "Idle",
}


class StandInStartd:
    """A machine with `cpu_count` cores. `template_lines` are the attributes that all slots share."""

    def __init__(self, name, cpu_count, template_lines, group):
        self.is_advertised = False
        self._name, self._free_cpu_count, self._group = name, cpu_count, group
        self._template_lines = template_lines
        self._encoded_template = LENGTH_PREFIXED_ENCODING.encode_strings(template_lines)
        self._capabilities, self._starters = {}, {}  # by session id
        self._claim_numbers = itertools.count(1)

    async def serve_commands(self, task_status):
        async with trio.open_nursery() as self._nursery:
            (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
            self._address = f"<127.0.0.1:{listener.socket.getsockname()[1]}>"
            self._unclaimed_capability = self._create_capability()
            task_status.started()
            async with listener:
                while True:
                    self._nursery.start_soon(self._handle_connection, await listener.accept())

    def build_update(self):
        """Return the public and the private ad of the partitionable slot."""
        self.is_advertised, ad = True, self._build_partitionable_ad()
        private_ad = ad | {"MyType": "Machine", "Capability": self._unclaimed_capability.text}
        return self._template_lines + ad_to_lines(ad), ad_to_lines(private_ad)

    def _create_capability(self):
        name = f"{self._address}#1#{next(self._claim_numbers)}"
        self._capabilities[name] = Capability.create(name, os.urandom(32), get_condor_version_number())
        return self._capabilities[name]

    def _build_slot_ad(self, slot_name, cpu_count):
        addresses = dict.fromkeys(("MyAddress", "StartdIpAddr"), self._address)
        return {"Name": f"{slot_name}@{self._name}", "Machine": self._name, "Cpus": cpu_count, **addresses}

    def _build_partitionable_ad(self):
        return self._build_slot_ad("slot1", self._free_cpu_count) | {"PartitionableSlot": True}

    def _encode_slot_ad(self, ad):
        encoding, lines = LENGTH_PREFIXED_ENCODING, ad_to_lines(ad)
        line_count = encoding.encode_integer(len(self._template_lines) + len(lines))
        return line_count + self._encoded_template + encoding.encode_strings(lines) + encoding.ad_end

    async def _handle_connection(self, stream):
        is_owned_by_starter = False
        try:
            with suppress(*NETWORK_ERRORS):
                channel = Channel(stream, MAX_MESSAGE_BYTES)
                (message := await channel.receive()).read_integer()
                options = to_lowercase_keys(parse_literal_lines(message.read_ad_lines()))
                session_id = options["sid"]
                if (starter := self._starters.get(session_id)) and starter.is_unreachable:
                    return
                capability = self._capabilities.get(session_id)
                channel.send({"ReturnCode": "AUTHORIZED" if capability else "SID_NOT_FOUND"})
                if capability:
                    channel.codec.enable_encryption(capability.key)
                    is_owned_by_starter = await self._handle_command(channel, options["command"], session_id)
                if not is_owned_by_starter:
                    await channel.flush()
        finally:
            if not is_owned_by_starter:
                stream.socket.close()

    async def _handle_command(self, channel, command, session_id):
        """Handle `command`, and return whether a starter has taken over `channel`."""
        request = await (channel.receive_ad() if command == CLASSAD_COMMAND else channel.receive())
        starter = self._starters.get(session_id)
        starter = starter if starter and not starter.has_ended else None
        if command == REQUEST_CLAIM:
            channel.send(*self._grant_claim(session_id))
        elif command == ACTIVATE_CLAIM:
            channel.send(TRY_AGAIN if starter else OK)
            if not starter:
                self._starters[session_id] = StandInStarter(self._group, channel)
                self._nursery.start_soon(self._starters[session_id].run_job)
                return True
        elif command == CLASSAD_COMMAND:
            channel.send({"Result": "Success" if starter else "Failure", "StarterIpAddr": self._address})
            if starter and request["command"] == "CA_RECONNECT_JOB":
                starter.replace_shadow(channel, request)
                return True
        elif command in (VACATE, KILL, RELEASE):
            if starter:
                starter.kill_scope.cancel()
            if command != RELEASE:
                channel.send({"Start": True})
            elif self._capabilities.pop(session_id, None):
                self._starters.pop(session_id, None)
                self._free_cpu_count, self.is_advertised = self._free_cpu_count + 1, False
        return False

    def _grant_claim(self, session_id):
        """Return the reply to a request: a dynamic slot, and a new claim on the leftovers."""
        capability = self._unclaimed_capability
        if session_id != capability.name or not self._free_cpu_count:
            return [REFUSED]
        self._free_cpu_count, self.is_advertised = self._free_cpu_count - 1, False
        self._unclaimed_capability = self._create_capability()
        slot = self._build_slot_ad(f"slot1_{session_id.rpartition('#')[2]}", 1) | {"DynamicSlot": True}
        leftovers = self._unclaimed_capability.text, self._encode_slot_ad(self._build_partitionable_ad())
        return [SLOT_AD, capability.text, self._encode_slot_ad(slot), LEFTOVERS, *leftovers]


def send_updates(collector, updates):
    with start_command(collector, UPDATE["slot"], from_text("")) as connection:
        connection.send(*updates[0])
        for update in updates[1:]:
            connection.send(UPDATE["slot"], *update)


async def serve_startds(collector, cpu_counts, template, group):
    own_names = ("name", "machine", "cpus", "myaddress", "startdipaddr", "addressv1", "partitionableslot")
    excluded_names = {*own_names, *map(str.lower, COMMON_ATTRIBUTES)}
    template = {name: cell for name, cell in template.items() if name.lower() not in excluded_names}
    lines = ad_to_lines(template | COMMON_ATTRIBUTES)
    startds = [
        StandInStartd(f"stand-in-{index}", count, lines, group) for index, count in enumerate(cpu_counts)
    ]
    async with trio.open_nursery() as nursery:
        for startd in startds:
            await nursery.start(startd.serve_commands)
        while True:
            if updates := [startd.build_update() for startd in startds if not startd.is_advertised]:
                await trio.to_thread.run_sync(send_updates, collector, updates)
            await trio.sleep(1)


@contextmanager
def run_stand_in_startds(pool, cpu_counts, template=None):
    """Add a startd for each of `cpu_counts` to `pool`, with the attributes of the slot ad `template`.

    Yield their StarterGroup, and a function that makes all jobs exit.
    """
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, descriptor_limit))
    spare_count = descriptor_limit - sum(cpu_counts) - len(cpu_counts) - RESERVED_DESCRIPTOR_COUNT
    assert spare_count > 0, f"`ulimit -Hn` is {descriptor_limit}, too low for {sum(cpu_counts)} starters"
    group, scope, token_future = StarterGroup(spare_count), trio.CancelScope(), Future()
    collector = Address(pool.collector_knob.partition("=")[2])

    async def serve_until_cancelled():
        token_future.set_result(trio.lowlevel.current_trio_token())
        with scope:
            await serve_startds(collector, cpu_counts, template or {}, group)

    (thread := threading.Thread(target=trio.run, args=[serve_until_cancelled])).start()
    run_in_thread = token_future.result().run_sync_soon
    try:
        yield group, partial(run_in_thread, group.end_jobs)
    finally:
        run_in_thread(scope.cancel)
        thread.join()

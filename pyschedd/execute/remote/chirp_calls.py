"""The Chirp requests for a job's ad and event log that a real starter makes on behalf of the job."""

import errno

from pyschedd.classad.cells import cell_to_text, to_lowercase_keys
from pyschedd.eventlog.events import Event
from pyschedd.execute.chirp.requests import (
    ChirpHandler,
    ChirpReply,
    ChirpRequest,
    get_allowed_commands,
    is_delayed_attribute,
)
from pyschedd.execute.job_ad import JobAd
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.serialization import Message

GET_ATTRIBUTE, SET_ATTRIBUTE, CONSTRAIN = 285, 286, 287


class ChirpCallHandler:
    """Passes the requests that `job` may make to `handler`, which is the daemon's."""

    def __init__(self, run: int, job: JobAd, handler: ChirpHandler) -> None:
        self._run, self._job, self._handler = run, job, handler
        self._allowed_commands = get_allowed_commands(job)
        self._delayed_updates: Ad = {}

    async def handle_call(self, number: int, call: Message) -> tuple[int | str, ...]:
        """Return the reply to GET_ATTRIBUTE, SET_ATTRIBUTE or CONSTRAIN."""
        text = call.read_string()
        if number == SET_ATTRIBUTE:
            reply = await self._send_request("set_job_attr", call.read_string(), text)
        elif number == CONSTRAIN:
            reply = await self._send_request("constrain", text)
        elif "get_job_attr" in self._allowed_commands:
            reply = await self._send_request("get_job_attr", text)
        else:  # The starter itself asks, for what is in the ad that it was sent.
            cell = self._job.ad.get(text.lower())
            reply = ChirpReply(errno.EACCES) if cell is None else ChirpReply(text=cell_to_text(cell))
        if reply.error_number:
            return -1, reply.error_number
        return (0, reply.text) if number == GET_ATTRIBUTE else (0,)

    async def record_event(self, event: Ad) -> None:
        """Write `event` to the job's log, if it is the job's own text."""
        event = to_lowercase_keys(event)
        if event.get("eventtypenumber") == Event.GENERIC:
            await self._send_request("ulog", str(event.get("info") or ""))

    async def record_delayed_updates(self, update: Ad) -> None:
        """Apply those attributes in a starter's `update` that the job has set with set_job_attr_delayed."""
        patterns = self._job.options["chirp_delayed_patterns"]
        for name, cell in update.items():
            if is_delayed_attribute(name, patterns) and repr(self._delayed_updates.get(name)) != repr(cell):
                reply = await self._send_request("set_job_attr_delayed", name, cell_to_text(cell))
                if not reply.error_number:
                    self._delayed_updates[name] = cell

    async def _send_request(self, command: str, *arguments: str) -> ChirpReply:
        if command not in self._allowed_commands:
            return ChirpReply(errno.EACCES)
        return await self._handler(ChirpRequest(self._run, self._job.id, command, arguments))

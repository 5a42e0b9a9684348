"""Reads the files of a running job on another machine, for condor_tail."""

import os
import stat

from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.common import shell_session
from pyschedd.common.owner_thread import run_as_owner
from pyschedd.common.privileges import open_file
from pyschedd.execute.interface import PeekError
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.remote import startd_client
from pyschedd.execute.remote.claim_connector import ClaimConnector
from pyschedd.execute.remote.claims import Claim
from pyschedd.network.file_stream import receive_file_contents
from pyschedd.network.session_client import NETWORK_ERRORS, format_network_error
from pyschedd.transfer.directory_limits import DirectoryLimits
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.native import ProtocolError

_CREATE_OWNER_SESSION, _PEEK = 1501, 1503
_SESSION_POLICY = '[Encryption="YES";Integrity="YES";CryptoMethods="AES";]'
_STREAM_ATTRIBUTES = {"stdout": "Out", "stderr": "Err"}


class RemoteFileReader:
    """Reads the files of `job`, which runs on `claim`."""

    def __init__(self, connector: ClaimConnector, claim: Claim, job: JobAd) -> None:
        self._connector, self._claim, self._job = connector, claim, job
        self._owner_session: Capability | None = None

    async def read_file(self, starter: str | None, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Like `Executor.peek_file`, with the address of the job's `starter`. Raises PeekError.

        `starter` is None while it waits in a transfer queue, where it answers no command.
        """
        job, attribute, limit = self._job, _STREAM_ATTRIBUTES.get(name), max(limit, 0)
        if name == shell_session.REQUEST_NAME:
            raise PeekError("a job on another machine has no shell here")
        try:
            if attribute and job.get(attribute, os.devnull) == os.devnull:
                return 0, b""
            if attribute and (job.get(f"Stream{attribute}", False) or not job.uses_file_transfer()):
                path = job.resolve_submit_path(job.get(attribute, ""))
                return await run_as_owner(job.get("Owner", ""), _read_local_file, job, path, offset, limit)
            if starter is None:
                raise PeekError("the job's output waits in the transfer queue (MAX_CONCURRENT_DOWNLOADS)")
            if offset < -limit:  # A starter counts from the end only as far as it reads.
                size, _ = await self._read_from_starter(starter, name, -1, 0)
                offset = max(size + offset, 0)
            return await self._read_from_starter(starter, name, offset, limit if offset >= 0 else -offset)
        except NETWORK_ERRORS as error:
            cause = getattr(error, "strerror", None) or format_network_error(error)
            raise PeekError(f"cannot read {name} of the job on {self._claim.name}: {cause}") from None

    async def _read_from_starter(self, starter: str, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Read up to `limit` bytes of `name` at `offset`, or the last `limit` if `offset` is negative."""
        request: Ad = {"MaxTransferBytes": limit}
        if attribute := _STREAM_ATTRIBUTES.get(name):
            request |= {attribute: True, f"{attribute}Offset": offset}
        else:
            request["TransferFiles"] = cell_from_text(f"{{{cell_to_text(name.removeprefix('./'))}}}")
            request["TransferOffsets"] = cell_from_text(f"{{{offset}}}") if offset >= 0 else None
        self._owner_session = self._owner_session or await self._create_session(starter)
        async with startd_client.open_command_channel(
            self._connector, self._claim, _PEEK, starter, capability=self._owner_session
        ) as channel:
            channel.send(request)
            if (reply := await channel.receive_ad()).get("result") is not True:
                hint = "" if attribute else " (a starter sends only the files in transfer_output_files)"
                raise PeekError(f"{str(reply.get('errorstring')).strip()}{hint}")
            data = await receive_file_contents(channel, limit)
            await channel.receive()  # the number of files
        start = cell_to_text(reply.get("transferoffsets")).strip("{} ")
        if not start.isdecimal() or len(start) > 19:
            raise ProtocolError("the starter's reply has no offset")
        return int(start) or max(offset, 0), data  # It says 0 for an offset of stdout that it did not change.

    async def _create_session(self, starter: str) -> Capability:
        """Return a session of the job's owner, who alone may read its files."""
        connector, claim = self._connector, self._claim
        async with startd_client.open_command_channel(
            connector, claim, _CREATE_OWNER_SESSION, starter
        ) as channel:
            channel.send({"ClaimId": claim.capability.text, "SessionInfo": _SESSION_POLICY})
            if (reply := await channel.receive_ad()).get("result") is not True:
                raise PeekError(str(reply.get("errorstring")))
        # The starter appends the session's final policy to the one that we proposed.
        return Capability(str(reply.get("claimid")).replace(f"{_SESSION_POLICY}[", "["))


def _read_local_file(job: JobAd, path: str, offset: int, limit: int) -> tuple[int, bytes]:
    """Read a stream that the job writes on this machine, by streaming or through a shared file system."""
    DirectoryLimits(job).check_stream(path)
    with open(open_file(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            raise PeekError("it is not a regular file")
        start = file.seek(min(offset, status.st_size) if offset >= 0 else max(status.st_size + offset, 0))
        return start, file.read(limit)

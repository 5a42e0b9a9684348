"""HTCondor's file transfer protocol: sends or receives the files of one directory over a channel.

All file access runs in a thread, with the privileges of the job's owner.
"""

import errno
import functools
import math
import os
import stat
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_literal_lines
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RefusedError
from pyschedd.common.owner_thread import run_as_owner
from pyschedd.common.privileges import open_file
from pyschedd.network.cedar_channel import Channel
from pyschedd.transfer.file_ops import CopyError, FileEntry, join_untrusted_name
from pyschedd.transfer.output_writer import OutputFile, OutputWriter
from pyschedd.transfer.plugins import UrlError
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.native import ProtocolError

_END, _FILE, _ENCRYPTED_FILE, _CLEAR_FILE, _URL, _DIRECTORY, _OTHER = 0, 1, 2, 3, 5, 6, 999
_UPLOADED_URL = 7  # the SubCommand of an _OTHER item
_GO_AHEAD_PENDING, _GO_AHEAD_ALWAYS = 0, 2
_GO_AHEAD_TIMEOUT_SECONDS = 300
_CHUNK_BYTES = 1 << 18
_EMPTY_FILE_MARKER = 666
_FAILED, _FAILED_TRANSIENTLY = -1, 1


class QueueTicket(Protocol):
    """A position in a transfer queue."""

    is_small: bool

    async def acquire(self, sandbox_bytes: int, send_keepalive: Callable[[], Awaitable[None]]) -> None: ...

    def release(self) -> None: ...


class CedarFileTransfer:
    """One file transfer. A failure raises RefusedError; `error` then has a local failure, and `peer_result`
    a remote one. With a `ticket`, it waits in a transfer queue before the first file.
    """

    def __init__(self, channel: Channel, owner: str, ticket: QueueTicket | None = None) -> None:
        self._ticket, self._sandbox_bytes = ticket, 0
        self._channel = channel
        self._owner = owner
        self._error_message = ""
        self.error: CopyError | None = None
        self.peer_result: dict[str, Cell] = {}
        self.total_bytes = 0
        self.checkpoint_upload_error = ""  # why the peer could not store a checkpoint's file at its URL

    async def call_as_owner[T](self, function: Callable[..., T], *arguments: object) -> T:
        return await run_as_owner(self._owner, function, *arguments)

    async def receive_directory(self, directory: str, modification_time: int) -> None:
        """Receive a whole transfer into `directory`, and give the files `modification_time`."""
        await self.receive_header()
        resolve_path = functools.partial(join_untrusted_name, directory)
        await self.receive_files(resolve_path, OutputWriter("spool"), modification_time=modification_time)

    async def receive_executable(self, path: str) -> None:
        """Receive one file, without the headers and results of a whole transfer, into `path`."""
        await self._receive_file(OutputWriter("spool"), path, 0o700, math.inf, None)
        if self._error_message:
            raise RefusedError("invalid", self._error_message)

    async def receive_header(self) -> bool:
        """Receive the start of a transfer. Return whether it is the job's final one."""
        is_final = bool((header := await self._channel.receive()).read_integer())
        if self._ticket:
            size = to_lowercase_keys(parse_literal_lines(header.read_ad_lines())).get("sandboxsize")
            self._sandbox_bytes = size if isinstance(size, int) else 0
        return is_final

    async def receive_files(
        self,
        resolve_path: Callable[[str], str],
        writer: OutputWriter,
        *,
        max_bytes: float = math.inf,
        modification_time: int | None = None,
    ) -> None:
        """Receive the files that follow the header. They are durable before the sender is told of success.

        `resolve_path` returns the path for a name, or raises CopyError. A file that takes the total beyond
        `max_bytes` fails with EFBIG. After a file fails, the rest are still received.
        """
        channel, is_first = self._channel, True
        while (item_type := (await channel.receive()).read_integer()) != _END:
            if item_type not in (_FILE, _ENCRYPTED_FILE, _CLEAR_FILE, _DIRECTORY, _OTHER):
                raise RefusedError(
                    "invalid", f"only files and directories are accepted, not items of type {item_type}"
                )
            name = (await channel.receive()).read_string()
            if is_first:
                await self._send_go_ahead()
                await self._receive_go_ahead()
                is_first = False
            if item_type == _OTHER:
                if self._ticket and self._ticket.is_small:  # The peer's upload to a URL may take hours.
                    self._ticket.release()
                await self._receive_upload_report(name)
                continue
            path = await self._try_as_owner("", resolve_path, name) or ""
            mode = (await channel.receive()).read_integer() & 0o777
            if item_type != _DIRECTORY:
                await self._receive_file(writer, path, mode, max_bytes, modification_time)
            elif path:
                await self._try_as_owner(path, writer.create_directory, path, mode)
        await self._try_as_owner("", writer.sync)
        await self._receive_result()
        self._send_result()
        if self._error_message:
            await channel.flush()
            raise RefusedError("invalid", self._error_message)

    async def send_files(
        self, files: Sequence[FileEntry], is_final: bool = True, urls: Sequence[tuple[str, str]] = ()
    ) -> None:
        """Send `files`, in which each directory must precede its contents.

        `urls` are pairs of a URL, which the peer downloads, and its name.
        """
        channel, self._sandbox_bytes = self._channel, sum(status.st_size for *_, status in files)
        channel.send(is_final, {"SandboxSize": self._sandbox_bytes})
        for index, (path, name, status) in enumerate(files):
            is_directory = stat.S_ISDIR(status.st_mode)
            await self._send_item_header(_DIRECTORY if is_directory else _FILE, name, is_first=index == 0)
            channel.send(status.st_mode & 0o777)
            if not is_directory:
                await self._send_file(path)
        for index, (url, name) in enumerate(urls, len(files)):
            await self._send_item_header(_URL, name, is_first=index == 0)
            channel.send(url)
        channel.send(_END)
        self._send_result()
        if self._ticket and urls:  # The peer's downloads put no load on this machine.
            self._ticket.release()
        await self._receive_result()
        if self._error_message:
            raise RefusedError("invalid", self._error_message)

    async def _send_item_header(self, item_type: int, name: str, *, is_first: bool) -> None:
        self._channel.send(item_type)
        self._channel.send(name)
        if is_first:
            await self._receive_go_ahead()
            await self._send_go_ahead()

    async def _receive_upload_report(self, name: str) -> None:
        """Receive the peer's report on the file `name`, which it has sent to a URL."""
        report = await self._channel.receive_ad()
        if report.get("checkpointurl") is True and report.get("result") and not self.checkpoint_upload_error:
            cause = UrlError(str(report.get("outputdestination", name)), str(report.get("errorstring")))
            self._error_message = self.checkpoint_upload_error = str(cause)
        if report.get("subcommand") != _UPLOADED_URL:
            self._record_error(
                CopyError(name, errno.EPROTONOSUPPORT, writing=True, note=": URLs are not signed")
            )
            raise RefusedError("invalid", self._error_message)

    async def _try_as_owner[T](self, path: str, function: Callable[..., T], *arguments: object) -> T | None:
        try:
            return await self.call_as_owner(function, *arguments)
        except OSError as error:
            self._record_error(CopyError(path, error.errno, writing=True))
        except CopyError as error:
            self._record_error(error)
        return None

    def _record_error(self, error: CopyError) -> None:
        self.error = self.error or error
        self._error_message = str(self.error)

    async def _receive_file(
        self, writer: OutputWriter, path: str, mode: int, max_bytes: float, modification_time: int | None
    ) -> None:
        channel = self._channel
        size = remaining_bytes = (await channel.receive()).read_integer()
        self.total_bytes += size
        if not (mode or size):
            # This is a placeholder for a file that the sender could not read, as its result will report.
            await channel.receive()
            return
        file = None
        if self.total_bytes > max_bytes:
            self._record_error(CopyError(path, errno.EFBIG, writing=True))
        elif path:
            file = await self._try_as_owner(path, writer.open_file, path, mode | stat.S_IRUSR | stat.S_IWUSR)
        try:
            is_intact = True
            while remaining_bytes > 0:
                data = await _receive_chunk(channel, remaining_bytes)
                remaining_bytes -= len(data)
                if file and is_intact:
                    is_intact = await self._try_as_owner(path, file.write, data) is not None
            if remaining_bytes:
                raise ProtocolError("a file is not as long as was announced")
            if not size:
                await channel.receive()
            if file and is_intact:
                await self._try_as_owner(path, _commit_file, file, modification_time)
        finally:
            if file:
                with trio.CancelScope(shield=True):
                    await self._try_as_owner(path, file.close)

    async def _send_file(self, path: str) -> None:
        channel = self._channel
        try:
            descriptor = await self.call_as_owner(open_file, path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            self.error = CopyError(path, error.errno)
            raise RefusedError("invalid", f"cannot read {path}: {error.strerror}") from None
        with open(descriptor, "rb") as file:  # noqa: ASYNC230 (it is open already)
            remaining_bytes = os.fstat(descriptor).st_size
            self.total_bytes += remaining_bytes
            channel.send(remaining_bytes, *([_CHUNK_BYTES] if channel.is_encrypted else []))
            if not remaining_bytes:
                channel.send(_EMPTY_FILE_MARKER)
            while remaining_bytes:
                chunk_size = min(remaining_bytes, _CHUNK_BYTES)
                if len(data := await trio.to_thread.run_sync(file.read, chunk_size)) < chunk_size:
                    raise RefusedError("invalid", f"{path} shrank while it was being sent")
                remaining_bytes -= chunk_size
                (channel.send_encoded if channel.is_encrypted else channel.send_raw)(data)
                await channel.flush_and_yield_if_due()

    async def _send_go_ahead(self) -> None:
        await self._channel.receive()  # the peer's timeout
        if self._ticket:
            await self._ticket.acquire(self._sandbox_bytes, self._send_keepalive)
        self._channel.send({"Result": _GO_AHEAD_ALWAYS})

    async def _send_keepalive(self) -> None:
        self._channel.send({"Result": _GO_AHEAD_PENDING, "Timeout": _GO_AHEAD_TIMEOUT_SECONDS})
        await self._channel.flush()

    async def _receive_go_ahead(self) -> None:
        self._channel.send(_GO_AHEAD_TIMEOUT_SECONDS)
        while (result := (await self._channel.receive_ad()).get("result")) == _GO_AHEAD_PENDING:
            pass
        if result != _GO_AHEAD_ALWAYS:
            raise RefusedError("invalid", "the client will not transfer its files")

    def _send_result(self) -> None:
        failure: dict[str, Cell] = {
            "HoldReason": self._error_message,
            "HoldReasonCode": HoldCode.TRANSFER_INPUT,
        }
        # After a transient failure, a starter restarts the job instead of asking for a hold.
        result = _FAILED_TRANSIENTLY if self.checkpoint_upload_error and not self.error else _FAILED
        self._channel.send({"Result": result, **failure} if self._error_message else {"Result": 0})

    async def _receive_result(self) -> None:
        peer_result = self.peer_result = await self._channel.receive_ad()
        if peer_result.get("result") != 0:
            self._error_message = (
                self._error_message or f"the client failed: {peer_result.get('holdreason')!s}"
            )


async def receive_file_contents(channel: Channel, max_bytes: int) -> bytes:
    """Return one file of at most `max_bytes`. If it is empty, its marker starts the next message."""
    size, data = (await channel.receive()).read_integer(), bytearray()
    if not 0 <= size <= max_bytes:
        raise ProtocolError(f"a file has {size} bytes, and at most {max_bytes} were requested")
    while len(data) < size:
        data += await _receive_chunk(channel, size - len(data))
    return bytes(data[:size])


async def _receive_chunk(channel: Channel, remaining_bytes: int) -> bytes:
    if channel.is_encrypted:
        return (await channel.receive()).read_remaining()
    return await channel.receive_raw(min(remaining_bytes, _CHUNK_BYTES))


def _commit_file(file: OutputFile, modification_time: int | None) -> None:
    if modification_time is not None:
        os.utime(file.descriptor, (modification_time, modification_time))
    file.commit()

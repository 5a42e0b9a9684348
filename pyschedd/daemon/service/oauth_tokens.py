"""Stores, lists and deletes a caller's own OAuth tokens. No request returns a token."""

import glob
import os
import tempfile
from collections.abc import Callable

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.common.privileges import switch_to_user
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.access import Caller
from pyschedd.transfer.file_ops import sync_path
from pyschedd.transfer.job_spool import create_private_directory
from pyschedd.transfer.oauth_tokens import MAX_TOKEN_BYTES, SUFFIX, get_token_path

_MAX_TOKENS = 1000


class OAuthTokenStore:
    """The tokens of `caller`. A token's `name` is SERVICE or SERVICE*HANDLE. Methods raise RefusedError."""

    def __init__(self, schedd: Schedd, caller: Caller) -> None:
        self._directory = schedd.settings.get_text("SEC_CREDENTIAL_DIRECTORY_OAUTH")
        self._owner = caller.name

    async def add_token(self, name: str, token: bytes) -> None:
        path = get_token_path(self._directory, self._owner, name)
        if not 0 < len(token) <= MAX_TOKEN_BYTES:
            raise RefusedError("invalid", f"a token must have 1 to {MAX_TOKEN_BYTES:,} bytes")
        if len(await self.list_tokens("")) >= _MAX_TOKENS and not await self.list_tokens(name):
            raise RefusedError("invalid", f"a user may store at most {_MAX_TOKENS:,} tokens")
        await self._call_as_owner(lambda: _write_durably(path, token))

    async def list_tokens(self, name: str) -> dict[str, int]:
        """Return the modification time, by file name, of the token `name`, or of all if that is empty."""
        pattern = self._get_pattern(name)
        return await self._call_as_owner(
            lambda: {
                os.path.basename(path): int(os.path.getmtime(path)) for path in sorted(glob.glob(pattern))
            }
        )

    async def delete_tokens(self, name: str) -> int:
        """Delete the token `name`, or all if that is empty, and return their count."""
        pattern = self._get_pattern(name)
        return await self._call_as_owner(lambda: len([*map(os.unlink, glob.glob(pattern))]))

    def _get_pattern(self, name: str) -> str:
        if name:
            return glob.escape(get_token_path(self._directory, self._owner, name))
        return f"{glob.escape(f'{self._directory}/{self._owner}')}/*{SUFFIX}"

    async def _call_as_owner[T](self, function: Callable[[], T]) -> T:
        def call_function() -> T:
            create_private_directory(self._directory, self._owner)
            with switch_to_user(self._owner):
                return function()

        try:
            return await trio.to_thread.run_sync(call_function)
        except OSError as error:
            raise RefusedError("invalid", f"cannot access {error.filename}: {error.strerror}") from None


def _write_durably(path: str, data: bytes) -> None:
    directory = os.path.dirname(path)
    with tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)
    sync_path(directory)

"""copy_to_spool: jobs run a copy of their executable that is made at submission.

A cluster's copies are in ROOT/OWNER/CLUSTER.executables, each under its original absolute path.
"""

import errno
import os
import stat

from pyschedd.common.errors import RefusedError
from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.queue.schema import decode_job_key
from pyschedd.transfer import file_ops
from pyschedd.transfer.directory_limits import DENIAL_REASON, is_in_directories
from pyschedd.transfer.job_spool import JobSpool, create_file, finish_file
from pyschedd.transfer.names import EXECUTABLES_SUFFIX
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell

# True to copy Cmd, or the path of the contents that the client has sent. It does not enter the queue.
REQUEST_ATTRIBUTE = "CopyToSpool"


class SpooledExecutables:
    """The executables that one submission of `owner` copies to `spool`."""

    def __init__(self, spool: JobSpool, owner: str) -> None:
        self._spool, self._owner = spool, owner
        self.source_by_target: dict[str, str] = {}

    def get_directory(self, cluster: int) -> str:
        if not self._spool.root:
            raise RefusedError("invalid", "copy_to_spool is not possible, since PYSCHEDD_JOB_SPOOL is empty")
        return f"{self._spool.root}/{self._owner}/{cluster}{EXECUTABLES_SUFFIX}"

    def prepare_upload(self, cluster: int) -> str:
        """Create the directory of `cluster`, and return the path for the contents that its client sends."""
        directory = self.get_directory(cluster)
        try:
            self._spool.create_owner_directory(self._owner)
            with switch_to_user(self._owner):
                os.makedirs(directory, 0o700, exist_ok=True)
        except OSError as error:
            raise RefusedError("storage", f"cannot create {directory}: {error.strerror}") from None
        return f"{directory}/.upload"

    def assign_paths(self, block: Block) -> Block:
        """Return `block` with SpooledCmd in the jobs that request a copy, which `copy_files` makes."""
        if not block.has_attribute(key := REQUEST_ATTRIBUTE.lower()):
            return block
        directory = self.get_directory(decode_job_key(block.keys[0])[0])
        targets: list[Cell] = []
        for request, command, is_transferred in zip(
            *(block.get_column(name).get_cells() for name in (key, "cmd", "transferexecutable")), strict=True
        ):
            # A relative Cmd is already in the spool.
            if request and is_transferred is not False and isinstance(command, str) and command[:1] == "/":
                if "$$(" in command:
                    raise RefusedError(
                        "invalid", f"copy_to_spool cannot copy {command}, which has a $$() macro"
                    )
                targets.append(target := directory + os.path.normpath(command))
                self.source_by_target[target] = request if isinstance(request, str) else command
            else:
                targets.append(None)
        return block.with_changes({REQUEST_ATTRIBUTE: None, "SpooledCmd": columns.from_cells(targets)})

    def copy_files(self, allowed_directories: list[str]) -> None:
        """Make the copies durably, with the owner's privileges. It blocks, and raises RefusedError.

        `allowed_directories` is LIMIT_DIRECTORY_ACCESS, which applies now since a job may read any copy.
        """
        if not self.source_by_target:
            return
        source = self._spool.root
        try:
            self._spool.create_owner_directory(self._owner)
            directories = [os.path.realpath(os.path.join("/", name)) for name in allowed_directories]
            directories.append(f"{os.path.realpath(self._spool.root)}/{self._owner}")  # for uploads
            with switch_to_user(self._owner):
                for target, source in self.source_by_target.items():
                    if allowed_directories and not is_in_directories(os.path.realpath(source), directories):
                        raise PermissionError(errno.EACCES, DENIAL_REASON)
                    self._copy_file(source, target)
        except OSError as error:
            raise RefusedError("invalid", f"copy_to_spool cannot copy {source}: {error.strerror}") from None

    def _copy_file(self, source: str, target: str) -> None:
        with open(open_file(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as reader:
            if not stat.S_ISREG(os.fstat(reader.fileno()).st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            with open(create_file(target, 0o755, os.O_TRUNC), "wb") as writer:
                file_ops.copy_data(reader, writer.write)
                writer.flush()
                # skip_if_dataflow compares the modification time.
                finish_file(writer.fileno(), int(os.fstat(reader.fileno()).st_mtime))
        while len(target := os.path.dirname(target)) > len(self._spool.root):
            file_ops.sync_path(target)

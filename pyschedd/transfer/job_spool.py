"""Directories for the jobs whose files the client sends: ROOT/OWNER/CLUSTER.PROC, private to the owner."""

import glob
import os
import pwd
import stat

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RefusedError
from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.queue.schema import Status, decode_job_key
from pyschedd.settings.settings import Settings
from pyschedd.transfer.spool_files import ORIGINAL_PREFIX, iter_spooled_attributes
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell


class JobSpool:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.get_text("PYSCHEDD_JOB_SPOOL")  # empty: nothing is spooled
        self.redirected_jobs: list[tuple[str, int, int]] = []

    def get_job_directory(self, owner: str, cluster: int, proc: int) -> str:
        return f"{self.root}/{owner}/{cluster}.{proc}"

    def list_job_directories(self) -> list[str]:
        return glob.glob(f"{glob.escape(self.root)}/*/*") if self.root else []

    def redirect_paths(self, block: Block, owner: str) -> Block:
        """Return `block` with the paths of the jobs that await spooling redirected to their spool
        directories.
        """
        if (
            not block.has_attribute("holdreasoncode")
            or HoldCode.SPOOLING_INPUT not in block.get_column("holdreasoncode").get_values()
        ):
            return block
        changes: dict[str, list[Cell]] = {}
        for row, key in enumerate(block.keys):
            ad = block.get_row(row)
            if ad.get("holdreasoncode") != HoldCode.SPOOLING_INPUT or ad.get("jobstatus") != Status.HELD:
                continue
            self.redirected_jobs.append((owner, *decode_job_key(key)))
            for name, cell in iter_spooled_attributes(ad, self.get_job_directory(*self.redirected_jobs[-1])):
                for attribute_name, value in ((ORIGINAL_PREFIX + name, ad.get(name.lower())), (name, cell)):
                    if attribute_name not in changes:
                        changes[attribute_name] = list(block.get_column(attribute_name.lower()).get_cells())
                    changes[attribute_name][row] = value
        return block.with_changes({name: columns.from_cells(cells) for name, cells in changes.items()})

    def create_redirected_directories(self) -> None:
        """Create the directories of the redirected jobs, whose event logs are written there from
        submission.
        """
        for job in self.redirected_jobs:
            self.create_job_directory(*job)

    def create_job_directory(self, owner: str, cluster: int, proc: int) -> str:
        if not self.root:
            raise RefusedError("invalid", "files are not spooled here, since PYSCHEDD_JOB_SPOOL is empty")
        directory = self.get_job_directory(owner, cluster, proc)
        try:
            self.create_owner_directory(owner)
            with switch_to_user(owner):
                os.makedirs(directory, 0o700, exist_ok=True)
        except (OSError, KeyError) as error:
            raise RefusedError("storage", f"cannot create the spool directory {directory}: {error}") from None
        return directory

    def create_owner_directory(self, owner: str) -> None:
        create_private_directory(self.root, owner)


def create_private_directory(root: str, owner: str) -> None:
    """Create the directory `root`/`owner`, which only that user can access."""
    if not os.path.isdir(root):
        os.makedirs(root, exist_ok=True)
        os.chmod(root, 0o711)
    os.makedirs(f"{root}/{owner}", 0o700, exist_ok=True)
    if os.geteuid() == 0:
        account = pwd.getpwnam(owner)
        os.chown(f"{root}/{owner}", account.pw_uid, account.pw_gid)


def create_file(path: str, mode: int, flags: int) -> int:
    if not os.path.exists(directory := os.path.dirname(path)):
        os.makedirs(directory, exist_ok=True)
    flags |= os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    return open_file(path, flags, mode | stat.S_IRUSR | stat.S_IWUSR)


def finish_file(descriptor: int, modification_time: int | None) -> None:
    if modification_time is not None:
        os.utime(descriptor, (modification_time, modification_time))
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.fsync(descriptor)

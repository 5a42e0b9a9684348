"""Checkpoints at a checkpoint_destination. The spool has only their manifest, in HTCondor's format.

Each line is `SHA256 *NAME`. The last one has the digest of the lines above it, and the manifest's own name.
"""

import errno
import hashlib
import os
from typing import NamedTuple

from pyschedd.common.urls import join_url
from pyschedd.transfer.file_ops import CopyError, join_untrusted_name
from pyschedd.transfer.job import TransferJob

MANIFEST_PREFIX = "_condor_checkpoint_MANIFEST."


class Manifest(NamedTuple):
    number: int
    digests: dict[str, str]  # by file name

    @property
    def name(self) -> str:
        return f"{MANIFEST_PREFIX}{self.number:04}"

    def get_url(self, job: TransferJob, name: str) -> str:
        """Returns the URL at which the file `name` of this checkpoint of `job` is stored."""
        job_name = get_job_directory_name(job)
        return join_url(job.get("CheckpointDestination", ""), f"{job_name}/{self.number:04}/{name}")

    def write_file(self, directory: str) -> None:
        """Writes the manifest in `directory`. Raises OSError."""
        body = os.fsencode("".join(f"{digest} *{name}\n" for name, digest in self.digests.items()))
        with open(f"{directory}/{self.name}", "wb") as file:
            file.write(body + f"{hashlib.sha256(body).hexdigest()} *{self.name}\n".encode())


def get_job_directory_name(job: TransferJob) -> str:
    """Returns the name of the directory at its destination that has all checkpoints of `job`."""
    return job.get("GlobalJobId", job.id).replace("#", "_")


def find_manifest(directory: str | None) -> Manifest | None:
    """Returns the latest manifest in the checkpoint `directory`, if it has one. Raises CopyError."""
    try:
        suffixes = [name.partition(MANIFEST_PREFIX)[2] for name in os.listdir(directory)] if directory else []
        if (number := max(map(int, filter(str.isdecimal, suffixes)), default=None)) is None:
            return None
        manifest = Manifest(number, {})
        with open(f"{directory}/{manifest.name}", "rb") as file:
            lines = file.readlines()[:-1]
    except OSError as error:
        raise CopyError(str(error.filename), error.errno) from None
    for line in lines:
        digest, _, name = os.fsdecode(line.removesuffix(b"\n")).partition(" *")
        join_untrusted_name("", name)
        manifest.digests[name] = digest
    return manifest


def compute_digest(path: str) -> str:
    """Returns the SHA-256 of the file at `path`. Raises CopyError."""
    if "\n" in path:
        raise CopyError(path, errno.EINVAL, note=": a manifest cannot list a name with a line break")
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise CopyError(path, error.errno) from None

"""Records of the checkpoints that were uploaded to a checkpoint_destination, so that they can be deleted.

A record is the file .uploads/CLUSTER.PROC/NUMBER in its owner's directory of the spool, and outlives its job.
Its name has a suffix until the checkpoint is committed, and another once the checkpoint is unusable.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from typing import NotRequired, TypedDict

from pyschedd.classad.formats import FORMATS
from pyschedd.common.urls import is_remote_url
from pyschedd.settings.transfer_plugins import NETWORK_VARIABLES
from pyschedd.transfer.file_ops import sync_path
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.manifest import Manifest, get_job_directory_name

RECORD_DIRECTORY = ".uploads"
FAILED_SUFFIX = ".failed"  # The upload or a deletion failed, so any file may be missing.
_UNCOMMITTED_SUFFIX = ".partial"


class RecordFields(TypedDict):
    """The content of a record. Spools outlive versions, so the keys must not be renamed."""

    destination: str  # a URL, or the path of a file:// URL
    job: str  # the job's directory at the destination
    number: str
    names: list[str]
    environment: dict[str, str]
    url: NotRequired[str]  # CheckpointDestination
    ad: NotRequired[str]  # the job ad in long format


class UploadRecord:
    """The record of the checkpoint with `manifest`, which `job` uploads. Methods raise OSError."""

    def __init__(self, owner_directory: str, job: TransferJob, manifest: Manifest) -> None:
        self._job, self._manifest = job, manifest
        self._path = f"{owner_directory}/{RECORD_DIRECTORY}/{job.id}/{manifest.number:04}"
        # WebDAV deletes a directory recursively, and an edited GlobalJobId may name any directory.
        own_name_pattern = rf"([^/]*_)?{re.escape(job.id)}(_\d+)?"
        self._is_deletable = bool(re.fullmatch(own_name_pattern, get_job_directory_name(job)))

    def write_file(self, environment: Mapping[str, str]) -> None:
        """Record the upload, which uses the proxies and certificates that `environment` names."""
        if not self._is_deletable:
            return
        job, url = self._job, self._job.get("CheckpointDestination", "")
        fields = RecordFields(
            destination=url
            if is_remote_url(url)
            else job.resolve_submit_path(url.partition("://")[2] or url),
            job=get_job_directory_name(job),
            number=f"{self._manifest.number:04}",
            names=[*self._manifest.digests, self._manifest.name],  # A real starter uploads the manifest.
            environment={name: environment[name] for name in NETWORK_VARIABLES if name in environment},
            url=url,
            ad=FORMATS["long"].format_ad(job.original_ad),
        )
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        write_record(self._path + _UNCOMMITTED_SUFFIX, fields)

    def mark_committed(self) -> None:
        self._rename_file(self._path)

    def mark_failed(self) -> None:
        self._rename_file(self._path + FAILED_SUFFIX)

    def _rename_file(self, path: str) -> None:
        if self._is_deletable:
            os.replace(self._path + _UNCOMMITTED_SUFFIX, path)


def write_record(path: str, fields: RecordFields) -> None:
    """Write `fields` to `path` durably. Raises OSError."""
    with open(path, "w", encoding="ascii") as file:
        json.dump(fields, file)
    sync_path(path)
    sync_path(os.path.dirname(path))


def find_last_number(owner_directory: str, job: TransferJob) -> int:
    """Return the highest checkpoint number that `job` has used, or -1.

    A number that has a record is never reused, because its files may be deleted at any time.
    """
    numbers = [job.get("CheckpointNumber", -1)]
    with contextlib.suppress(FileNotFoundError):
        numbers += _list_records(f"{owner_directory}/{RECORD_DIRECTORY}/{job.id}").values()
    return max(numbers)


def _list_records(job_directory: str) -> dict[str, int]:
    """Return the number of each record in `job_directory` by its name, in ascending order."""
    stems = {name: name.partition(".")[0] for name in os.listdir(job_directory)}
    records = sorted((int(stem), name) for name, stem in stems.items() if stem.isdecimal())
    return {name: number for number, name in records}


def select_obsolete_records(job_directory: str, *, is_queued: bool, retained_count: int = 2) -> list[str]:
    """Return the names of the records in `job_directory` whose checkpoints the job cannot need.

    A job that `is_queued` keeps its last `retained_count` checkpoints, which must be at least 1.
    """
    numbers = _list_records(job_directory)
    if not is_queued:
        return list(numbers)
    # Both orders must agree, since a user can edit CheckpointNumber, and the clock can be set back.
    times = {name: os.lstat(f"{job_directory}/{name}").st_mtime_ns for name in numbers}
    committed = [*filter(str.isdecimal, numbers)]
    retained = {*committed[-retained_count:], *sorted(committed, key=times.__getitem__)[-retained_count:]}
    retained_numbers = {numbers[name] for name in retained}

    def is_obsolete(name: str) -> bool:
        if numbers[name] in retained_numbers:
            return False
        # An uncommitted upload may be in progress, or be the checkpoint if a crash preceded its rename.
        return not name.endswith(_UNCOMMITTED_SUFFIX) or any(
            numbers[other] > numbers[name] and times[other] >= times[name] for other in retained
        )

    return [*filter(is_obsolete, numbers)]

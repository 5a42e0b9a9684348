"""The program that deletes checkpoints from a checkpoint_destination. The daemon runs it as their owner.

It reads a `CleanupRequest` from standard input. For each record in turn, it prints a line with an
error message as a JSON string, which is empty on success. A record is removed only on success.
"""

__lazy_modules__ = ["pyschedd.transfer.http_plugin", "urllib3.exceptions"]

import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Sequence

from urllib3.exceptions import HTTPError

from pyschedd.common.urls import get_url_scheme, is_remote_url, join_url, redact_urls
from pyschedd.settings.transfer_plugins import BUILT_IN_SCHEMES, NETWORK_VARIABLES
from pyschedd.transfer.cleanup_plugins import CleanupError, CleanupRequest, find_command, run_plugin
from pyschedd.transfer.http_plugin import HttpClient, ResponseError
from pyschedd.transfer.manifest import MANIFEST_PREFIX
from pyschedd.transfer.upload_records import FAILED_SUFFIX, RecordFields, write_record


class _Interrupt(BaseException):
    """Raised by a signal handler. No retry loop of a library catches it."""


def delete_checkpoint(record_path: str, request: CleanupRequest, *, is_queued: bool) -> None:
    """Delete the files that the record at `record_path` lists. Raises CleanupError and OSError."""
    try:
        with open(record_path, encoding="ascii") as file:
            record: RecordFields = json.load(file)
    except json.JSONDecodeError:
        return  # A crash interrupted the writing of the record, which precedes a local upload.
    for name in NETWORK_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(record["environment"])
    destination, base = record["destination"], f"{record['job']}/{record['number']}"
    url = join_url(record.get("url", destination), base)
    if command := find_command(request["commands"], url):
        _delete_with_plugin(record_path, record, [*command, "-from", url], request["plugin_timeout"])
        return
    names = [f"{base}/{name}" for name in record["names"]]
    directories = {name[:index] for name in names for index, character in enumerate(name) if character == "/"}
    # Contents come first. WebDAV deletes a directory recursively, so the job's goes with its last record.
    if is_queued or len(os.listdir(os.path.dirname(record_path))) > 1:
        directories.discard(record["job"])
    directory_names = sorted(directories, reverse=True)
    if not is_remote_url(destination):
        _delete_local_files(destination, names, directory_names)
    elif get_url_scheme(destination) in BUILT_IN_SCHEMES:
        _delete_http_resources(destination, names, directory_names)
    else:
        raise CleanupError(f"CHECKPOINT_DESTINATION_MAPFILE has no clean-up plug-in for {destination}")


def _delete_with_plugin(record_path: str, record: RecordFields, command: Sequence[str], timeout: int) -> None:
    """Run `command` for each file of `record`. After a failure, the record lists only those that remain."""
    names = [name for name in reversed(record["names"]) if not name.startswith(MANIFEST_PREFIX)]
    stem, suffix = os.path.splitext(record_path)
    flags = ["-ignore-missing-files"] if suffix else []
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", errors="surrogateescape", suffix=".ad"
    ) as ad_file:
        ad_file.write(record.get("ad", ""))
        ad_file.flush()
        try:
            while names:
                run_plugin([*command, "-delete", names[-1], "-jobad", ad_file.name, *flags], timeout)
                names.pop()
        except CleanupError, _Interrupt:
            record["names"] = names[::-1]
            write_record(temporary_path := f"{os.path.dirname(os.path.dirname(stem))}/.new", record)
            os.replace(temporary_path, record_path)
            os.replace(record_path, stem + FAILED_SUFFIX)
            raise


def _delete_local_files(destination: str, names: list[str], directory_names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(f"{destination}/{name}")
    for name in directory_names:
        with contextlib.suppress(OSError):
            os.rmdir(f"{destination}/{name}")


def _delete_http_resources(destination: str, names: list[str], directory_names: list[str]) -> None:
    try:
        client = HttpClient()
        for name in names:
            client.delete_resource(join_url(destination, name))
        for name in directory_names:
            with contextlib.suppress(ResponseError):  # An object store has no directories.
                client.delete_resource(join_url(destination, f"{name}/"))
    except (ResponseError, HTTPError) as error:
        raise CleanupError(f"cannot delete from {redact_urls(destination)}: {error}") from None


def _raise_interrupt(signal_number: int, _frame: object) -> None:
    raise _Interrupt(signal_number)


def main() -> None:
    request: CleanupRequest = json.load(sys.stdin)
    for signal_number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(signal_number, _raise_interrupt)
    signal.alarm(request["timeout"])
    for path, is_queued in request["records"]:
        message = ""
        try:
            delete_checkpoint(path, request, is_queued=is_queued)
            os.unlink(path)
        except (OSError, ValueError, CleanupError) as error:
            message = redact_urls(str(error))
        except _Interrupt:
            message = f"the clean-up exceeded {request['timeout_knob']} ({request['timeout']} seconds)"
            print(json.dumps(message))
            return
        print(json.dumps(message), flush=True)

"""condor_tail."""

import codecs
import os
import sys
from typing import Any

from pyschedd.client import Client
from pyschedd.common.constants import HELD, IDLE
from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.options import Command, Option, get_option_values
from pyschedd.settings.loader import load
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import parse_job_id
from pyschedd.tools.stdio import print_hint

COMMAND = Command(
    "condor_tail [OPTIONS] CLUSTER[.PROC] [FILE]...",
    "Print the end of a running job's standard output, and of these files in its scratch directory.\n"
    "It waits for a job that has not started.",
    [
        Option("f|ollow", help="Keep printing until the job ends"),
        Option("stderr", help="Print standard error instead of standard output"),
        Option("no-stdout", help="Print only the files"),
        Option("max|bytes", "N", "Start this far from the end; the default is 1024"),
        Option("auto-retry"),
        *SCHEDD_OPTIONS,
    ],
    "condor_tail -f 12.3\ncondor_tail -no-stdout 12.3 progress.txt",
)

_POLL_INTERVAL_SECONDS = 0.25
_CHUNK_BYTES = 1 << 16
_STREAMS = {"stdout": "Out", "stderr": "Err"}
_JOB_ATTRIBUTES = ["JobStatus", "Iwd", "Owner", *_STREAMS.values()]


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    options_by_name = {option.name: option for option in parsed_options}
    words = get_option_values(parsed_options)
    if not words:
        raise UsageError("Job ID not specified.")
    if not (parts := parse_job_id(words[0])):
        raise UsageError(f"Invalid Job ID: {words[0]}")
    job = f"{parts[0]}.{parts[1] or 0}"
    streams = (
        ["stderr"] if "stderr" in options_by_name else [] if "no-stdout" in options_by_name else ["stdout"]
    )
    # A file that is called stdout is not the stream.
    names = streams + [f"./{word}" if word in _STREAMS else word for word in words[1:]]
    if not names:
        raise UsageError("No file transfer specified.")
    size = options_by_name["maxbytes"].parse_integer() if "maxbytes" in options_by_name else 1024
    if not 0 < size < 1 << 62:
        raise UsageError(f"maxbytes ({size}) is not valid")
    client = connect_to_schedd(parsed_options)
    if not (ads := client.query(job, attributes=_JOB_ATTRIBUTES)):
        print(f"No such job: {job}", file=sys.stderr)
        print_hint(f"If it has finished, condor_history {job} -af Iwd Out says where its output is.")
        return 1
    tail = _TailReader(client, job, ads[0], dict.fromkeys(names, -size))
    if ads[0]["JobStatus"] in (IDLE, HELD):
        print_hint(f"Job {job} is not running. Waiting for it to start...")
    client.wait(
        job, until="JobStatus != 1 && JobStatus != 5 && (JobStatus != 2 || TransferringInput =!= true)"
    )
    if "follow" in options_by_name:
        tail.follow_files()
    else:
        tail.print_once(size)
    return 0


def _get_user_name() -> str:
    return load(os.environ, "TOOL").get_text("USERNAME")


class _TailReader:
    """Prints a job's files.

    `offsets` holds the next read offset of each file; a negative one is relative to the end.
    """

    def __init__(self, client: Client, job: str, ad: dict[str, Any], offsets: dict[str, int]) -> None:
        self.client = client
        self.job = job
        self.ad = ad
        self.offsets = offsets
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._is_filtered = sys.stdout.isatty() and ad.get("Owner") != _get_user_name()

    def print_once(self, max_bytes: float) -> None:
        """Print up to `max_bytes` of each file.

        A job is marked running just before its files exist, so one refusal is retried.
        """
        for name in self.offsets:
            if not self._try_print_file(name, max_bytes) and not self._has_ended():
                self._print_file(name, max_bytes)

    def follow_files(self) -> None:
        self.print_once(float("inf"))
        while not self._has_ended():
            for name in self.offsets:
                self._try_print_file(name, float("inf"))

    def _try_print_file(self, name: str, max_bytes: float) -> bool:
        try:
            self._print_file(name, max_bytes)
        except RefusedError:
            return False
        return True

    def _print_file(self, name: str, max_bytes: float) -> None:
        while max_bytes > 0:
            limit = min(max_bytes, _CHUNK_BYTES)
            reply = self.client.request(
                "peek", job=self.job, name=name, offset=self.offsets[name], limit=limit
            )
            self._write(reply["data"])
            self.offsets[name] = reply["offset"] + len(reply["data"])
            max_bytes = max_bytes - limit if len(reply["data"]) == limit else 0

    def _has_ended(self) -> bool:
        """Wait one poll interval for the job to end.

        If it has, print the remaining output from the transferred files.
        """
        if not self.client.wait(
            self.job, until="JobStatus == 3 || JobStatus == 4", timeout=_POLL_INTERVAL_SECONDS
        ):
            return False
        for name in self.offsets.keys() & _STREAMS:
            self._print_remaining_output(
                os.path.join(self.ad["Iwd"], self.ad.get(_STREAMS[name]) or os.devnull), name
            )
        return True

    def _print_remaining_output(self, path: str, name: str) -> None:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                offset = self.offsets[name]
                file.seek(offset if offset >= 0 else max(0, os.path.getsize(path) + offset))
                while data := file.read(_CHUNK_BYTES):
                    self._write(data)
                self.offsets[name] = file.tell()

    def _write(self, data: bytes) -> None:
        """Only the reader's own jobs may send escape sequences to the terminal."""
        if self._is_filtered:
            sys.stdout.write(self._decoder.decode(data))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()

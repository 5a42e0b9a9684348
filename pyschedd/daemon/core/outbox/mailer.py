"""Passes notifications to the mail program, with bounded concurrency. No request waits for mail.

An entry stays in the outbox until its mail is sent, and the progress is saved about once a second. So a crash
loses no mail, and repeats at most that of the last second.
"""

import contextlib
import logging
import math
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Awaitable, Callable

import trio

from pyschedd.daemon.core.outbox.delivery_tracker import DeliveryTracker
from pyschedd.eventlog.batch_renderer import get_job_at
from pyschedd.eventlog.email_messages import Notification, compose_notification, should_notify
from pyschedd.eventlog.event_fields import Job, to_single_line
from pyschedd.eventlog.events import MAIL_ATTRIBUTES, Entry, get_distinct_values
from pyschedd.eventlog.pending_entry import PendingEntry
from pyschedd.settings.settings import Settings

logger = logging.getLogger(__name__)

MAX_MAILERS = 4
MAX_WAITING = 2_000_000  # in Entry.weight; further entries are reloaded from the outbox when they are due
MAILER_TIMEOUT = 60.0
RETRY_DELAYS = (10, 60, 600, 3600, 6 * 3600)  # seconds after each failure of one message
MAX_UNFINISHED_MESSAGES = 10_000  # While there are more, a message that fails is not retried.
# Exit codes that report an error in the message or its addresses
_PERMANENT_EXIT_CODES = {os.EX_USAGE, os.EX_DATAERR, os.EX_NOUSER, os.EX_NOHOST}
_PROGRAM_SEARCH_PATH = "/bin:/usr/bin:/sbin:/usr/sbin"
# Excludes anything that a mail program could parse as an option, a file, a pipe or another header.
_ADDRESS = re.compile(r"\w[\w.+='-]*(@\w[\w.-]*)?", re.ASCII)


# Each item is [entry number, row]: the first message not yet started, and then those still being sent.
type MailProgress = list[list[int]]


def requests_mail(entry: Entry) -> bool:
    return entry.event in MAIL_ATTRIBUTES and any(get_distinct_values(entry.jobs, "JobNotification"))


class Mailer:
    def __init__(
        self,
        settings: Settings,
        tracker: DeliveryTracker,
        load_entries: Callable[[int, int], Awaitable[list[Entry]]],
    ) -> None:
        self._settings = settings
        self._tracker = tracker
        self._load_entries = load_entries
        self._send_channel, self._receive_channel = trio.open_memory_channel[
            tuple[PendingEntry, Entry | None, int]
        ](math.inf)
        self._pending_weight = 0
        self._idle = trio.Event()
        self._process_semaphore = trio.Semaphore(MAX_MAILERS)
        self._next_message = (0, 0)
        self._unfinished_messages: set[tuple[int, int]] = set()

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings

    def get_progress(self) -> MailProgress | None:
        messages = [self._next_message, *sorted(self._unfinished_messages)]
        return list(map(list, messages)) if any(self._next_message) else None

    def restore_progress(self, progress: MailProgress) -> None:
        self._next_message, *unfinished = [(number, row) for number, row in progress]
        self._unfinished_messages = set(unfinished)

    def enqueue_entry(self, entry: Entry, pending_entry: PendingEntry) -> None:
        """Send the unsent mail of `entry`, and then complete one delivery of `pending_entry`."""
        self._send_channel.send_nowait(
            (pending_entry, entry if self._pending_weight < MAX_WAITING else None, entry.weight)
        )
        self._pending_weight += entry.weight

    async def wait_until_idle(self) -> None:
        while self._pending_weight:
            self._idle = trio.Event()
            await self._idle.wait()

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            async for pending_entry, cached_entry, weight in self._receive_channel:
                entry = cached_entry or (await self._load_entries(pending_entry.number, 1))[0]
                await self._send_entry_mail(entry, pending_entry, nursery)
                self._next_message = max(self._next_message, (entry.number + 1, 0))
                self._tracker.complete_delivery(pending_entry)
                self._add_pending_weight(-weight)

    async def _send_entry_mail(
        self, entry: Entry, pending_entry: PendingEntry, nursery: trio.Nursery
    ) -> None:
        rows = await trio.to_thread.run_sync(_find_rows_to_notify, entry)
        rows = [row for row in rows if self._is_unsent((entry.number, row))]
        if not rows:
            return
        program = await trio.to_thread.run_sync(self._find_program, abandon_on_cancel=True)
        if program is None:
            logger.warning("No mail sent about %d jobs: neither SENDMAIL nor MAIL names a program", len(rows))
            self._unfinished_messages -= {(entry.number, row) for row in rows}
            return
        for row in rows:
            await self._process_semaphore.acquire()
            self._add_pending_weight(1)
            pending_entry.outstanding_count += 1
            self._unfinished_messages.add((entry.number, row))
            self._next_message = max(self._next_message, (entry.number, row + 1))
            nursery.start_soon(self._deliver_message, *program, entry, row, pending_entry)

    def _is_unsent(self, message: tuple[int, int]) -> bool:
        return message >= self._next_message or message in self._unfinished_messages

    def _add_pending_weight(self, weight: int) -> None:
        self._pending_weight += weight
        self._idle.set()

    def _find_program(self) -> tuple[str, str] | None:
        for knob in ("SENDMAIL", "MAIL"):
            if path := shutil.which(self._settings.get_text(knob), path=_PROGRAM_SEARCH_PATH):
                return knob, path
        return None

    async def _deliver_message(
        self, knob: str, path: str, entry: Entry, row: int, pending_entry: PendingEntry
    ) -> None:
        """Send the message for `row` of `entry`, with retries. The caller has acquired the semaphore."""
        job = get_job_at(entry.jobs, row)
        try:
            should_retry = await self._send_message(knob, path, entry, job)
        finally:
            self._process_semaphore.release()
            self._add_pending_weight(-1)  # A stop does not wait for retries; the next daemon makes them.
        for delay in RETRY_DELAYS:
            if not should_retry or len(self._unfinished_messages) > MAX_UNFINISHED_MESSAGES:
                break
            await trio.sleep(delay)
            async with self._process_semaphore:
                should_retry = await self._send_message(knob, path, entry, job)
        if should_retry:
            logger.warning("Dropped the mail about job %s.%s", job["ClusterId"], job["ProcId"])
        self._unfinished_messages.remove((entry.number, row))
        self._tracker.complete_delivery(pending_entry)

    async def _send_message(self, knob: str, path: str, entry: Entry, job: Job) -> bool:
        """Run the mail program at `path` once. Return whether it failed and should be retried."""
        if not (recipients := self._get_recipients(job)):
            return False
        message = compose_notification(entry.event, job, entry.time)
        options, text = self._build_mail_command(knob, recipients, message)
        return await _run_mail_program([path, *options], text, message.subject)

    def _get_recipients(self, job: Job) -> list[str]:
        domain = self._settings.get_text("EMAIL_DOMAIN") or self._settings.get_text("UID_DOMAIN")
        address_list = to_single_line(job.get("NotifyUser") or job.get("Owner"))
        names = address_list.replace(",", " ").split()
        addresses = [name if "@" in name or not domain else f"{name}@{domain}" for name in names]
        if all(map(_ADDRESS.fullmatch, addresses)):
            return addresses
        logger.warning(
            "No mail sent about job %s.%s: %r is not a list of addresses",
            job["ClusterId"],
            job["ProcId"],
            address_list,
        )
        return []

    def _build_mail_command(
        self, knob: str, recipients: list[str], message: Notification
    ) -> tuple[list[str], str]:
        """Return the mail program's arguments and standard input."""
        sender = to_single_line(self._settings.get_text("MAIL_FROM"))
        host = self._settings.get_text("FULL_HOSTNAME")
        text = f'This is an automated email from the Condor system\non machine "{host}".  Do not reply.\n\n'
        text += message.body + "\n"
        if signature := self._settings.get_text("EMAIL_SIGNATURE"):
            text += f"\n{signature}\n"
        if knob == "MAIL":
            return ["-s", message.subject, *(["-r", sender] if sender else []), *recipients], text
        headers = {"From": sender, "Subject": message.subject, "To": ", ".join(recipients)}
        if not text.isascii():
            headers |= {"MIME-Version": "1.0", "Content-Type": "text/plain; charset=utf-8"}
        return ["-t", "-i"], "".join(
            f"{name}: {value}\n" for name, value in headers.items() if value
        ) + "\n" + text


def _find_rows_to_notify(entry: Entry) -> list[int]:
    return [row for row in range(entry.jobs.size) if should_notify(entry.event, get_job_at(entry.jobs, row))]


async def _run_mail_program(command: list[str], text: str, subject: str) -> bool:
    """Return whether `command` failed, and may succeed later."""
    try:
        with trio.fail_after(MAILER_TIMEOUT):
            await trio.run_process(
                command,
                stdin=text.encode("utf-8", "surrogateescape"),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                deliver_cancel=_kill_process_group,
            )
    except trio.TooSlowError:
        logger.warning("Killed %s, which hung while sending %r", command[0], subject)
        return True
    except (OSError, subprocess.CalledProcessError) as error:
        logger.warning("Could not send %r: %s", subject, error)
        return isinstance(error, OSError) or error.returncode not in _PERMANENT_EXIT_CODES
    return False


async def _kill_process_group(process: trio.Process) -> None:
    # A mail program that has changed its user id cannot be signalled.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

"""Deletes obsolete checkpoints from their destinations, in processes with the owners' privileges."""

import contextlib
import glob
import json
import logging
import math
import os
import pwd
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from pyschedd.execute.local.switch_user import CHECKPOINT_DIRECTORY
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.settings import Settings
from pyschedd.transfer.cleanup_plugins import CleanupRequest, read_map_file
from pyschedd.transfer.plugins import build_python_command
from pyschedd.transfer.upload_records import RECORD_DIRECTORY, select_obsolete_records

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 600
_MAX_RETRY_SECONDS = 86400
_EXIT_TIMEOUT = 30  # for a process to start, and to exit after its own timeout

type JobIdPredicate = Callable[[str], bool]


class Cleanup(NamedTuple):
    """The deletion of one checkpoint, whose record is `name`."""

    owner_directory: str
    job_id: str
    name: str
    is_queued: bool

    @property
    def number(self) -> str:
        return self.name.partition(".")[0]

    @property
    def record_path(self) -> str:
        """The path relative to `owner_directory`, because the owner cannot traverse SPOOL."""
        return f"{RECORD_DIRECTORY}/{self.job_id}/{self.name}"

    @property
    def key(self) -> tuple[str, str, str]:
        return self.owner_directory, self.job_id, self.number


class _Retry(NamedTuple):
    time: float = -math.inf
    delay: float = _FIRST_RETRY_SECONDS / 2


class CheckpointCleaner:
    """Only the retry times are in memory, so a restart retries at once."""

    def __init__(self, get_settings: Callable[[], Settings]) -> None:
        self._get_settings = get_settings
        self._retries: dict[tuple[str, str, str], _Retry] = {}
        self._lock = trio.Lock()
        self._scan_requested = trio.Event()

    def request_scan(self) -> None:
        self._scan_requested.set()

    async def delete_periodically(self, has_left_queue: JobIdPredicate) -> None:
        while True:
            self._scan_requested = trio.Event()
            await self.delete_checkpoints(has_left_queue, is_preen=False)
            with trio.move_on_after(max(0.1, self._get_settings().get_real("PYSCHEDD_JOB_SPOOL_INTERVAL"))):
                await self._scan_requested.wait()

    async def delete_checkpoints(
        self, has_left_queue: JobIdPredicate, *, is_preen: bool
    ) -> dict[Cleanup, str]:
        """Run the clean-ups that are due, or all if `is_preen`. Return each one's error message, or ""."""
        results: dict[Cleanup, str] = {}
        async with self._lock, trio.open_nursery() as nursery:
            settings, pending = self._get_settings(), await self._list_cleanups(has_left_queue)
            keys = {cleanup.key for cleanups in pending for cleanup in cleanups}
            self._retries = {key: retry for key, retry in self._retries.items() if key in keys}
            now = math.inf if is_preen else trio.current_time()
            timeout_knob = f"{'PREEN' if is_preen else 'SCHEDD'}_CHECKPOINT_CLEANUP_TIMEOUT"
            limiter = trio.CapacityLimiter(max(1, settings.get_integer("MAX_CHECKPOINT_CLEANUP_PROCS")))

            async def run_cleanups(cleanups: list[Cleanup]) -> None:
                async with limiter:
                    messages = await _run_process(settings, cleanups, timeout_knob)
                self._schedule_retries({cleanup: text for cleanup, text in messages.items() if text})
                postponed = f"the owner's other clean-ups used up {timeout_knob}"
                results.update(dict.fromkeys(cleanups, postponed) | messages)

            for cleanups in pending:
                # One that has failed comes last, so that its timeout cannot starve the others.
                due = [cleanup for cleanup in cleanups if self._get_retry(cleanup).time <= now]
                if due:
                    nursery.start_soon(run_cleanups, sorted(due, key=self._get_retry))
        return results

    def _get_retry(self, cleanup: Cleanup) -> _Retry:
        return self._retries.get(cleanup.key, _Retry())

    def _schedule_retries(self, errors: dict[Cleanup, str]) -> None:
        for cleanup in errors:
            delay = min(2 * self._get_retry(cleanup).delay, _MAX_RETRY_SECONDS)
            self._retries[cleanup.key] = _Retry(trio.current_time() + delay, delay)
        if errors:
            cleanup, message = next(iter(errors.items()))
            template = "cannot delete %d checkpoints, such as number %s of job %s: %.2000r"
            logger.warning(template, len(errors), cleanup.number, cleanup.job_id, message)

    async def _list_cleanups(self, has_left_queue: JobIdPredicate) -> list[list[Cleanup]]:
        """Return the pending clean-ups of each owner directory."""
        settings = self._get_settings()
        roots = [
            f"{settings.get_text('SPOOL')}/{CHECKPOINT_DIRECTORY}",
            settings.get_text("PYSCHEDD_JOB_SPOOL"),
        ]
        retained_count = 1 + max(0, settings.get_integer("DEFAULT_NUM_EXTRA_CHECKPOINTS"))
        pending = []
        for directory, job_ids in (await trio.to_thread.run_sync(_list_uploading_jobs, roots)).items():
            is_queued = {job_id: not has_left_queue(job_id) for job_id in job_ids}
            pending.append(await trio.to_thread.run_sync(_scan_records, directory, is_queued, retained_count))
        return pending


def _list_uploading_jobs(roots: list[str]) -> dict[str, list[str]]:
    """Return the ids of the jobs that have records, by owner directory."""
    return {
        os.path.dirname(path): glob.glob("*.*", root_dir=path)
        for root in filter(None, roots)
        for path in glob.glob(f"{glob.escape(root)}/*/{RECORD_DIRECTORY}")
    }


def _scan_records(directory: str, is_queued_by_job: dict[str, bool], retained_count: int) -> list[Cleanup]:
    """Return the clean-ups in the owner's `directory`, and remove the finished jobs' empty directories."""
    cleanups = []
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # The owner could replace the directory with a link to another user's.
        descriptor = os.open(f"{directory}/{RECORD_DIRECTORY}", os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        for job_id, is_queued in is_queued_by_job.items():
            with contextlib.suppress(OSError):
                path = f"{directory}/{RECORD_DIRECTORY}/{job_id}"
                names = select_obsolete_records(path, is_queued=is_queued, retained_count=retained_count)
                cleanups += [Cleanup(directory, job_id, name, is_queued) for name in names]
                if not (names or is_queued):
                    os.rmdir(job_id, dir_fd=descriptor)
    return cleanups


async def _run_process(settings: Settings, cleanups: list[Cleanup], timeout_knob: str) -> dict[Cleanup, str]:
    """Run one owner's `cleanups`. Return the error message, or "", of those started before the timeout."""
    timeout = max(1, settings.get_integer(timeout_knob))
    map_path, libexec_directory = map(settings.get_text, ("CHECKPOINT_DESTINATION_MAPFILE", "LIBEXEC"))
    try:
        request = CleanupRequest(
            records=[(cleanup.record_path, cleanup.is_queued) for cleanup in cleanups],
            commands=await trio.to_thread.run_sync(read_map_file, map_path, libexec_directory),
            plugin_timeout=max(1, settings.get_integer("CHECKPOINT_CLEANUP_TIMEOUT")),
            timeout=timeout,
            timeout_knob=timeout_knob,
        )
        options = await trio.to_thread.run_sync(_build_process_options, settings, cleanups[0].owner_directory)
        with trio.fail_after(timeout + _EXIT_TIMEOUT):
            process = await trio.run_process(
                build_python_command("pyschedd.transfer.checkpoint_cleanup"),
                stdin=json.dumps(request).encode(),
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                **options,
            )
    except trio.TooSlowError:
        return dict.fromkeys(cleanups, f"the clean-up exceeded {timeout_knob} ({timeout} seconds)")
    except (OSError, ConfigError) as error:
        return dict.fromkeys(cleanups, str(error))
    results = {}
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        results = dict.fromkeys(cleanups, f"the clean-up ended with status {process.returncode}: {last_line}")
    with contextlib.suppress(ValueError):  # The owner can kill the process in the middle of a line.
        for cleanup, line in zip(cleanups, process.stdout.splitlines(), strict=False):
            results[cleanup] = str(json.loads(line))
    return results


def _build_process_options(settings: Settings, directory: str) -> dict[str, Any]:
    uid, environ = os.stat(directory).st_uid, settings.configuration.environ
    environment = {name: environ[name] for name in ("PATH", "PYTHONPATH") if name in environ}
    options: dict[str, Any] = {"cwd": directory, "env": environment}
    if uid != os.geteuid():
        options["user"] = uid
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        if "user" in options:
            raise PermissionError(f"user id {uid} has no account") from None
        return options
    token_root = settings.get_text("SEC_CREDENTIAL_DIRECTORY_OAUTH")
    environment |= {"HOME": account.pw_dir, "_CONDOR_CREDS": f"{token_root}/{account.pw_name}"}
    if "user" in options:
        options |= {"group": account.pw_gid, "extra_groups": os.getgrouplist(account.pw_name, account.pw_gid)}
    return options

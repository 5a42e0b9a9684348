"""Transfers URLs by running plug-ins, with HTCondor's protocol and the privileges of the caller."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.formats import FORMATS, read_ads
from pyschedd.classad.values import ExpressionError
from pyschedd.common.urls import get_url_scheme, parse_job_plugins, redact_urls
from pyschedd.settings.transfer_plugins import BUILT_IN_SCHEMES
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.statistics import PluginStatistics
from pyschedd_protocol.ad_frame import Cell

PLUGIN_FAILED = 1 << 8  # the wait status of a plug-in that exits with 1, as the hold subcode
_MAX_ERROR_CHARACTERS = 1000

type UrlRequest = tuple[str, str]  # a URL and its local path


class UrlError(Exception):
    """The message names `url` and the `cause`, without the URL's secrets. `subcode` is for the hold."""

    def __init__(self, url: str, cause: str, subcode: int = PLUGIN_FAILED) -> None:
        location, _, query = url.partition("?")
        cause = " ".join((cause.replace(f"?{query}", "?...") if query else cause).split())
        safe_url = redact_urls(location) + ("?..." if query else "")
        super().__init__(f"{redact_urls(cause)[-_MAX_ERROR_CHARACTERS:]} ( URL file = {safe_url} )")
        self.subcode = subcode


def describe_open_failure(path: str, error_number: int) -> str:
    """Return curl_plugin's words for the failure to open `path`, the local side of a URL transfer."""
    return f"could not open local file {path}, error {error_number} ({os.strerror(error_number)})"


class _Plugin(NamedTuple):
    command: tuple[str, ...]
    is_multifile: bool = True


class PluginRunner:
    """Runs the plug-ins of `job` in its directory `scratch`."""

    def __init__(self, job: TransferJob, scratch: str) -> None:
        self._job, self._scratch = job, scratch
        self.job_environment: Mapping[str, str] = {}
        self.log_message: Callable[[str], None] = lambda _: None
        self.download_statistics, self.upload_statistics = PluginStatistics(), PluginStatistics()

    def transfer_urls(self, requests: Iterable[UrlRequest], *, is_upload: bool) -> None:
        """Runs each plug-in once for all of its `requests`, if it supports that. Raises UrlError."""
        batches: dict[_Plugin, list[UrlRequest]] = {}
        for request in requests:
            batches.setdefault(self._find_plugin(request[0]), []).append(request)
        counters = self._get_statistics(is_upload).counters
        for plugin, batch in batches.items():
            reported_sizes = {}
            if plugin.is_multifile:
                results = self._run_multifile_plugin(plugin, batch, is_upload)
                reported_sizes = {ad.get("transferurl"): ad.get("transfertotalbytes") for ad in results}
            else:
                for url, path in batch:
                    if error := self._run_command(
                        [*plugin.command, *((path, url) if is_upload else (url, path))], is_upload
                    ):
                        raise UrlError(url, *error)
            for url, path in batch:
                prefix = "".join(filter(str.isalnum, get_url_scheme(url).upper()))
                counters[f"{prefix}FilesCount"] += 1
                if not isinstance(size := reported_sizes.get(url), int):
                    size = os.path.getsize(path) if os.path.isfile(path) else 0
                counters[f"{prefix}SizeBytes"] += size

    def check_url(self, url: str) -> None:
        """Raises UrlError if the configuration allows no plug-in for `url`."""
        self._find_plugin(url)

    def _get_statistics(self, is_upload: bool) -> PluginStatistics:
        return self.upload_statistics if is_upload else self.download_statistics

    def _find_plugin(self, url: str) -> _Plugin:
        scheme, options = get_url_scheme(url), self._job.options["plugins"]
        if not options["is_enabled"]:
            raise UrlError(url, "ENABLE_URL_TRANSFERS is false", errno.EPROTONOSUPPORT)
        if path := parse_job_plugins(self._job.get("TransferPlugins", "")).get(scheme):
            if not options["allows_job_plugins"]:
                raise UrlError(url, "STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS is set", errno.EPERM)
            return _Plugin((f"{self._scratch}/{os.path.basename(path)}",))
        if scheme in options["by_scheme"]:
            path, is_multifile = options["by_scheme"][scheme]
            return _Plugin((path,), is_multifile)
        if scheme in BUILT_IN_SCHEMES:
            return _Plugin(build_python_command("pyschedd.transfer.http_plugin"))
        raise UrlError(url, f"FILETRANSFER_PLUGINS has no plug-in for {scheme}://", errno.EPROTONOSUPPORT)

    def _run_multifile_plugin(
        self, plugin: _Plugin, batch: list[UrlRequest], is_upload: bool
    ) -> list[dict[str, Cell]]:
        """Returns the plug-in's result ads, if all are successes. Raises UrlError."""
        with self._reserve_path("in") as request_path, self._reserve_path("out") as result_path:
            try:
                with open(request_path, "w", encoding="utf-8", errors="surrogateescape") as file:
                    file.writelines(f"{self._format_request(*request)}\n" for request in batch)
                open(result_path, "wb").close()  # Some plug-ins open it for update.
                arguments = ["-infile", request_path, "-outfile", result_path, *["-upload"] * is_upload]
                error = self._run_command([*plugin.command, *arguments], is_upload)
                with open(result_path, encoding="utf-8", errors="surrogateescape") as file:
                    ads = _parse_results(file.read())
            except OSError as os_error:
                raise UrlError(batch[0][0], str(os_error), os_error.errno or errno.EIO) from None
        for ad in ads:
            self._get_statistics(is_upload).add_ad("PluginResultList", ad)
        results = list(map(to_lowercase_keys, ads))
        cause, subcode = error or ("the plug-in reported no result", PLUGIN_FAILED)
        successes = [result for result in results if result.get("transfersuccess") is True]
        if not error and len(successes) == len(results) >= len(batch):
            return results
        finished_urls = {result.get("transferurl") for result in successes}
        url = next((url for url, _ in batch if url not in finished_urls), batch[0][0])
        failure = next((result for result in results if result.get("transfersuccess") is not True), {})
        raise UrlError(
            str(failure.get("transferurl") or url), str(failure.get("transfererror") or cause), subcode
        )

    def _format_request(self, url: str, path: str) -> str:
        names = ("PluginData", f"{get_url_scheme(url)}_PluginData")
        plugin_data = {name: self._job.ad.get(name.lower()) for name in names}
        return FORMATS["new"].format_ad({"Url": url, "LocalFileName": path, **plugin_data})

    @contextlib.contextmanager
    def _reserve_path(self, suffix: str) -> Iterator[str]:
        """Yields a private path beside the scratch directory, where it is no output, and then removes it."""
        path = f"{os.path.dirname(self._scratch)}/plugin.{suffix}"
        try:
            yield path
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def _run_command(self, command: list[str], is_upload: bool) -> tuple[str, int] | None:
        """Runs a plug-in. Returns the cause and the hold subcode if it fails."""
        timeout = self._job.options["plugins"]["timeout"]
        self.log_message(f"FILETRANSFER: invoking: {' '.join(command)}")
        with self._reserve_path("log") as log_path, open(log_path, "w+b") as output:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self._scratch,
                    env=self.build_environment(),
                    start_new_session=True,
                )
            except OSError as error:
                return f"cannot execute the plug-in {command[0]}: {error.strerror}", error.errno or errno.EIO
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                return (
                    f"the plug-in exceeded MAX_FILE_TRANSFER_PLUGIN_LIFETIME ({timeout} seconds)",
                    errno.ETIME,
                )
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                code = process.wait()
                exit_status = {"ExitBySignal": code < 0, "ExitSignal" if code < 0 else "ExitCode": abs(code)}
                self._get_statistics(is_upload).add_ad("PluginInvocations", exit_status)
                self.log_message(f"FILETRANSFER: the plug-in returned {code}")
            if status == 0:
                return None
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        return f"the plug-in {ending}: {last_line}".removesuffix(": "), status << 8 if status > 0 else -status

    def build_environment(self) -> dict[str, str]:
        """The job's variables override the daemon's, except those that select programs and libraries."""
        job_variables = {
            name: value
            for name, value in self.job_environment.items()
            if name != "PATH" and not name.startswith(("LD_", "PYTHON"))
        }
        return os.environ | self._job.options["plugins"]["environment"] | job_variables


def build_python_command(module: str) -> tuple[str, ...]:
    """Returns the command that calls `main` in this installation's `module`, whatever the environment."""
    return sys.executable, "-I", "-c", f"import sys; sys.path += {sys.path!r}; import {module} as m; m.main()"


def _parse_results(text: str) -> list[dict[str, Cell]]:
    try:
        return list(read_ads(text.replace("\0", ""), "new"))
    except ExpressionError:
        return []

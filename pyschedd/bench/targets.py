"""The two targets of a benchmark: a private pool, and an externally managed schedd."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

from pyschedd.bench import system_stats
from pyschedd.bench.drivers.bindings import BindingsDriver
from pyschedd.bench.drivers.client import ClientDriver
from pyschedd.bench.drivers.commands import CommandDriver, run_command
from pyschedd.bench.drivers.interface import Driver
from pyschedd.bench.errors import BenchError
from pyschedd.bench.results import TargetInfo
from pyschedd.common import daemon_launcher
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.common.version import VERSION
from pyschedd.settings.loader import load

_RESTART_TIMEOUT_SECONDS = 600


@dataclass
class Target:
    """A running schedd. `connect` is picklable. `pid` is None if its process is not visible."""

    description: TargetInfo
    connect: Callable[[], Driver]
    restart: Callable[[], None]
    pid: int | None
    spool: str
    environ: Mapping[str, str]  # for its commands


@contextmanager
def start_private_target(
    parent: str, knobs: Sequence[str], use_python_api: bool, use_cedar: bool
) -> Iterator[Target]:
    """Yield a private pool as a target. With `use_cedar`, HTCondor's commands or bindings drive it."""
    with TemporaryDirectory(prefix="pool-", dir=parent, ignore_cleanup_errors=True) as pool_path:
        pool_directory = PoolDirectory(pool_path)
        environ = os.environ | pool_directory.build_environment(os.environ, keep_path=use_cedar)
        daemon = daemon_launcher.start_daemon(pool_directory, knobs, "attached")
        connect = (
            partial(ClientDriver, pool_path)
            if use_python_api and not use_cedar
            else _make_htcondor_driver_factory(environ, use_python_api)
        )

        def restart_daemon() -> None:
            nonlocal daemon
            daemon_launcher.stop_daemon(daemon)
            daemon = daemon_launcher.start_daemon(pool_directory, knobs, "attached")
            target.pid = daemon.pid

        try:
            spool = load(environ, "SCHEDD").get_text("SPOOL")
            if use_cedar:
                driver = "htcondor2" if use_python_api else "the commands on PATH"
            else:
                driver = "pyschedd.Client" if use_python_api else "its commands"
            description = TargetInfo(
                "pyschedd", VERSION, driver, True, system_stats.get_file_system_type(spool)
            )
            target = Target(description, connect, restart_daemon, daemon.pid, spool, environ)
            yield target
        finally:
            daemon_launcher.stop_daemon(daemon)


def get_external_target(environ: Mapping[str, str], use_python_api: bool) -> Target:
    """Return the schedd that the commands in `environ` connect to."""

    def read_knob(name: str, default: str | None = None) -> str:
        try:
            value = os.fsdecode(run_command(environ, "condor_config_val", "-schedd", name)).strip()
        except BenchError as error:
            if default is None:
                raise BenchError(f"no schedd answers through CONDOR_CONFIG and PATH: {error}") from None
            return default
        # A daemon reports an undefined knob as a value, with exit status 0.
        return default or "" if value.startswith("Not defined") else value

    def restart_schedd() -> None:
        old_pid, deadline = read_knob("PID"), time.monotonic() + _RESTART_TIMEOUT_SECONDS
        run_command(environ, "condor_restart", "-fast", "-schedd")
        while (new_pid := read_knob("PID", old_pid)) == old_pid:
            if time.monotonic() > deadline:
                raise BenchError(
                    f"no new schedd answered within {_RESTART_TIMEOUT_SECONDS} s of condor_restart"
                )
            time.sleep(0.05)
        target.pid = _parse_local_pid(new_pid)

    pid = _parse_local_pid(read_knob("PID"))
    spool = read_knob("SPOOL", "") if pid else ""
    pyschedd_version = read_knob("PYSCHEDD_VERSION", "")
    description = TargetInfo(
        name="other pyschedd" if pyschedd_version else "HTCondor",
        version=pyschedd_version or read_knob("CONDOR_VERSION", ""),
        driver="htcondor2" if use_python_api else "the commands on PATH",
        syncs=bool(pyschedd_version) or read_knob("CONDOR_FSYNC", "true").lower() not in ("false", "f", "0"),
        file_system=system_stats.get_file_system_type(spool) if spool else "unknown",
    )
    target = Target(
        description,
        _make_htcondor_driver_factory(environ, use_python_api),
        restart_schedd,
        pid,
        spool,
        environ,
    )
    return target


def _make_htcondor_driver_factory(environ: Mapping[str, str], use_python_api: bool) -> Callable[[], Driver]:
    return partial(BindingsDriver if use_python_api else CommandDriver, dict(environ))


def _parse_local_pid(pid: str) -> int | None:
    return int(pid) if pid.isdigit() and system_stats.is_schedd(int(pid)) else None

"""HTCondor's own daemons, and a pyschedd that joins them. `with-htcondor` provides the installation."""

import os
import random
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from harness import polling
from pyschedd import Client
from pyschedd.common.daemon_launcher import start_daemon, stop_daemon
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.execute.local import processes
from pyschedd.network.keyring import create_secret_file

RELEASE_DIRECTORY = os.environ.get("PYSCHEDD_TEST_HTCONDOR")
DOMAIN_KNOBS = ["UID_DOMAIN=localdomain", "FILESYSTEM_DOMAIN=localdomain"]
CONFIG = """
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOG = $(LOCAL_DIR)
LOCK = $(LOCAL_DIR)
RUN = $(LOCAL_DIR)
SPOOL = $(LOCAL_DIR)
EXECUTE = $(LOCAL_DIR)/execute
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
NO_DNS = true
DEFAULT_DOMAIN_NAME = localdomain
TRUST_UID_DOMAIN = true
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = $(USERNAME)@*
ALLOW_WRITE = $(ALLOW_READ), condor@*
ALLOW_DAEMON = $(ALLOW_WRITE)
ALLOW_NEGOTIATOR = $(ALLOW_WRITE)
ALLOW_ADMINISTRATOR = $(ALLOW_WRITE)
NUM_CPUS = 4
MEMORY = 4096
UPDATE_INTERVAL = 2
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
RUNBENCHMARKS = false
ENABLE_URL_TRANSFERS = false
STARTD_DETECT_GPUS =
BASE_CGROUP =
SINGULARITY =
DOCKER =
JAVA =
MAIL = /bin/true
"""


wait_until = partial(polling.wait_until, timeout=60)


def find_free_port():
    """Return a port below Linux's ephemeral range, so that no socket takes it before the collector."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class CondorMachine:
    """A condor_master's configuration. By default it is a pool without a schedd."""

    def __init__(self, directory, knobs, collector=None):
        self.directory = directory
        self.collector_knob = f"COLLECTOR_HOST={collector or f'127.0.0.1:{find_free_port()}'}"
        self.environ = os.environ | {"CONDOR_CONFIG": str(directory / "config")}
        (directory / "execute").mkdir(parents=True)
        lines = [
            f"RELEASE_DIR={RELEASE_DIRECTORY}",
            f"LOCAL_DIR={directory}",
            CONFIG,
            self.collector_knob,
            *DOMAIN_KNOBS,
            *knobs,
            "",
        ]
        (directory / "config").write_text("\n".join(lines))

    @contextmanager
    def run_master(self, *launcher):
        assert RELEASE_DIRECTORY and os.geteuid() != 0, "run this by harness/with-htcondor"
        command = [*launcher, f"{RELEASE_DIRECTORY}/sbin/condor_master", "-f"]
        with subprocess.Popen(command, env=self.environ) as self.master:
            try:
                yield self
            finally:
                self.master.send_signal(signal.SIGQUIT)

    def kill_all_processes(self):
        """Kill the master, its daemons, their starters and the jobs simultaneously."""
        pid = self.master.pid
        for process in processes.freeze_processes(
            lambda: [processes.get_process(pid), *processes.find_descendants([pid])]
        ):
            processes.send_signal(process, signal.SIGKILL)

    def run_tool(self, tool, *arguments):
        command = [f"{RELEASE_DIRECTORY}/bin/{tool}", *arguments]
        return subprocess.run(command, env=self.environ, capture_output=True, text=True, timeout=60).stdout

    def issue_token(self, directory):
        """Create a signing key and a token in `directory`, for machines that use
        `build_token_knobs(directory)`.
        """
        create_secret_file(f"{directory}/key", os.urandom(32).hex().encode())
        token = self.run_tool("condor_token_create", "-identity", "condor@localdomain")
        create_secret_file(f"{directory}/tokens/pool", token.encode())

    @property
    def access_point_knobs(self):
        """The knobs with which a pyschedd joins this pool."""
        return ["PYSCHEDD_EXECUTOR=pool", self.collector_knob, *DOMAIN_KNOBS]


def build_token_knobs(directory):
    """Return knobs for token-only authentication and the shared port. A pyschedd needs only the first."""
    return [
        f"SEC_TOKEN_SYSTEM_DIRECTORY={directory}/tokens",
        f"SEC_TOKEN_DIRECTORY={directory}/tokens",
        f"SEC_TOKEN_POOL_SIGNING_KEY_FILE={directory}/key",
        "SEC_DEFAULT_AUTHENTICATION_METHODS=IDTOKENS",
        "TRUST_DOMAIN=localdomain",
        "ALLOW_READ=condor@*",
        "USE_SHARED_PORT=true",
        "DAEMON_SOCKET_DIR=$(LOCAL_DIR)/sockets",
    ]


@contextmanager
def run_real_pool(*knobs, prepare=None):
    """A pool of one machine, on loopback."""
    # A procd or starter may outlive the master briefly, and write its log.
    with tempfile.TemporaryDirectory(prefix="htcondor-", ignore_cleanup_errors=True) as name:
        pool = CondorMachine(Path(name), knobs)
        if prepare:
            prepare(pool)
        with pool.run_master():
            wait_until(lambda: pool.run_tool("condor_status", "-af", "Name"))
            yield pool


class AccessPoint:
    wait_until = staticmethod(wait_until)

    def __init__(self, path, knobs):
        self.directory, self._knobs = PoolDirectory(path), knobs
        self.start()
        self.environ = os.environ | self.directory.build_environment(os.environ)

    def start(self):
        self.daemon = start_daemon(self.directory, self._knobs, "attached")

    def stop(self):
        stop_daemon(self.daemon)

    def kill_daemon(self):
        self.daemon.kill()
        self.stop()

    def run_shell(self, script):
        result = subprocess.run(
            ["bash", "-ec", script], env=self.environ, capture_output=True, text=True, timeout=90
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def submit_script(self, script, *commands, count=1):
        Path("program").write_text(f"#!/bin/sh\n{script}\n")
        Path("program").chmod(0o755)
        defaults = ["executable = program", "log = log", "output = out", "should_transfer_files = yes"]
        with Client(self.directory.path) as client:
            client.submit("\n".join([*defaults, *commands, f"queue {count}"]))

    def wait_for_history(self, attributes):
        return self.run_shell(
            f"condor_wait -wait 80 log >/dev/null; condor_history -af {attributes}"
        ).splitlines()

    def read_event_codes(self):
        return [line[:3] for line in Path("log").read_text().splitlines() if line[:3].isdecimal()]

    def read_log(self):
        return Path(self.directory.log_path).read_text()

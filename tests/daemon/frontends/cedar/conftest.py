import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.network.addresses import read_schedd_address
from pyschedd.settings.loader import load


class CedarPool:
    """A pool, and the token directory of the commands that run in its environment."""

    def __init__(self, directory, token_directory):
        self.directory = directory
        self.token_directory = token_directory
        self.environ = os.environ | directory.build_environment(os.environ)
        self.environ["_condor_SEC_TOKEN_DIRECTORY"] = str(token_directory)
        self.settings = load(self.environ)
        self.address = read_schedd_address(self.settings)

    def run_command(self, *command, check=True):
        result = subprocess.run(command, env=self.environ, capture_output=True, text=True, timeout=60)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def run_bindings_script(self, script):
        """Run `script` with the bindings in a new process, because they read their configuration
        only once.
        """
        pytest.importorskip("classad2")
        return self.run_command(sys.executable, "-c", f"import htcondor2 as htcondor\n{script}").stdout

    def submit_idle_jobs(self, count):
        with Client(self.directory.path) as client:
            client.submit(f"executable = /bin/true\nrequirements = false\nqueue {count}")

    def install_token(self, token):
        (self.token_directory / "token").write_text(token)
        (self.token_directory / "token").chmod(0o600)

    def read_log(self):
        with open(self.directory.log_path) as file:
            return file.read()


@pytest.fixture(scope="module")
def open_cedar_pool(tmp_path_factory):
    """`with open_cedar_pool("KNOB=VALUE", ...) as pool`"""

    class PoolContext(ExitStack):
        def __init__(self, *knobs, path=None):
            super().__init__()
            self.pool = run_private_pool(path, ["NUM_CPUS=2", "UID_DOMAIN=example.org", *knobs])

        def __enter__(self):
            return CedarPool(self.enter_context(self.pool), tmp_path_factory.mktemp("tokens"))

    return PoolContext

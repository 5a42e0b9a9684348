"""A job's text cannot send commands to the terminal of whoever lists it."""

import contextlib
import os
import pty
import subprocess

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

TEXT = "é\x1b]0;x\x07\x9b2J\r"


@pytest.fixture(scope="module")
def run_command():
    with run_private_pool() as directory, Client(directory.path) as client:
        held, removed = (
            client.submit({"executable": "/bin/true", "requirements": "false"}) for _ in range(2)
        )
        client.edit([held, removed], {"JobBatchName": TEXT, "Arguments": TEXT + "\nforged"})
        client.hold(held, reason=TEXT)
        client.remove(removed)
        assert client.wait(removed, timeout=30)

        def run(command, *, on_terminal):
            name, *arguments = command.split()
            reader, writer = pty.openpty() if on_terminal else os.pipe()
            environ = os.environ | {"CONDOR_CONFIG": f"{directory.path}/condor_config"}
            output = b""
            with subprocess.Popen([f"{directory.path}/bin/{name}", *arguments], stdout=writer, env=environ):
                os.close(writer)
                with contextlib.suppress(OSError):  # A closed terminal gives EIO.
                    while data := os.read(reader, 65536):
                        output += data
            os.close(reader)
            return output.decode().replace("\r\n", "\n") if on_terminal else output.decode()

        yield run


@pytest.mark.parametrize(
    "command",
    [
        "condor_q",
        "condor_q -hold -wide",
        "condor_q -af JobBatchName",
        "condor_q -long",
        "condor_q -better-analyze 1.0",
        "condor_history -wide",
        "pyschedd why 1.0",
    ],
)
def test_terminals_get_no_control_characters(run_command, command):
    output = run_command(command, on_terminal=True)
    assert "é" in output
    assert output.replace("\n", "").replace("\t", "").isprintable()


def test_tables_are_sanitized_in_pipes_too(run_command):
    assert "é?]0;x??2J??forged" in run_command("condor_q -nobatch -wide", on_terminal=False)


def test_programs_get_exact_values(run_command):
    assert run_command("condor_q -af JobBatchName", on_terminal=False) == TEXT + "\n"


def test_the_readers_own_format_keeps_its_escape_sequences(run_command):
    output = run_command(r"condor_q -format \033[1m%s\033[0m JobBatchName", on_terminal=True)
    assert output == "\x1b[1mé?]0;x??2J?\x1b[0m"

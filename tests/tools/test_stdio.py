"""Commands with closed or full streams, unusual directory names and the C locale."""

import os
import subprocess
import sys

import pytest

PYSCHEDD = [sys.executable, "-m", "pyschedd"]
DESCRIPTION = "executable = /bin/true\nhold = true\ngetenv = LC_CTYPE, LANG\nqueue\n"


def run_pyschedd(*arguments, **options):
    return subprocess.run([*PYSCHEDD, *arguments], capture_output=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """A running pool whose path is not valid UTF-8."""
    path = tmp_path_factory.mktemp("odd") / os.fsdecode(b"caf\xe9")
    subprocess.run([*PYSCHEDD, "start", "--dir", path], check=True, stdout=subprocess.DEVNULL)
    yield path
    subprocess.run([*PYSCHEDD, "stop", "--dir", path], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def shell(pool, tmp_path):
    (tmp_path / "job.sub").write_text(DESCRIPTION)
    environ = {"CONDOR_CONFIG": f"{pool}/condor_config", "PATH": f"{pool}/bin:{os.defpath}", "LANG": "C"}

    def run_script(script):
        result = subprocess.run(
            ["sh", "-c", script], env=environ, cwd=tmp_path, capture_output=True, text=True, timeout=60
        )
        return result.returncode, result.stdout, result.stderr

    return run_script


@pytest.mark.parametrize("closing", [">&-", "2>&- >/dev/null", "<&- >&- 2>&-"])
def test_closed_streams_do_not_stop_a_submission(shell, tmp_path, closing):
    name = tmp_path.name
    script = f"condor_submit job.sub -batch-name {name} {closing} && condor_q -af JobBatchName | tail -1"
    assert shell(script) == (0, f"{name}\n", "")


@pytest.mark.parametrize(
    "command", ["condor_q >/dev/full", "condor_submit -terse job.sub -dry-run /dev/full"]
)
def test_output_to_a_full_disk_reports_an_error(shell, command):
    assert shell(command) == (1, "", "Error: No space left on device\n")


def test_a_deleted_working_directory_reports_an_error(shell):
    script = "mkdir gone; cd gone; rmdir ../gone; condor_submit ../job.sub"
    assert shell(script) == (1, "", "Error: the current directory no longer exists\n")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", "LANG=C"), ("LC_CTYPE=C", "LANG=C LC_CTYPE=C"), ("LC_CTYPE=C.UTF-8", "LANG=C LC_CTYPE=C.UTF-8")],
)
def test_jobs_get_the_users_locale(shell, setting, expected):
    script = f"{setting} condor_submit job.sub -dry-run - | grep ^Environment"
    assert shell(script) == (0, f'Environment="{expected}"\n', "")


@pytest.mark.parametrize(
    ("name", "invalid_text"), [("a\nb", r"'\n'"), ("a$(b)", "'$('"), ("$ENV(b)", "'$ENV('")]
)
def test_a_directory_with_configuration_syntax_in_its_path_is_rejected(tmp_path, name, invalid_text):
    result = run_pyschedd("run", "--dir", tmp_path / name, "true")
    assert result.returncode == 1
    assert result.stderr.endswith(f"its path must not contain {invalid_text}\n")
    assert not any(tmp_path.iterdir())


def test_a_directory_with_a_colon_cannot_be_added_to_path(tmp_path):
    result = run_pyschedd("env", "--dir", tmp_path / "12:00")
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot be put on PATH" in result.stderr

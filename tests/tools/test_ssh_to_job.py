"""condor_ssh_to_job and condor_submit -interactive, on live pools."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.container_image import JOB_OWNER, build_directory_image, find_apptainer

SLEEP_JOB = """condor_submit -terse - >/dev/null <<END
executable = /bin/sleep
arguments = 100
environment = COLOR=green
should_transfer_files = yes
queue
END
"""


def test_command_runs_in_the_jobs_directory_and_environment(start_pool):
    pool = start_pool()
    command = """'[ $PWD -ef $_CONDOR_SCRATCH_DIR ] && echo $COLOR; exit 7'"""
    result = pool.run_shell(f"{SLEEP_JOB}condor_ssh_to_job -auto-retry 1.0 {command}", check=False)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (7, "green"), result
    assert pool.run_shell("condor_ssh_to_job 1 ls -d sleep").stdout == "sleep\n"
    assert pool.client.query(1)[0]["JobStatus"] == 2


def test_session_ends_with_the_job(start_pool, tmp_path):
    script = f"""{SLEEP_JOB}mkfifo ready
        (cat ready; condor_rm 1) &
        condor_ssh_to_job -auto-retry 1.0 'echo >{tmp_path}/ready; exec sleep 100'"""
    result = start_pool().run_shell(script, check=False)
    assert result.returncode == 255
    assert "it has ended" in result.stderr


def test_refusals_name_their_cause(start_pool):
    pool = start_pool("ENABLE_SSH_TO_JOB=TARGET.ClusterId != 1")
    for script, expected in [
        ("condor_ssh_to_job 1", "not in the queue"),
        (f"{SLEEP_JOB}condor_ssh_to_job -auto-retry 1 true", "ENABLE_SSH_TO_JOB is not true"),
        ("condor_hold 1; condor_ssh_to_job -auto-retry 1 true", "is not running"),
    ]:
        result = pool.run_shell(script, check=False)
        assert (result.returncode, expected in result.stderr) == (1, True), result


def test_interactive_job_transfers_its_files_and_ends_with_the_shell(start_pool, tmp_path):
    (tmp_path / "job.sh").write_text("echo done\n")
    (tmp_path / "job.sub").write_text(
        "executable = job.sh\nmax_retries = 1\nshould_transfer_files = yes\nqueue\n"
    )
    pool = start_pool()
    pool.run_shell("echo 'sh job.sh >result' | condor_submit -i job.sub")
    assert pool.client.wait(1, timeout=30)
    assert (tmp_path / "result").read_text() == "done\n"
    (ad,) = pool.client.history(1)
    assert (ad["OrigCmd"], ad["ExitCode"]) == (str(tmp_path / "job.sh"), 0)


def test_interactive_job_needs_no_description(start_pool):
    result = start_pool().run_shell("echo 'echo $BATCH_SYSTEM' | condor_submit -interactive")
    assert result.stdout.splitlines()[-1] == "HTCondor"


def test_interactive_shell_is_in_the_container():
    runtime = find_apptainer()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        build_directory_image(Path(directory, "image"))
        Path(directory, "job.sub").write_text("container_image = image\nqueue\n")
        command = ["run", "--set", f"SINGULARITY={runtime}", "--", "condor_submit", "-i", "job.sub"]
        result = subprocess.run(
            [sys.executable, "-m", "pyschedd", *command],
            input="cat /etc/os-release; ls job.sub",
            cwd=directory,
            env={"PATH": "/usr/bin:/bin", "HOME": directory},
            user=JOB_OWNER.pw_uid,
            group=JOB_OWNER.pw_gid,
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert result.stdout.splitlines()[-2:] == ["ID=tiny", "job.sub"], result

"""Failed uploads to a checkpoint_destination, clean-up plug-ins and condor_preen."""

import json
import os
from pathlib import Path

import pytest

from harness.polling import wait_until
from harness.web_server import run_web_server
from pyschedd.settings.errors import ConfigError
from pyschedd.tools import run as run_command
from pyschedd.transfer.cleanup_plugins import CleanupError, find_command, read_map_file, run_plugin
from pyschedd.transfer.upload_records import select_obsolete_records

# The upload of the file `b` fails if it has the number 1 or 3.
TRANSFER_PLUGIN = """#!/bin/sh
[ $1 = -classad ] && exec echo 'SupportedMethods = "store"'
case $1:$2 in
  store://*) exec cp "{root}/${{1#store://}}" "$2";;
  */b:*/000[13]/b) echo quota exceeded; exit 1;;
esac
target="{root}/${{2#store://}}"
mkdir -p "${{target%/*}}" && cp "$1" "$target"
"""
# The first run takes four checkpoints, and the second prints the one that it got.
PROGRAM = """#!/bin/sh
grep -q '^JobRunCount = 1$' $_CONDOR_JOB_AD || exec cp a "{root}/../restored"
printf x >>a; touch b
[ $(wc -c <a) -le 4 ] && exit 85
exit 1
"""
DESCRIPTION = """
executable = program
should_transfer_files = yes
transfer_output_files = ""
checkpoint_exit_code = 85
transfer_checkpoint_files = a, b
checkpoint_destination = store://
on_exit_remove = ExitCode == 0
leave_in_queue = JobStatus == 4
log = log
queue
"""


def write_script(path, text):
    Path(path).write_text(text)
    Path(path).chmod(0o755)


def list_files(root):
    return sorted(str(path.relative_to(root)).partition("/")[2] for path in root.glob("*/*/*"))


def test_failed_uploads_and_cleanups(start_pool, tmp_path):
    (root := tmp_path / "store").mkdir()
    write_script(tmp_path / "plugin", TRANSFER_PLUGIN.format(root=root))
    write_script(tmp_path / "program", PROGRAM.format(root=root))
    pool = start_pool(
        f"FILETRANSFER_PLUGINS={tmp_path}/plugin",
        f"CHECKPOINT_DESTINATION_MAPFILE={tmp_path}/map",
        "PYSCHEDD_JOB_SPOOL_INTERVAL=3600",
    )
    pool.client.submit(DESCRIPTION)
    (ad,) = wait_until(lambda: pool.client.query(constraint="JobStatus >= 4"), timeout=60)
    assert (ad["JobStatus"], ad["CheckpointNumber"], ad["NumCheckpointFailures"]) == (4, 3, 2)
    assert Path("restored").read_text() == "xxx"
    reason = "Failed to upload checkpoint 3: the plug-in exited with status 1: quota exceeded"
    assert ad["LastCheckpointFailureReason"].startswith(reason)
    wait_until(lambda: "Job terminated" in Path("log").read_text())
    assert Path("log").read_text().count("Message from starter on slot") == 2
    assert f"\t{reason}" in Path("log").read_text()

    result = pool.run_shell("condor_preen", check=False)
    expected_error = "checkpoint 0003 of job 1.0: CHECKPOINT_DESTINATION_MAPFILE has no clean-up plug-in"
    assert (result.returncode, expected_error in result.stderr) == (1, True)
    assert list_files(root) == ["0000/a", "0000/b", "0001/a", "0002/a", "0002/b", "0003/a"]
    Path("map").write_text(f"* store:// cleanup_locally_mounted_checkpoint,-prefix,\\0,-path,{root}\n")
    pool.run_shell("pyschedd restart")
    wait_until(lambda: list_files(root) == ["0000/a", "0000/b", "0002/a", "0002/b"])

    # This plug-in logs its arguments, and fails at the second file of a checkpoint.
    write_script("logger", f"#!/bin/sh\necho $1 $2 $3 $4 $5 $6 $8 >>{tmp_path}/calls\n[ $5 = a ]\n")
    Path("map").write_text(f"* store:// {tmp_path}/logger,\\0\n")
    pool.run_shell("condor_preen; condor_rm 1")
    wait_until(lambda: not pool.client.query())
    assert not Path("calls").exists()
    assert "logger exited with status 1" in pool.run_shell("condor_preen", check=False).stderr
    write_script("logger", f"#!/bin/sh\necho $5 $8 $(grep ^ClusterId $7) >>{tmp_path}/calls\n")
    assert pool.run_shell("condor_preen -verbose").stdout.splitlines() == [
        f"Deleted checkpoint {number} of job 1.0" for number in ("0000", "0002")
    ]
    url = f"store://{ad['GlobalJobId'].replace('#', '_')}"
    assert Path("calls").read_text().splitlines() == [
        *(f"store:// -from {url}/000{number} -delete {name} -jobad" for number in "02" for name in "ab"),
        *["b -ignore-missing-files ClusterId = 1"] * 2,
    ]
    assert pool.run_shell("condor_preen -verbose").stdout == ""
    assert not list(Path(pool.directory.path).glob("spool/sandboxes/*/.uploads/*"))


def test_a_failed_upload_is_deleted_at_once_and_a_failed_deletion_is_retried(start_pool, tmp_path):
    pool = start_pool("PYSCHEDD_JOB_SPOOL_INTERVAL=3600")
    write_script("program", "#!/bin/sh\n[ -e a ] && exec sleep 600\ntouch a b; exit 85\n")
    forbidden = b"HTTP/1.0 403 Forbidden\r\n\r\n"
    with run_web_server() as server:
        pool.client.submit(DESCRIPTION.replace("store://", f"{server.url}\nhold = true"))
        base = "/" + pool.client.query()[0]["GlobalJobId"].replace("#", "_")
        server.collections |= {base, f"{base}/0000"}
        server.scripted_responses[f"{base}/0000/b"] = [forbidden]
        pool.client.release(1)
        wait_until(lambda: server.collections == {"", base})
        (ad,) = wait_until(lambda: pool.client.query(constraint="NumCheckpointFailures == 1"))
        assert (ad["JobStatus"], ad["CommittedTime"], server.files) == (2, 0, {})
        assert "403" in ad["LastCheckpointFailureReason"]
        assert "JobLastCheckpointTime" not in ad

        # A record as earlier versions wrote it
        (directory,) = Path(pool.directory.path).glob("spool/sandboxes/*/.uploads")
        record = {"destination": server.url, "job": "j", "number": "0000", "names": ["a"], "environment": {}}
        server.files |= {"/j/0000/a": b"", "/j/0000/other": b""}
        server.scripted_responses["/j/0000/a"] = [forbidden]
        pool.run_shell("condor_preen")  # No scan is in progress after this.
        (directory / "7.0").mkdir()
        (directory / "7.0/0000").write_text(json.dumps(record))
        pool.run_shell("condor_preen; condor_preen")
        assert (server.scripted_responses["/j/0000/a"], list(server.files)) == ([], ["/j/0000/other"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("0000 0001.failed 0002 0003.failed 0004.partial", "0001.failed 0003.failed"),
        ("0000 0001.partial 0002 0003", "0000 0001.partial"),
        ("0000.partial 0001.failed", "0001.failed"),
        ("0000.failed 0000 0001", ""),
        ("9999 10000 10001", "9999"),
    ],
)
def test_the_obsolete_records_of_a_queued_job(tmp_path, names, expected):
    for modification_time, name in enumerate(names.split()):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (modification_time, modification_time))
    assert select_obsolete_records(str(tmp_path), is_queued=True) == expected.split()


def test_the_longest_prefix_in_a_map_file_is_used(tmp_path):
    text = '\ufeff# comment\r\n\r\n * a:// short\r\n*\t"a://b c/"  /bin/long,-x,\\0 # comment\r\n'
    (path := tmp_path / "map").write_text(text)
    commands = read_map_file(str(path), "/libexec")
    assert find_command(commands, "a://b c/d") == ["/bin/long", "-x", "a://b c/"]
    assert find_command(commands, "a://b") == ["/libexec/short"]
    assert find_command(commands, "b://") is None
    path.write_text("\n* a:// program -x\n")
    with pytest.raises(ConfigError, match=r"map:2: .*3 columns"):
        read_map_file(str(path), "/libexec")


@pytest.mark.parametrize(
    ("command", "expected"),
    [(["sleep", "600"], "exceeded CHECKPOINT_CLEANUP_TIMEOUT"), (["/absent"], "cannot execute")],
)
def test_a_plugin_that_hangs_or_is_missing_fails(command, expected):
    with pytest.raises(CleanupError, match=expected):
        run_plugin(command, 0.01)


def test_the_mounted_plugin_deletes_one_file_and_the_jobs_empty_directories(tmp_path):
    for name in ("user/job/0000/state/a", "user/job/0001/b", "kept"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def delete_file(url, name, root=tmp_path):
        arguments = ["-prefix", "x://fs", "-path", str(root), "-from", url, "-delete", name, "-jobad", "ad"]
        return run_command("cleanup_locally_mounted_checkpoint", arguments)

    assert delete_file("x://fs/user/job/0000", "../../../kept") == 1
    assert delete_file("y://fs/user/job/0000", "state/a") == 1
    assert delete_file("x://fs/user/job/0000", "state/a", tmp_path / "unmounted") == 1
    assert [delete_file("x://fs/user/job/0000", "state/a") for _ in range(2)] == [0, 0]
    assert os.listdir(tmp_path / "user/job") == ["0001"]
    assert delete_file("x://fs/user/job/0001", "b") == 0
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "user"]


@pytest.mark.parametrize("option", ["-mail", "-remove", "-log"])
def test_preen_refuses_options_by_name(option, capsys):
    assert run_command("preen", [option[:2]]) == 1
    assert f"{option} is not supported" in capsys.readouterr().err

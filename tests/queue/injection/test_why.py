"""`pyschedd why`, against real pools."""

import json
import sys
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.cli.why import explain, main
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.common.errors import RefusedError

EXAMPLE = Path(__file__).parents[3] / "config" / "condor_config.example"


def submit_job(pool, *lines, queue="queue"):
    """Submit a file whose line 1 runs /bin/sleep, and return the cluster id."""
    path = pool.work_directory / "job.sub"
    path.write_text("\n".join(["executable = /bin/sleep", *lines, "arguments = $(seconds:600)", queue]))
    return int(pool.run_shell("condor_submit -terse job.sub").stdout.partition(".")[0])


def wait_for_condition(pool, job, until):
    assert pool.client.request("wait", jobs={"ids": [str(job)]}, until=until, timeout=30)["reached"]


def get_explanation(pool, job, attribute=None):
    """Return the explanation on one line, without the working directory."""
    return " ".join(explain(pool.client, job, attribute).replace(f"{pool.work_directory}/", "").split())


def test_a_sites_clauses_are_named_by_file_and_line(start_pool, tmp_path):
    directory = tmp_path / "config.d"
    directory.mkdir()
    (directory / "10-jobs").write_text("# Jobs\nAPPEND_REQUIREMENTS = TARGET.HasScratch =?= true\n")
    (directory / "20-slots").write_text('\n\nSTART = TARGET.Project == "physics"\n')
    (directory / "30-more").write_text("START = $(START) && Cpus >= 0\n")
    pool = start_pool(f"LOCAL_CONFIG_DIR={directory}")
    submit_job(pool, '+Project = "art"', "request_memory = 9000")
    (directory / "10-jobs").unlink()
    pool.client.request("reconfig")

    text = " ".join(pool.run_shell("pyschedd why 1.0").stdout.replace(f"{tmp_path}/", "").split())
    assert text.startswith("Job 1.0 is idle, and no slot matches it.")
    assert "TARGET.HasScratch =?= true from config.d/10-jobs:2 (APPEND_REQUIREMENTS)" in text
    assert "the slot's HasScratch is undefined" in text
    assert 'TARGET.Project == "physics" from config.d/20-slots:3 (START)' in text
    assert 'the job\'s Project is "art" from job.sub:2 (MY.Project)' in text
    assert "the job's RequestMemory is 9000 from job.sub:3 (request_memory) the slot's Memory is 4096" in text
    assert "condor_qedit 1.0 RequestMemory 4096" in text
    assert "30-more" not in text

    pool.client.edit("1.0", {"RequestMemory": 64})
    assert "RequestMemory = 64 edited by" in get_explanation(pool, "1.0", "requestmemory")
    assert "It replaced 9000 from job.sub:3" in get_explanation(pool, "1.0", "requestmemory")
    pool.run_shell("condor_qedit 1 Requirements 'TARGET.Disk >= RequestDisk'")
    current_text, _, removed_text = get_explanation(pool, "1.0", "Requirements").partition(
        "It no longer has:"
    )
    assert (
        "requires this: TARGET.Disk >= RequestDisk added by condor_submit (see request_disk)" in current_text
    )
    assert "config.d/10-jobs:2" in removed_text


def test_each_state_is_explained(start_pool):
    pool = start_pool("NUM_CPUS=1", "LICENSE_LIMIT=0")
    completed = submit_job(pool, "seconds = nonsense", "error = err.txt")
    wait_for_condition(pool, completed, "false")
    assert "Job 1.0 has completed with exit code 1." in get_explanation(pool, completed)
    assert "cat err.txt" in get_explanation(pool, completed)
    assert "from job.sub:4 (arguments)" in get_explanation(pool, completed, "Args")

    submit_job(pool, "max_idle = 1", queue="queue 4")
    wait_for_condition(pool, "2.0", "JobStatus == 2")
    assert "Job 2.0 is running on slot1_1@" in get_explanation(pool, "2.0")
    assert "Cluster 2 has 4 jobs: 1 idle, 1 running, 2 held back. 2 held back" in get_explanation(pool, 2)
    assert "The rest is about its first idle job, 2.1." in get_explanation(pool, 2)
    assert "Job 2.1 is idle because the slots are busy." in get_explanation(pool, 2)
    assert "JobMaterializeMaxIdle = 1 from job.sub:2 (max_idle)" in get_explanation(pool, "2.3")
    pool.client.suspend("2.0")
    assert "condor_continue 2.0" in get_explanation(pool, "2.0")

    limited = submit_job(pool, "concurrency_limits = license")
    assert "because of a limit" in get_explanation(pool, limited)
    assert "concurrency limit license" in get_explanation(pool, limited)
    assert "(LICENSE_LIMIT)" in get_explanation(pool, limited)
    assert "until its time comes" in get_explanation(pool, submit_job(pool, "deferral_time = time() + 5000"))
    held = submit_job(pool, "hold = true")
    assert "from job.sub:2 (hold)" in get_explanation(pool, held)
    assert f"condor_release {held}.0" in get_explanation(pool, held)
    pool.client.remove(held, reason="tidy\x1b[2J")
    assert "was removed" in get_explanation(pool, held)
    assert "The reason: tidy\\x1b[2J" in get_explanation(pool, held)


def test_policy_is_named_as_it_was_when_it_fired(start_pool, tmp_path):
    config = tmp_path / "site"
    config.write_text(
        "PERIODIC_EXPR_INTERVAL = 0.05\nSYSTEM_PERIODIC_HOLD = Bad\nSYSTEM_PERIODIC_REMOVE = Worse"
    )
    pool = start_pool(f"LOCAL_CONFIG_FILE={config}", "START=false")
    system_held, system_removed, self_held = (
        submit_job(pool, line) for line in ("+Bad = true", "+Worse = true", "periodic_hold = 1 < 2")
    )
    for cluster in (system_held, system_removed, self_held):
        wait_for_condition(pool, cluster, "JobStatus == 5")
    config.write_text("\n\n\nSYSTEM_PERIODIC_HOLD = false")
    pool.client.request("reconfig")
    pool.run_shell(f"condor_qedit {self_held} PeriodicHold false")
    assert "from site:2 (SYSTEM_PERIODIC_HOLD)" in get_explanation(pool, system_held)
    assert "from site:3 (SYSTEM_PERIODIC_REMOVE)" in get_explanation(pool, system_removed)
    assert "PeriodicHold = 1 < 2 from job.sub:2 (periodic_hold)" in get_explanation(pool, self_held)


def test_the_example_configuration_behaves_as_documented(start_pool):
    pool = start_pool(f"LOCAL_CONFIG_FILE={EXAMPLE}")
    submit_job(pool, "hold = true", "log = job.log", "request_memory = $(Item)", queue="queue in (100, 9000)")
    small, large = pool.client.query()
    assert (small["Department"], small["Project"]) == ("physics", "general")
    assert small["ChargeTo"] == f"general.{small['Owner']}"
    assert (small.get("IsLarge"), large["IsLarge"]) == (None, True)
    number = EXAMPLE.read_text().splitlines().index("  SET IsLarge True") + 1
    assert f"from {EXAMPLE}:{number} (JOB_TRANSFORM_LargeMemory)" in get_explanation(pool, "1.1", "IsLarge")
    assert "(APPEND_REQUIREMENTS)" in get_explanation(pool, "1.0", "Requirements")
    assert pool.run_shell("condor_qedit 1 ChargeTo 0", check=False).returncode == 1
    assert (
        "No machine here has 65 CPUs"
        in pool.run_shell("condor_submit job.sub request_cpus=65", check=False).stderr
    )
    assert "hard to follow" in pool.run_shell("condor_submit job.sub -a log=").stderr


def test_provenance_survives_a_restart_and_output_is_json(tmp_path, monkeypatch, capsys):
    home = str(tmp_path / "pool")
    knobs = ["JOB_TRANSFORM_NAMES=T", "JOB_TRANSFORM_T=EVALSET RequestMemory RequestMemory * 2"]
    with run_private_pool(home, knobs), Client(home) as client:
        client.submit("executable = /bin/true\nhold = true\nrequest_memory = 10\nqueue 2")
        client.remove("1.1")
    with run_private_pool(home) as directory, Client(home) as client:
        monkeypatch.setenv("CONDOR_CONFIG", directory.config_path)
        for job, where in (("1.0", "queue"), ("1.1", "history")):
            assert main([job, "RequestMemory", "--json"]) == 0
            answer = json.loads(capsys.readouterr().out)
            assert (answer["where"], answer["value"], answer["origin"]["kind"]) == (where, "20", "transform")
            assert [old["value"] for old in answer["replaced"]] == ["10"]
        assert main(["7.0", "--json"]) == 1
        assert json.loads(capsys.readouterr().out) == {
            "error": "there is no job 7.0: the latest cluster is 1"
        }
        with pytest.raises(RefusedError, match=r"last job is 1\.1"):
            explain(client, "1.2")
        with pytest.raises(RefusedError, match="did you mean RequestMemory"):
            explain(client, "1.0", "request_memory")


def test_a_hold_names_only_the_attribute_that_caused_it(start_pool):
    pool = start_pool("PYSCHEDD_ENFORCE_MEMORY=true", "PYSCHEDD_SAMPLE_INTERVAL=0.05")
    wait_for_condition(pool, submit_job(pool, '+Flavour = "$$(Nonesuch)"'), "JobStatus == 5")
    assert 'Flavour = "$$(Nonesuch)" from job.sub:2' in get_explanation(pool, "1.0")

    (pool.work_directory / "hog.py").write_text("import time\nkept = b'x' * (200 << 20)\ntime.sleep(600)\n")
    large_job = submit_job(
        pool, f"executable = {sys.executable}", "transfer_executable = false", "seconds = hog.py"
    )
    wait_for_condition(pool, large_job, "JobStatus == 5")
    assert "condor_qedit 2.0 RequestMemory" in get_explanation(pool, large_job)
    assert "RequestDisk" not in get_explanation(pool, large_job)


def test_each_of_many_queue_statements_has_its_own_lines(start_pool):
    pool = start_pool("APPEND_REQUIREMENTS=Cpus > 0")
    statements = (f"+N = {n}\nrequirements = Shelf == {n}\nqueue 2\n" for n in range(600))
    (pool.work_directory / "job.sub").write_text("executable = /bin/true\n" + "".join(statements))
    pool.run_shell("condor_submit job.sub")
    assert "job.sub:2 (MY.N)" in get_explanation(pool, "1.1", "N")
    assert "job.sub:1799 (MY.N)" in get_explanation(pool, "1.1198", "N")
    assert "job.sub:1 (executable)" in get_explanation(pool, "1.1198", "Cmd")
    assert "Shelf == 599 from job.sub:1800 (requirements)" in get_explanation(pool, "1.1198")

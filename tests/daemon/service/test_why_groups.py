"""`pyschedd why` of sets of jobs: the groups, their plain causes, and the commands that mend them."""

import json
import os
import pty
import random
import shlex
import subprocess
from contextlib import suppress

import pytest

from harness.polling import wait_until
from pyschedd.cli.why import explain, main
from pyschedd.daemon.service.diagnostics.cause_grouping import normalize_reason

SLEEP = {"executable": "/bin/sleep", "arguments": "600"}


@pytest.fixture
def pool(start_pool, monkeypatch):
    """A pool in which jobs can match, but none starts."""
    pool = start_pool("MAX_JOBS_RUNNING=0", "SINGULARITY=")
    monkeypatch.setenv("CONDOR_CONFIG", pool.directory.config_path)
    return pool


def get_groups(pool, **selector):
    return pool.client.request("why", jobs=selector, ids=True)["groups"]


def submit_held(pool, reasons, **commands):
    held = {"hold": "true", "MY.HoldReasonCode": "13", "MY.HoldReason": '"$(reason)"'}
    return pool.client.submit(SLEEP | held | commands, items=[{"reason": reason} for reason in reasons])


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("reading /a/b.txt: (errno 2) Missing", "reading /c/my own file: (errno 20) Missing", True),
        ("cannot open in.txt", "cannot open other.dat", True),
        ("Failed to open 'alpha beta' as input", "Failed to open 'gamma' as input", True),
        ("used 120 MB on slot1_2@a", "used 9000.5 MB on slot1_7@b", True),
        ("missing a.txt, b.txt", "missing c.txt", True),
        ("reading /a: (errno 2) Missing", "reading /a: (errno 13) Permission denied", False),
        ("The expression 'Memory > 1' was true", "The expression 'Disk > 1' was true", False),
        ("by user ada", "by user bob", False),
    ],
)
def test_reasons_that_differ_in_a_file_name_or_number_are_one_cause(first, second, is_same):
    assert (normalize_reason(first) == normalize_reason(second)) == is_same


def test_each_command_mends_exactly_its_group(pool):
    reasons = [f"cannot read /in/{n}.dat: {'denied' if n % 3 else 'missing'}" for n in range(60)]
    submit_held(pool, reasons)
    items = [{"memory": 10 if n % 4 else 9000 + n} for n in range(48)]
    pool.client.submit(SLEEP | {"request_memory": "$(memory)"}, items=items)
    pool.client.submit(SLEEP | {"requirements": 'TARGET.Dataset =?= "set$(Process)"'}, count=30)
    groups = get_groups(pool)
    assert [(group["count"], group["cause"], group["example"]) for group in groups] == [
        (40, "failure", "1.1"),
        (36, "limit", "2.1"),
        (30, "no match", "3.0"),
        (20, "failure", "1.0"),
        (12, "no match", "2.0"),
    ]
    runnable = set(groups.pop(1)["ids"])
    for group in groups:
        pool.run_shell(group["advice"]["command"])
        runnable |= set(group["ids"])
        assert [set(new["ids"]) for new in get_groups(pool) if new["cause"] == "limit"] == [runnable]


def test_a_group_that_no_constraint_selects_is_listed_by_id(pool):
    batch = 'it\'s $HOME `touch x`; a "batch"'
    items = [{"clause": "TARGET.HasA" if n % 2 else "TARGET.HasB"} for n in range(20)]
    pool.client.submit(SLEEP | {"requirements": "$(clause)"}, items=items)
    pool.client.edit(1, {"JobBatchName": batch})
    pool.client.submit(SLEEP | {"requirements": "TARGET.HasA"})
    groups = json.loads(pool.run_shell(f"pyschedd why --json --batch {shlex.quote(batch)}").stdout)["groups"]
    assert [group["count"] for group in groups] == [10, 10]
    assert "--like cause-" in groups[0]["advice"]["command"]
    pool.client.submit(SLEEP | {"requirements": "TARGET.HasB", "batch_name": "later"})
    pool.client.edit(3, {"JobBatchName": batch})
    pool.run_shell(groups[0]["advice"]["command"])
    (runnable,) = (group for group in get_groups(pool) if group["cause"] == "limit")
    assert runnable["ids"] == [f"1.{proc}" for proc in range(0, 20, 2)]
    assert not (pool.work_directory / "x").exists()
    # The example job has another cause by now, and the command must not follow it there.
    assert "neither a group" in pool.run_shell(groups[0]["advice"]["command"], check=False).stderr


@pytest.mark.parametrize("cluster_count", [7, 25])
def test_a_command_spares_jobs_that_arrive_or_change_state_after_it_is_suggested(pool, cluster_count):
    gpu_job = SLEEP | {"request_gpus": "1", "batch_name": "sweep"}
    items = [{"hold": "false"}, {"hold": "true"}]
    for _ in range(cluster_count):
        pool.client.submit(gpu_job | {"hold": "$(hold)"}, items=items)
    pool.client.edit(["1.1"], {"RequestGPUs": 0})
    pool.client.edit(["2.1"], {"JobBatchName": "other"})
    (group,) = get_groups(pool, constraint='JobBatchName == "sweep" && JobStatus == 1')
    assert group["advice"]["command"].startswith("condor_rm -constraint")

    pool.client.submit(gpu_job)
    pool.client.release(["1.1", "2.1"])
    pool.run_shell(group["advice"]["command"])
    queued = pool.client.query(constraint="JobStatus != 3")
    expected = [(cluster + 1, 1) for cluster in range(cluster_count)] + [(cluster_count + 1, 0)]
    assert [(job["ClusterId"], job["ProcId"]) for job in queued] == expected


def test_a_constraint_on_the_edited_attribute_does_not_keep_jobs_held(pool):
    held = {"hold": "$(hold)", "MY.HoldReasonCode": "34", "MY.HoldReason": '"Over the memory limit"'}
    items = [{"hold": "true"}] * 6 + [{"hold": "false"}]
    pool.client.submit(SLEEP | held | {"request_memory": "100"}, items=items)
    pool.run_shell(get_groups(pool, constraint="RequestMemory == 100")[0]["advice"]["command"])
    jobs = [(job["JobStatus"], job["RequestMemory"]) for job in pool.client.query()]
    assert jobs == [(1, 200)] * 6 + [(1, 100)]


def test_requirements_are_not_replaced_by_those_of_another_job(pool):
    pool.client.submit(SLEEP | {"requirements": "TARGET.HasA && TARGET.Disk > $(Process)"}, count=20)
    (group,) = get_groups(pool)
    assert group["advice"]["command"] == "pyschedd why 1.0"


def test_sets_of_jobs_are_named_on_the_command_line(pool, capsys):
    def run_why(*argv):
        assert main(list(argv)) == 0
        return capsys.readouterr().out

    assert run_why() == "The queue is empty.\n"
    submit_held(pool, [f"no input {n}" for n in range(9)], batch_name="sweep")
    submit_held(pool, [f"error {letter}" for letter in "abcdefghijklmnopqrstuvw"])
    pool.client.remove(["1.0", "1.1"], reason="obsolete")
    assert pool.client.wait(["1.0", "1.1"], timeout=30)
    assert run_why().startswith(
        "30 jobs: 30 held.\n\n7 held, such as 1.2: no input 2\n    condor_release 1  #"
    )
    assert "Not shown: 4 more jobs, with 4 other causes." in run_why()
    assert run_why("sweep") == run_why("--batch", "sweep") == run_why("-constraint", "ClusterId == 1")
    assert "2 removed, such as 1.0: obsolete" in run_why("sweep")
    assert run_why("1.2", "2.0").startswith("2 jobs: 2 held.")
    assert "7 held, such as 1.2" in explain(pool.client, 1)
    assert main(["nonesuch", "--json"]) == 1
    assert "no job" in json.loads(capsys.readouterr().out)["error"]


def test_a_missing_resource_is_named_plainly(pool):
    cases = {
        "requests GPUs, and no machine in this pool has any": {"request_gpus": "1"},
        "requests 9,000 MiB of memory, and the largest slot has 4,096 MiB": {"request_memory": "9000"},
        "requests 64 CPUs, and the largest slot has 4": {"request_cpus": "64"},
        "KiB of disk, and the largest slot has": {"request_disk": "900T"},
        "no machine in this pool has a container runtime": {"container_image": "docker://debian"},
        "transfers nonesuch:// URLs, and no machine": {
            "transfer_input_files": "nonesuch://host.invalid/file",
            "should_transfer_files": "yes",
        },
    }
    for expected, commands in cases.items():
        cluster = pool.client.submit(SLEEP | commands)
        text = explain(pool.client, cluster)
        assert expected in text
        assert "EXPRESSION" not in text
        assert expected in get_groups(pool, ids=[str(cluster)])[0]["reason"]


def test_the_origin_of_a_description_without_a_file(pool):
    pool.client.submit(SLEEP | {"priority": 1})
    pool.run_shell("printf 'executable=/bin/true\\npriority=1\\nqueue' | condor_submit request_memory=5")
    assert "from a Python program (priority)" in explain(pool.client, "1.0", "JobPrio")
    assert "from standard input (priority)" in explain(pool.client, "2.0", "JobPrio")
    assert "from the command line (request_memory)" in explain(pool.client, "2.0", "RequestMemory")


def test_condor_submit_warns_only_on_a_terminal(pool):
    def submit_on_terminal(*definitions):
        reader, writer = pty.openpty()
        command = ["condor_submit", "executable=/bin/true", *definitions, "-queue", "2"]
        subprocess.run(command, stdout=writer, stderr=writer, env=pool.environ, check=False)
        os.close(writer)
        output = b""
        with suppress(OSError):  # A closed terminal gives EIO.
            while data := os.read(reader, 65536):
                output += data
        os.close(reader)
        return output.decode()

    assert "No slot can run 2 jobs, such as 1.0: the job requests GPUs" in submit_on_terminal(
        "request_gpus=1"
    )
    assert "No slot" not in submit_on_terminal()
    assert "Submitting job(s)\r\nERROR: " in submit_on_terminal("universe=vm")
    assert pool.run_shell("condor_submit executable=/bin/true request_gpus=1 -queue 1").stderr == ""


def test_groups_agree_with_the_explanation_of_each_job(start_pool):
    knobs = ["NUM_SLOTS_TYPE_1=2", "SLOT1_START=TARGET.Size < 50", "SLOT2_START=TARGET.Size > 70"]
    pool, rng = start_pool("MAX_JOBS_RUNNING=0", *knobs), random.Random(1)
    clauses = [
        "TARGET.SlotID == {}",
        "(SlotID > {} && Size > 5) || Size > 90",
        'TARGET.Name != "a && {}" && member(SlotID, {{2, 3}})',
    ]
    items = [
        {"clause": rng.choice(clauses).format(rng.randrange(4)), "size": rng.randrange(100)}
        for _ in range(90)
    ]
    for command in ("requirements", "MY.Requirements"):
        pool.client.submit(SLEEP | {command: "$(clause) && Cpus > 0", "MY.Size": "$(size)"}, items=items)
    groups = get_groups(pool)
    assert sum(group["count"] for group in groups) == 180
    assert {group["cause"] for group in groups} == {"no match", "limit"}
    for group in groups:
        assert {pool.client.request("why", job=job)["cause"] for job in group["ids"]} == {group["cause"]}


def test_a_group_that_ran_out_of_memory_is_given_enough_for_its_largest_job(pool):
    held = {"hold": "true", "MY.HoldReasonCode": "34", "MY.HoldReason": '"Over the memory limit of 100 MB"'}
    usage = {"request_memory": "100", "MY.MemoryUsage": "120 + 40 * $(Process)"}
    pool.client.submit(SLEEP | held | usage, count=8)
    (group,) = get_groups(pool)
    assert group["advice"]["command"] == "condor_qedit 1 RequestMemory 500 && condor_release 1"


def test_success_exit_code_decides_whether_an_exit_is_a_failure(pool):
    noop = SLEEP | {"noop_job": "true", "noop_job_exit_code": "3"}
    pool.client.submit(noop | {"success_exit_code": "3"}, count=2)
    pool.client.submit(noop)
    wait_until(lambda: not pool.client.request("why", jobs={})["states"])
    groups = pool.client.request("why", jobs={"ids": ["1", "2"]}, history=True)["groups"]
    assert [(group["count"], group["cause"]) for group in groups] == [(2, "success"), (1, "failure")]

"""HTCondor's own Python bindings, unchanged, against a pool."""

import os
import stat
from pathlib import Path

import pytest

from harness.polling import wait_until

htcondor = pytest.importorskip("htcondor2")

UNMATCHABLE_JOB = {"executable": "/bin/true", "requirements": "false"}


@pytest.fixture(scope="module")
def schedd(pool):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDOR_CONFIG", pool.environ["CONDOR_CONFIG"])
        htcondor.reload_config()
        yield htcondor.Schedd()


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit_cluster(schedd, commands, **options):
    return f"ClusterId == {schedd.submit(htcondor.Submit(commands), **options).cluster()}"


def query_column(schedd, constraint, name):
    return [ad.eval(name) if name in ad else None for ad in schedd.query(constraint, [name])]


def write_script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


def test_jobs_from_item_data_run_and_reach_the_log_and_the_history(schedd):
    write_script("square.sh", 'echo $(($1 * $1)); exit "$2"')
    commands = {"executable": "square.sh", "arguments": "$(n) $(code)", "output": "$(n).out", "log": "log"}
    constraint = submit_cluster(
        schedd, commands, itemdata=iter([{"n": "2", "code": "0"}, {"n": "3", "code": "7"}])
    )
    exit_codes = {}
    for event in htcondor.JobEventLog("log").events(stop_after=30):
        if event.type == htcondor.JobEventType.JOB_TERMINATED:
            exit_codes[event.proc] = event["ReturnValue"]
        if len(exit_codes) == 2:
            break
    assert exit_codes == {0: 0, 1: 7}
    assert [Path(f"{n}.out").read_text() for n in (2, 3)] == ["4\n", "9\n"]
    history_ads = schedd.history(constraint, ["ProcId", "ExitCode"])
    assert {ad["ProcId"]: ad["ExitCode"] for ad in history_ads} == exit_codes
    assert len(schedd.history(constraint, ["ProcId"], match=1)) == 1
    assert schedd.history(constraint, ["ProcId"], since=constraint) == []


def test_values_keep_their_types_and_their_text(schedd):
    texts = ["1", "1.0", "true", '"1"', '"é \\" \\\\"', "{ 1,2 }", "undefined"]
    constraint = submit_cluster(
        schedd, UNMATCHABLE_JOB | {"MY.Value": "$(text)"}, itemdata=iter([{"text": t} for t in texts])
    )
    values = [repr(ad["Value"]) for ad in schedd.query(constraint, ["Value"])]
    assert values[:6] == ["1", "1.0", "True", "'1'", repr('é " \\\\'), "[1, 2]"]


def test_a_projection_includes_referenced_attributes(schedd):
    constraint = submit_cluster(schedd, UNMATCHABLE_JOB | {"MY.A": "B + 1", "MY.B": "ProcId * 2"}, count=3)
    assert query_column(schedd, constraint, "A") == [1, 3, 5]
    assert {name.lower() for name in schedd.query(constraint, ["A"])[0]} == {"a", "b", "procid", "servertime"}


def test_queries_support_limits_summaries_and_grouping(schedd):
    constraint = submit_cluster(
        schedd, UNMATCHABLE_JOB | {"MY.Half": "$INT(half)", "half": "$(Process) / 1500"}, count=2100
    )
    schedd.act(htcondor.JobAction.Hold, f"{constraint} && ProcId < 5")
    assert query_column(schedd, constraint, "ProcId") == list(range(2100))
    assert len(schedd.query(constraint, ["ProcId"], limit=1030)) == 1030
    [summary] = schedd.query(constraint, opts=htcondor.QueryOpt.SummaryOnly)
    assert (summary["Jobs"], summary["Idle"], summary["Held"]) == (2100, 2095, 5)
    groups = schedd.query(constraint, ["Half"], opts=htcondor.QueryOpt.GroupBy)
    assert [(ad["Half"], ad["JobCount"]) for ad in groups] == [(0, 1500), (1, 600)]
    assert [ad["JobCount"] for ad in schedd.query(constraint, opts=htcondor.QueryOpt.AutoCluster)] == [2100]
    assert len(schedd.query(constraint, ["ProcId"], opts=htcondor.QueryOpt.DefaultMyJobsOnly)) == 2100


def test_actions_count_their_outcomes(schedd):
    constraint = submit_cluster(schedd, UNMATCHABLE_JOB, count=3)
    cluster = query_column(schedd, constraint, "ClusterId")[0]
    hold_result = schedd.act(htcondor.JobAction.Hold, [f"{cluster}.0", f"{cluster}.9"], ("why", 42))
    assert (hold_result["TotalSuccess"], hold_result["TotalNotFound"]) == (1, 1)
    assert query_column(schedd, constraint, "HoldReasonSubCode") == [42, None, None]
    second_hold_result = schedd.act(htcondor.JobAction.Hold, constraint)
    assert (second_hold_result["TotalSuccess"], second_hold_result["TotalAlreadyDone"]) == (2, 1)
    assert schedd.act(htcondor.JobAction.Release, f"{constraint} && ProcId > 0")["TotalSuccess"] == 2
    release_result = schedd.act(htcondor.JobAction.Release, constraint)
    assert (release_result["TotalSuccess"], release_result["TotalBadStatus"]) == (1, 0)
    assert schedd.act(htcondor.JobAction.Remove, constraint)["TotalSuccess"] == 3
    assert [ad["JobStatus"] for ad in schedd.history(constraint, ["JobStatus"])] == [3] * 3


def test_edits_apply_by_constraint_and_by_id(schedd):
    constraint = submit_cluster(schedd, UNMATCHABLE_JOB, count=3)
    assert schedd.edit(f"{constraint} && ProcId > 0", "Colour", '"red"') == 2
    schedd.edit([f"{query_column(schedd, constraint, 'ClusterId')[0]}.2"], "Colour", '"blue"')
    assert query_column(schedd, constraint, "Colour") == [None, "red", "blue"]
    with pytest.raises(htcondor.HTCondorException):
        schedd.edit(constraint, "Owner", '"somebody"')


@pytest.mark.parametrize(
    ("commands", "reason"),
    [
        ({"MY.Greedy": "true"}, "be modest"),
        ({"cron_minute": "77"}, "cron_minute = 77 is invalid"),
        ({"match_list_length": "5"}, "match_list_length is not supported"),
        ({"universe": "java", "arguments": "Main"}, "universe = java is not supported"),
    ],
)
def test_a_refusal_gives_its_reason_and_queues_nothing(schedd, commands, reason):
    with pytest.raises(htcondor.HTCondorException, match=reason):
        submit_cluster(schedd, UNMATCHABLE_JOB | commands | {"MY.Refused": "true"}, count=2)
    assert schedd.query("Refused") == []


def test_late_materialization_produces_the_same_jobs_as_a_plain_submission(schedd, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    for name in "abc":
        os.mkdir(name)
    commands = UNMATCHABLE_JOB | {
        "executable": "bin/$(name)",
        "transfer_executable": "false",
        "arguments": "\"$(name) 'step $(Step)'\"",
        "initialdir": "$(name)",
        "output": "out.$(Process)",
        "log": "$(name).log",
        "getenv": "INHERITED",
        "environment": '"NAME=$(name)"',
        "request_memory": "$(size)M",
        "accounting_group": "g$(name)",
        "accounting_group_user": "ada",
        "hold": "true",
        "MY.Size": "$(size)",
    }
    rows = [{"name": "a", "size": "10"}, {"name": "b", "size": "20"}, {"name": "c", "size": "10"}]
    plain_constraint = submit_cluster(schedd, commands, count=2, itemdata=iter(rows))
    factory_constraint = submit_cluster(
        schedd, commands | {"max_materialize": "6"}, count=2, itemdata=iter(rows)
    )
    assert query_column(schedd, factory_constraint, "JobMaterializeLimit") == [6] * 6
    names = "Cmd Arguments Iwd Out UserLog Environment RequestMemory AccountingGroup JobStatus Size"
    for name in names.split():
        assert query_column(schedd, factory_constraint, name) == query_column(
            schedd, plain_constraint, name
        ), name


def test_jobs_are_materialized_as_others_leave_the_queue(schedd):
    constraint = submit_cluster(
        schedd, UNMATCHABLE_JOB | {"max_idle": "2", "arguments": "$(Process)"}, count=9000
    )
    assert query_column(schedd, constraint, "Args") == ["0", "1"]
    schedd.act(htcondor.JobAction.Remove, f"{constraint} && ProcId == 0")
    assert query_column(schedd, constraint, "Args") == ["1", "2"]
    [cluster] = schedd.query(f"{constraint} && ProcId is undefined", opts=htcondor.QueryOpt.IncludeClusterAd)
    assert (cluster["JobMaterializeNextProcId"], cluster["TotalSubmitProcs"]) == (3, 9000)
    schedd.act(htcondor.JobAction.Remove, constraint)
    assert schedd.query(constraint, opts=htcondor.QueryOpt.IncludeClusterAd) == []


@pytest.mark.parametrize("transfers", ["YES", "IF_NEEDED"])
def test_spooled_jobs_run_on_copies_and_their_output_is_retrieved(schedd, transfers):
    write_script(
        "work.sh", "cat big data/deep/small empty >joined; mkdir -p made/bare; : >made/nothing; echo done"
    )
    big = os.urandom(600_000)
    os.makedirs("data/deep")
    os.mkdir("results")
    for name, data in {"big": big, "data/deep/small": b"end", "empty": b""}.items():
        Path(name).write_bytes(data)
    commands = {
        "executable": "work.sh",
        "should_transfer_files": transfers,
        "transfer_input_files": "big, data, empty",
        "transfer_output_files": "joined, made",
        "transfer_output_remaps": '"joined = results/all"',
        "output": "results/out",
        "log": "log",
    }
    result = schedd.submit(htcondor.Submit(commands), spool=True)
    constraint = f"ClusterId == {result.cluster()}"
    assert schedd.act(htcondor.JobAction.Release, constraint)["TotalSuccess"] == 0
    assert schedd.act(htcondor.JobAction.Release, [f"{result.cluster()}.0"])["TotalBadStatus"] == 1
    schedd.spool(result)
    os.unlink("big")
    wait_until(lambda: query_column(schedd, constraint, "JobStatus") == [4])
    [directory] = query_column(schedd, constraint, "Iwd")
    wait_until(lambda: "Job terminated" in Path(directory, "log").read_text())
    assert stat.S_IMODE(os.stat(directory).st_mode) == 0o700
    assert not os.path.exists("results/all")

    schedd.retrieve(constraint)
    assert Path("results/all").read_bytes() == big + b"end"
    assert Path("results/out").read_text() == "done\n"
    assert os.listdir("made/bare") == []
    assert Path("made/nothing").read_bytes() == b""
    assert "Job terminated" in Path("log").read_text()
    assert not os.path.exists("big")

    schedd.act(htcondor.JobAction.Remove, constraint)
    wait_until(lambda: not os.path.exists(directory))

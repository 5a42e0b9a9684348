"""retry_request_*, on_evict_checks, cron_*, next_job_start_delay and skip_if_dataflow, in simulation."""

import os
import time
from pathlib import Path

import pytest

from pyschedd.common.constants import TRANSFORM_LINE_SEPARATOR
from pyschedd.common.errors import PyscheddError


@pytest.fixture
def pool(simulated_pool):
    simulated_pool.add_machines("node", Cpus=4, Memory=64_000)
    simulated_pool.simulate(duration=10)
    return simulated_pool


def test_memory_requests_grow_until_the_job_fits_or_they_are_exhausted(pool, make_description):
    pool.simulate(memory=3000)
    cases = [
        ({"retry_request_memory": "4GB"}, (4, 4096, 2)),
        ({"retry_request_memory": "2GB"}, (5, 2048, 2)),
        ({"retry_request_memory": "2GB, 3GB, 8GB"}, (4, 3072, 3)),
        ({"retry_request_memory": "1200, 2GB"}, (5, 2048, 3)),
        ({"retry_request_memory": "RequestMemory * 2"}, (4, 4096, 3)),
        ({"retry_request_memory": "MemoryUsage + 100"}, (4, 3100, 2)),
        ({"retry_request_memory_increase": "1GB"}, (5, 2048, 2)),
        ({"retry_request_memory_increase": "512", "retry_request_memory_max": "2500"}, (5, 2500, 4)),
        ({"request_memory": "1GB, 4GB"}, (4, 4096, 2)),
        ({}, (4, 1024, 1)),
    ]
    jobs = [pool.submit(make_description(**{"request_memory": "1GB"} | commands)) for commands, _ in cases]
    pool.advance(200)
    results = [(ad["JobStatus"], ad["RequestMemory"], ad["NumJobStarts"]) for ad in map(pool.job, jobs)]
    assert results == [expected for _, expected in cases]
    assert pool.job(jobs[1])["HoldReasonCode"] == 34
    assert "HoldReason" not in pool.job(jobs[0])
    assert "\tReason: Error from slot1" in Path("log").read_text()


def test_the_memory_fault_retries_or_holds(pool, make_description):
    retried = pool.submit(make_description(request_memory=100, retry_request_memory=900))
    held = pool.submit(make_description())
    pool.advance(1)
    pool.faults.exceed_memory([retried, held])
    pool.advance(20)
    assert (pool.status(retried), pool.job(retried)["RequestMemory"]) == ("completed", 900)
    assert pool.job(held)["HoldReasonSubCode"] == 102


def test_a_slot_hold_for_disk_retries_with_more(pool, make_description):
    pool.configure(PREEMPT="TARGET.RequestDisk < 2000", WANT_HOLD="true", WANT_HOLD_SUBCODE=104)
    job = pool.submit(make_description(request_disk="1MB", retry_request_disk="2MB"))
    pool.advance(60)
    ad = pool.job(job)
    assert (ad["JobStatus"], ad["RequestDisk"], ad["NumJobStarts"]) == (4, 2048, 2)


def test_a_custom_transform_cannot_change_read_only_attributes(pool):
    Path("job.sub").write_text(
        "executable = /bin/true\non_evict_checks = more\ntransform_body_more @=end\n"
        "REQUIREMENTS VacateReasonCode == 34\nSET RequestCpus 2\n"
        "SET JobUniverse 7\nSET JobStatus 4\n@end\nqueue\n"
    )
    job = pool.submit(Path("job.sub"))
    pool.advance(1)
    pool.faults.exceed_memory(job)
    pool.advance(1)
    ad = pool.job(job)
    assert (ad["JobStatus"], ad["RequestCpus"], ad["JobUniverse"]) == (2, 2, 5)


def test_a_custom_transform_cannot_read_secret_attributes(pool):
    Path("job.sub").write_text(
        'executable = /bin/true\n+TransferKey = "secret"\non_evict_checks = more\n'
        "transform_body_more @=end\nSET RequestCpus 2\nCOPY TransferKey Copied\n"
        "EVALSET Evaluated TransferKey\n@end\nqueue\n"
    )
    job = pool.submit(Path("job.sub"))
    pool.advance(1)
    pool.faults.exceed_memory(job)
    pool.advance(1)
    ad = pool.job(job)
    assert (ad["RequestCpus"], ad.get("Copied"), ad.get("Evaluated")) == (2, None, None)


@pytest.mark.parametrize("body", ["COPY /(.+)/ \\1a", "if true\nRENAME /(.+)/ \\1a\nendif"])
def test_a_transform_with_a_pattern_is_refused(pool, body):
    Path("job.sub").write_text(
        f"executable = /bin/true\non_evict_checks = more\ntransform_body_more @=end\n{body}\n@end\nqueue\n"
    )
    with pytest.raises(PyscheddError, match="must name each attribute"):
        pool.submit(Path("job.sub"))


@pytest.mark.parametrize("body", ["SET Secret $ENV(HOME)", "INVALID A 1"])
def test_an_invalid_transform_is_refused(pool, make_description, body):
    attributes = {"MY.TransformOnEvict": '"a"', "MY.TransformBody_a": f'"{body.replace("$", "$(DOLLAR)")}"'}
    with pytest.raises(PyscheddError, match="TransformBody_a"):
        pool.submit(make_description(**attributes))


def test_costly_transforms_are_skipped_without_affecting_other_jobs(pool, make_description):
    def submit_job(statement_count):
        body = ["EVALSET Size size(split(Text))"] * statement_count + ["SET RequestCpus 2"]
        attributes = {
            "MY.TransformBody_a": f'"{TRANSFORM_LINE_SEPARATOR.join(body)}"',
            "MY.TransformOnEvict": '"a"',
        }
        return pool.submit(make_description(**attributes, **{"MY.Text": f'"{"a " * 10_000}"'}))

    jobs = [submit_job(1), submit_job(90)]
    pool.advance(1)
    for job in jobs:
        pool.faults.exceed_memory(job)
    pool.advance(1)
    assert [(ad["JobStatus"], ad["RequestCpus"]) for ad in map(pool.job, jobs)] == [(2, 2), (5, 1)]


def test_a_dry_run_refuses_what_a_submission_does(start_pool):
    pool = start_pool("PYSCHEDD_EXECUTOR=simulated")
    for commands, expected_text in [
        ("on_evict_checks = a\ntransform_body_a = INVALID A 1", "TransformBody_a"),
        (f'+TransformOnEvict = "{"a " * 17}"', "more than 16 transforms"),
        ("+CronMinute = 59 + $(Process)", "cron_minute"),
        ('+ToolDaemonCmd = "a"', "tool_daemon_cmd"),
    ]:
        Path("job.sub").write_text(f"executable = /bin/true\n{commands}\nqueue 2\n")
        real, dry = (
            pool.run_shell(f"condor_submit {option} job.sub 2>&1; echo $?").stdout
            for option in ("", "-dry-run -")
        )
        assert expected_text in real
        assert real.partition("ERROR")[2] == dry.partition("ERROR")[2]


def test_a_cron_job_runs_at_each_scheduled_time(pool, make_description):
    job = pool.submit(make_description(cron_minute="*/15", on_exit_remove="NumJobStarts == 3"))
    pool.advance(hours=1)
    ad = pool.job(job)
    first_time = (ad["QDate"] // 900 + 1) * 900
    assert (ad["JobStartDate"], ad["JobCurrentStartDate"]) == (first_time, first_time + 1800)
    assert ad["JobStatus"] == 4


def test_a_cron_job_that_misses_its_window_runs_at_the_next_time(pool, make_description):
    pool.simulate("RequestCpus == 4", duration=4000)
    pool.submit(make_description(request_cpus=4))
    pool.advance(1)
    job = pool.submit(make_description(cron_minute="7"))
    pool.advance(hours=3)
    ad = pool.job(job)
    assert (ad["JobStatus"], time.localtime(ad["JobStartDate"])[4:6]) == (4, (7, 0))
    assert ad["JobStartDate"] > ad["QDate"] + 3990


def test_a_job_starts_at_an_absolute_deferral_time_without_a_window(pool, make_description):
    start_time = int(pool.now) + 100
    job = pool.submit(make_description(deferral_time=start_time))
    pool.advance(200)
    assert pool.job(job)["JobStartDate"] == start_time


def test_next_job_start_delay_spaces_starts_up_to_its_limit(pool, make_description):
    pool.configure(MAX_NEXT_JOB_START_DELAY=45)
    jobs = pool.submit(make_description(next_job_start_delay="30 * (ProcId + 1)"), 3)
    pool.advance(200)
    assert [ad["JobStartDate"] - ad["QDate"] for ad in pool.jobs(jobs)] == [0, 30, 75]


def test_a_dataflow_job_is_skipped_only_if_its_outputs_are_newer(pool, make_description):
    for name, modified_time in (("old", 100), ("in", 200), ("new", 2**32)):
        Path(name).touch()
        os.utime(name, (modified_time, modified_time))
    description = make_description(skip_if_dataflow=True, transfer_input_files="in")
    jobs = [pool.submit(description | {"transfer_output_files": name}) for name in ("new", "old", "missing")]
    pool.advance(20)
    assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in map(pool.job, jobs)] == [(4, 0), (4, 1), (4, 1)]
    assert Path("log").read_text().count("Dataflow job was skipped.") == 1

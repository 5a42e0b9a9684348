"""Every workload at a tiny size, and the benchmark's safety on a schedd that is in use."""

import json
import signal
import subprocess

import pytest

from pyschedd.bench.errors import BenchError
from pyschedd.bench.report import html_report, report_text
from pyschedd.bench.results import PYSCHEDD_SIDE, Outcome, Report, Result, TargetInfo, Timing
from pyschedd.bench.runner import BenchmarkPlan, BenchmarkRunner
from pyschedd.bench.targets import start_private_target
from pyschedd.bench.trial import check_same_items
from pyschedd.bench.workloads.catalog import WORKLOADS


@pytest.mark.parametrize("use_python_api", [False, True])
def test_every_workload_passes_its_checks(tmp_path, use_python_api):
    plan = BenchmarkPlan([], 1, 2, 1, None, [], use_python_api, False, None, None, ())
    runner = BenchmarkRunner(plan, lambda *_: None)
    with start_private_target(str(tmp_path), [], use_python_api, False) as pool:
        plan.cases = [(workload, 3) for workload in WORKLOADS.values()]
        for workload, size in plan.cases:
            outcome = runner._measure_workload(PYSCHEDD_SIDE, pool, workload, size, str(tmp_path))
            assert (workload.name, outcome.failure) == (workload.name, "")
            assert outcome.timings
            assert outcome.timings.keys() <= report_text.OPERATION_LABELS.keys()


def test_benchmark_on_external_schedd_preserves_other_jobs_and_runs_none(start_pool):
    pool = start_pool()
    pool.client.submit({"executable": "/bin/true", "requirements": "false"})
    attributes = ["JobStatus", "RequestMemory", "NumHolds", "EnteredCurrentStatus"]
    before = pool.client.query(attributes=attributes)
    report = json.loads(pool.run_shell("pyschedd bench sweep=5 short=1 --against --repeat 1 --json").stdout)
    assert "rm_all" in report["results"][0]["ratios"]
    assert "--allow-running" in report["results"][1]["sides"]["against"]["skipped"]
    assert pool.client.query(attributes=attributes) == before
    assert [ad["NumJobStarts"] for ad in pool.client.history()] == [0] * 5


def test_an_interrupted_benchmark_removes_its_jobs(start_pool):
    pool = start_pool()
    command = ["pyschedd", "bench", "single=12", "--against", "--repeat", "1"]
    with subprocess.Popen(command, env=pool.environ) as bench:
        while not pool.client.query() and bench.poll() is None:
            pass
        bench.send_signal(signal.SIGTERM)
    assert bench.returncode == 130
    assert pool.client.history()
    assert not pool.client.query()


def test_wrong_result_raises_bench_error():
    with pytest.raises(BenchError, match="1 are missing; 1 are extra"):
        check_same_items("listed", ["a", "a"], ["a", "b"])


def test_html_report_has_plots_and_escapes_text():
    pytest.importorskip("matplotlib")
    results = [
        Result("sweep", "", n, {PYSCHEDD_SIDE: Outcome({"q": Timing(n, [0.1], [0.1])})}) for n in (10, 100)
    ]
    text = html_report.render_html(
        Report("<script>", 1, 1, {PYSCHEDD_SIDE: TargetInfo("a", "<script>", "b", True, "c")}, results)
    )
    assert "<svg" in text
    assert "<script" not in text

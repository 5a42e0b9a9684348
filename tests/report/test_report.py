"""`pyschedd report` of simulated runs whose figures are known."""

import json
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from pyschedd.cli.report import main
from pyschedd.report.dag_progress import DagProgress, NodeProgress, PathStep
from pyschedd.report.distribution import DURATION_STEPS, compute_distribution
from pyschedd.report.html.dag_drawing import draw_dag
from pyschedd.report.summary import build_report
from pyschedd.report.terminal import render_text
from pyschedd.testing import Pool

MARKUP = '</title><script>alert("x")</script><img src=x>'
SWEEP, OUTLIERS, UNFINISHED = "123"


@pytest.fixture(scope="module")
def pool():
    with Pool({"PERIODIC_EXPR_INTERVAL": 3600}, simulated=True, manual_clock=True) as pool:
        pool.add_machines("node", Cpus=2, Memory=65536)
        pool.simulate(duration="Seconds", memory="Megabytes", exit_code="NumJobStarts < Failures ? 3 : 0")
        job = {"executable": "/bin/true", "request_memory": "2GB", "MY.Failures": "$(failures:0)"}
        job |= {"MY.Seconds": "$(seconds:1)", "MY.Megabytes": "$(megabytes:100)"}
        # First slot: 1.0 is evicted at 40 s, and runs again until 140 s. 1.2 then fails at 190 s and 240 s.
        # Second slot: 1.1 fails at 200 s, and succeeds at 400 s. 1.3 runs from 240 s to 270 s in the first.
        rows = [(100, 500, 0), (200, 900, 1), (50, 300, 9), (30, 700, 0)]
        items = [dict(zip(("seconds", "megabytes", "failures"), row, strict=True)) for row in rows]
        pool.submit(job | {"max_retries": 1, "batch_name": MARKUP}, items=items)
        pool.advance(40)
        pool.client.vacate("1.0")
        pool.advance(400)
        pool.submit(job, items=[{"megabytes": 100}] * 19 + [{"megabytes": 1800}])
        pool.advance(20)
        pool.submit(job | {"max_materialize": 4, "MY.Seconds": 100_000}, count=10)
        pool.advance(30)
        pool.client.hold("3.3")
        yield pool


@pytest.fixture
def run_report(pool, capsys):
    def run_with_arguments(*arguments):
        main(list(arguments))
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_with_arguments


def get_percentiles(distribution):
    return [distribution[name] for name in ("min", "median", "p95", "max")]


def test_figures_of_a_finished_sweep(run_report):
    report = run_report(SWEEP, "--json")
    assert (report["is_finished"], report["end"] - report["start"], report["retried_count"]) == (True, 400, 3)
    assert report["states"] == {"succeeded": 3, "failed": 1}
    assert report["failures"] == [{"cause": "exit code 3", "count": 1, "example": "1.2"}]
    assert get_percentiles(report["waiting"]) == [0, 0, 240, 240]
    assert get_percentiles(report["running"]) == [30, 50, 200, 200]
    totals = {result: (total["count"], total["seconds"]) for result, total in report["attempts"].items()}
    assert totals == {"succeeded": (3, 330), "failed": (3, 300), "evicted": (1, 40)}
    assert report["evicted_seconds"] == 40
    (group,) = report["resources"]
    memory = group["usage"]["memory"]
    assert (get_percentiles(memory["used"]), memory["max_requested"]) == ([300, 500, 900, 900], 2048)
    assert group["suggested_lines"] == ["request_cpus = 1", "request_memory = 1GB", "request_disk = 128MB"]


def test_timeline_follows_the_run(run_report):
    report = run_report(SWEEP, "--json")
    timeline, start = report["timeline"], report["start"]
    index = timeline["times"].index(start + 250)
    counts = {state: counts[index] for state, counts in timeline["counts"].items()}
    assert counts == {"succeeded": 1, "failed": 1, "running": 2, "idle": 0}
    attempts = [(a["start"] - start, a["end"] - start, a["result"]) for a in timeline["jobs"][0]["attempts"]]
    assert attempts == [(0, 40, "evicted"), (40, 140, "succeeded")]


def test_constraint_selects_jobs_with_all_their_attempts(run_report):
    report = run_report(SWEEP, "--constraint", "ExitCode == 0 && ProcId == 1", "--json")
    assert {result: total["count"] for result, total in report["attempts"].items()} == {
        "succeeded": 1,
        "failed": 1,
    }


def test_outliers_get_their_memory_on_a_retry(run_report):
    text = run_report(OUTLIERS)
    assert "request_memory = 128MB\n    retry_request_memory = 2GB\n" in text


def test_figures_of_an_unfinished_cluster(run_report):
    report = run_report(UNFINISHED, "--json")
    assert (report["is_finished"], report["missing_count"]) == (False, 6)
    assert report["states"] == {"held": 1, "running": 2, "idle": 1}
    assert report["attempts"] == {"running": {"count": 2, "seconds": 60, "checkpointed_seconds": 0}}


def test_default_is_all_jobs_and_no_match_is_an_error(run_report):
    assert run_report("--json")["job_count"] == 28
    assert run_report("--batch", MARKUP, "--json")["job_count"] == 4
    assert run_report("99", "--json") == {"error": "no job in the queue or the history matches"}


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_page_is_self_contained_and_text_stays_text(run_report, tmp_path):
    assert "Outcome" in run_report(SWEEP, "--html", str(tmp_path / "page.html"))
    text = (tmp_path / "page.html").read_text()
    assert run_report("--html", SWEEP) == text
    page = PageParser(text)
    assert f"{MARKUP} (cluster 1)" in page.texts
    assert "1 eviction lost 40 s of work, 6% of all running time." in page.texts
    assert {tag for tag, _ in page.elements}.isdisjoint(["script", "img", "link", "a"])
    assert not any(attributes.keys() & {"src", "href"} for _, attributes in page.elements)


def test_terminal_text_has_no_control_characters(pool):
    report = build_report(pool.client, "sweep", {"ids": [SWEEP]}, [])
    assert render_text(replace(report, title="a\x1b[2J\nb")).startswith("a?[2J?b: 4 jobs")


def test_bins_include_their_upper_bound():
    distribution = compute_distribution({0: 1, 1: 1, 2: 2, 40: 1}, DURATION_STEPS)
    assert (distribution.bin_width, distribution.bins) == (1, [2, 2, *[0] * 37, 1])


@pytest.mark.parametrize(("layer_count", "layer_size"), [(1, 1), (3, 5), (2000, 1), (2, 1000), (40, 30)])
def test_every_node_is_drawn_inside_the_picture(layer_count, layer_size):
    nodes = [
        NodeProgress(f"<b>{layer}_{index}", [f"<b>{layer - 1}_{index}"] if layer else [], "done", 1, 1, 2)
        for layer in range(layer_count)
        for index in range(layer_size)
    ]
    path = [PathStep(node.name, "done", 0, 1) for node in nodes[::layer_size]]
    (_, svg), *elements = PageParser(draw_dag(DagProgress("", 0, True, True, {}, path, nodes))).elements
    width, height = map(float, svg["viewbox"].split()[2:])
    boxes = [attributes for tag, attributes in elements if tag == "rect" and attributes["class"] == "done"]
    assert len({(box["x"], box["y"]) for box in boxes}) == len(nodes)
    assert all(0 <= float(box["x"]) <= width - float(box["width"]) for box in boxes)
    assert all(0 <= float(box["y"]) <= height - float(box["height"]) for box in boxes)
    assert "b" not in {tag for tag, _ in elements}


def test_dag_states_and_critical_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node.sub").write_text("executable = /bin/true\nMY.Seconds = $(seconds)\nqueue\n")
    seconds_by_node = {"fetch": 10, "short": 20, "long": 50, "bad": 5, "after_bad": 1, "merge": 30}
    lines = [f'JOB {name} node.sub\nVARS {name} seconds="{time}"' for name, time in seconds_by_node.items()]
    lines += [
        "PARENT fetch CHILD short long bad",
        "PARENT bad CHILD after_bad",
        "PARENT short long CHILD merge",
    ]
    (tmp_path / "work.dag").write_text("\n".join(lines) + "\n")

    def read_report():
        main(["1", "--json"])
        return json.loads(capsys.readouterr().out)

    with Pool(simulated=True, manual_clock=True) as pool:
        pool.simulate(duration="Seconds", exit_code='DAGNodeName == "bad" ? 2 : 0')
        subprocess.run([sys.executable, "-m", "pyschedd", "submit_dag", "work.dag"], check=True)
        for node_count, seconds in ((1, 10), (4, 50), (5, 30)):
            pool.wait_for_submission(node_count, constraint="DAGManJobId == 1 && JobRunCount == 1")
            if node_count == 1:
                assert read_report()["dag"]["states"] == {"running": 1, "waiting": 5}
            pool.advance(seconds)
        pool.wait_for("1")
        report = read_report()
        (tmp_path / "work.dag").write_text(
            "JOB merge node.sub\nJOB fetch node.sub\nPARENT merge CHILD fetch\n"
        )
        assert read_report()["dag"] == report["dag"]
        (tmp_path / "work.dag").unlink()
        assert read_report()["dag"] == report["dag"]
        (tmp_path / "work.dag.dagman.out").unlink()
        without_file = read_report()["dag"]
    assert (report["title"], report["job_count"]) == ("work.dag (cluster 1)", 5)
    assert report["dag"]["states"] == {"done": 4, "failed": 1, "blocked": 1}
    assert [node["error"] for node in report["dag"]["nodes"] if node["error"]] == [
        "its job exited with code 2"
    ]
    path = [(step["node"], step["running_seconds"]) for step in report["dag"]["critical_path"]]
    assert path == [("fetch", 10), ("long", 50), ("merge", 30)]
    assert (without_file["has_edges"], without_file["states"]) == (False, {"done": 4, "failed": 1})

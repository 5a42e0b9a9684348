from pathlib import Path

from pycondor import Dagman, Job


def make_job(name, script, **options):
    program = Path(f"{name}.sh").resolve()
    program.write_text(f"#!/bin/sh -e\n{script}\n")
    program.chmod(0o755)
    directories = {kind: str(Path(kind).resolve()) for kind in ("submit", "log", "output", "error")}
    return Job(name, str(program), initialdir=str(Path.cwd()), **directories, **options)


def test_each_argument_submits_one_job(condor_pool):
    uppercase_job = make_job("shout", 'echo "$1" | tr a-z A-Z >"$1.loud"')
    uppercase_job.add_args(["ebb", "flow"]).build_submit(fancyname=False)
    assert [ad["ExitCode"] for ad in condor_pool.wait_for(1, "completed")] == [0, 0]
    assert [path.read_text() for path in sorted(Path().glob("*.loud"))] == ["EBB\n", "FLOW\n"]


def test_merge_sort_dag_retries_last_node(condor_pool):
    Path("left").write_text("pear\napple\n")
    Path("right").write_text("quince\nfig\n")
    dag = Dagman("sorting", submit=str(Path("submit").resolve()))
    halves = make_job("halves", 'sort -o "$1.sorted" "$1"', dag=dag).add_args(["left", "right"])
    script = 'if mkdir first-try; then exit 9; fi; sort "$1" left.sorted right.sorted'
    merge = make_job("merge", script, dag=dag, arguments="-m", retry=2).add_parent(halves)
    dag.build_submit(fancyname=False)
    assert condor_pool.wait_for(1, "completed", timeout=90)[0]["ExitCode"] == 0
    assert Path(merge.output_file).read_text().split() == ["apple", "fig", "pear", "quince"]
    assert [ad["ExitCode"] for ad in condor_pool.jobs(constraint="DAGManJobId =?= 1")] == [0, 0, 9, 0]

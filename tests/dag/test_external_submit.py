"""-SubmitMethod 0, with which DAGMan runs condor_submit."""

# The first call fails. DAGMan is killed right after node b has been queued.
WRAPPER_TEXT = """\
#!/bin/sh
test -e calls || { touch calls; echo try again; exit 1; }
echo "$1" >>calls
"$(dirname "$CONDOR_CONFIG")/bin/condor_submit" -a MY.IsWrapped=true "$@" || exit
test "$1" != JOB=b || kill -9 $PPID
"""
DAG_TEXT = """\
JOB a {
    executable = /bin/echo
    arguments = $(word) $(JOB)
    output = a.out
}
JOB b node.sub
JOB c node.sub
VARS a word="hello"
PARENT a CHILD b
PARENT b CHILD c
"""


def test_each_node_goes_through_the_program_once_despite_a_failure_and_a_crash(start_pool, tmp_path):
    (tmp_path / "wrapper").write_text(WRAPPER_TEXT)
    (tmp_path / "wrapper").chmod(0o755)
    (tmp_path / "node.sub").write_text("executable = /bin/true\nqueue 2\n")
    (tmp_path / "x.dag").write_text(DAG_TEXT)
    pool = start_pool(f"DAGMAN_CONDOR_SUBMIT_EXE={tmp_path}/wrapper")
    pool.run_shell("condor_submit_dag -SubmitMethod 0 x.dag")
    assert pool.client.wait(1, timeout=60)
    debug_text = (tmp_path / "x.dag.dagman.out").read_text()
    assert pool.client.history(1)[0]["ExitCode"] == 0, debug_text
    assert "try again" in debug_text
    assert "RECOVERY" in debug_text
    assert (tmp_path / "calls").read_text().split() == ["JOB=a", "JOB=b", "JOB=c"]
    assert (tmp_path / "a.out").read_text() == "hello a\n"
    jobs = pool.client.history(constraint="DAGManJobId == 1 && IsWrapped && JobSubmitMethod == 0")
    assert sorted(job["DAGNodeName"] for job in jobs) == ["a", "b", "b", "c", "c"]

"""condor_submit and Client.submit, with a daemon."""

import re

import pytest

from pyschedd import RefusedError
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch


def build_multi_cluster_description(sizes):
    """Build a description in which the executable's text alternates, so that each queue statement begins a
    cluster.
    """
    lines = (
        f"executable = /bin/{'./' * (n % 2)}true\n+N = {n}\nqueue {size}\n" for n, size in enumerate(sizes)
    )
    return "hold = true\nlog = jobs.log\n" + "".join(lines)


def test_many_clusters_of_one_file(start_pool):
    pool, sizes = start_pool(), [1] * 40 + [1500, 2] + [1] * 20
    (pool.work_directory / "job.sub").write_text(build_multi_cluster_description(sizes))
    ranges = pool.run_shell("condor_submit -terse job.sub").stdout.splitlines()
    assert ranges == [f"{n}.0 - {n}.{size - 1}" for n, size in enumerate(sizes, 1)]
    expected = [(n + 1, proc, n, size) for n, size in enumerate(sizes) for proc in range(size)]
    names = ["ClusterId", "ProcId", "N", "TotalSubmitProcs"]
    assert [tuple(map(job.get, names)) for job in pool.client.query(attributes=names)] == expected
    logged = re.findall(r"^000 \((\d+)\.(\d+)", (pool.work_directory / "jobs.log").read_text(), re.M)
    assert [(int(cluster), int(proc)) for cluster, proc in logged] == [job[:2] for job in expected]


def test_a_factory_between_ordinary_clusters(start_pool):
    pool = start_pool()
    text = (
        build_multi_cluster_description([1] * 20)
        + "max_materialize = 2\nexecutable = /bin/false\nqueue 5\nmax_materialize =\n"
    )
    (pool.work_directory / "job.sub").write_text(text + build_multi_cluster_description([1] * 20))
    pool.run_shell("condor_submit job.sub")
    assert [job["ClusterId"] for job in pool.client.query()] == sorted([*range(1, 42), 21])


@pytest.mark.parametrize(
    "knobs",
    [
        ["SUBMIT_REQUIREMENT_NAMES=Few", "SUBMIT_REQUIREMENT_Few=N < 2"],
        ["MAX_JOBS_SUBMITTED=5"],
        ["MAX_JOBS_PER_SUBMISSION=5"],
    ],
)
def test_rejecting_the_last_cluster_rolls_back_the_others(start_pool, knobs):
    pool = start_pool(*knobs)
    (pool.work_directory / "job.sub").write_text(build_multi_cluster_description([2, 2, 2]))
    assert pool.run_shell("condor_submit job.sub", check=False).returncode == 1
    assert pool.client.query() == pool.client.history() == []
    assert pool.run_shell("cat jobs.log", check=False).stdout == ""


def test_clusters_that_were_reserved_together_are_sent_in_order(start_pool):
    client = start_pool().client
    first = client.new_cluster(2)
    for cluster in (first + 1, first):
        client.request("stage", cluster=cluster, batch={"size": 1})
    with pytest.raises(RefusedError, match=f"cluster {first} must be sent before"):
        client.request("commit", cluster=first, batches=2)
    with pytest.raises(RefusedError, match="from 1 to 100,000 clusters"):
        client.new_cluster(100_001)
    batches = [Batch(Frame(2, {"JobStatus": 5}, {}), {}, [])]
    assert client.submit_batches(client.new_cluster(3), batches, batches, batches).size == 6


def test_python_callers_get_the_warnings(start_pool):
    description = {"executable": "/bin/true", "hold": True, "argumnets": "a"}
    warnings = start_pool().client.submit(description).warnings
    assert "the line 'argumnets = a' was unused by condor_submit. Is it a typo?" in warnings


def test_an_attribute_is_refused_like_its_command(start_pool):
    with pytest.raises(RefusedError, match="tool_daemon_cmd is not supported"):
        start_pool().client.submit({"executable": "/bin/true", "+ToolDaemonCmd": '"tool"'})

"""Both clients, and the protocol under them, against a real daemon."""

import re
import socket
from pathlib import Path

import pytest

from pyschedd import AsyncClient, Client, Expr, NoDaemonError, PyscheddError, RefusedError
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.common.pool_paths import ShortSocketPath
from pyschedd_protocol import native

UNMATCHABLE_JOB = {"executable": "/bin/true", "requirements": "false"}


@pytest.fixture(scope="module")
def pool_directory():
    with run_private_pool(knobs=["NUM_CPUS=2"]) as directory:
        yield directory


@pytest.fixture
def client(pool_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(pool_directory.path) as client:
        yield client


def test_a_description_may_be_a_path(client, tmp_path):
    file = tmp_path / "job.sub"
    with pytest.raises(PyscheddError, match="No such file"):
        client.submit(file)
    file.write_text("executable = /bin/true\nhold = true\nqueue 2\n")
    client.remove(jobs := client.submit(file))
    assert jobs.size == 2


def test_a_clone_uses_a_configuration_outside_the_pool_directory(pool_directory, tmp_path, monkeypatch):
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/schedd.sock").symlink_to(f"{pool_directory.path}/schedd.sock")
    (tmp_path / "site.conf").write_text(f"LOCAL_DIR = {tmp_path}/pool\nSite = 7\nSUBMIT_ATTRS = Site\n")
    monkeypatch.setenv("CONDOR_CONFIG", f"{tmp_path}/site.conf")
    with Client().clone() as client:
        jobs = client.submit(UNMATCHABLE_JOB)
        assert [job["Site"] for job in client.query(jobs, attributes=["Site"])] == [7]
        client.remove(jobs)


def test_a_job_runs(client, tmp_path):
    description = {"executable": "/bin/echo", "arguments": "$(word)", "output": "$(word).out"}
    jobs = client.submit(description, items=[{"word": "one"}, {"word": "two"}])
    assert client.wait(jobs, timeout=30)
    assert (tmp_path / "two.out").read_text() == "two\n"
    assert [job["ExitCode"] for job in client.history(jobs, attributes=["ExitCode"])] == [0, 0]


def test_actions_count_their_outcomes(client):
    jobs = client.submit(UNMATCHABLE_JOB, count=3)
    assert client.hold(f"{jobs}.0", reason="later") == {"done": 1}
    assert client.hold([jobs, f"{jobs}.9"]) == {"done": 2, "already-done": 1, "not-found": 1}
    assert client.release(jobs, constraint="ProcId > 0") == {"done": 2}
    assert client.suspend(jobs) == {"wrong-status": 3}
    assert client.remove([]) == {}
    assert [job["JobStatus"] for job in client.query(jobs, attributes=["JobStatus"])] == [5, 1, 1]


def test_an_action_requires_a_job_selector(client):
    with pytest.raises(PyscheddError, match="name some jobs"):
        client.remove()
    with pytest.raises(RefusedError, match="no field 'id'"):
        client.request("act", action="remove", jobs={"id": ["1.0"]})


def test_values_keep_their_types(client):
    jobs = client.submit(UNMATCHABLE_JOB)
    values = {"Text": 'ProcId + "1"\\', "Sum": Expr("ProcId + 1"), "Nest": [1, {"a": 2.5}], "File": "\udcff"}
    assert client.edit(jobs, values) == 1
    (full_ad,) = client.query(jobs)
    assert {name: full_ad[name] for name in values} == values
    assert [type(full_ad[name]) for name in ("Text", "Sum")] == [str, Expr]
    client.edit(jobs, {"Text": None})
    (projected_ad,) = client.query(jobs, attributes=["Sum", "Text"])
    assert projected_ad == {"ClusterId": jobs.cluster, "ProcId": 0, "Sum": 1}


def test_an_invalid_constraint_reports_the_error_position(client):
    with pytest.raises(RefusedError, match="at character 10") as error_info:
        client.query(constraint="ProcId ==")
    assert error_info.value.code == "invalid"
    assert client.query([]) == []


def test_waiting_can_time_out(client):
    jobs = client.submit(UNMATCHABLE_JOB)
    assert not client.wait(jobs, timeout=0)
    assert client.wait(jobs, until="JobStatus == 1", timeout=0)


def test_a_watcher_misses_no_change(client):
    jobs = client.submit(UNMATCHABLE_JOB)
    changes = (job["JobStatus"] for job in client.watch(jobs))
    assert next(changes) == 1
    for action in (client.hold, client.release, client.hold, client.remove):
        action(jobs)
    statuses = [1]
    while statuses[-1] != 3:
        statuses += {next(changes)} - {statuses[-1]}
    assert statuses == [1, 5, 1, 5, 3]


async def test_the_trio_client(pool_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with AsyncClient(pool_directory.path) as client:
        jobs = await client.submit("executable = /bin/false\nhold = true\nqueue")
        async with client.watch(jobs, attributes=["ExitCode"]) as changes:
            assert await client.release(jobs) == {"done": 1}
            async for job in changes:
                if job["JobStatus"] == 4:
                    break
    assert job["ExitCode"] == 1


def test_many_clusters_may_be_reserved_before_any_is_committed(client):
    first, *_ = [client.new_cluster() for _ in range(150)]
    client.request("stage", cluster=first, batch={"size": 1})
    assert client.request("commit", cluster=first, batches=1)["size"] == 1


def test_a_disconnect_discards_a_staged_submission(pool_directory, client):
    cluster = client.new_cluster()
    client.request("stage", cluster=cluster, batch={"size": 5})
    client.close()
    with pytest.raises(RefusedError, match="not reserved on this connection"):
        client.request("commit", cluster=cluster, batches=1)
    assert client.query(cluster) == []
    assert client.new_cluster() > cluster


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "over the limit"),
        (native.encode({"version": 99, "op": "query"}), "version 1"),
        (native.encode({"version": 1, "op": "dance"}), "no operation 'dance'"),
        (native.encode({"version": 1, "op": "query", "limit": "9"}), "'limit' must be an integer"),
    ],
)
def test_bad_requests_get_an_error(pool_directory, client, data, cause):
    with socket.socket(socket.AF_UNIX) as connection, ShortSocketPath(pool_directory.socket_path) as address:
        connection.connect(address)
        connection.sendall(data)
        decoder = native.Decoder()
        decoder.feed(connection.recv(4096))
    assert cause in decoder.read_message()["message"]
    assert client.request("identify")["pid"] > 0


def test_the_manuals_client_works(pool_directory, client):
    manual = (Path(__file__).parents[2] / "docs/reference/protocol.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], names)
    jobs = client.submit(UNMATCHABLE_JOB, count=2)
    part, result = names["ask"](pool_directory.path, "query", jobs={"ids": [str(jobs)]}, values=["ProcId"])
    assert (part["part"]["columns"], list(result)) == ({"ProcId": [0, 1]}, ["result"])


def test_with_no_daemon_the_message_says_how_to_start_one(tmp_path):
    with pytest.raises(NoDaemonError, match=f"pyschedd start --dir {tmp_path}"):
        Client(tmp_path).query()


def test_groups_are_complete_and_ordered_when_clusters_span_blocks(condor_pool):
    sizes = [1, 2500, *[1] * 20, 1100, 3]
    clusters = [condor_pool.submit({"executable": "/bin/true", "hold": "true"}, size) for size in sizes]
    parts = list(condor_pool.client.stream("group", by=["ClusterId", "ProcId % 2"]))
    group_counts = [(values, sum(counts)) for groups in parts for values, counts, _, _ in groups]
    assert len(parts) > 1
    assert group_counts == [
        ([submission.cluster, parity], len(range(parity, submission.size, 2)))
        for submission in clusters
        for parity in range(min(2, submission.size))
    ]


def test_changes_in_quick_succession_are_each_logged_and_visible_before_the_reply(client, tmp_path):
    description = {**UNMATCHABLE_JOB, "log": "log", "My.Name": '"job $(Cluster)"'}
    clusters = [client.submit(description).cluster for _ in range(20)]
    assert clusters == list(range(clusters[0], clusters[0] + 20))
    watch = client.watch(clusters, attributes=["Name"])
    assert [next(watch)["Name"] for _ in clusters] == [f"job {cluster}" for cluster in clusters]
    with client.clone() as reader:
        for count, cluster in enumerate(clusters, 1):
            assert client.hold(cluster) == {"done": 1}
            assert (tmp_path / "log").read_text().count("Job was held") == count
            assert len(reader.query(clusters, constraint="JobStatus == 5", attributes=["JobStatus"])) == count
            with pytest.raises(RefusedError, match="cannot be changed"):
                client.edit(cluster, {"Owner": "bo"})
            with pytest.raises(RefusedError, match="neither a job id"):
                client.remove("x")
    held_clusters = (ad["ClusterId"] for ad in watch if ad["JobStatus"] == 5)  # The daemon changes jobs too.
    assert all(cluster in held_clusters for cluster in clusters)
    watch.close()
    assert [client.remove(cluster) for cluster in clusters] == [{"done": 1}] * 20
    assert len(client.history(clusters, attributes=["JobStatus"])) == 20


def test_jobs_that_are_submitted_and_removed_in_quick_succession_start_and_stop(client):
    description = {"executable": "/bin/sleep", "arguments": "600", "universe": "local"}
    clusters = [client.submit(description).cluster for _ in range(4)]
    assert client.wait(clusters, until="JobStatus == 2", timeout=30)
    assert [client.remove(cluster) for cluster in clusters] == [{"done": 1}] * 4
    assert client.wait(clusters, timeout=30)

"""Qmgmt calls and call sequences that the bindings never make, sent by a minimal client."""

import errno
import os
from contextlib import ExitStack

import pytest

from harness.polling import wait_until
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.network.addresses import read_schedd_address
from pyschedd.network.cedar_client import start_command
from pyschedd.settings.loader import load

READ, WRITE, ACT, SPOOL, QUERY = 1111, 1112, 478, 488, 516
NEW_CLUSTER, NEW_PROC, SET, COMMIT, GET_INTEGER, GET_TEXT, DELETE = (
    10002,
    10003,
    10006,
    10007,
    10009,
    10011,
    10012,
)
SET_BY_CONSTRAINT, ABORT, GET_ALL, SET_WITH_FLAGS, SET_FACTORY = 10021, 10024, 10026, 10027, 10037
NO_ACK = b"\2"
UNMATCHABLE_JOB = {"Cmd": '"/bin/true"', "Iwd": '"/"', "JobUniverse": "5", "Requirements": "false"}


class QmgmtClient:
    def __init__(self, connection):
        self.connection = connection

    def send_call(self, *values):
        """Send a call and return its result, or the negated errno. The rest of the message is in `reply`."""
        self.connection.send(*values)
        self.reply = self.connection.receive()
        result = self.reply.read_integer()
        return result if result >= 0 else -self.reply.read_integer()

    def stage_cluster(self, count, **texts):
        cluster = self.send_call(NEW_CLUSTER)
        for name, text in (UNMATCHABLE_JOB | texts).items():
            assert self.send_call(SET, cluster, -1, text, name) == 0
        assert [self.send_call(NEW_PROC, cluster) for _ in range(count)] == list(range(count))
        return cluster

    def submit_cluster(self, count, **texts):
        cluster = self.stage_cluster(count, **texts)
        assert self.send_call(COMMIT) == 0
        return cluster

    def get_expression(self, cluster, proc, name):
        return self.reply.read_string() if self.send_call(GET_TEXT, cluster, proc, name) == 0 else None

    def get_commit_error(self):
        assert self.send_call(COMMIT) < 0
        return parse_ad_lines(self.reply.read_ad_lines())["ErrorReason"]


@pytest.fixture
def connect(pool):
    settings = load(pool.environ)
    with ExitStack() as connections:
        yield lambda command: connections.enter_context(
            start_command(read_schedd_address(settings), command, settings)
        )


@pytest.fixture
def queue(connect):
    return QmgmtClient(connect(WRITE))


@pytest.fixture
def query_column(connect):
    def read_column(cluster, name):
        connection = connect(QUERY)
        connection.send([f"Requirements = ClusterId == {cluster}", f'Projection = "{name}"'])
        cells = []
        while (ad := parse_ad_lines(connection.receive().read_ad_lines())).get("Owner") != 0:
            cells.append(ad.get(name))
        return cells

    return read_column


def test_a_transaction_sees_its_own_writes_and_others_see_all_or_none(queue, query_column):
    old_cluster = queue.submit_cluster(2, Size="1")
    first, second = queue.stage_cluster(2, Size="2"), queue.stage_cluster(1, Size="3")
    assert queue.send_call(SET, first, 1, "20", "SIZE") == 0
    assert (
        queue.send_call(SET, old_cluster, 0, "Other + 1", "Size")
        == queue.send_call(SET, old_cluster, 0, "9", "Other")
        == 0
    )
    assert queue.send_call(DELETE, old_cluster, 1, "Size") == 0
    assert [queue.get_expression(*job, "size") for job in ((first, 0), (first, 1), (old_cluster, 1))] == [
        "2",
        "20",
        None,
    ]
    assert (queue.send_call(GET_INTEGER, old_cluster, 0, "Size"), queue.reply.read_integer()) == (0, 10)
    assert [query_column(cluster, "Size") for cluster in (old_cluster, first, second)] == [[1, 1], [], []]
    assert queue.send_call(COMMIT) == 0
    sizes = [query_column(cluster, "Size") for cluster in (old_cluster, first, second)]
    assert sizes == [[b"Other + 1", None], [2, 20], [3]]


@pytest.mark.parametrize("ending", ["abort", "disconnect", "refusal"])
def test_an_uncommitted_transaction_changes_nothing(queue, connect, query_column, ending):
    old_cluster = queue.submit_cluster(1, Size="1")
    assert queue.send_call(SET, old_cluster, 0, "2", "Size") == 0
    new_cluster = queue.stage_cluster(1)
    if ending == "abort":
        assert queue.send_call(ABORT) == queue.send_call(COMMIT) == 0
    elif ending == "disconnect":
        queue.connection.socket.close()
    else:
        queue.stage_cluster(1, Greedy="true")
        assert queue.get_commit_error() == "be modest"
    QmgmtClient(connect(WRITE)).submit_cluster(1)
    assert (query_column(old_cluster, "Size"), query_column(new_cluster, "ProcId")) == ([1], [])


@pytest.mark.parametrize(
    ("proc", "text", "name", "reason"),
    [
        (0, "1 +", "Size", "value of Size"),
        (0, "1", "no name", "no name"),
        (5, "1", "Size", "nonexistent job"),
    ],
)
def test_an_error_in_an_unacknowledged_call_fails_the_commit(queue, query_column, proc, text, name, reason):
    cluster = queue.stage_cluster(1)
    assert queue.send_call(SET, cluster, proc, text, name) < 0
    queue.connection.send(SET_WITH_FLAGS, cluster, proc, text, name, NO_ACK)
    assert reason in queue.get_commit_error()
    assert query_column(cluster, "ProcId") == []
    assert query_column(queue.submit_cluster(1), "ProcId") == [0]


def test_refused_edits_have_errnos(queue, connect):
    cluster = queue.submit_cluster(1)
    assert queue.send_call(SET, cluster, 0, '"somebody"', "Owner") == -errno.EACCES
    assert queue.send_call(SET, cluster, 1, "1", "Size") == -errno.ENOENT
    assert queue.send_call(SET_BY_CONSTRAINT, "false", "1", "Size") == -errno.ENOENT
    assert queue.send_call(SET_BY_CONSTRAINT, "((", "1", "Size") == -errno.EINVAL
    assert queue.send_call(NEW_PROC, cluster) == -errno.EACCES
    reader = QmgmtClient(connect(READ))
    assert reader.send_call(SET, cluster, 0, "1", "Size") == reader.send_call(NEW_CLUSTER) == -errno.EACCES
    assert reader.get_expression(cluster, 0, "Requirements") == "false"


def test_consecutive_edits_with_one_constraint_select_the_same_jobs(queue, query_column):
    cluster = queue.submit_cluster(2, Stage="1")
    constraint = f"ClusterId == {cluster} && Stage == 1"
    assert queue.send_call(SET_BY_CONSTRAINT, constraint, "2", "Stage") == 2
    assert queue.send_call(SET_BY_CONSTRAINT, constraint, "true", "Moved") == 2
    assert queue.send_call(COMMIT) == 0
    assert (query_column(cluster, "Stage"), query_column(cluster, "Moved")) == ([2, 2], [True, True])


def test_all_jobs_of_a_constraint_come_in_one_message(queue):
    cluster = queue.submit_cluster(2)
    assert queue.send_call(GET_ALL, f"ClusterId == {cluster}", "ProcId") == 0
    reply = queue.reply
    values = (
        parse_ad_lines(reply.read_ad_lines())["ProcId"],
        reply.read_integer(),
        parse_ad_lines(reply.read_ad_lines())["ProcId"],
    )
    assert (*values, reply.read_integer()) == (0, 0, 1, -1)


def test_an_action_awaiting_confirmation_blocks_no_other_client(queue, connect, query_column):
    cluster = queue.submit_cluster(2)
    connections = [connect(ACT), connect(ACT)]
    for proc, connection in enumerate(connections):
        connection.send(["JobAction = 1", "ActionResultType = 1", f'ActionIds = "{cluster}.{proc}"'])
        assert parse_ad_lines(connection.receive().read_ad_lines())[f"job_{cluster}_{proc}"] == 1
    queue.submit_cluster(1)
    assert query_column(cluster, "JobStatus") == [1, 1]
    connections[0].send(0)
    connections[1].send(1)
    assert connections[1].receive().read_integer() == 1
    assert query_column(cluster, "JobStatus") == [1, 5]


def test_a_query_that_does_not_parse_is_answered_with_an_error(connect):
    connection = connect(QUERY)
    connection.send(["Requirements = 1 +"])
    last = parse_ad_lines(connection.receive().read_ad_lines())
    assert (last["Owner"], last["ErrorCode"]) == (0, 1)


@pytest.mark.parametrize(
    "digest",
    [
        "x=1\ninclude : {file}\nQueue 2\n",
        "x=1\ninclude command : touch {mark}\nQueue 2\n",
        "x=1\nQueue from {file}\n",
        "x=1\nQueue from touch {mark} |\n",
        "x=1\nQueue matching items\n",
        "x=1\nQueue 1 from x from items\n",
        "x=1\nqueue from {file}\nQueue 2\n",
    ],
)
def test_a_digest_cannot_read_files_or_run_commands(queue, tmp_path, digest):
    (tmp_path / "file").write_text("y = 2\n")
    cluster = queue.stage_cluster(0)
    text = digest.format(file=tmp_path / "file", mark=tmp_path / "mark")
    assert queue.send_call(SET_FACTORY, cluster, 10, "", text) == 0
    assert queue.get_commit_error()
    assert not (tmp_path / "mark").exists()


def test_a_digest_cannot_read_the_environment(queue, query_column):
    cluster = queue.stage_cluster(0)
    assert queue.send_call(SET_FACTORY, cluster, 10, "", 'MY.Seen="$(Process)$ENV(PATH)"\nQueue 2\n') == 0
    assert queue.send_call(COMMIT) == 0
    assert query_column(cluster, "Seen") == ["0UNDEFINED", "1UNDEFINED"]


@pytest.mark.parametrize("name", ["../escaped", "inner/../../escaped", "{outside}/escaped"])
def test_a_spooled_file_cannot_escape_its_directory(queue, connect, query_column, tmp_path, name):
    cluster = queue.submit_cluster(1, JobStatus="5", HoldReasonCode="16")
    [directory] = query_column(cluster, "Iwd")
    connection = connect(SPOOL)
    header = [("", 1), (cluster, 0), (0, []), (1,), (name.format(outside=tmp_path),), (300,)]
    for values in [*header, (["Result = 2"],), (0o644,), (1, 1), (b"x",), (0,), (["Result = 0"],)]:
        connection.send(*values)
    connection.receive(), connection.receive()
    assert (
        "is outside the job's directory" in parse_ad_lines(connection.receive().read_ad_lines())["HoldReason"]
    )
    wait_until(lambda: query_column(cluster, "ProcId") == [])
    assert not (tmp_path / "escaped").exists()
    assert not os.path.exists(f"{directory}/../escaped")

"""Input past each limit of docs/reference/limits.md is refused in under 1 s of CPU and little memory."""

import gc
import os
import re
import resource
import socket
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.classad import budget
from pyschedd.classad.budget import BudgetExceededError, EvaluationBudget
from pyschedd.classad.expression import compile_text
from pyschedd.classad.formats import read_ads
from pyschedd.classad.values import ERROR
from pyschedd.common import daemon_launcher
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.eventlog.reader import LogReader
from pyschedd.execute.local import processes
from pyschedd.settings.loader import from_text
from pyschedd.submit.api import parse_submission
from pyschedd.tools.output.printf import PrintfFormat
from pyschedd_protocol import native
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch
from pyschedd_protocol.cedar import packets

MAX_EXTRA_BYTES = 1 << 30
BACKTRACKING_EXPRESSION = f'regexp("(a|aa)+$", strcat("{"a" * 60}!", ProcId))'
JOB_COUNT = 100_000


def get_cpu_seconds(pid):
    if pid == os.getpid():
        return time.process_time()
    return sum(map(int, processes.read_proc_file(pid, "stat").rsplit(b")")[-1].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


@contextmanager
def limit_cpu_and_memory(pid=None):
    pid = pid or os.getpid()
    used_bytes = int(re.search(rb"VmData:\s*(\d+)", processes.read_proc_file(pid, "status"))[1]) << 10
    previous_limits = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (used_bytes + MAX_EXTRA_BYTES, previous_limits[1]))
    gc.freeze()  # Scanning the objects of earlier tests is not part of the measured cost.
    start_seconds = get_cpu_seconds(pid)
    try:
        yield
    finally:
        gc.unfreeze()
        resource.prlimit(pid, resource.RLIMIT_DATA, previous_limits)
    assert get_cpu_seconds(pid) - start_seconds < 1


def build_definition_chain(first, step, length=60):
    """Return definitions in which each of A1, A2, ... is `step`, with @ replaced by the previous name."""
    return f"A0 = {first}\n" + "".join(f"A{n + 1} = {step.replace('@', f'A{n}')}\n" for n in range(length))


def expand_knob(text, name="A"):
    return from_text(text).get_text(name)


def expand_submit_file(text):
    submission = parse_submission(
        f"executable = /bin/true\n{text}", settings=from_text("", "TOOL"), environ={}, directory="/"
    )
    return [next(iter(cluster.iter_batches(1))) for cluster in submission.build_clusters()]


def load_recursive_include(count):
    Path("self").write_text("include : self\n" * count)
    expand_knob("include : self\n")


def load_include_tree():
    for level in range(15):
        Path(str(level)).write_text(f"include : {level + 1}\n" * 3 * (level < 14))
    expand_knob("include : 0\n")


def decode_message(decoder, data):
    decoder.feed(data)
    decoder.read_message()


OVER_LIMIT_CASES = {
    "nesting": (lambda: compile_text("(" * 1_000_000), "200"),
    "nesting of signs": (lambda: compile_text("-" * 1_000_000), "200"),
    "nesting of JSON": (lambda: read_ads('{"a":' + "[" * 1_000_000), "nested"),
    "nesting of XML": (
        lambda: read_ads(f'<c><a n="a">{"<l>" * 100_000}{"</l>" * 100_000}</a></c>'),
        "nested",
    ),
    "long expression": (lambda: compile_text("1+" * 10_000_000), "4,000,000 characters"),
    "macro cycle": (lambda: expand_knob("A = $(B)\nB = $(A)\n"), "cycle|itself"),
    "macro depth": (lambda: expand_knob(build_definition_chain("x", "$(@)", 500), "A500"), "100"),
    "macro nesting": (lambda: expand_knob("A = " + "$(" * 50_000 + ")" * 50_000), "100"),
    "macro pieces": (
        lambda: expand_knob(build_definition_chain("", "$(@)$(@)$RANDOM_CHOICE(a)"), "A60"),
        "grow|100,000",
    ),
    "macro length": (
        lambda: expand_knob(build_definition_chain("x" * 10_000, "$(@)$(@)"), "A60"),
        "grow|16,777,216",
    ),
    "macro appended": (lambda: expand_knob("A = x\n" + "A = $(A)$(A)\n" * 60), "grow|16,777,216"),
    "include depth": (lambda: load_recursive_include(2), "nested too deep"),
    "include count": (load_include_tree, "10,000"),
    "endless file": (lambda: expand_knob("include : /dev/zero\n"), "/dev/zero"),
    "submit macros": (
        lambda: expand_submit_file(
            build_definition_chain("$(Process)", "$(@)$(@)") + "arguments = $(A60)\nqueue 9"
        ),
        "100,000",
    ),
    "submit count": (lambda: expand_submit_file("queue 900000000"), "50,000,000"),
    "format width": (lambda: PrintfFormat("%999999999d"), "10,000"),
    "event": (lambda: list(LogReader("log").feed(b"000 (001.000.000) " + b"x" * (17 << 20))), "log, line 1"),
    "message": (lambda: decode_message(native.Decoder(), b"\xff" * 4), "over the limit"),
    "message nesting": (lambda: decode_message(native.Decoder(), b"\0\1\0\0" + b"\x91" * 65536), "not valid"),
    "message claims": (
        lambda: decode_message(native.Decoder(), b"\0\0\0\5\xdd\xff\xff\xff\xff"),
        "not valid",
    ),
    "CEDAR packet": (
        lambda: decode_message(packets.PacketCodec(1 << 30), b"\1\xff\xff\xff\xff"),
        "not a CEDAR packet",
    ),
    "CEDAR message": (
        lambda: decode_message(packets.PacketCodec(9), b"\0\0\0\0\5aaaaa" * 2),
        "over the limit",
    ),
}


@pytest.mark.parametrize("name", OVER_LIMIT_CASES)
def test_input_over_a_limit_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attempt, cause = OVER_LIMIT_CASES[name]
    with limit_cpu_and_memory(), pytest.raises((PyscheddError, native.ProtocolError), match=cause):
        attempt()


@pytest.mark.parametrize(
    "text",
    [
        build_definition_chain("1", "@ + 1", 1000) + "A = A1000",
        build_definition_chain('"x"', "strcat(@, @)") + "A = A60",
        build_definition_chain(f'"{"x" * 1_000_000}"', "{@, @}", 2) + "A = {A1, A1, A1}",
        build_definition_chain('"1"', '"eval(@) + eval(@)"') + "A = eval(A60)",
        'A = regexp("((a{1000}){1000}){1000}", "a")',
        'A = regexp("((a{1000}) {1000})(?#(){1000}", "a", "x")',
        'A = regexp("(?R)", "a")',
        f"ProcId = 0\nA = {BACKTRACKING_EXPRESSION}",
    ],
    ids=["chain", "string", "list", "steps", "big pattern", "spaced pattern", "recursion", "runaway"],
)
def test_an_evaluation_ends_in_error(text):
    job = {name.lower(): cell for name, cell in read_ads(text, "long")[0].items()}
    with limit_cpu_and_memory():
        assert compile_text("A").evaluate(job, now=0) is ERROR


def test_a_backtracking_pattern_times_out_only_once(caplog):
    with limit_cpu_and_memory():
        rows = [[proc] for proc in range(10_000)]
        assert set(
            compile_text(BACKTRACKING_EXPRESSION.replace("$", "$|b")).evaluate_rows(
                {}, ["procid"], rows, now=0
            )
        ) == {ERROR}
    assert caplog.text.count("takes more than") == 1


def test_the_time_budget_resets_when_a_request_waits():
    slow = compile_text(f'size(split(strcat("{"a " * 5000}", 1)))')
    with EvaluationBudget(0.05):
        with pytest.raises(BudgetExceededError):
            for _ in range(100_000):
                slow.evaluate({}, now=1)
        assert slow.evaluate({}, now=2) == 5001


def test_only_long_values_count_against_the_character_budget():
    doubled = compile_text("strcat(Text, Text)")
    long, short = (
        {"text": "x" * (budget.MAX_RESULT_CHARACTERS // 200)},
        {"text": "x" * (budget.UNCOUNTED_CHARACTERS // 2)},
    )
    with EvaluationBudget(60):
        for _ in range(100):
            doubled.evaluate(long, now=1)
        for _ in range(1000):
            doubled.evaluate(short, now=1)
        with pytest.raises(
            BudgetExceededError, match=f"more than {budget.MAX_RESULT_CHARACTERS:,} characters"
        ):
            doubled.evaluate(long, now=1)


@pytest.fixture(scope="module")
def loaded_pool(tmp_path_factory):
    pool_directory = PoolDirectory(str(tmp_path_factory.mktemp("pool")))
    knobs = ["PYSCHEDD_MAX_EVALUATION_TIME=0.3", f"MAX_JOBS_PER_OWNER={JOB_COUNT + 5}"]
    daemon = daemon_launcher.start_daemon(pool_directory, knobs, "attached")
    try:
        with closing(Client(pool_directory.path)) as client:
            client.submit(
                {"executable": "/bin/true", "hold": "true", "+Text": f'"{"a " * 100_000}"'}, JOB_COUNT
            )
            yield client, daemon.pid, pool_directory
    finally:
        daemon_launcher.stop_daemon(daemon)


@pytest.mark.parametrize(
    "constraint",
    [
        f"ProcId < 5 || {BACKTRACKING_EXPRESSION}",
        "size(split(strcat(Text, ProcId))) > 0",
        "stringListMember(string(ProcId), Text) || true",
        'eval(strcat("size(split(Text)) + ", ProcId)) > 0',
        " && ".join(f"(ProcId + {n}) / 2.0 >= 0" for n in range(500)),
        'regexpMember(strcat("b", ProcId), split(Text)) || true',
    ],
    ids=["runaway", "long strings", "long search", "eval", "many clauses", "many matches"],
)
def test_a_costly_constraint_is_refused_and_changes_nothing(loaded_pool, constraint):
    client, pid, _ = loaded_pool
    for request in (
        client.remove,
        lambda **selector_options: client.query(attributes=["JobStatus"], **selector_options),
    ):
        with limit_cpu_and_memory(pid), pytest.raises(RefusedError) as error_info:
            request(constraint=constraint)
        assert error_info.value.code == "too-costly"
    assert not client.history()


@pytest.mark.parametrize(
    ("size", "ad", "cause"),
    [
        (10**12, {}, "MAX_JOBS_PER_SUBMISSION"),
        (6, {}, "MAX_JOBS_PER_OWNER"),
        (1, {f"A{n}": 1 for n in range(10_001)}, "10,000 attributes"),
        (1, {"A" * 1001: 1}, "not an attribute's name"),
        (1, {"A": b"1+" * 10_000_000 + b"1"}, "4,000,000"),
        (1, {"A": b"{" * 1_000_000}, "200"),
    ],
    ids=["cluster", "owner", "attributes", "name", "expression", "nesting"],
)
def test_a_submission_is_refused(loaded_pool, size, ad, cause):
    client, pid, _ = loaded_pool
    with limit_cpu_and_memory(pid), pytest.raises(RefusedError, match=cause):
        client.submit_batches(client.new_cluster(), [Batch(Frame(size, ad, {}), {}, [])])


def test_a_huge_message_is_refused_before_it_is_sent(loaded_pool):
    _, pid, pool_directory = loaded_pool
    with limit_cpu_and_memory(pid), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(pool_directory.socket_path)
        connection.sendall((native.MAX_MESSAGE_BYTES + 1).to_bytes(4))
        assert b"over the limit" in connection.recv(1000)

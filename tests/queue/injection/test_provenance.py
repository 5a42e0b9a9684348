import pytest

from pyschedd.queue import actions, lifecycle_attributes
from pyschedd.queue.access import Caller
from pyschedd.queue.provenance.config_origins import find_clause_origin
from pyschedd.queue.provenance.origins import get_daemon_purpose
from pyschedd.queue.provenance.reader import Provenance
from pyschedd.queue.selection import Selector
from pyschedd.queue.states import Trigger
from pyschedd.settings.loader import from_text


def make_origin(number, command="x", file="/home/ada/job.sub"):
    return "submit", f"{file}:{number}", command


def format_origin(origin):
    return f"{origin.kind} {origin.location.rpartition(':')[2] or origin.time or ''}".strip()


def list_versions(job, name):
    return [(version.cell, format_origin(version.origin)) for version in Provenance(job).get_versions(name)]


def list_clauses(job):
    return [
        (clause.text, format_origin(origin)) for clause, origin in Provenance(job).get_clauses("Requirements")
    ]


def build_transform_config(*statements):
    return "\n".join(["JOB_TRANSFORM_NAMES = T", "JOB_TRANSFORM_T @=end", *statements, "@end"])


def test_each_job_has_its_own_history(queue):
    queue.load_config(build_transform_config("REQUIREMENTS N > 1", "EVALSET N N * 10"))
    queue.submit_jobs({"N": make_origin(4)}, N=[1, 2, 3], Plain=0)
    first, second, third = queue.edit_attributes("ProcId != 1", N="7")
    assert list_versions(first, "N") == [(7, "edit 1001"), (1, "submit 4")]
    assert list_versions(second, "n") == [(20, "transform 4"), (2, "submit 4")]
    assert list_versions(third, "N") == [(7, "edit 1001"), (30, "transform 4"), (3, "submit 4")]
    assert Provenance(third).get_origin("N").name == "ada"
    assert list_versions(first, "Plain") == [(0, "default")]
    assert list_versions(first, "Owner") == [("ada", "daemon")]
    assert list_versions(first, "Unheard") == []


def test_deleting_is_a_change(queue):
    queue.submit_jobs({"N": make_origin(4)}, N=1)
    assert list_versions(queue.edit_attributes(N=None)[0], "N") == [(None, "edit 1001"), (1, "submit 4")]


def test_edit_history_is_bounded_and_accurate(queue):
    queue.submit_jobs({"N": make_origin(4), "Requirements": make_origin(5)}, N=0, Requirements=b"A")
    sizes = [len(queue.edit_attributes(N=str(n), Requirements=f"A && B{n}")[0]) for n in range(1, 21)]
    assert sizes[10] == sizes[-1]
    (job,) = queue.get_jobs()
    assert list_versions(job, "N") == [(n, f"edit {1000 + n}") for n in (20, 19, 18, 17)]
    assert list_clauses(job) == [("A", "forgotten"), ("B20", "edit 1020")]


def test_daemon_changes_are_not_attributed_to_a_submit_line(queue):
    queue.submit_jobs(
        {"JobStatus": make_origin(2), "HoldReason": make_origin(2)}, JobStatus=5, HoldReason=["a", "b"]
    )
    assert list_versions(queue.get_jobs()[0], "JobStatus") == [(5, "submit 2")]
    for action in (Trigger.RELEASE, Trigger.HOLD):
        actions.apply_action(queue.txn, Caller("ada"), action, Selector(), "again")
    assert list_versions(queue.get_jobs()[0], "JobStatus") == [(5, "daemon"), (5, "submit 2")]
    queue.edit_attributes(HoldReason='"mine"')
    actions.apply_action(queue.txn, Caller("ada"), Trigger.RELEASE, Selector())
    assert list_versions(queue.get_jobs()[1], "HoldReason") == [
        (None, "daemon"),
        ("mine", "edit 1001"),
        ("again (by user ada)", "daemon"),
        ("b", "submit 2"),
    ]


def test_every_attribute_that_the_daemon_sets_has_a_purpose():
    tables = [
        value for name, value in vars(lifecycle_attributes).items() if name.isupper() and name[0] != "_"
    ]
    tables += [
        lifecycle_attributes.build_hold_changes("", 1),
        lifecycle_attributes.build_vacate_changes("", 1),
        *lifecycle_attributes.CONNECTION_CHANGES.values(),
    ]
    names = {name for table in tables if isinstance(table, dict) for name in table if isinstance(name, str)}
    names |= {reason for _, reason in actions.ACTIONS.values()}
    assert [name for name in names if name[0] != "#" and not get_daemon_purpose(name)] == []


SUBMITTED = {
    "origins": {"Requirements": make_origin(5)},
    "clauses": [("(A && B)", make_origin(5)), ("(B)", ("knob", "/etc/site:9", "APPEND_REQUIREMENTS"))],
    "Requirements": b"(A && B) && (B)",
}
AS_SUBMITTED = [("A", "submit 5"), ("B", "submit 5"), ("B", "knob 9")]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([], AS_SUBMITTED),
        (["SET Requirements C && ($(MY.Requirements))"], [("C", "transform 3"), *AS_SUBMITTED]),
        (
            ["RENAME Requirements Old", "SET Requirements $(MY.Old) && C"],
            [*AS_SUBMITTED, ("C", "transform 4")],
        ),
        (["COPY Requirements Old", "SET Requirements C", "COPY Old Requirements"], AS_SUBMITTED),
        (["SET Requirements A && C"], [("A", "transform 3"), ("C", "transform 3")]),
    ],
)
def test_clauses_keep_their_origins_through_transforms(queue, statements, expected):
    assert (
        list_clauses(queue.load_config(build_transform_config(*statements)).submit_jobs(**SUBMITTED)[0])
        == expected
    )


def test_clauses_keep_their_origins_through_edits(queue):
    queue.submit_jobs(**SUBMITTED)
    queue.edit_attributes(Requirements="A && C")
    (job,) = queue.edit_attributes(Requirements="A && B && C")
    assert list_clauses(job) == [("A", "submit 5"), ("B", "edit 1002"), ("C", "edit 1001")]


def test_site_additions_are_traced_without_client_origins(queue):
    queue.load_config(
        'APPEND_REQUIREMENTS = B\nAPPEND_REQUIREMENTS = $(APPEND_REQUIREMENTS) && C\nDept = "x"\nRoom = 1\n'
        "SUBMIT_ATTRS = Dept, +Room\nAPPEND_RANK = Mips"
    )
    (job,) = queue.submit_jobs(Requirements=b"(A) && (B && C)", Dept="x", Room=2, Rank=b"(1) + (Mips)")
    assert list_clauses(job) == [("A", "client"), ("B", "knob 1"), ("C", "knob 2")]
    assert list_versions(job, "Dept") == [("x", "knob 3")]
    assert list_versions(job, "Room") == [(2, "client")]
    assert format_origin(Provenance(job).get_addition_origin("Rank")) == "knob 6"


def test_clusters_from_similar_files_share_their_record(queue):
    def submit_from_file(number):
        origin = make_origin(5, file=f"/home/ada/{number}.sub")
        text = f"N == {number}"
        return queue.submit_jobs({"Requirements": origin}, [(text, origin)], Requirements=text.encode())[0]

    assert submit_from_file(1)["#origins"] is submit_from_file(2)["#origins"]
    assert (
        queue.submit_jobs(ClusterId=77, QDate=5, NumJobStarts=0)[0]["#first"] == submit_from_file(1)["#first"]
    )
    assert Provenance(submit_from_file(3)).get_origin("Requirements").location == "/home/ada/3.sub:5"


def test_provenance_uses_no_per_job_storage(queue):
    queue.load_config(build_transform_config("SET X 1")).submit_jobs(
        {"N": make_origin(4)}, N=list(range(500))
    )
    queue.edit_attributes(Y="2")
    assert sorted(queue.txn.jobs.blocks[0].varying) == ["globaljobid", "n", "procid"]


@pytest.mark.parametrize(
    ("clause", "expected"),
    [("A", (2, "START")), ("B", (4, "START")), ("C", (3, "OK")), ("D", (6, "OK")), ("E", (7, "START"))],
)
def test_a_knobs_clause_is_traced_to_the_definition_that_added_it(clause, expected):
    text = (
        "START = A\nSTART = A\nOK = C\nSTART = $(START) && B\nSTART = ($(START)) && $(OK)\nOK = $(OK) && D\n"
    )
    _, location, knob = find_clause_origin(from_text(text + "STARTD.START = $(START) && E"), "START", clause)
    assert (int(location.rpartition(":")[2]), knob) == expected

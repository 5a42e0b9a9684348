"""condor_q on files of ads. The conformance cases named query-* run it against the daemon."""

import json
import os
import subprocess
import sys
import termios
from importlib.util import find_spec

import pytest

from pyschedd.classad.formats import write_ads
from pyschedd.common.errors import PyscheddError
from pyschedd.tools.q import COMMAND, main
from pyschedd.tools.queue_views import header_footer
from pyschedd.tools.queue_views.query_options import QueryOptions
from pyschedd.tools.queue_views.sources import JobSource

JOB = {
    "Owner": "ada",
    "QDate": 0,
    "JobUniverse": 5,
    "JobStatus": 1,
    "Cmd": "/bin/prog",
    "TotalSubmitProcs": 4,
}


@pytest.fixture(autouse=True)
def no_configuration(monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")


@pytest.fixture
def ads_file(tmp_path):
    def write_ads_file(*jobs, form="long"):
        ads = [
            JOB | {"ClusterId": cluster, "ProcId": proc} | extra_attributes
            for cluster, proc, extra_attributes in jobs
        ]
        (tmp_path / "ads").write_text(write_ads(ads, form))
        return str(tmp_path / "ads")

    return write_ads_file


def get_batch_rows(capsys, *arguments):
    """Run condor_q, and return each row's batch name and the columns after the date."""
    assert main(list(arguments)) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(("ada", "bob"))]
    return [
        " ".join(row[1:-7] + row[-5:]) if "..." not in row else " ".join(row[1:-9] + row[-7:]) for row in rows
    ]


def parse_query_options(*arguments, **environ):
    return QueryOptions(list(COMMAND.parse_arguments(arguments)), {"CONDOR_CONFIG": "ONLY_ENV", **environ})


def test_a_batch_name_joins_the_clusters_of_one_owner(ads_file, capsys):
    named = {"JobBatchName": "sweep"}
    path = ads_file((1, 3, named), (2, 0, named | {"Owner": "bob"}), (3, 1, named))
    assert get_batch_rows(capsys, "-jobads", path) == ["sweep 6 _ 2 8 1.3 ... 3.1", "sweep 3 _ 1 4 2.0"]


def test_a_cluster_is_one_line_though_its_jobs_differ(ads_file, capsys):
    path = ads_file(
        (1, 0, {"JobBatchName": "a"}), (1, 1, {"JobBatchName": "b"}), (1, 2, {"JobBatchName": "a"})
    )
    assert get_batch_rows(capsys, "-jobads", path) == ["a 1 _ 3 4 1.0-2"]


def test_jobs_not_yet_materialized_are_not_done(ads_file, capsys):
    late = {"JobBatchName": "late", "JobMaterializeNextProcId": 2}
    path = ads_file((1, 1, late), (2, 1, late))
    assert get_batch_rows(capsys, "-jobads", path) == ["late 2 _ 2 8 1.1 ... 2.1"]


@pytest.mark.parametrize("limit", ["JobMaterializeLimit", "JobMaterializeMaxIdle"])
def test_only_a_full_cluster_has_unmaterialized_jobs(ads_file, capsys, limit):
    path = ads_file((1, 0, {limit: 2}), (1, 2, {limit: 2}), (2, 0, {limit: 2}))
    assert get_batch_rows(capsys, "-jobads", path) == ["ID: 1 1 _ 2 4 1.0-2", "ID: 2 3 _ 1 4 2.0"]


def test_filtered_jobs_are_not_counted_as_done(ads_file, capsys):
    path = ads_file((1, 0, {}), (1, 1, {}))
    assert get_batch_rows(capsys, "-jobads", path, "-constraint", "ProcId == 1") == ["ID: 1 _ _ 1 4 1.1"]
    assert get_batch_rows(capsys, "-jobads", path, "-limit", "1") == ["ID: 1 _ _ 1 4 1.0"]


def test_selecting_a_dag_includes_the_nodes_of_its_subdags(ads_file, capsys):
    dagman = {"JobUniverse": 7, "DAG_NodesTotal": 3, "DAG_NodesDone": 1}
    inner, node = {"DAGManJobId": 1, "JobBatchId": "1.0"}, {"DAGManJobId": 2, "JobBatchId": "1.0"}
    path = ads_file((1, 0, dagman), (2, 0, dagman | inner), (3, 0, node), (4, 0, {}))
    assert get_batch_rows(capsys, "-jobads", path, "1") == ["DAG: 1 2 _ 1 6 3.0"]


@pytest.mark.parametrize("form", ["long", "new", "json", "jsonl", "xml"])
def test_reads_each_file_format(ads_file, capsys, form):
    main(["-jobads", ads_file((2, 0, {}), (1, 5, {}), form=form), "-json", "-attributes", "ProcId"])
    assert json.loads(capsys.readouterr().out) == [{"ProcId": 5}, {"ProcId": 0}]


@pytest.mark.parametrize(
    "view", ["-batch", "-nobatch", "-hold-codes", "-io", "-autocluster", "-factory", "-dag"]
)
def test_views_tolerate_attributes_of_the_wrong_type(ads_file, capsys, view):
    invalid_attributes = dict.fromkeys(
        [*JOB, "DAGManJobId", "HoldReasonCode", "JobMaterializeLimit", "Args"], b"{ 1 }"
    )
    path = ads_file((1, 0, invalid_attributes), (b"error", "x", {"QDate": 1 << 62, "JobStatus": 5}))
    assert main(["-jobads", path, "-nobatch", view]) == 0
    assert "-- Jobads: " in capsys.readouterr().out


@pytest.mark.parametrize(("arguments", "width"), [([], 69), (["-wide:90"], 89), (["-wide"], 172)])
def test_lines_fit_the_terminal(ads_file, arguments, width):
    path = ads_file((1, 0, {"Args": "x" * 100}))
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 70))
    program = "import sys, pyschedd.tools; pyschedd.tools.run('q', sys.argv[1:])"
    subprocess.run(
        [sys.executable, "-c", program, "-jobads", path, "-nob", *arguments], stdout=terminal, check=True
    )
    text = b""
    while b"suspended" not in text:
        text += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert [len(line) for line in text.splitlines() if b" 1.0 " in line] == [width]


def test_only_my_jobs_unless_others_are_named():
    assert parse_query_options("-constraint", "true").selector == {"constraint": "true", "mine": True}
    for arguments in (["-all"], ["bob"], ["3", "-nobatch"], ["-submitter", "bob"]):
        assert "mine" not in parse_query_options(*arguments).selector
    assert parse_query_options(_CONDOR_CONDOR_Q_ONLY_MY_JOBS="false").selector == {}


def test_unprivileged_user_gets_a_line_of_totals():
    source = JobSource({"mine": True}, None)
    source.my_name = "ada"
    source.result = {
        "query": [0, 1, 0, 0, 0, 0, 0, 0],
        "mine": [0, 1, 2, 0, 0, 0, 1, 0],
        "all": [0, 9, *[0] * 6],
    }
    query, mine, all_users, _ = header_footer.format_summary(source, is_old_format=False).splitlines()
    assert query.startswith("Total for query: 1 jobs;")
    assert mine == "Total for ada: 4 jobs; 0 completed, 0 removed, 1 idle, 3 running, 0 held, 0 suspended "
    assert all_users.startswith("Total for all users: 9 jobs;")


@pytest.mark.parametrize(
    ("word", "name"),
    [
        *[("-l", "long"), ("-lim", "limit"), ("-c", "constraint"), ("-cur", "currentrun"), ("-a", "address")],
        *[("-al", "allusers"), ("-an", "analyze"), ("-auto", "autocluster"), ("-autof", "autoformat")],
        *[("-ho", "hold"), ("-held", "hold"), ("-hold-c", "hold-codes"), ("-n", "name"), ("-nob", "nobatch")],
        *[("-r", "run"), ("-reverse", "reverse-analyze"), ("-g", "global"), ("-p", "pool"), ("-js", "json")],
    ],
)
def test_abbreviations_resolve_to_options(word, name):
    assert next(COMMAND.parse_arguments([word, "value"])).name == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-hold", "-run"], "-hold and -run are incompatible"),
        (["-limit", "0"], "not a valid for -limit"),
        (["-hold:many"], "not a hold code"),
        (["-grid"], "-grid is not supported"),
        (["-jobads", "/dev/null", "-wide:x"], "-wide needs an integer"),
        (
            ["-jobads", "/dev/null", "-hold", "-c", "ProcId =="],
            "invalid constraint 'ProcId ==': .* character 10",
        ),
        (["-jobads", "/dev/null", "-format", "%d", "1 +"], "invalid expression '1 [+]'"),
    ],
)
def test_invalid_command_lines_are_rejected(arguments, message):
    with pytest.raises(PyscheddError, match=message):
        main(arguments)


def test_polling_a_job_loads_neither_the_parser_nor_the_configuration():
    program = "import sys, pyschedd.tools as t; t.set_import_mode('q'); "
    program += "t.run('q', ['1.0', '-af:jr', 'Cmd']); print(*sys.modules)"
    environ = {"CONDOR_CONFIG": "", "XDG_STATE_HOME": "/nonexistent"}
    process = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environ, capture_output=True, text=True
    )
    assert "no pyschedd daemon" in process.stderr
    unneeded_modules = {"pyschedd.classad.parser", "pyschedd.settings.loader", "trio"}
    assert all(map(find_spec, unneeded_modules))
    assert not unneeded_modules & set(process.stdout.split())

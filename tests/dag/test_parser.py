import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyschedd.dag.graph import DagError
from pyschedd.dag.parser import read_dag, read_rescue_file

TWO_JOBS = "JOB a a.sub\nJOB b b.sub\n"


def get_parent_names(dag):
    return {
        name: sorted(parent.name for parent in node.iter_named_parents()) for name, node in dag.nodes.items()
    }


def test_parser_accepts_bom_crlf_comments_and_mixed_case(parse_dag):
    dag = parse_dag(
        "\ufeffparent a \\\r\n  # between\r\n child\tb\r\n\r\n// a remark\r\n"
        'Job a "my file.sub" dir here noop\r\n  job b b.sub  \r\nretry b 2 unless_exit -9'
    )
    a, b = dag.nodes.values()
    assert get_parent_names(dag) == {"a": [], "b": ["a"]}
    assert (a.file, a.directory, a.is_noop) == ("my file.sub", "here", True)
    assert (b.retries, b.unless_exit_code) == (2, -9)


def test_variables(parse_dag):
    dag = parse_dag(
        TWO_JOBS + r'VARS ALL_NODES x="1" y=2' + "\n" + r'VARS a APPEND X = "say \"\\\"" +Mine="" '
    )
    assert dag.nodes["a"].variables == {
        "x": ("X", r'say "\"', True),
        "y": ("y", "2", None),
        "my.mine": ("My.Mine", "", True),
    }
    assert dag.nodes["b"].variables["x"] == ("x", "1", None)


def test_all_nodes_excludes_splices_and_final_node(parse_dag):
    dag = parse_dag("JOB a s\nFINAL z s\nSPLICE S two.dag\nRETRY a 1\nRETRY ALL_NODES 3", two=TWO_JOBS)
    assert {name: node.retries for name, node in dag.nodes.items()} == {"a": 3, "z": 0, "S+a": 0, "S+b": 0}


def test_inline_descriptions(parse_dag):
    dag = parse_dag("JOB a {\n x = 1\n} DIR d\nJOB b shared\nSUBMIT-DESCRIPTION shared @=end\n}\n@end\n")
    assert [(node.text, node.directory) for node in dag.nodes.values()] == [("x = 1\n", "d"), ("}\n", "")]


def test_splices_connect_through_roots_and_leaves(parse_dag):
    dag = parse_dag(
        "JOB first s\nJOB last s\nSPLICE O outer.dag\nSPLICE E empty.dag\n"
        "PARENT first CHILD O\nPARENT O CHILD E\nPARENT E CHILD last",
        outer="JOB x s\nJOB y s\nSPLICE I two.dag\nPARENT x CHILD I",
        two=TWO_JOBS,
        empty="",
    )
    assert get_parent_names(dag) == {
        "first": [],
        "O+x": ["first"],
        "O+y": ["first"],
        "O+I+a": ["O+x"],
        "O+I+b": ["O+x"],
        "last": ["O+I+a", "O+I+b", "O+y"],
    }


def test_outer_file_overrides_category_limit(parse_dag):
    inner = TWO_JOBS + "CATEGORY a own\nCATEGORY b +all\nMAXJOBS own 5\nMAXJOBS +all 5"
    dag = parse_dag("MAXJOBS +all 2\nSPLICE S inner.dag", inner=inner)
    assert dag.limits == {"S+own": 5, "+all": 2}
    assert [node.category for node in dag.nodes.values()] == ["S+own", "+all"]


def test_multiple_files_use_their_own_directories(tmp_path):
    (tmp_path / "x.dag").write_text("JOB a s DIR d")
    dag = read_dag([f"{tmp_path}/x.dag"] * 2, use_dag_directories=True)
    assert {name: node.directory for name, node in dag.nodes.items()} == dict.fromkeys(
        ["0.a", "1.a"], f"{tmp_path}/d"
    )


def test_many_to_many_edge_count_is_linear(parse_dag):
    parent_names, child_names = ([f"{letter}{number}" for number in range(500)] for letter in "tb")
    jobs = "".join(f"JOB {name} s\n" for name in parent_names + child_names)
    dag = parse_dag(f"{jobs}PARENT {' '.join(parent_names)} CHILD {' '.join(child_names)}")
    assert sum(len(node.children) for node in dag.nodes.values()) == 1000
    assert get_parent_names(dag)["b7"] == ["_condor_join_node0"]


def test_rescue_file_cannot_mark_join_node_done(parse_dag):
    dag = parse_dag(
        TWO_JOBS + "JOB c s\nJOB d s\nPARENT a b CHILD c d", rescue="DONE a\nDONE _condor_join_node0"
    )
    read_rescue_file(dag, "rescue.dag")
    assert [name for name, node in dag.nodes.items() if node.is_done] == ["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PARENT a CHILD c", "main.dag:3: unknown node c"),
        ("PARENT a CHILD b\nPARENT b CHILD a", "main.dag:4: a cycle exists in the DAG: a -> b -> a"),
        ("PARENT a b CHILD a b", "main.dag:3: a cycle exists in the DAG: a -> a"),
        ("PARENT a b", "main.dag:3: PARENT needs CHILD"),
        ("PARENT a CHILD", "main.dag:3: PARENT needs a node on each side"),
        ("JOB a again.sub", "main.dag:3: the name a is already in use"),
        ("JOB child s", "main.dag:3: 'child' cannot be a name"),
        ("JOB c s # why", "main.dag:3: unexpected '#' (a comment needs a line of its own)"),
        ("JOB c {\nx = 1", "main.dag:3: the inline description has no closing }"),
        ("NODE_STATUS_FILE f CLASSAD 30 GROUP-BY COLOR", "main.dag:3: expected CATEGORY, not 'COLOR'"),
        ("Service s s.sub\nRETRY s 1", "main.dag:4: RETRY does not apply to the SERVICE node, s"),
        ("TOLERANCE ALL_NODES -1%", "main.dag:3: '-1' is not valid as a number or percentage of jobs"),
        ("CONNECT x y", "main.dag:3: unknown splice x"),
        ("executable = x", "main.dag:3: EXECUTABLE is not a keyword"),
        ("RETRY a many", "main.dag:3: 'many' is not valid as a number of retries"),
        ('VARS a x="open', 'main.dag:3: expected name="value"'),
        ('VARS a queue="1"', "main.dag:3: queue cannot be the name"),
        ("SCRIPT AFTER a x", "main.dag:3: expected PRE or POST"),
        ("FINAL z s\nPARENT a CHILD z", "main.dag:4: PARENT does not apply to the FINAL node"),
        ("INCLUDE main.dag", "main.dag:3: main.dag includes itself"),
        ("SPLICE S none.dag", "main.dag:3: can't open file none.dag"),
        ("CONFIG x\nCONFIG y", "main.dag:4: Conflicting DAGMan config files"),
        ("REJECT", "main.dag:3: REJECT"),
    ],
)
def test_errors_report_line_number(parse_dag, text, message):
    with pytest.raises(DagError) as exc_info:
        parse_dag(TWO_JOBS + text)
    assert str(exc_info.value).startswith(message)


WORDS = "JOB PARENT CHILD VARS SCRIPT PRE DEFER RETRY FINAL SPLICE DIR DOT ALL_NODES a b 1 x= \" ' { } @= \\"


@given(st.lists(st.sampled_from([*WORDS.split(), "\n", "\n", '""']), max_size=12))
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
def test_any_text_is_parsed_or_rejected_with_location(parse_dag, words):
    try:
        outcome = list(parse_dag(TWO_JOBS + " ".join(words)).nodes)[:2]
    except DagError as error:
        outcome = str(error)[:9]
    assert outcome in (["a", "b"], "main.dag:")

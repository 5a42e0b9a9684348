import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyschedd.common.errors import RefusedError
from pyschedd.settings.errors import ConfigError


def build_transform_config(body):
    """Return a configuration in which `body` starts on line 3."""
    return f"JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T @=end\n{body}\n@end\nKNOB = 7\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("SET X N + 1", [b"N + 1"] * 3),
        ("set X = $(KNOB)", [7] * 3),
        ("EVALSET X N * 2", [2, 4, b"undefined"]),
        ("EVALSET X $(MY.N:0) + ProcId", [1, 3, 2]),
        ("DEFAULT N 9\nCOPY N X", [1, 2, 9]),
        ("SET X 0\nCOPY N, X", [1, 2, 0]),
        ("SET X $(MY.N)", [1, 2, None]),
        ("REQUIREMENTS N > 1\nSET X true", [None, True, None]),
        ("SET X true\nREQUIREMENTS N < $(KNOB)", [True, True, None]),
        ('SET X "$(MY.S)-$(MY.ProcId)"', ["a-0", "b-1", "c-2"]),
        ("SET X $INT(MY.Formula)", [0, 10, 20]),
        ("SET X $EVAL(ProcId + 1)", [1, 2, 3]),
        ('EVALMACRO m toUpper(S)\nm = $(m)$(m)\nSET X "$(m)"', ["AA", "BB", "CC"]),
        ("if defined MY.N\nKNOB = 1$(KNOB)\nendif\nSET X $(KNOB)", [17, 17, 7]),
        ("if ! defined MY.N\nSET X 0\nelif $(MY.N) > 1\nSET X 2\nelse\nSET X 1\nendif", [1, 2, 0]),
        ('if S != "a"\nif ProcId == 2\nSET X 1\nendif\nendif', [None, None, 1]),
        ("if version >= 9.0\nSET X 1\nendif", [1] * 3),
        ("if defined UNSET\nSET X $(UNSET)\nendif", [None] * 3),
        ("SET X 1\nDELETE x", [None] * 3),
        ("SET X 1\nDELETE /^x$/", [None] * 3),
        ("SET OldX 1\nRENAME /^old(.*)/ \\1", [1] * 3),
        ("COPY ProcId $(MY.S)x\nCOPY bx X", [None, 1, None]),
        ("NAME mine\nUNIVERSE vanilla\n# SET X 2\nSET X \\\n 1\nTRANSFORM", [1] * 3),
    ],
)
def test_statements(queue, body, expected):
    jobs = queue.load_config(build_transform_config(body)).submit_jobs(
        N=[1, 2, None], S=["a", "b", "c"], Formula=b"ProcId * 10"
    )
    assert [job.get("x") for job in jobs] == expected


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("SET A 1\n# a comment\nSTE B 2", 5, "STE is not a valid transform keyword"),
        ("SET A 1 +", 3, "JOB_TRANSFORM_T: "),
        ("SET A $(UNSET)", 3, "JOB_TRANSFORM_T: "),
        ("SET A", 3, "SET needs 2 arguments"),
        ("SET A-B 1", 3, "'A-B' is not an attribute's name"),
        ("DELETE A B", 3, "DELETE takes one"),
        ("COPY /(/ A", 3, "not a regular expression"),
        ("REQUIREMENTS (", 3, "JOB_TRANSFORM_T: "),
        ("REQUIREMENTS $(MY.A) > 1", 3, "name the job's attributes"),
        ("SET A 1\nif true\nSET B 1", 4, "no endif"),
        ("else", 3, "else without matching if"),
        ("if 1 +\nendif", 3, "not a valid if condition"),
        ("include : /etc/passwd", 3, "include is not a valid"),
        ("TRANSFORM 3", 3, "not supported"),
        ("[ sett_A = 1; ]", 3, "sett_A is not Name or Requirements"),
        ("[ copy_A = B; ]", 3, "in quotes"),
        ("[ set_A = ; ]", 3, "expected a value"),
        ("[ set_Owner = 1; ]", 3, "may not change Owner"),
        ('SET owner "eve"', 3, "may not change owner"),
        ("RENAME ProcId P", 3, "may not change ProcId"),
        ("COPY A User", 3, "may not change User"),
    ],
)
def test_a_broken_transform_is_refused_with_its_line(queue, body, line, cause):
    with pytest.raises(ConfigError) as caught:
        queue.load_config(build_transform_config(body))
    assert (caught.value.file, caught.value.line) == (str(queue.config), line)
    assert cause in caught.value.reason


def test_patterns_and_macros_cannot_forge_an_identity(queue):
    body = "RENAME /^Fake(.*)/ \\1\nCOPY Name $(MY.Target)\nDELETE /Id$|^User$/"
    (job,) = queue.load_config(build_transform_config(body)).submit_jobs(
        FakeOwner="eve", FakeProcId=9, Name="eve", Target="OsUser"
    )
    assert (job["owner"], job["clusterid"], job["procid"], job.get("osuser")) == ("ada", 1, 0, None)
    assert job["user"].startswith("ada@")


@pytest.mark.parametrize("body", ["SET JobStatus 2", "SET JobStatus 1 + 0", "DELETE JobStatus"])
def test_a_transform_leaves_jobs_idle_or_held(queue, body):
    with pytest.raises(RefusedError, match="JobStatus 1 or 5"):
        queue.load_config(build_transform_config(body)).submit_jobs()
    assert queue.load_config(build_transform_config("SET JobStatus 5")).submit_jobs()[0]["jobstatus"] == 5


@pytest.mark.parametrize("text", ["$ENV(SECRET)", "$(KNOB)", "$$(Arch)", '" + Owner + "', "a\\"])
def test_user_strings_are_not_macro_expanded(queue, text):
    queue.load_config(build_transform_config('SET X "<$(MY.S)>"'))
    assert queue.submit_jobs(S=text)[0]["x"] == f"<{text}>"
    assert [job["x"] for job in queue.submit_jobs(S=[text, "b"])] == [f"<{text}>", "<b>"]


def test_a_macro_that_fails_refuses_the_submission(queue):
    with pytest.raises(RefusedError, match=r"Failed to apply a required job transform.\n.*config:3"):
        queue.load_config(build_transform_config("SET X $INT(MY.S)")).submit_jobs(S=[1, "text"])
    assert not queue.txn.jobs.blocks


def test_transforms_and_requirements_see_the_clusters_size(queue):
    rule = "SUBMIT_REQUIREMENT_NAMES = R\nSUBMIT_REQUIREMENT_R = TotalSubmitProcs < 2000\n"
    queue.load_config(build_transform_config("COPY TotalSubmitProcs X") + rule)
    assert {job["x"] for job in queue.submit_jobs(N=[1] * 1500)} == {1500}
    with pytest.raises(RefusedError, match="R not met"):
        queue.submit_jobs(N=[1] * 2000)


STATEMENTS = [
    "SET A $(MY.B)",
    "DEFAULT B 3",
    "EVALSET A A + B",
    "EVALSET B $(m:1) + 1",
    "EVALMACRO m A",
    "m = $(m:1)$(MY.B)",
    "RENAME A B",
    "COPY /^(A)$/ \\1\\1",
    "DELETE B",
    "if defined MY.A\nSET B 1.5\nelse\nm = 4\nendif",
    "if A > 1\nDELETE A\nendif",
]
CELLS = st.sampled_from([None, 1, 2, True, "x", b"B + 1"])


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(st.sampled_from(STATEMENTS), max_size=6), st.lists(st.tuples(CELLS, CELLS), min_size=2))
def test_block_transform_equals_per_job_transform(queue, statements, rows):
    def format_result(job):
        return repr([job.get(name) for name in ("a", "b", "aa", "#by0:a", "#was0:a", "#by1:b", "#was1:b")])

    queue.load_config(build_transform_config("\n".join(statements)))
    batch_jobs = queue.submit_jobs(A=[a for a, _ in rows], B=[b for _, b in rows])
    assert list(map(format_result, batch_jobs)) == [
        format_result(queue.submit_jobs(A=a, B=b)[0]) for a, b in rows
    ]

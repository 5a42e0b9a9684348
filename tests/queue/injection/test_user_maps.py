import pytest

from pyschedd.common.errors import RefusedError
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text
from pyschedd.settings.validation import validate_settings

MAP = """# who may use what
* ada physics,maths
* /^(.+)@LAB$/i "lab \\1"
* bob@lab never
other ada elsewhere
"""


@pytest.fixture
def map_file(tmp_path):
    path = tmp_path / "groups"
    path.write_text(MAP, encoding="utf-8-sig", newline="\r\n")
    return path


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('userMap("G", Who)', ["physics,maths", "lab bob", "lab zoë", b"undefined"]),
        ('userMap("g", Who, "MATHS")', ["maths", "lab bob", "lab zoë", b"undefined"]),
        ('userMap("G", Who, Missing, "none")', ["physics", "lab bob", "lab zoë", "none"]),
        ('userMap("G.other", Who)', ["elsewhere", *[b"undefined"] * 3]),
        ('userMap("Unknown", Who)', [b"undefined"] * 4),
    ],
)
def test_a_transform_reads_a_map(queue, map_file, call, expected):
    queue.load_config(
        f"use FEATURE : ScheddUsermapFile(G, {map_file})\n"
        f"JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T = EVALSET X {call}"
    )
    jobs = queue.submit_jobs(Who=["ada", "bob@lab", "zoë@lab", "Ada"] * 20)
    assert [job["x"] for job in jobs] == expected * 20


def test_accounting_groups_are_assigned_and_checked(queue, map_file):
    queue.load_config(f"use FEATURE : AssignAccountingGroup({map_file})")
    jobs = queue.submit_jobs(AcctGroup=[None, "maths"])
    assert [job["accountinggroup"] for job in jobs] == ["physics.ada", "maths.ada"]
    with pytest.raises(RefusedError, match="Permission denied setting accounting_group to art"):
        queue.submit_jobs(AcctGroup="art")


def test_a_submit_requirement_reads_a_map_from_the_configuration(queue):
    queue.load_config(
        "SCHEDD_CLASSAD_USER_MAP_NAMES = M\nCLASSAD_USER_MAPDATA_M = * ada yes\n"
        'SUBMIT_REQUIREMENT_NAMES = R\nSUBMIT_REQUIREMENT_R = userMap("M", Who) =?= "yes"'
    )
    assert len(queue.submit_jobs(Who="ada")) == 1
    with pytest.raises(RefusedError, match="R not met"):
        queue.submit_jobs(Who="bob")


@pytest.mark.parametrize(
    ("line", "cause"), [("ada physics", "not of the form"), ("* /(/ x", "not a regular")]
)
def test_an_invalid_line_is_refused_with_its_location(queue, map_file, line, cause):
    map_file.write_text(f"\n{line}\n")
    with pytest.raises(ConfigError, match=f"groups:2: .*{cause}"):
        queue.load_config(f"use FEATURE : ScheddUsermapFile(G, {map_file})")


def test_a_missing_map_is_refused(queue, tmp_path):
    with pytest.raises(ConfigError, match=r"config:1: .*cannot read"):
        queue.load_config(f"use FEATURE : ScheddUsermapFile(G, {tmp_path}/none)")


@pytest.mark.parametrize(
    "statement", ['SET X userMap("G", Owner)', 'EVALSET X userMap("G", "$(MY.Owner)")', 'm = userMap("G", A)']
)
def test_a_call_that_would_have_no_maps_is_refused_in_a_transform(queue, statement):
    with pytest.raises(ConfigError, match=r"config:2: .*userMap\(\) has its maps only"):
        queue.load_config(f"JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T = {statement}")


def test_a_call_that_would_have_no_maps_is_refused_in_a_knob():
    with pytest.raises(ConfigError, match=r"<text>:1: START calls userMap"):
        validate_settings(from_text('START = userMap("G", Owner) == "a"'))

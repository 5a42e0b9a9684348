import json
import os
from pathlib import Path

import pytest

from pyschedd import tools
from pyschedd.cli import config_check
from pyschedd.common.errors import RefusedError
from pyschedd.settings import reference
from pyschedd.settings.config_dump import describe_config
from pyschedd.settings.loader import ConfigError, from_text, load
from pyschedd.settings.validation import Finding, collect_findings, validate_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "my.conf"
    for name in [name for name in os.environ if name.upper().startswith("_CONDOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CONDOR_CONFIG", str(path))
    monkeypatch.setenv("HOME", str(tmp_path))
    return path


@pytest.fixture
def config_val(config, capfd):
    def run(*argv):
        status = tools.run("config_val", list(argv))
        output = capfd.readouterr()
        return status, output.out.replace(str(config), "F"), output.err.replace(str(config), "F")

    return run


def test_values_defaults_and_origins(config, config_val):
    config.write_text("Spool = $(A)/s\nA = \\\n /a\nuse ROLE : Personal")
    assert config_val("spool", "nothing") == (1, "/a/s\n", "Not defined: NOTHING\n")
    assert config_val("-default", "spool") == (0, "$(LOCAL_DIR)/spool\n", "")
    assert config_val("-v", "-raw", "a")[1] == "A = /a\n # at: F, line 3\n\n"
    assert " # at: F, line 4, use ROLE:Personal+0\n" in config_val("-v", "CONDOR_HOST")[1]
    assert config_val("-dump", "-verbose", "^spool$")[1].splitlines()[2:] == [
        "# Parameters with names that match ^spool$:",
        "Spool = $(A)/s",
        " # at: F, line 1",
        " # expanded: /a/s",
        " # default: $(LOCAL_DIR)/spool",
    ]


def test_the_summary_loads_as_the_same_configuration(config, config_val):
    config.write_text("B @=x\none\n$(A)\n@x\nA = 1\nA += 2\nTOOL.A = 3\nCOUNT_HYPERTHREAD_CPUS = True")
    reloaded = from_text(config_val("-summary")[1])
    assert {name: reloaded.get_raw(name) for name in reloaded.get_names()} == {
        "B": "one\n$(A)",
        "A": "1 2",
        "TOOL.A": "3",
    }


def test_a_macro_cycle_affects_only_its_members(config, config_val):
    config.write_text("A = $(B)\nB = $(A)\nC = 1")
    assert config_val("C")[:2] == (0, "1\n")
    assert config_val("-raw", "A")[:2] == (0, "$(B)\n")
    assert config_val("A") == (1, "", "Error: F:1: A: macros refer to each other in a cycle: A -> B -> A\n")


def test_unsupported_options_are_refused_by_name(config_val):
    status, _, message = config_val("-unused", "A")
    assert status == 1
    assert "-unused is not supported" in message


def test_config_request_reply():
    settings = from_text("SUM = Jobs + $(N)\nN = 1\nSTARTD.N = 2")
    request = {"names": ["sum", "nothing"], "subsystem": "startd", "evaluate": True}
    entries = describe_config(settings, request, {"jobs": 5})["entries"]
    assert (entries["sum"]["value"], entries["sum"]["line"], entries["nothing"]) == ("7", 1, None)
    assert list(describe_config(settings, {"pattern": "startd.n"})["entries"]) == ["STARTD.N"]
    with pytest.raises(RefusedError):
        describe_config(settings, {"names": [1]})


@pytest.mark.parametrize(
    ("line", "level", "message"),
    [
        ("COUNT_HYPERTHREAD_CPUS = maybe", "error", "must be True or False, not 'maybe'"),
        ("TOOL.COUNT_HYPERTHREAD_CPUS = maybe", "error", "must be True or False"),
        ("START = Cpus >", "error", "START is not a valid expression"),
        ("SPOOL = $INT(x)", "error", "does not evaluate to an integer"),
        ("UID_DOMIAN = a", "warning", "did you mean UID_DOMAIN?"),
        ("SOPOL = a", "warning", "did you mean SPOOL?"),
        ("JOB_TRANSFROM_Mine = SET A 1", "warning", "did you mean JOB_TRANSFORM_Mine?"),
        ("JOB_TRANSFORM_Mine = SET A $INT(MY.B)", "warning", "JOB_TRANSFORM_NAMES does not list Mine"),
        ("JOB_TRANSFORM_NAMES = Mine", "warning", "JOB_TRANSFORM_Mine is not set"),
        ("SPOOL = /big # the array", "error", "a comment needs a line of its own"),
        ('SPOOL = "/big"', "error", "the quotes are part of SPOOL"),
        ("UID_DOMAIN = a # ours", "warning", "a comment needs a line of its own"),
        ('STARTD_ATTRS = "A"', "warning", "the quotes are part of STARTD_ATTRS"),
        ("SPOOL = $(BIG_DISK)/spool", "warning", "uses $(BIG_DISK), which is not defined"),
        ("export MINE = 1", "warning", "this sets export"),
        ("warning : mind", "warning", "mind"),
        ("FLOCK_FROM = there", "note", "FLOCK_FROM is a knob of HTCondor that has no effect"),
        ("STARTD_CRON_mine_PERIOD = 5", "note", "has no effect"),
        ("MASTER.LOG = /m", "note", "there is no MASTER"),
        ("use FEATURE : GANGLIA", "note", "use FEATURE:GANGLIA has no effect"),
    ],
)
def test_findings(line, level, message):
    (finding,) = collect_findings(from_text(f"\n{line}"))
    assert finding[:3] == (level, "<text>", 2)
    assert message in finding.message


@pytest.mark.parametrize(
    "text",
    [
        "SPOOLS = 1\nX = $(SPOOLS)",
        "SPOOLS = 1\nif $(SPOOLS)\nendif",
        "SPOOLS = 1\nSUBMIT_ATTRS = +Spools",
        "SPOOLS = 1\nS = S\nX = $(SPOOL$(S))",
        "COLOUR = red",
        "SYSTEM_PERIODIC_HOLD_REASON = Why",
        "MY_FILESYSTEM_DOMAIN = a",
        "TIME_LIMIT = ten minutes",
    ],
)
def test_valid_settings_produce_no_warning(text):
    assert [finding for finding in collect_findings(from_text(text)) if finding.level != "note"] == []


def test_only_pyschedd_knobs_fail_validation():
    validate_settings(from_text("FLOCK_FROM = $INT(x)\nMASTER.COUNT_HYPERTHREAD_CPUS = maybe"))
    with pytest.raises(ConfigError, match="<text>:1: "):
        validate_settings(from_text("SCHEDD.COUNT_HYPERTHREAD_CPUS = maybe"))


def test_config_check(config, capsys):
    def raise_config_error(settings):
        raise settings.make_error("MINE", "not that")

    config.write_text("FLOCK_FROM = there\nMINE = 1")
    assert config_check.main([]) == 0
    assert capsys.readouterr().out.endswith("has no effect here\n1 note\n")
    assert (
        config_check.main(
            ["--json", str(config)], [raise_config_error, lambda _: [Finding("note", "", 0, "last")]]
        )
        == 1
    )
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], [finding["line"] for finding in report["findings"]]) == (False, [1, 2, 0])
    config.write_text("\nnonsense")
    assert config_check.main([]) == 1
    assert capsys.readouterr().out == f"{config}:2: error: expected NAME = value, not 'nonsense'\n1 error\n"


def test_the_example_config_has_no_findings():
    settings = load({"CONDOR_CONFIG": str(ROOT / "config/condor_config.example")}, "SCHEDD")
    assert collect_findings(settings) == []
    assert settings.get_list("JOB_TRANSFORM_NAMES") == ["Project", "LargeMemory"]
    assert settings.get_integer("MAX_JOBS_PER_SUBMISSION") == 100_000


def test_the_reference_page_is_current():
    hint = "run: python -m pyschedd.settings.reference > docs/reference/knobs.md"
    assert (ROOT / "docs/reference/knobs.md").read_text() == reference.render_page(), hint

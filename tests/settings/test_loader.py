import os
import subprocess
import sys

import pytest

from pyschedd.classad.expression import compile_text
from pyschedd.settings import knob_table
from pyschedd.settings.knob import TYPES
from pyschedd.settings.loader import ConfigError, from_text, load
from pyschedd.settings.template_texts import TEMPLATES
from pyschedd.settings.validation import validate_settings


@pytest.fixture
def write_config(tmp_path):
    """Return a function that writes files, the first as the root, and returns the environment that
    names it.
    """

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return {"CONDOR_CONFIG": str(tmp_path / next(iter(files))), "HOME": str(tmp_path), "PATH": os.defpath}

    return write_files


def test_sources_are_read_in_order(write_config, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    environ = write_config(
        {
            "root": "LOCAL_CONFIG_DIR = $(CONFIG_ROOT)/d /no/such\nLOCAL_CONFIG_FILE = $(ETC)/one\nX = root",
            "d/20": "\nX += 20\nY = 1",
            "d/10": "X += 10",
            **{f"d/{name}": "X += excluded" for name in (".swp", "#a", "a~", "a.rpmnew", "a.sh", "inner/a")},
            "one": "X += one\nLOCAL_CONFIG_FILE += $(ETC)/two",
            "two": "X += two\nLOCAL_CONFIG_DIR = $(ETC)/later",
            "later/a": "X += later",
            ".condor/user_config": "X += user",
        }
    )
    settings = load(environ | {"_condor_x": "$(X) environment", "_CONDOR_NO-NAME": "1"})
    assert settings.get_text("X") == "root 10 20 one two later user environment"
    assert settings.get_origin("y") == ("knob", f"{tmp_path}/d/20:3", "Y")
    assert settings.get_origin("X") == ("knob", "<Environment>", "X")
    assert settings.get_origin("SPOOL") == ("default", "", "SPOOL")
    assert settings.get_text("SPOOL") == f"{tmp_path}/spool"


def test_custom_exclusion_pattern(write_config):
    root = "LOCAL_CONFIG_DIR = $(ETC)/d\nLOCAL_CONFIG_DIR_EXCLUDE_REGEXP = "
    assert (
        load(write_config({"root": root + "off$", "d/a~": "X += a", "d/b.off": "X += b"})).get_text("X")
        == "a"
    )
    with pytest.raises(ConfigError, match=r"root:2: .* not a regular expression"):
        load(write_config({"root": root + "("}))


def test_local_files_and_commands():
    with pytest.raises(ConfigError, match=r"<text>:1: LOCAL_CONFIG_FILE: can't open file /no/such"):
        from_text("LOCAL_CONFIG_FILE = /no/such")
    assert (
        from_text("LOCAL_CONFIG_FILE = /no/such\nREQUIRE_LOCAL_CONFIG_FILE = false\nX = 1").get_text("X")
        == "1"
    )
    assert from_text("LOCAL_CONFIG_FILE = echo X = 2 |").get_text("X") == "2"
    with pytest.raises(ConfigError, match="exited with status 1"):
        from_text("REQUIRE_LOCAL_CONFIG_FILE = false\nLOCAL_CONFIG_FILE = false |")


def test_the_root_file(write_config, tmp_path):
    home = {"HOME": str(tmp_path)}
    assert load(home).get_text("LOCAL_DIR") == f"{tmp_path}/.local/state/pyschedd"
    write_config({".local/state/pyschedd/condor_config": "X = 1"})
    assert load(home).get_text("X") == "1"
    assert load(home | {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_Y": "2"}).get_names() == ["Y"]
    with pytest.raises(ConfigError, match="CONDOR_CONFIG: can't open file /no/such"):
        load({"CONDOR_CONFIG": "/no/such"})


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "root").write_bytes(b"\xef\xbb\xbfA = 1 \\\r\n 2\r\nB @=end\r\ncaf\xe9\r\n@end\r\n")
    settings = load({"CONDOR_CONFIG": str(tmp_path / "root")})
    assert (settings.get_text("A"), settings.get_text("B")) == ("1 2", "caf\udce9")


def test_typed_values():
    settings = from_text(
        "I = 4 * 1024\nR = 1 / 4.0\nB = 2 > 1\nL = a, b  c,\nCOUNT_HYPERTHREAD_CPUS =\nX = 4 # GB"
    )
    assert (settings.get_integer("I"), settings.get_real("R"), settings.get_boolean("B")) == (
        4096,
        0.25,
        True,
    )
    assert settings.get_list("L") == ["a", "b", "c"]
    assert settings.get_boolean("COUNT_HYPERTHREAD_CPUS") is True
    with pytest.raises(ConfigError, match=r"<text>:6: X must be an integer, .* a line of its own"):
        settings.get_integer("X")
    with pytest.raises(ConfigError, match=r"<text>:4: L must be True or False"):
        settings.get_boolean("L")


def test_a_macro_cycle_is_reported_with_its_location():
    with pytest.raises(ConfigError, match=r"<text>:2: B: .* B -> A -> B"):
        from_text("A = $(B)\nB = $(A)").get_text("B")


def test_prefixes():
    text = (
        "X = all\nSTARTD.X = $(X) startd\nSCHEDD.X = $(X) schedd\nNEGOTIATOR.Y = 1\nSTARTER.LOG = /elsewhere"
    )
    daemon = from_text(text)
    assert (daemon.get_text("X"), daemon.get_text("Y")) == ("all schedd", "1")
    assert daemon.get_text("LOG") == f"{os.getcwd()}/log"
    assert daemon.as_subsystem("STARTD").get_text("X") == "all startd"
    assert daemon.as_subsystem("SCHEDD").get_text("Y") == ""
    assert daemon.as_subsystem("SCHEDD", "startd").get_text("X") == "all startd"
    assert from_text(text, "TOOL").get_text("X") == "all"
    assert (daemon.get_boolean("IsStartd"), daemon.get_boolean("IsTool")) == (True, False)


def test_startd_prefix_takes_precedence_for_slot_knobs():
    assert from_text("START = 1\nSTARTD.START = 2\nSCHEDD.START = 3").get_text("START") == "2"


def test_detected_values():
    host = os.uname().nodename.partition(".")[0]
    assert (
        from_text("NETWORK_HOSTNAME = $(HOSTNAME).example.org").get_text("UID_DOMAIN")
        == f"{host}.example.org"
    )
    assert from_text("NETWORK_HOSTNAME = a\nDEFAULT_DOMAIN_NAME = b.c").get_text("FULL_HOSTNAME") == "a.b.c"
    assert from_text("").get_integer("DETECTED_CPUS_LIMIT") == len(os.sched_getaffinity(0))
    assert (
        load({"CONDOR_CONFIG": "ONLY_ENV", "OMP_THREAD_LIMIT": "1"}).get_integer("DETECTED_CPUS_LIMIT") == 1
    )


def test_templates_take_arguments():
    settings = from_text("use feature : StaticSlots(2, 4, cpus=1, memory=25%) GPUs, PartitionableSlot")
    assert (settings.get_text("NUM_SLOTS_TYPE_2"), settings.get_text("SLOT_TYPE_2")) == (
        "4",
        "cpus=1, memory=25%",
    )
    assert settings.get_text("SLOT_TYPE_1") == "100%"
    assert from_text("use POLICY : LIMIT_JOB_RUNTIMES").get_integer("MAX_JOB_RUNTIME") == 86400
    assert from_text("AUTO_USE_ROLE_Submit = $(IsSchedd)").get_text("DAEMON_LIST") == "MASTER SCHEDD"
    with pytest.raises(ConfigError, match=r"<text>:2: use ROLE: does not recognise Nonesuch"):
        from_text("\nuse ROLE : Submit, Nonesuch")
    with pytest.raises(ConfigError, match=r"<text>:1: expected ScheddUsermapFile\(map_name"):
        from_text("use FEATURE : ScheddUsermapFile(name)")


def test_a_desktop_policy_is_refused():
    with pytest.raises(ConfigError, match=r"<text>:2: .*POLICY:DESKTOP is not supported"):
        from_text("\nuse POLICY : Desktop")


@pytest.mark.parametrize(
    "label", [label for label, text in TEMPLATES.items() if text and not text.startswith("error :")]
)
def test_templates_make_valid_values(label):
    arguments = {"AssignAccountingGroup": "(f)", "StaticSlots": "", "PartitionableSlot": ""}
    settings = from_text(f"a = true\nuse {label}{arguments.get(label.partition(':')[2], '(a, b, c, d)')}")
    validate_settings(settings)
    assert len(settings.get_names()) > 1


def test_limit_policies_combine():
    settings = from_text("use POLICY : HOLD_IF_MEMORY_EXCEEDED, HOLD_IF_RUNTIME_EXCEEDS(60)")
    knobs = ("PREEMPT", "WANT_HOLD", "WANT_HOLD_SUBCODE", "WANT_HOLD_REASON", "MAXJOBRETIREMENTTIME")

    def evaluate_policy(job, now):
        job["jobcurrentstartdate"] = 1000
        return [
            compile_text(settings.get_text(knob)).evaluate({"memory": 128}, job, now=now) for knob in knobs
        ]

    assert evaluate_policy({}, 1060)[:2] == [False, False]
    assert evaluate_policy({}, 1061) == [True, True, 103, "runtime exceeded maximum (60 seconds)", -1]
    assert evaluate_policy({"memoryusage": 129}, 1001) == [
        True,
        True,
        102,
        "memory usage exceeded request_memory",
        -1,
    ]


def test_every_knob_is_listed_once_with_a_valid_default():
    knobs = [knob for section in knob_table.SECTIONS.values() for knob in section]
    names = [knob.name.lower() for knob in knobs]
    assert sorted(names) == sorted(set(names))
    assert {knob.type for knob in knobs} <= set(TYPES)
    validate_settings(
        from_text("".join(f"{knob.name} = {knob.default}\n" for knob in knob_table.KNOBS.values()))
    )


def test_loading_imports_nothing_slow(write_config):
    environ = write_config(
        {"root": "LOCAL_CONFIG_DIR = $(ETC)/d\nif defined A\nendif\nN = 3", "d/a": "B = $(N)"}
    )
    script = """
import os, sys
before = set(sys.modules)
from pyschedd.settings.loader import load
settings = load(os.environ)
print(settings.get_integer("B"), bool(settings.get_text("UID_DOMAIN")), *sorted(set(sys.modules) - before))
"""
    environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    result = subprocess.run(
        [sys.executable, "-X", "lazy_imports=all", "-c", script],
        env=environ,
        capture_output=True,
        text=True,
        check=True,
    )
    number, has_domain, *modules = result.stdout.split()
    assert (number, has_domain) == ("3", "True")
    assert not {"re", "collections", "typing", "socket", "pyschedd.classad"} & set(modules)


def test_a_name_keeps_the_case_of_its_first_definition():
    definition = from_text("Colour = red\nCOLOUR = blue").get_definition("colour")
    assert (definition.name, definition.raw, definition.line) == ("Colour", "blue", 2)

import os

import pytest

from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.submit import commands
from pyschedd.submit.errors import SubmitError

SITE_CONFIG = """\
Site = "north"
Forced = 1
SUBMIT_ATTRS = Site JobPrio +Forced
JobPrio = 4
APPEND_REQUIREMENTS = TARGET.HasSoftware
APPEND_RANK = Mips
JOB_DEFAULT_REQUESTMEMORY = 2G
"""


@pytest.mark.parametrize(
    ("size", "megabytes"),
    [("2GiB", 2048), ("1.5 g", 1536), ("256.0", 256), ("1500K", 2), (".5G", 512), ("2 * 3", b"2 * 3")],
)
def test_size_units_are_converted(column, size, megabytes):
    assert column("RequestMemory", f"request_memory = {size}") == [megabytes]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ('request_memory = "2GB"', "leave out the quotes"),
        ("request_disk = -1G", "cannot be negative"),
        ("request_cpus = -1", "cannot be negative"),
        ("log = absent/job.log", "absent does not exist"),
        ("log = .", "not a file that you can write"),
        ("universe = vm", "universe = vm is not supported"),
        ("Tool_Daemon_Cmd = a", "Tool_Daemon_Cmd is not supported"),
        ("transfer_input_files = a, s3://bucket/b", "URLs are not signed"),
        ("+a.b = 1", "cannot be the name of an attribute"),
        ("arguments = $INT(x y)", "does not evaluate"),
        ("requirements = a >", "Parse error"),
    ],
)
def test_refusals_name_the_line(batches, command, message):
    with pytest.raises(SubmitError, match=f"^<description>:2: .*{message}"):
        batches(command)


@pytest.mark.parametrize(
    "key", [key for key, command in commands.COMMANDS_BY_KEY.items() if command.unsupported_reason]
)
def test_unsupported_commands_are_rejected(batches, key):
    with pytest.raises(SubmitError, match=f"{key} is not supported"):
        batches(f"{key} = 1")
    assert batches(f"{key} = False")


def test_each_command_is_listed_once():
    tables = [
        commands.SUPPORTED_COMMANDS,
        commands.NO_EFFECT_COMMANDS,
        commands.ALWAYS_USED_COMMANDS,
        *commands.UNSUPPORTED_COMMANDS.values(),
    ]
    rows = " ".join(tables).split()
    keys = [key for row in rows for key in set(commands.SubmitCommand(row).keys)]
    assert len(keys) == len(set(keys))


def test_site_attributes_and_their_origins(batches):
    (batch,) = batches("priority = 9\nrank = Memory\nrequirements = Cpus>1", config=SITE_CONFIG)
    common = batch.frame.common
    assert [common[name] for name in ("Site", "Forced", "JobPrio", "RequestMemory")] == ["north", 1, 9, 2048]
    assert common["Rank"] == b"(Memory) + (Mips)"
    assert batch.origins["Site"] == ("knob", "<text>:1", "SITE")
    assert batch.origins["RequestMemory"] == ("knob", "<text>:7", "JOB_DEFAULT_REQUESTMEMORY")
    assert batch.origins["RequestCpus"] == ("default", "", "JOB_DEFAULT_REQUESTCPUS")
    assert batch.origins["JobPrio"] == ("python", "", "priority")
    assert "MinHosts" not in batch.origins
    assert batch.clauses[:2] == [
        ("(Cpus > 1)", ("python", "", "requirements")),
        ("(TARGET.HasSoftware)", ("knob", "<text>:5", "APPEND_REQUIREMENTS")),
    ]
    assert ("(TARGET.Memory >= RequestMemory)", ("default", "", "request_memory")) in batch.clauses
    assert " && ".join(text for text, _ in batch.clauses).encode() == common["Requirements"]


def test_origins_in_a_file_are_absolute(batches, work_directory):
    (work_directory / "part").write_text("\nmax_retries = 1\nstream_output = true\noutput = o\n")
    (batch,) = batches("include : part")
    assert batch.origins["OnExitRemove"] == ("submit", f"{work_directory}/part:2", "max_retries")
    assert batch.origins["StreamOut"] == ("submit", f"{work_directory}/part:3", "stream_output")
    assert batch.origins["Out"] == ("submit", f"{work_directory}/part:4", "output")


def test_provenance_does_not_grow_with_the_jobs(batches):
    (few,), (many,) = (batches(f"requirements = Slot == $(Process)\nqueue {count}") for count in (2, 200))
    assert (many.clauses, many.origins) == (few.clauses, few.origins)


def test_generated_requirements_are_canonical(column):
    text = "deferral_time = 5\npreserve_relative_paths = true\nrequest_gpus = 1\nrequire_gpus = a"
    (cell,) = column("Requirements", text + '\nrequest_tag = "x"\nrequest_cpus = 2')
    assert compile_text(compile_cell(cell).text).cell == cell


@pytest.mark.parametrize(
    ("getenv", "expected"),
    [
        ("true", "A=own AB=x' 'y C=3"),
        ("a*", "A=own AB=x' 'y"),
        ("!AB", "A=own C=3"),
        ("false", "A=own"),
    ],
)
def test_getenv_selects_variables(column, getenv, expected):
    environ = {"C": "3", "A": "1", "AB": "x y", "LINES": "1\n2"}
    assert column("Environment", f"getenv = {getenv}\nenvironment = A=own", environ=environ) == [expected]


@pytest.mark.parametrize(
    ("command", "limit"),
    [("max_materialize = 2", 2), ("max_idle = 3", 5), ("max_materialize = 9", 5), ("", None)],
)
def test_materialization_limit(column, command, limit):
    assert column("JobMaterializeLimit", f"{command}\nqueue 5") == [limit] * 5


def test_files_are_opened_only_if_file_checks_are_enabled(batches, work_directory):
    batches("input = absent\noutput = out\nlog = log")
    assert os.listdir(work_directory) == []
    batches("output = out", config="SUBMIT_SKIP_FILECHECKS = false")
    assert os.listdir(work_directory) == ["out"]
    with pytest.raises(SubmitError, match="Can't open"):
        batches("input = absent", config="SUBMIT_SKIP_FILECHECKS = false")


def test_submit_templates_are_expanded(column):
    config = "SUBMIT_TEMPLATE_NAMES = Sized\nSUBMIT_TEMPLATE_Sized = request_memory = $(1)"
    assert column("RequestMemory", "use template : sized(1G)", config=config) == [1024]


def test_zero_disables_an_unsupported_command(batches):
    assert batches("match_list_length = 0")
    with pytest.raises(SubmitError, match="match_list_length is not supported"):
        batches("match_list_length = 1")


@pytest.mark.parametrize(("version", "fits"), [("24.0.9", False), ("24.1.0", True), ("25.10.0", False)])
def test_a_range_of_versions_is_required_of_the_slot(batches, version, fits):
    (batch,) = batches("min_condor_version = 24.1.0\nmax_condor_version = 25.9.0")
    job = {name.lower(): cell for name, cell in batch.frame.common.items()}
    clauses = " && ".join(text for text, origin in batch.clauses if origin[2].endswith("_condor_version"))
    slot = {"condorversion": f"$CondorVersion: {version} 2025-01-01 $"}
    assert compile_text(clauses).evaluate(job, slot, now=0) is fits

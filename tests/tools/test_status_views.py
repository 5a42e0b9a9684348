"""The tables of condor_status and condor_userprio. The conformance cases named pool-* have HTCondor's."""

import time

import pytest

from pyschedd.classad.formats import write_ads
from pyschedd.common.errors import UsageError
from pyschedd.tools import status
from pyschedd.tools.status_views import userprio_table

SLOT = {
    "Machine": "host.example.org",
    "Arch": "X86_64",
    "OpSys": "LINUX",
    "State": "Unclaimed",
    "Activity": "Idle",
    "Cpus": 1,
    "Memory": 1024,
    "TotalSlotCpus": 1,
    "TotalSlotMemory": 1024,
}


@pytest.fixture
def status_output(tmp_path, capsys):
    busy = {"State": "Claimed", "Activity": "Busy", "RemoteUser": "ada@example.org"}
    ads = [SLOT | {"Name": f"slot{n}@host.example.org"} | (busy if n == 2 else {}) for n in (10, 2, 1)]
    (tmp_path / "ads").write_text(write_ads(ads))

    def run_status(*argv):
        assert status.main(["-ads", str(tmp_path / "ads"), *argv]) == 0
        return capsys.readouterr().out.splitlines()

    return run_status


@pytest.mark.parametrize(
    ("argv", "slots"),
    [
        ([], [1, 2, 10]),
        (["-limit", "2"], [1, 2]),
        (["-sort", "State"], [2, 1, 10]),
        (["-avail"], [1, 10]),
        (["host"], [1, 2, 10]),
        (["slot10@host.example.org", "elsewhere"], [10]),
        (["-run", "ada@example.org"], [2]),
        (['x" || true || "'], []),
    ],
)
def test_options_select_and_sort_slots(status_output, argv, slots):
    assert status_output(*argv, "-af", "Name") == [f"slot{n}@host.example.org" for n in slots]


def test_compact_merges_static_slots(status_output):
    assert (
        " ".join(status_output("-compact")[2].split())
        == "host.example.org x64/LINUX 3S 1 1.00 2 2.00 ** _ 1.00"
    )


def test_names_are_truncated_on_a_narrow_screen(status_output):
    lines = status_output("-wide:80")
    assert max(map(len, lines[:5])) < 80
    assert lines[0].endswith("ActvtyTime")


@pytest.mark.parametrize("argv", [["-master"], ["-java"], ["-schedd", "-state"], ["-compact", "-schedd"]])
def test_unsupported_option_is_named_in_the_error(argv):
    with pytest.raises(UsageError, match=argv[0]):
        status.main(argv)


def test_the_priority_table_has_htcondors_columns():
    now = time.mktime((2027, 1, 4, 22, 9, 0, 0, 0, -1))
    user = {
        "Name": "condortest@localdomain",
        "Priority": 140.0,
        "PriorityFactor": 20.0,
        "WeightedResourcesUsed": 2.0,
        "WeightedAccumulatedUsage": 402.0,
        "BeginUsageTime": now - 180,
        "LastUsageTime": now,
        "Floor": 1,
        "Ceiling": 3,
    }
    assert userprio_table.format_priority_table(
        [user], userprio_table.COLUMNS_BY_OPTION["most"], now, 0
    ).splitlines() == [
        "Last Priority Update:  1/4  22:09",
        "                        Effective   Priority  Wghted Total Usage  Time Since Submitter Submitter",
        "User Name                Priority    Factor   In Use (wghted-hrs) Last Usage   Floor    Ceiling ",
        "---------------------- ------------ --------- ------ ------------ ---------- --------- ---------",
        "condortest@localdomain       140.00     20.00      2         0.11      <now>      1.00      3.00",
        "---------------------- ------------ --------- ------ ------------ ---------- --------- ---------",
        "Number of users: 1                                 2         0.11                               ",
    ]
    assert userprio_table.format_priority_table(
        [user], userprio_table.COLUMNS_BY_OPTION["usage"], now, now - 86400
    ).splitlines()[4::2] == [
        "condortest@localdomain      2         0.11  1/04/2027 22:06  1/04/2027 22:09",
        "Number of users: 1          2         0.11                   1/03/2027 22:09",
    ]

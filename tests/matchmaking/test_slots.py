import math

import pytest

from pyschedd.matchmaking.autoclusters import MatchTerm
from pyschedd.matchmaking.hardware import STANDARD_RESOURCES, Resource, read_cgroup_limits
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text, load


def write_script(path, output):
    path.write_text(f"#!/bin/sh\nprintf '%s\\n' '{output}'\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("knobs", "slots"),
    [
        ("RESERVED_MEMORY = 96\nMAX_NUM_CPUS = 3", [("Partitionable", 3, 4000)]),
        ("NUM_SLOTS = 3", [("Partitionable", 1, 1365)] * 3),
        ("SLOT_TYPE_0_PARTITIONABLE = false", [("Static", 1, 1024)] * 4),
        ("NUM_SLOTS = 0", []),
        ("NUM_SLOTS_TYPE_1 = 2\nSLOT_TYPE_1 = 1/4", [("Static", 1, 1024)] * 2),
        ("NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = C = 2  RAM=1G swap=10%", [("Static", 2, 1024)]),
        ("NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = cpus=1, 50%", [("Static", 1, 2048)]),
        (
            "NUM_SLOTS_TYPE_2 = 1\nSLOT_TYPE_2_PARTITIONABLE = true\nNUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = 25%",
            [("Static", 1, 1024), ("Partitionable", 3, 3072)],
        ),
    ],
)
def test_knobs_determine_the_slot_layout(make_harness, knobs, slots):
    harness = make_harness(knobs)
    assert harness.get_slot_values("SlotType", "Cpus", "Memory") == slots
    harness.submit_jobs()
    assert len(harness.run_cycle()) == bool(slots)


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ("NUM_SLOTS = 5", "need more Cpus than the machine's 4"),
        ("NUM_SLOTS = -1", "must be from 0"),
        ("NUM_CPUS = 0", "more than 0"),
        ("SLOT_TYPE_1 = 4\nNUM_SLOTS_TYPE_1 = 1", "'4' is not a fraction"),
        ("SLOT_TYPE_1 = cogs=1\nNUM_SLOTS_TYPE_1 = 1", "no resource called 'cogs'"),
        ("SLOT_TYPE_1 = cpus=1/0\nNUM_SLOTS_TYPE_1 = 1", "'1/0' is not a number"),
        ("START = Owner ==", "START must be an expression"),
        ("Site = two words\nSTARTD_ATTRS = Site", "Site must be an expression"),
        ("MACHINE_RESOURCE_Cogs = -2", "0 or more"),
        ("MACHINE_RESOURCE_INVENTORY_Cogs = /no/such/program", "No such file"),
        ("GROUP_QUOTA_physics = 2", "group quotas are not supported"),
        ("CONSUMPTION_POLICY = true", "CONSUMPTION_POLICY is not supported"),
        ("PRIORITY_HALFLIFE = 0", "more than 0"),
    ],
)
def test_invalid_knobs_report_their_line_and_change_nothing(make_harness, knobs, cause):
    harness = make_harness()
    harness.submit_jobs()
    harness.run_cycle()
    before = harness.matchmaker.build_slot_ads(harness.now)
    with pytest.raises(ConfigError, match=cause) as raised:
        harness.matchmaker.reconfigure(harness.build_settings(knobs), harness.now)
    assert raised.value.line == 8
    assert [ad["Name"] for ad in before] == [name for (name,) in harness.get_slot_values("Name")]


def test_knobs_for_one_slot_or_type(make_harness):
    harness = make_harness(
        'NUM_SLOTS_TYPE_1 = 2\nNUM_SLOTS_TYPE_2 = 1\nSTARTD_ATTRS = Colour Unset\nColour = "red"\n'
        'SLOT2_Colour = "blue"\nSLOT_TYPE_2_START = false\nSLOT1_STARTD_ATTRS = Size\nSize = 1 + 1'
    )
    assert harness.get_slot_values("Colour", "Start", "Size", "Unset") == [
        ("red", True, b"1 + 1", None),
        ("blue", True, None, None),
        ("red", False, None, None),
    ]


def test_custom_resources(make_harness):
    harness = make_harness("MACHINE_RESOURCE_Cogs = 1\nMACHINE_RESOURCE_Lamps = red green blue")
    harness.submit_jobs(3, RequestLamps=[2, 2, 1])
    harness.submit_jobs(3, RequestCogs=0.5)
    assert harness.run_cycle() == ["1.0", "1.2", "2.0", "2.1"]
    assert harness.get_slot_values("Cogs", "AssignedLamps", "AvailableLamps")[:4] == [
        (0, "blue,green,red", b"{  }"),
        (0, "blue,green", b"{ Lamps_blue,Lamps_green }"),
        (0, "red", b"{ Lamps_red }"),
        (0.5, None, b"{  }"),
    ]
    harness.finish_jobs("1.0")
    assert harness.run_cycle() == ["1.1"]
    assert harness.matches["1.1"].attributes["AssignedLamps"] == "blue,green"


GPU_JOB = {
    "RequestGPUs": 1,
    "RequireGPUs": b"Capability >= 8",
    "requirements": "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs",
}


def test_a_job_gets_a_gpu_that_it_requires(make_harness, tmp_path):
    lines = 'DetectedGPUs="GPU-a, GPU-b"\nCommon=[Ecc=1;]\nGPU_a=[Capability=7]\nGPU_b=[Capability=8]'
    write_script(tmp_path / "list", lines)
    harness = make_harness(f"MACHINE_RESOURCE_INVENTORY_GPUs = {tmp_path}/list")
    harness.submit_jobs(2, **GPU_JOB)
    harness.submit_jobs(RequestGPUs=1)
    assert harness.run_cycle() == ["1.0", "2.0"]
    assert [harness.matches[job].attributes["AssignedGPUs"] for job in ("1.0", "2.0")] == ["GPU-b", "GPU-a"]
    harness.finish_jobs("1.0")
    assert harness.run_cycle() == ["1.1"]


def test_visible_nvidia_gpus_are_detected(tmp_path):
    write_script(
        tmp_path / "nvidia-smi", "0, GPU-11111111-aa, Tesla T4, 7.5, 15360\n1, GPU-22222222-bb, A, [N/A], 40"
    )
    (tmp_path / "config").touch()
    environ = {"PATH": str(tmp_path), "CONDOR_CONFIG": str(tmp_path / "config"), "CUDA_VISIBLE_DEVICES": "0"}
    slot = Matchmaker(load(environ, "SCHEDD"), 0, None).build_slot_ads(0)[0]
    assert (slot["GPUs"], slot["AssignedGPUs"]) == (1, "GPU-11111111")
    assert b"Capability = 7.5" in slot["GPUs_GPU_11111111"]


@pytest.mark.parametrize(
    ("amount", "expected"),
    [
        ("a b", [1, 1, 0, 0]),
        ("6", [2, 2, 1, 1]),
        ("8", [2, 2, 2, 2]),
        ("2.5", [1, 1, 0.5, 0]),
        ("0", [0] * 4),
    ],
)
def test_static_slots_get_all_of_a_named_resource(amount, expected):
    knobs = f"NUM_CPUS = 4\nSLOT_TYPE_0_PARTITIONABLE = false\nMACHINE_RESOURCE_GPUs = {amount}"
    slots = Matchmaker(from_text(knobs), 0, None).build_slot_ads(0)
    assert [slot["GPUs"] for slot in slots] == expected
    if amount == "a b":
        assert [slot.get("AssignedGPUs") for slot in slots] == ["a", "b", None, None]


def test_cgroup_limits(tmp_path):
    files = {
        "a/cpu.max": "150000 100000",
        "a/b/cpu.max": "max 100000",
        "a/b/memory.max": str(512 << 20),
        "cpu,cpuacct/cpu.cfs_quota_us": "300000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cgroup_limits(tmp_path, "0::/a/b\n") == (2, 512)
    assert read_cgroup_limits(tmp_path, "4:cpu,cpuacct:/docker/x\n") == (3, math.inf)


def test_claims_survive_a_restart_and_a_new_configuration(make_harness):
    knobs = "MACHINE_RESOURCE_Lamps = a b\nX_LIMIT = 2\n"
    harness = make_harness(knobs)
    harness.submit_jobs(4, RequestLamps=1, ConcurrencyLimits="x")
    harness.run_cycle()
    harness.finish_jobs("1.0")
    names = ("Name", "Cpus", "Memory", "AssignedLamps", "AvailableLamps", "JobId")
    before = harness.get_slot_values(*names)
    harness.matchmaker = Matchmaker(
        harness.build_settings(knobs), harness.now, harness.matchmaker.serialize_usage(harness.now)
    )
    harness.matchmaker.adopt_job(harness.get_job_key("1.1"), harness.get_job_ad("1.1"), harness.now)
    assert harness.get_slot_values(*names) == before
    harness.matchmaker.reconfigure(harness.build_settings(knobs + "X_LIMIT = 1"), harness.now)
    assert (harness.get_slot_values(*names), harness.run_cycle()) == (before, [])


def test_a_machine_that_shrinks_keeps_its_jobs_and_starts_no_more(make_harness):
    harness = make_harness()
    harness.submit_jobs(6)
    harness.run_cycle()
    harness.matchmaker.reconfigure(harness.build_settings("NUM_SLOTS_TYPE_1 = 2"), harness.now)
    assert harness.get_slot_values("Name", "State") == [("slot1@host", "Claimed"), ("slot2@host", "Claimed")]
    harness.finish_jobs("1.0", "1.1")
    assert harness.run_cycle() == []
    harness.finish_jobs("1.2")
    assert harness.run_cycle() == ["1.4"]


def test_equivalent_slots_are_evaluated_once(make_harness, monkeypatch):
    def build_machines(settings, now):
        resources = list(map(Resource, STANDARD_RESOURCES, (2, 1024, 10**6)))
        return [Machine(settings, f"node{number}", resources, now) for number in range(500)]

    harness = make_harness(machines=build_machines)
    calls, original_evaluate = [], MatchTerm.evaluate
    monkeypatch.setattr(
        MatchTerm, "evaluate", lambda *arguments: calls.append(1) or original_evaluate(*arguments)
    )
    harness.submit_jobs(1001)
    assert len(harness.run_cycle()) == 1000
    assert len(calls) < 10
    assert harness.matches["1.3"].attributes["RemoteHost"] == "slot1_2@node1"


def test_no_policy_by_default(make_harness):
    harness = make_harness()
    harness.submit_jobs()
    harness.run_cycle()
    assert (
        harness.matchmaker.policy_interval,
        harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now),
    ) == (None, [])


def test_suspend_continue_and_preempt(make_harness):
    harness = make_harness(
        "WANT_SUSPEND = true\nSUSPEND = TARGET.Loud\nCONTINUE = !TARGET.Loud\n"
        'PREEMPT = Activity == "Suspended" && time() - EnteredCurrentActivity > 60'
    )
    harness.submit_jobs(2, Loud=[True, False])
    harness.run_cycle()
    key = harness.get_job_key("1.0")

    def get_policy_actions(seconds=0):
        return harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now + seconds)

    assert (harness.matchmaker.policy_interval, get_policy_actions()) == (5, [(key, "suspend")])
    harness.matchmaker.set_activity(key, "Suspended", harness.now)
    assert (get_policy_actions(60), get_policy_actions(61)) == ([], [(key, "preempt")])
    harness.edit_job("1.0", Loud=False)
    harness.matchmaker.set_activity(
        harness.get_job_key("1.1"), "Suspended", harness.now
    )  # by its owner, so it stays
    assert get_policy_actions() == [(key, "continue")]


def test_retirement_and_want_hold(make_harness):
    harness = make_harness(
        'PREEMPT = true\nMAXJOBRETIREMENTTIME = 100\nWANT_HOLD = TARGET.Bad\nWANT_HOLD_REASON = "bad"\n'
        "WANT_HOLD_SUBCODE = 7"
    )
    harness.submit_jobs(2, Bad=[False, True])
    harness.run_cycle()
    good, bad = harness.get_job_key("1.0"), harness.get_job_key("1.1")
    assert harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now + 99) == [(bad, "preempt")]
    assert len(harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now + 100)) == 2
    assert harness.matchmaker.get_preemption_hold(bad, harness.jobs, harness.now) == (
        "Error from slot1_2@host: bad",
        21,
        7,
    )
    assert harness.matchmaker.get_preemption_hold(good, harness.jobs, harness.now) is None

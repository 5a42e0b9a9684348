"""The cluster and factory events of late materialization."""

import re
from pathlib import Path

from pyschedd import Client


def read_cluster_events():
    return re.findall(r"^(\d+) \(001\.-01\.000\)", Path("log").read_text(), re.MULTILINE)


def test_a_factory_logs_its_submission_and_completion(simulated_pool, make_description):
    simulated_pool.submit(make_description(max_idle=1), 3)
    simulated_pool.advance(60)
    assert read_cluster_events() == ["035", "036"]
    text = Path("log").read_text()
    assert text.startswith("035")
    assert text.endswith("Cluster removed\n\tMaterialized 3 jobs from 0 items.\tComplete\n...\n")


def test_a_factory_logs_its_pause_resumption_and_removal(simulated_pool, make_description):
    simulated_pool.simulate(duration=100)
    simulated_pool.submit(make_description(max_materialize=1), 3000)
    with Client(simulated_pool.folder) as client:
        for action in (client.hold, client.release, client.remove):
            simulated_pool.advance(1)
            action("1")
    simulated_pool.advance(1)
    assert read_cluster_events() == ["035", "037", "038", "036"]
    assert "\tMaterialized 1 jobs from 0 items.\tIncomplete\n" in Path("log").read_text()

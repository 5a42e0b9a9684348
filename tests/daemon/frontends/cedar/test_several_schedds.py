import json
import shutil
import socket

import pytest

from harness.polling import wait_until
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.service.peer_ads import PeerAdCache
from pyschedd.network.addresses import NetworkConfig
from pyschedd.network.keyring import Keyring
from pyschedd.settings.loader import from_text

TOKEN_ONLY_KNOB = "SEC_DEFAULT_AUTHENTICATION_METHODS=IDTOKENS"


@pytest.fixture(scope="module")
def collector_pool(open_cedar_pool):
    with open_cedar_pool("SCHEDD_NAME=hub", "NETWORK_HOSTNAME=a.example.org", TOKEN_ONLY_KNOB) as schedd_pool:
        schedd_pool.install_token(schedd_pool.run_command("pyschedd", "token", "create").stdout)
        schedd_pool.submit_idle_jobs(1)
        yield schedd_pool


@pytest.fixture(scope="module")
def join_collector(open_cedar_pool, collector_pool):
    def open_member_pool(name, *knobs):
        key = f"SEC_TOKEN_POOL_SIGNING_KEY_FILE={Keyring(collector_pool.settings).key_file}"
        names = f"SCHEDD_NAME={name}", f"NETWORK_HOSTNAME={name}.example.org"
        return open_cedar_pool(
            *names, f"COLLECTOR_HOST={collector_pool.address}", TOKEN_ONLY_KNOB, key, *knobs
        )

    return open_member_pool


def run_condor_status(schedd_pool, *options):
    return schedd_pool.run_command("condor_status", *options).stdout.split()


@pytest.fixture(scope="module")
def member_pool(collector_pool, join_collector):
    with join_collector("b") as schedd_pool:
        shutil.copy(collector_pool.token_directory / "token", schedd_pool.token_directory)
        schedd_pool.submit_idle_jobs(2)
        wait_until(lambda: run_condor_status(collector_pool, "-submitters", "-af", "IdleJobs") == ["1", "2"])
        yield schedd_pool


def test_every_host_lists_every_queue(collector_pool, member_pool):
    for schedd_pool in (collector_pool, member_pool):
        assert run_condor_status(schedd_pool, "-schedd", "-af", "Name") == [
            "hub@a.example.org",
            "b@b.example.org",
        ]
        assert "Total" in run_condor_status(schedd_pool, "-submitters")
        text = schedd_pool.run_command("condor_q", "-global").stdout
        titles = [line.split()[2] for line in text.splitlines() if line.startswith("-- Schedd")]
        assert titles == ["b@b.example.org", "hub@a.example.org"]
    ads = json.loads(collector_pool.run_command("condor_q", "-global", "-json").stdout)
    assert [ad["GlobalJobId"].split("@")[0] for ad in ads] == ["b", "b", "hub"]
    constraint_options = ("-schedd-constraint", "TotalJobAds == 1", "-af", "ProcId")
    assert member_pool.run_command("condor_q", *constraint_options).stdout == "0\n"
    assert (
        member_pool.run_command("condor_q", "-submitter", ads[0]["Owner"], "-af", "ProcId").stdout
        == "0\n1\n0\n"
    )


def test_jobs_are_changed_on_a_schedd_selected_by_name(collector_pool, member_pool):
    member_pool.submit_idle_jobs(1)
    assert (
        collector_pool.run_command("condor_hold", "-name", "b@b.example.org", "2.0").stdout
        == "Job 2.0 held\n"
    )
    assert (
        collector_pool.run_command("condor_q", "-name", "b.example.org", "2", "-af", "JobStatus").stdout
        == "5\n"
    )
    collector_pool.run_command("condor_release", "-name", "b", "-pool", str(collector_pool.address), "2")
    assert (
        collector_pool.run_command("condor_rm", "-name", "b", "2.0").stdout == "Job 2.0 marked for removal\n"
    )
    assert member_pool.run_command("condor_history", "-af", "ClusterId").stdout == "2\n"
    assert (
        collector_pool.run_command(
            "condor_history", "-address", f"<{member_pool.address}>", "-af", "ClusterId"
        ).stdout
        == "2\n"
    )
    assert "no record of schedd" in collector_pool.run_command("condor_q", "-name", "c", check=False).stderr


def test_files_are_spooled_to_another_schedd_and_fetched(collector_pool, member_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_text("words" * 100_000)
    job = ["executable=/bin/cat", "input=in", "output=out", "-queue", "1"]
    cluster = collector_pool.run_command("condor_submit", "-terse", "-remote", "b", *job).stdout.partition(
        "."
    )[0]
    wait_until(lambda: member_pool.run_command("condor_q", cluster, "-af", "JobStatus").stdout == "4\n")
    collector_pool.run_command("condor_transfer_data", "-name", "b", cluster)
    assert (tmp_path / "out").read_text() == "words" * 100_000
    member_pool.run_command("condor_rm", cluster)


def test_the_pool_option_alone_does_not_select_another_schedd(collector_pool, member_pool):
    pool = ("-pool", str(collector_pool.address))
    assert member_pool.run_command("condor_q", *pool, "-af", "ProcId").stdout == "0\n1\n"
    assert run_condor_status(member_pool, *pool, "-af", "Machine") == ["a.example.org"]


def test_a_schedd_that_refuses_does_not_hide_the_others(collector_pool, member_pool):
    token = (collector_pool.token_directory / "token").read_text()
    collector_pool.install_token("")
    result = collector_pool.run_command("condor_q", "-global", "-af", "ProcId", check=False)
    collector_pool.install_token(token)
    assert (result.returncode, result.stdout) == (1, "0\n")
    assert "-- Failed to fetch ads from: b@b.example.org" in result.stderr


def test_ads_of_departed_submitters_and_schedds_are_invalidated(collector_pool, member_pool, join_collector):
    def count_ads(ad_type_option):
        return len(
            run_condor_status(
                collector_pool, ad_type_option, "-constraint", 'Machine == "c.example.org"', "-af", "Name"
            )
        )

    with join_collector("c") as schedd_pool:
        schedd_pool.submit_idle_jobs(1)
        wait_until(lambda: count_ads("-submitters") == 1)
        schedd_pool.run_command("condor_rm", "1")
        wait_until(lambda: count_ads("-submitters") == 0)
        assert count_ads("-schedd") == 1
    wait_until(lambda: count_ads("-schedd") == 0)
    assert len(run_condor_status(collector_pool, "-submitters", "-af", "Name")) == 2


def test_ads_expire():
    cache = PeerAdCache()
    cache.update_ad("schedd", "a", "a", {"Name": "a"}, now=0, lifetime=10)
    cache.update_ad("schedd", "A", "A", {"Name": "A"}, now=5, lifetime=10)
    assert cache.get_ads("schedd", 14) == [{"Name": "A", "LastHeardFrom": 5}]
    assert cache.get_ads("submitter", 14) == cache.get_ads("schedd", 15) == []


def test_large_generic_ads_are_limited_and_leave_room_for_schedds():
    cache, ad = PeerAdCache(), {"Text": "x" * 128_000}
    with pytest.raises(PyscheddError, match="generic ads, in 256 MiB"):
        for index in range(3000):
            cache.update_ad("generic", "printer", str(index), ad, now=0, lifetime=10)
    cache.update_ad("generic", "printer", "0", ad, now=5, lifetime=10)
    cache.update_ad("schedd", "a", "a", ad, now=5, lifetime=10)
    cache.update_ad("generic", "printer", "new", ad, now=10, lifetime=10)
    assert [len(cache.get_ads(ad_type, 10)) for ad_type in ("generic", "schedd")] == [2, 1]


@pytest.mark.parametrize(
    ("text", "others"),
    [
        ("", []),
        ("CONDOR_HOST = 127.0.0.1\nCOLLECTOR_HOST = $(CONDOR_HOST):0", []),
        ("COLLECTOR_HOST = HERE:7000, here.example.org", []),
        ("COLLECTOR_HOST = here:7001", ["here:7001"]),
        ("CONDOR_HOST = cm.example.org", ["cm.example.org:9618"]),
    ],
)
def test_other_collectors_exclude_this_daemon(text, others):
    network = NetworkConfig(from_text(f"NETWORK_HOSTNAME = here.example.org\n{text}"))
    assert list(map(str, network.get_remote_collectors(local_port=7000))) == others


@pytest.mark.parametrize(
    "line", ["NETWORK_INTERFACE = missing*", "PYSCHEDD_PORT = 70000", "COLLECTOR_HOST = a:b"]
)
def test_the_error_names_an_invalid_knob(line):
    with pytest.raises(PyscheddError, match=line.split()[0]):
        NetworkConfig(from_text(line))


def test_the_error_names_a_port_that_is_in_use(open_cedar_pool):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        expected_error = pytest.raises(PyscheddError, match=f"cannot listen on 127.0.0.1:{port}.*in use")
        with expected_error, open_cedar_pool(f"PYSCHEDD_PORT={port}"):
            pass

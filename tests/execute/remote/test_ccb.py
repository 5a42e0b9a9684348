"""Jobs on a real startd that can be reached only through CCB, with transfer queues and condor_tail."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.real_pool import RELEASE_DIRECTORY, CondorMachine, build_token_knobs, wait_until
from pyschedd.execute.remote.claims import ClaimStore
from pyschedd.network.addresses import Address

STARTED, DISCONNECTED, RECONNECTED = "001", "022", "023"
# The machine listens on 127.0.0.1, so nothing answers at the address that it advertises.
UNREACHABLE_KNOBS = ["TCP_FORWARDING_HOST=127.0.0.2", "PRIVATE_NETWORK_INTERFACE=127.0.0.1"]
# Each daemon registers with the brokers itself, and publishes a new CCB id within seconds.
OWN_PORT_KNOBS = ["USE_SHARED_PORT=false", "SEC_USE_FAMILY_SESSION=false", "STARTER_UPDATE_INTERVAL=1"]


def get_collector_address(machine):
    return machine.collector_knob.partition("=")[2]


@contextmanager
def run_collector(machine):
    port = get_collector_address(machine).partition(":")[2]
    command = [f"{RELEASE_DIRECTORY}/sbin/condor_collector", "-f", "-p", port]
    with subprocess.Popen(command, env=machine.environ) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture
def site(real_pool, request):
    """A central manager, two brokers, and a machine behind them and the shared port. All require tokens.

    The parameter lists more knobs for the machine. Each test has its own site, because a job that a failed
    test leaves behind an unreachable startd keeps its slot until its lease expires.
    """
    with ExitStack() as stack:
        name = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="htcondor-", ignore_cleanup_errors=True)
        )
        knobs = [
            *build_token_knobs(name),
            "USE_SHARED_PORT=false",
            "DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR",
            "CCB_RECONNECT_FILE=$(LOCAL_DIR)/ids.ccb_reconnect",
            "CCB_POLLING_INTERVAL=1",  # A broker flushes its reconnect file at this interval.
        ]
        manager, *brokers = (CondorMachine(Path(name, role), knobs) for role in ("manager", "one", "two"))
        manager.issue_token(name)
        stack.enter_context(manager.run_master())
        broker_stack = stack.enter_context(ExitStack())
        for broker in brokers:
            broker_stack.enter_context(run_collector(broker))
        machine_knobs = [
            *build_token_knobs(name),
            *UNREACHABLE_KNOBS,
            "DAEMON_LIST=MASTER STARTD",
            "PRIVATE_NETWORK_NAME=cluster",
            "SHARED_PORT_PORT=0",
            "CCB_RECONNECT_TIME=1",
            "STARTER_INITIAL_UPDATE_INTERVAL=1",
            "CCB_ADDRESS=" + " ".join(get_collector_address(broker) for broker in brokers),
            *getattr(request, "param", ()),
        ]
        machine = CondorMachine(Path(name, "machine"), machine_knobs, get_collector_address(manager))
        for collector in (manager, *brokers):
            wait_until(partial(collector.run_tool, "condor_status", "-collector", "-af", "Name"))
        stack.enter_context(machine.run_master())
        wait_until(lambda: "%20" in manager.run_tool("condor_status", "-af", "MyAddress"))
        yield SimpleNamespace(
            manager=manager, machine=machine, brokers=brokers, broker_stack=broker_stack, token_knob=knobs[0]
        )


def get_reconnect_path(broker):
    return broker.directory / "ids.ccb_reconnect"


def build_wait_command(name):
    return f"until [ -e {os.getcwd()}/{name} ]; do sleep 0.1; done"


def test_a_job_is_tailed_and_survives_restarts_of_the_daemon_and_the_brokers(site, join_pool):
    address = Address(site.manager.run_tool("condor_status", "-af", "MyAddress").split()[0])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.host, address.port))
    access_point = join_pool(site.manager, site.token_knob)
    Path("in").write_bytes(data := os.urandom(300_000))
    access_point.submit_script(
        f"cp in copy; cat .job.ad >ad; echo problem >&2; seq 30000; {build_wait_command('go')}; echo done",
        *("transfer_input_files = in", "transfer_output_files = copy, ad", "error = err"),
    )
    access_point.wait_until(lambda: access_point.run_shell("condor_tail -maxbytes 6 1.0") == "30000\n")
    numbers = "".join(f"{number + 1}\n" for number in range(30000))
    assert access_point.run_shell("condor_tail -maxbytes 100000 1.0") == numbers[-100000:]
    assert access_point.run_shell("condor_tail -stderr 1.0") == "problem\n"
    access_point.run_shell("condor_tail -no-stdout -maxbytes 1000000 1.0 copy | cmp - in")
    assert "transfer_output_files" in access_point.run_shell("! condor_tail -no-stdout 1.0 in 2>&1")

    # The CCB id must survive: behind the shared port, a startd takes minutes to advertise a new one.
    wait_until(get_reconnect_path(site.brokers[1]).read_text)
    site.broker_stack.close()
    assert "through CCB: broker 127.0.0.1:" in access_point.run_shell("! condor_tail 1.0 2>&1")
    access_point.kill_daemon()
    access_point.start()
    access_point.wait_until(lambda: DISCONNECTED in access_point.read_event_codes())
    site.broker_stack.enter_context(run_collector(site.brokers[1]))
    access_point.wait_until(lambda: RECONNECTED in access_point.read_event_codes())
    script = (
        "condor_tail -f -maxbytes 6 1.0 >followed & until [ -s followed ]; do sleep 0.1; done; >go; wait $!"
    )
    access_point.run_shell(script)
    assert Path("followed").read_text() == "30000\ndone\n"
    assert access_point.wait_for_history("ExitCode NumJobStarts") == ["0 1"]
    assert Path("copy").read_bytes() == data
    assert "\nClaimId" not in Path("ad").read_text()


@pytest.mark.parametrize("site", [OWN_PORT_KNOBS], indirect=True)
def test_a_job_is_reconnected_after_a_broker_assigns_new_ccb_ids(site, join_pool):
    access_point = join_pool(site.manager, site.token_knob)
    access_point.submit_script(f"echo started; {build_wait_command('go')}")
    access_point.wait_until(lambda: access_point.run_shell("condor_tail 1.0") == "started\n")
    # The refresh of an address recognizes a claim by this form of its name.
    ((claim, _),) = ClaimStore(str(next(Path(access_point.directory.path).glob("**/claims")))).load_claims()
    public_id = f"{claim.capability.name}#..."
    wait_until(lambda: public_id in site.manager.run_tool("condor_status", "-af", "PublicClaimId").split())
    access_point.kill_daemon()
    site.broker_stack.close()
    get_reconnect_path(site.brokers[1]).write_text("")  # as after a crash before the flush
    site.broker_stack.enter_context(run_collector(site.brokers[1]))
    access_point.start()
    access_point.wait_until(lambda: RECONNECTED in access_point.read_event_codes())
    assert "has changed to" in access_point.read_log()
    assert access_point.run_shell("condor_tail 1.0") == "started\n"
    Path("go").touch()
    assert access_point.wait_for_history("ExitCode NumJobStarts") == ["0 1"]


def test_outputs_wait_in_the_transfer_queue(site, join_pool):
    access_point = join_pool(site.manager, site.token_knob, "MAX_CONCURRENT_DOWNLOADS=1")
    # The starter of job 0 blocks in the middle of its transfer, until the FIFO gets a writer.
    script = (
        f"if [ $1 = 0 ]; then mkfifo made.0; ln -s $PWD/made.0 {os.getcwd()}/fifo; "
        f"else {build_wait_command('go')}; echo $1 >made.$1; fi"
    )
    commands = [
        "arguments = $(Process)",
        "transfer_output_files = made.$(Process)",
        "job_max_vacate_time = 0",
    ]
    access_point.submit_script(script, *commands, count=3)
    access_point.wait_until(lambda: access_point.run_shell("condor_q 1.0 -af TransferringOutput") == "true\n")
    Path("go").touch()
    access_point.wait_until(lambda: access_point.run_shell("condor_q -nobatch").count(" q> ") == 2)
    assert "MAX_CONCURRENT_DOWNLOADS" in access_point.run_shell(f"{sys.executable} -m pyschedd why 1.1")
    assert "waits in the transfer queue" in access_point.run_shell("! condor_tail 1.1 2>&1")
    query = ("-schedd", "-af", "TransferQueueNumDownloading", "TransferQueueNumWaitingToDownload")
    wait_until(lambda: site.manager.run_tool("condor_status", *query) == "1 2\n")
    access_point.run_shell("condor_rm 1.2")
    access_point.wait_until(lambda: access_point.run_shell("condor_history -af ProcId") == "2\n")
    wait_until(lambda: site.manager.run_tool("condor_status", "-af", "DynamicSlot").count("true") == 2)
    Path("fifo").write_text("")
    access_point.run_shell("condor_wait -wait 60 log")
    access_point.wait_until(lambda: access_point.run_shell("condor_q -af ProcId") == "")
    attributes = "TransferQueued 'TransferOutQueued <= TransferOutStarted' ExitCode"
    assert access_point.run_shell(f"condor_history 1.1 -af {attributes}") == "undefined true 0\n"
    assert Path("made.1").read_text() == "1\n"
    assert not Path("made.2").exists()
    assert DISCONNECTED not in access_point.read_event_codes()
    log = Path("log").read_text()
    assert log.count("Entered queue to transfer output files") == 2
    assert log.count("Started transferring output files\n\tSeconds spent in queue: ") == 1


def test_a_machine_in_the_same_private_network_needs_no_broker(site, join_pool):
    site.broker_stack.close()
    access_point = join_pool(site.manager, site.token_knob, "PRIVATE_NETWORK_NAME=cluster")
    access_point.submit_script("echo direct")
    assert access_point.wait_for_history("ExitCode") == ["0"]

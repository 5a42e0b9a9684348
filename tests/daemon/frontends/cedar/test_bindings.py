"""HTCondor's own Python bindings, with nothing set but CONDOR_CONFIG."""

import subprocess
import sys

import pytest

pytest.importorskip("classad2")


@pytest.fixture(scope="module")
def cedar_pool(open_cedar_pool):
    with open_cedar_pool("ZOO=lion $(NUM_CPUS)", "COLLECTOR_HOST=localhost:0") as pool:
        pool.submit_idle_jobs(3)
        yield pool


def test_the_collector_answers_queries_and_locates_daemons(cedar_pool):
    cedar_pool.run_bindings_script("""
from htcondor2 import AdType, DaemonType
collector = htcondor.Collector()
(slot,) = collector.query(AdType.Startd, "Cpus == 2", ["Name", "Cpus"])
assert set(slot) == {"Name", "Cpus", "MyType"}, slot
assert collector.query(AdType.Startd, "Cpus == 3") == collector.query(AdType.Grid) == []
assert [ad["IdleJobs"] for ad in collector.query(AdType.Submitter)] == [3]
kinds = {ad["MyType"] for ad in collector.query()}
assert kinds >= {"Machine", "Scheduler", "Submitter", "DaemonMaster", "Collector", "Negotiator"}, kinds
schedd = collector.locate(DaemonType.Schedd)
assert collector.locate(DaemonType.Schedd, schedd["Name"])["MyAddress"] == schedd["MyAddress"]
for kind in ("Schedd", "Master", "Negotiator", "Collector"):
    [ad] = collector.locateAll(DaemonType[kind])
    assert ad["MyAddress"].startswith(schedd["MyAddress"].removesuffix(">"))
for level in ("READ", "WRITE", "ADMINISTRATOR") * 2:
    assert htcondor.ping(schedd, level)["AuthorizationSucceeded"]
htcondor.Schedd().reschedule()
""")


def test_configuration_and_priorities(cedar_pool):
    with open(cedar_pool.directory.config_path, "a") as config:
        config.write("LATER = yes\n")
    cedar_pool.run_bindings_script("""
import os, time
assert htcondor.param["FILESYSTEM_DOMAIN"] == htcondor.param["FULL_HOSTNAME"]
assert os.path.exists(htcondor.param["BIN"] + "/condor_q")
schedd = htcondor.Collector().locate(htcondor.DaemonType.Schedd)
remote = htcondor.RemoteParam(schedd)
assert remote["ZOO"] == "lion 2" and "LATER" not in remote.keys()
master = htcondor.Collector().locate(htcondor.DaemonType.Master)
htcondor.send_command(master, htcondor.DaemonCommand.Reconfig, None)
assert htcondor.RemoteParam(schedd)["LATER"] == "yes"

negotiator = htcondor.Negotiator()
negotiator.setFactor("ada@example.org", 10.0)
negotiator.setCeiling("ada@example.org", 4)
def ada():
    return [(ad["PriorityFactor"], ad["Ceiling"]) for ad in negotiator.getPriorities() if "ada" in ad["Name"]]
while ada() != [(10.0, 4)]:
    time.sleep(0.01)
assert not negotiator.getResourceUsage("ada@example.org")
""")


def test_the_bindings_authenticate_with_a_token(cedar_pool):
    cedar_pool.install_token(cedar_pool.run_command("pyschedd", "token", "create").stdout)
    output = cedar_pool.run_bindings_script("""
htcondor.param["SEC_CLIENT_AUTHENTICATION_METHODS"] = "IDTOKENS"
print(htcondor.ping(htcondor.Collector().locate(htcondor.DaemonType.Schedd), "WRITE")["AuthMethods"])
""")
    assert output.strip() in ("TOKEN", "IDTOKENS")


@pytest.mark.parametrize("encryption", ["OPTIONAL", "REQUIRED"])
def test_a_restart_is_transparent_to_a_long_lived_client(open_cedar_pool, tmp_path, encryption):
    script = """
import sys, htcondor2 as htcondor
collector = htcondor.Collector()
for _ in sys.stdin:
    print(len(collector.query(htcondor.AdType.Schedd)), flush=True)
"""

    def query_schedd_count():
        print(file=client.stdin, flush=True)
        return client.stdout.readline()

    knob, path = f"SEC_DEFAULT_ENCRYPTION={encryption}", str(tmp_path / "pool")
    with open_cedar_pool(knob, path=path) as first_pool:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        client = subprocess.Popen([sys.executable, "-c", script], env=first_pool.environ, **pipes)
        counts = [query_schedd_count(), query_schedd_count()]
    with client, open_cedar_pool(knob, path=path) as restarted_pool:
        assert restarted_pool.address.port == first_pool.address.port
        assert [*counts, query_schedd_count(), query_schedd_count()] == ["1\n"] * 4


def test_only_condor_submit_finds_the_schedd_by_its_file(cedar_pool):
    cedar_pool.run_bindings_script("""
import os
assert not os.path.exists(htcondor.param["SCHEDD_ADDRESS_FILE"])
htcondor.set_subsystem("SUBMIT", htcondor.SubsystemType.Submit)
htcondor.reload_config()
assert os.path.exists(htcondor.param["SCHEDD_ADDRESS_FILE"])
os.environ["_CONDOR_SCHEDD_ADDRESS_FILE"] = "/nowhere"  # as condor_submit_dag does
htcondor.reload_config()
assert len(htcondor.Schedd().query()) == 3
""")


def test_users_and_a_history_without_a_limit(cedar_pool):
    cedar_pool.run_bindings_script("""
schedd = htcondor.Schedd()
assert [(ad["MyType"], ad["NumIdle"]) for ad in schedd.queryUserAds()] == [("Owner", 3)]
assert schedd.queryUserAds("NumHeld > 0") == schedd.queryProjectAds() == []
cluster = schedd.submit(htcondor.Submit({"executable": "/bin/true", "hold": "true"}), 2).cluster()
schedd.act(htcondor.JobAction.Remove, cluster)
assert len(schedd.history(f"ClusterId == {cluster}", ["ProcId"], match=0)) == 2
""")


@pytest.mark.parametrize(("encryption", "resumes"), [("OPTIONAL", True), ("NEVER", False)])
def test_a_client_that_connects_frequently_resumes_a_session(cedar_pool, encryption, resumes):
    script = f"""
htcondor.param["SEC_CLIENT_ENCRYPTION"] = "{encryption}"
htcondor.param["TOOL_DEBUG"] = "D_SECURITY"
htcondor.enable_debug()
schedd = htcondor.Schedd()
for weight in range(3):
    job = f"{{schedd.submit(htcondor.Submit(executable='/bin/true', requirements='false')).cluster()}}.0"
    schedd.edit([job], "Weight", str(weight))
    print(schedd.query(f"ClusterId == {{job[:-2]}}", ["Weight"])[0]["Weight"], end=" ")
    print(schedd.act(htcondor.JobAction.Remove, [job])["TotalSuccess"])
"""
    result = cedar_pool.run_command(sys.executable, "-c", f"import htcondor2 as htcondor\n{script}")
    assert result.stdout.splitlines() == ["0 1", "1 1", "2 1"]
    assert ("SECMAN: using session" in result.stderr) == resumes

"""The access rules of a shared pool, tested with two real accounts."""

import os
import pty
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import pyschedd
from harness.polling import wait_until
from pyschedd import Client
from pyschedd.client.pending_events import get_pending_write_error
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.common.privileges import switch_to_user
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch

ADA, BOB = "daemon", "bin"
CONFIG = """\
include ifexist : $(CONFIG_ROOT)/private/secrets
PYSCHEDD_MANY_USERS = true
PYSCHEDD_MAX_CONNECTIONS_PER_USER = 8
PYSCHEDD_MAX_MEMORY_PER_USER = 16
PYSCHEDD_JOB_SPOOL_INTERVAL = 0.5
NUM_CPUS = 4
MEMORY = 4096
"""


def can_other_users_run_python():
    files = (sys.executable, os.__file__, pyschedd.__file__)
    with switch_to_user(ADA):
        return all(map(os.path.exists, files))


pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not can_other_users_run_python(), reason="needs root, and a Python for all"
)


class ImpersonatingClient(Client):
    def _send_request(self, request):
        with switch_to_user(self.user):  # It connects here, and the daemon uses the peer credentials.
            return super()._send_request(request)

    def clone(self):
        client = ImpersonatingClient(self.folder)
        client.user = self.user
        return client


class SharedPool:
    def __init__(self, base_directory, directory):
        self.base_directory, self.directory = base_directory, directory

    def connect_as(self, user):
        client = ImpersonatingClient(self.directory.path)
        client.user = user
        client.request("identify")
        return client

    def run_as(self, user, *command, stdout=subprocess.PIPE):
        account = pwd.getpwnam(user)
        return subprocess.run(
            command,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            cwd=self.base_directory / user,
            env={"HOME": str(self.base_directory / user), **self.directory.build_environment({})},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=60,
        )

    def submit_as(self, user, size=1, script="true", **attributes):
        ad = {
            "Cmd": "/bin/sh",
            "Arguments": f"-c '{script}'",
            "Iwd": str(self.base_directory / user),
            "JobUniverse": 5,
            "Requirements": True,
            "RequestCpus": 1,
            "RequestMemory": 64,
            "RequestDisk": 1,
        }
        with self.connect_as(user) as client:
            batch = Batch(Frame(size, ad | attributes, {}), {}, [])
            return client.submit_batches(client.new_cluster(), [batch]).cluster

    def wait_for_final_ad(self, cluster):
        with self.connect_as("root") as client:
            assert client.request("wait", jobs={"ids": [str(cluster)]}, until="JobStatus == 5", timeout=30)[
                "reached"
            ]
            return (client.query(cluster) or client.history(cluster))[0]


@pytest.fixture(scope="module")
def pool():
    with tempfile.TemporaryDirectory() as name:
        base_directory = Path(name)
        base_directory.chmod(0o755)
        for user in (ADA, BOB, "root"):
            (base_directory / user).mkdir(0o700)
            shutil.chown(base_directory / user, user)
        (base_directory / "pool/private").mkdir(0o700, parents=True)
        (base_directory / "pool/private/secrets").write_text("PASSPHRASE = hush\n")
        (base_directory / "pool/condor_config").write_text(CONFIG)
        with run_private_pool(str(base_directory / "pool")) as directory:
            yield SharedPool(base_directory, directory)


def get_refusal_code(call, *args, **kwargs):
    with pytest.raises(RefusedError) as error_info:
        call(*args, **kwargs)
    return error_info.value.code


def test_a_job_runs_as_its_submitter_and_inherits_nothing_from_the_daemon(pool):
    script = "id -un; id -G; ls /proc/self/fd; echo ${PYTEST_VERSION:-clean}"
    job = pool.wait_for_final_ad(pool.submit_as(ADA, script=script, Out="who", Owner=BOB, OsUser="root"))
    groups = map(str, os.getgrouplist(ADA, pwd.getpwnam(ADA).pw_gid))
    assert job["Owner"] == ADA
    assert (pool.base_directory / ADA / "who").read_text().split() == [
        ADA,
        *groups,
        "0",
        "1",
        "2",
        "3",
        "clean",
    ]


@contextmanager
def apply_knobs(pool, text):
    """Reconfigure the pool with `text` appended to its configuration, and afterwards without."""

    def write_configuration(configuration):
        Path(pool.directory.config_path).write_text(configuration)
        with pool.connect_as("root") as client:
            client.request("reconfig")

    original = Path(pool.directory.config_path).read_text()
    write_configuration(original + text)
    try:
        yield
    finally:
        write_configuration(original)


@pytest.mark.parametrize(
    "text",
    [f"DENY_WRITE = {BOB}@*", f"ALLOW_WRITE = {ADA}@*", "use SECURITY : recommended\nDENY_WRITE = b*@*"],
)
def test_access_lists_keep_one_user_from_submitting(pool, text):
    with apply_knobs(pool, text):
        assert pool.wait_for_final_ad(pool.submit_as(ADA))["JobStatus"] == 4
        assert get_refusal_code(pool.submit_as, BOB) == "denied"


def test_an_administrator_manages_the_daemon_but_is_no_queue_super_user(pool):
    knobs = f"ALLOW_ADMINISTRATOR = root@* {ADA}@*\nHISTORY = {pool.base_directory}/root/history"
    (pool.base_directory / "root/history").write_text('Environment = "KEY=1"\n')
    with apply_knobs(pool, knobs), pool.connect_as(ADA) as ada, pool.connect_as("root") as root:
        ada.request("reconfig")
        assert b"KEY=1" in b"".join(part["data"] for part in root.stream("fetch_log", name="HISTORY"))
        assert get_refusal_code(lambda: list(ada.stream("fetch_log", name="history"))) == "denied"
        assert get_refusal_code(ada.request, "config", names=["PASSPHRASE"]) == "denied"
        with pool.connect_as(BOB) as bob:
            assert get_refusal_code(bob.request, "reconfig") == "denied"


def test_a_private_attribute_does_not_leak_through_provenance_columns(pool):
    with apply_knobs(pool, "PYSCHEDD_PRIVATE_JOB_ATTRS = Requirements"), pool.connect_as(BOB) as bob:
        (pool.base_directory / ADA / "private.sub").write_text(
            'executable = /bin/true\nrequirements = Machine == "hush"\nqueue'
        )
        cluster = pool.run_as(ADA, "condor_submit", "-terse", "private.sub").stdout.partition(".")[0]
        output = pool.run_as(BOB, "condor_q", cluster, "-af", "Owner", "'#origins'", "'#first'").stdout
        assert output.split() == [ADA, "undefined", "undefined"]
        assert "hush" not in repr(bob.request("why", job=cluster))
        pool.run_as(ADA, "condor_rm", cluster)


def test_root_cannot_submit(pool):
    assert get_refusal_code(pool.submit_as, "root") == "denied"


@pytest.mark.parametrize("attribute", ["In", "Out", "TransferInput", "UserLog"])
def test_symlinks_are_followed_with_the_owners_privileges(pool, attribute):
    private, link = pool.base_directory / BOB / attribute, pool.base_directory / ADA / attribute
    private.write_text("mine")
    link.symlink_to(private)
    transfer = {"ShouldTransferFiles": "YES"} if attribute == "TransferInput" else {}
    job = pool.wait_for_final_ad(
        pool.submit_as(ADA, script="echo theirs", **{attribute: str(link)}, **transfer)
    )
    assert private.read_text() == "mine"
    assert attribute == "UserLog" or "Permission denied" in job["HoldReason"]


def test_only_the_owner_or_a_super_user_changes_a_job(pool):
    job = pool.submit_as(ADA, JobStatus=5)
    with pool.connect_as(ADA) as ada, pool.connect_as(BOB) as bob, pool.connect_as("root") as root:
        assert bob.remove(job) == bob.release(job) == {"denied": 1}
        assert get_refusal_code(bob.edit, job, {"Note": 1}) == "denied"
        assert get_refusal_code(ada.edit, job, {"Owner": BOB}) == "immutable"
        assert {get_refusal_code(bob.request, op) for op in ("stop", "restart", "reconfig", "config")} == {
            "denied"
        }
        assert root.remove(job) == {"done": 1}


def test_no_query_reveals_another_users_environment(pool):
    job = pool.submit_as(ADA, JobStatus=5, Environment="KEY=hush", Copy=b"Environment")
    with pool.connect_as(ADA) as ada:
        ada.edit(job, {"Environment": "KEY=hush EDITED=1"})  # `why` keeps the old value
    jobs, probe_constraint = {"ids": [str(job)]}, 'regexp("hush", eval("Environment")) =?= true'

    def probe_for_secret(client):
        return [
            "hush" in str(client.query(job)),
            "hush" in str(client.query(job, attributes=["Copy"])),
            bool(client.query(job, constraint=probe_constraint)),
            "hush" in str(client.query(job, attributes=['MY["#was0:environment"] ?: Environment'])),
            "hush" in str(list(client.stream("group", jobs=jobs, by=["Environment"]))),
            bool(client.hold(job, constraint=probe_constraint)),
            client.request("wait", jobs=jobs, until=probe_constraint, timeout=0.2)["reached"],
        ]

    with pool.connect_as(ADA) as ada, pool.connect_as(BOB) as bob:
        assert all(probe_for_secret(ada))
        assert not any(probe_for_secret(bob))
        for command in (["condor_q", "-all", "-long"], ["pyschedd", "why", f"{job}.0", "Environment"]):
            assert "hush" in pool.run_as(ADA, *command).stdout
            assert "hush" not in pool.run_as(BOB, *command).stdout
        watch = (
            f"import pyschedd; print(next(pyschedd.Client().watch({job}, attributes={['Owner', 'Copy']})))"
        )
        output = pool.run_as(BOB, sys.executable, "-c", watch).stdout
        assert ADA in output
        assert "hush" not in output
        ada.remove(job)
        assert "hush" in str(ada.history(job))
        assert "hush" not in str(bob.history(job))
        assert not bob.history(job, constraint=probe_constraint)


def test_no_query_reveals_the_secrets_of_another_users_urls(pool):
    urls = "https://ada:hush@example.org/a,https://example.org/b?signature=hush,c.txt"
    job = pool.submit_as(ADA, JobStatus=5, TransferInput=urls, Mirrors=b'{"dav://example.org/?hush", 1}')
    jobs, probe_constraint = {"ids": [str(job)]}, 'regexp("hush", TransferInput)'

    def probe_for_secret(client):
        return [
            "hush" in str(client.query(job)),
            "hush" in str(client.query(job, attributes=["Mirrors[0]"])),
            bool(client.query(job, constraint=probe_constraint)),
            "hush" in str(list(client.stream("group", jobs=jobs, by=["TransferInput"]))),
            "hush" in str(client.request("why", job=f"{job}.0", attribute="TransferInput")),
            client.request("wait", jobs=jobs, until=probe_constraint, timeout=0.2)["reached"],
        ]

    with pool.connect_as(ADA) as ada, pool.connect_as(BOB) as bob, pool.connect_as("root") as root:
        assert bob.query(job)[0]["TransferInput"] == "https://example.org/a,https://example.org/b?...,c.txt"
        ada.edit(job, {"TransferInput": f"{urls},d.txt"})  # `why` keeps the old value
        assert all(probe_for_secret(ada) + probe_for_secret(root))
        assert not any(probe_for_secret(bob))
        ada.remove(job)
        assert "hush" in str(ada.history(job))
        assert "hush" not in str(bob.history(job))
        assert not bob.history(job, constraint=probe_constraint)


@pytest.mark.parametrize(
    ("attributes", "expected_status"),
    [
        ({"Environment": "KEY=$$(hush)"}, 5),
        ({"Environment": "KEY=$$([hush])"}, 5),
        ({"Environment": "KEY=$$(Missing:hush)"}, 4),
        ({"Environment": "KEY=$$(hush)", "LiteralMacros": "$$(hush)"}, 4),
        ({"Environment": "KEY=$$(hush)", "LiteralMacros_Environment": "$$(hush)"}, 4),
    ],
)
def test_match_macros_do_not_reveal_another_users_environment(pool, attributes, expected_status):
    job = pool.submit_as(ADA, **attributes)
    assert pool.wait_for_final_ad(job)["JobStatus"] == expected_status
    for user in (ADA, BOB):
        with pool.connect_as(user) as client:
            (ad,) = client.query(job) or client.history(job)
        assert ("hush" in str(ad)) == (user == ADA)
        assert expected_status != 5 or ad["HoldReason"] == "Cannot expand $$ expression (in Environment)."


def test_copy_to_spool_reads_with_the_owners_rights(pool):
    (program := pool.base_directory / ADA / "private-program").write_text("#!/bin/sh\nexit 7\n")
    shutil.chown(program, ADA)
    program.chmod(0o700)
    assert pool.wait_for_final_ad(pool.submit_as(ADA, Cmd=str(program), CopyToSpool=True))["ExitCode"] == 7
    with pytest.raises(RefusedError, match="Permission denied"):
        pool.submit_as(BOB, Cmd=str(program), CopyToSpool=True)


@pytest.mark.parametrize("uses_plugin", [False, True])
def test_checkpoints_are_deleted_for_an_ordinary_user(pool, uses_plugin):
    store, plugin = pool.base_directory / ADA / f"checkpoints-{uses_plugin}", pool.base_directory / "cleanup"
    if uses_plugin:
        program = f"{pool.directory.path}/libexec/cleanup_locally_mounted_checkpoint"
        plugin.write_text(f'#!/bin/sh\nid -un >{store}.user\ntest -r "${{10}}" && exec {program} "$@"\n')
        plugin.chmod(0o755)
        with open(f"{pool.directory.path}/checkpoint-destination-mapfile", "w") as file:
            file.write(f"* file://{store} {plugin},-prefix,\\0,-path,{store}\n")
    attributes = {"ShouldTransferFiles": "YES", "TransferExecutable": False, "SuccessCheckpointExitCode": 85}
    script = "[ -e state ] || { touch state; exit 85; }"
    job = pool.submit_as(ADA, script=script, CheckpointDestination=f"file://{store}", **attributes)
    assert pool.wait_for_final_ad(job)["CheckpointNumber"] == 0
    wait_until(lambda: not os.listdir(store))
    if uses_plugin:
        assert store.with_suffix(".user").read_text() == f"{ADA}\n"
        assert "ADMINISTRATOR" in pool.run_as(ADA, f"{pool.directory.bin_directory}/condor_preen").stderr


def test_an_ordinary_user_is_told_of_their_own_unwritten_events(pool):
    log_path = str(pool.base_directory / ADA / "missing/job.log")
    pool.submit_as(ADA, JobStatus=5, UserLog=log_path)
    with pool.connect_as(ADA) as ada, pool.connect_as(BOB) as bob:
        assert get_pending_write_error(ada, log_path) == "No such file or directory"
        assert get_pending_write_error(bob, log_path) is None


@pytest.mark.parametrize(("user", "expected"), [(ADA, "a\x1b[2Jb"), ("root", "a?[2Jb")])
def test_condor_tail_filters_the_escape_sequences_of_other_users_jobs(pool, user, expected):
    output_path = pool.base_directory / ADA / f"tail-{user}"
    job = pool.submit_as(ADA, script='printf "a\\033[2Jb"; sleep 60', Out=str(output_path))
    wait_until(lambda: output_path.exists() and output_path.read_bytes())
    primary, secondary = pty.openpty()
    with open(primary, "rb", buffering=0) as terminal, open(secondary, "wb") as stdout:
        assert pool.run_as(user, "condor_tail", f"{job}.0", stdout=stdout).returncode == 0
        assert terminal.read(100).decode() == expected
    with pool.connect_as(ADA) as ada:
        ada.remove(job)


def test_secrets_the_store_and_scratch_directories_are_private(pool):
    job = pool.submit_as(ADA, script="sleep 60")
    with pool.connect_as(BOB) as bob, pool.connect_as("root") as root:
        bob.request("wait", jobs={"ids": [str(job)]}, until="CondorScratchDir =!= undefined", timeout=30)
        for path in (
            bob.query(job)[0]["CondorScratchDir"],
            f"{pool.directory.path}/spool",
            pool.directory.log_path,
        ):
            assert "Permission denied" in pool.run_as(BOB, "ls", path).stderr
        assert get_refusal_code(bob.request, "peek", job=f"{job}.0", name="stdout") == "denied"
        assert "hush" in str(root.request("config", names=["PASSPHRASE"]))
        assert "Not defined" in pool.run_as(BOB, "condor_config_val", "PASSPHRASE").stderr
        root.remove(job)


def test_one_user_cannot_exhaust_connections(pool):
    with ExitStack() as stack:
        with pytest.raises(PyscheddError):
            for _ in range(9):
                stack.enter_context(pool.connect_as(BOB))
        stack.enter_context(pool.connect_as(ADA))


def test_one_user_cannot_exhaust_memory(pool):
    assert get_refusal_code(pool.submit_as, ADA, size=1_000_000, JobStatus=5) == "too-big"
    job = pool.submit_as(ADA, size=1000, JobStatus=5, Text="x" * 100_000)
    with pool.connect_as(ADA) as ada:
        edit_fields = {
            "jobs": {"ids": [str(job)]},
            "set": {"Text": b"strcat(Text, ProcId)"},
            "evaluate": True,
        }
        assert get_refusal_code(ada.request, "edit", **edit_fields) == "too-big"
        assert ada.remove(job) == {"done": 1000}


BINDINGS_SCRIPT = """
import sys, htcondor2
schedd, job = htcondor2.Schedd(), sys.argv[1]
def try_call(call):
    try:
        return call()
    except htcondor2.HTCondorException:
        return None
print("hush" in str(schedd.query(f"ClusterId == {job}")), len(schedd.query('Environment == "KEY=hush"')))
try_call(lambda: schedd.edit(f"ClusterId == {job}", "Note", "1"))
try_call(lambda: schedd.act(htcondor2.JobAction.Remove, f"ClusterId == {job}"))
for extra in ({}, {"MY.Owner": '"daemon"'}):
    description = htcondor2.Submit(executable="/bin/true", hold="true", batch_name="wheel", **extra)
    try_call(lambda: schedd.submit(description))
"""


def test_the_access_rules_apply_to_the_htcondor_bindings(pool):
    pytest.importorskip("htcondor2")
    job = pool.submit_as(ADA, JobStatus=5, Environment="KEY=hush", TransferInput="https://example.org/a?hush")
    with pool.connect_as("root") as root:
        result = pool.run_as(BOB, sys.executable, "-c", BINDINGS_SCRIPT, str(job))
        assert result.stdout.split() == ["False", "0"], result.stderr
        assert root.query(job, constraint="JobStatus == 5 && Note is undefined")
        (pool.base_directory / "root").mkdir(exist_ok=True)
        assert pool.run_as("root", sys.executable, "-c", BINDINGS_SCRIPT, "0").stdout.split() == [
            "False",
            "1",
        ]
        assert {ad["Owner"] for ad in root.query(constraint='JobBatchName == "wheel"')} == {BOB}
        assert pool.run_as(ADA, sys.executable, "-c", BINDINGS_SCRIPT, str(job)).stdout.split() == [
            "True",
            "1",
        ]
        assert root.history(job)[0]["Note"] == 1


BINDINGS_FILE_SCRIPT = """
import sys, htcondor2
schedd, (link, theirs) = htcondor2.Schedd(), sys.argv[1:]
for command in ("input", "output", "transfer_input_files", "log"):
    description = {"executable": "/bin/cat", "should_transfer_files": "yes", command: link}
    print(schedd.submit(htcondor2.Submit(description)).cluster())
schedd.retrieve(f"ClusterId == {theirs}")
"""


def test_jobs_from_the_bindings_have_only_their_owners_privileges(pool):
    pytest.importorskip("htcondor2")
    (private := pool.base_directory / BOB / "private").write_text("mine")
    (link := pool.base_directory / ADA / "link").symlink_to(private)
    spooled_cluster = run_spooled_job(pool, BOB)
    result = pool.run_as(ADA, sys.executable, "-c", BINDINGS_FILE_SCRIPT, str(link), spooled_cluster)
    *held_jobs, log_job = map(pool.wait_for_final_ad, result.stdout.split())
    assert ["Permission denied" in job["HoldReason"] for job in held_jobs] == [True] * 3, result.stderr
    assert (log_job["JobStatus"], private.read_text()) == (4, "mine")
    assert not list(pool.base_directory.glob("[!p]*/spooled"))


def run_spooled_job(pool, user):
    """Run a spooled job as `user`, and return its cluster id. Its output stays in the spool."""
    job = ["executable=/usr/bin/id", "transfer_executable=false", "arguments=-un", "output=spooled"]
    cluster = pool.run_as(user, "condor_submit", "-spool", "-terse", *job, "-queue", "1").stdout.partition(
        "."
    )[0]
    with pool.connect_as("root") as root:
        assert root.wait(cluster, until="JobStatus == 4", timeout=30)
    return cluster


def test_spooled_files_are_accessible_only_to_their_owner(pool):
    cluster = run_spooled_job(pool, ADA)
    (pool.base_directory / BOB / "kept").write_text("mine")
    with pool.connect_as("root") as root, pool.connect_as(BOB) as bob:
        for client in (root, bob):
            assert get_refusal_code(client.request, "fetch", jobs={"ids": [cluster]}) == "denied"
        directory = Path(root.query(cluster)[0]["Iwd"])
    assert pool.run_as(BOB, "ls", directory).returncode
    assert pool.run_as(ADA, "condor_transfer_data", cluster).returncode == 0
    assert (pool.base_directory / ADA / "spooled").read_text() == f"{ADA}\n"
    (pool.base_directory / ADA / "spooled").unlink()
    (directory / "leak").symlink_to(pool.base_directory / BOB / "kept")
    assert "Permission denied" in pool.run_as(ADA, "condor_transfer_data", cluster).stderr
    assert not (pool.base_directory / ADA / "leak").exists()


def test_connections_of_both_protocols_count_against_one_limit(pool):
    pytest.importorskip("htcondor2")
    query = sys.executable, "-c", "import htcondor2; htcondor2.Schedd().query(limit=1)"
    with ExitStack() as stack:
        with pytest.raises(PyscheddError):
            for _ in range(9):
                stack.enter_context(pool.connect_as(BOB))
        assert "HTCondorException" in pool.run_as(BOB, *query).stderr
        assert pool.run_as(ADA, *query).returncode == 0
    assert pool.run_as(BOB, *query).returncode == 0

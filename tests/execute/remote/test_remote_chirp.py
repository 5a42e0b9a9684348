"""Chirp and credentials under a real starter."""

import os
from pathlib import Path

import pytest

from harness import chirp_jobs
from harness.proxy_files import write_proxy
from harness.real_pool import RELEASE_DIRECTORY


@pytest.fixture(scope="module")
def pool(real_pool):
    with real_pool() as pool:
        yield pool


def test_htchirp(pool, join_pool):
    access_point = join_pool(pool, "PROTECTED_JOB_ATTRS=Quota ChirpQuota")
    chirp_jobs.create_htchirp_directory()
    script = f"{RELEASE_DIRECTORY}/libexec/condor/condor_chirp set_job_attr_delayed ChirpQuota 1\n"
    files = (f"log = {os.getcwd()}/log", f"output = {os.getcwd()}/out")
    access_point.submit_script(script + chirp_jobs.HTCHIRP_SCRIPT, *chirp_jobs.HTCHIRP_COMMANDS, *files)
    values = access_point.wait_for_history("ExitCode Stage ChirpStep ChirpQuota")
    assert (Path("out").read_text(), values) == ("", ["0 first half 3 undefined"]), access_point.read_log()
    assert Path("work/large copy").stat().st_size == 5 << 20
    assert access_point.read_event_codes().count("008") == 1


def test_a_job_gets_its_proxy_and_tokens(pool, join_pool):
    access_point = join_pool(pool)
    write_proxy("proxy")
    access_point.run_shell("echo secret | condor_store_cred add-oauth -s box -i -")
    commands = ("x509userproxy = proxy", "use_oauth_services = box", "should_transfer_files = if_needed")
    access_point.submit_script("cat $X509_USER_PROXY $_CONDOR_CREDS/box.use", *commands)
    assert access_point.wait_for_history("ExitCode x509userproxysubject") == ["0 /DC=org/CN=Ada L"]
    assert Path("out").read_text() == Path("proxy").read_text() + "secret\n"

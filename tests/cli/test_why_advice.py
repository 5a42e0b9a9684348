"""The commands that `pyschedd why` suggests for another schedd's jobs."""

import json
import shlex

from pyschedd.common.advice import AdviceBuilder


def test_option_values_are_quoted():
    builder = AdviceBuilder({"name": "a b"})
    assert builder.format_command("condor_rm", "12") == "condor_rm -name 'a b' 12"
    assert builder.format_command("pyschedd why", "12") == "pyschedd why --name 'a b' 12"


def test_advice_acts_on_the_named_schedd(start_pool):
    default_pool, pool = start_pool(), start_pool()
    address = pool.client.request("identify")["address"]

    def explain_job(job_id):
        return json.loads(
            default_pool.run_shell(f"pyschedd why {job_id} --json --address {shlex.quote(address)}").stdout
        )

    pool.client.submit({"executable": "/bin/true", "hold": "true"})
    pool.client.request("drain", machine="")
    default_pool.run_shell(explain_job(1)["groups"][0]["advice"]["command"])
    reply = explain_job("1.0")
    assert reply["cause"] == "draining"
    default_pool.run_shell(reply["advice"][0]["command"])
    assert pool.client.wait(1, timeout=60)

    (pool.work_directory / "work.dag").write_text("JOB a a.sub NOOP\nSCRIPT PRE a /bin/false\n")
    pool.run_shell("condor_submit_dag work.dag")
    assert pool.client.wait(2, timeout=60)
    assert "to cluster" in default_pool.run_shell(explain_job(2)["dag"]["advice"][0]["command"]).stdout
    assert not default_pool.client.query() + default_pool.client.history()

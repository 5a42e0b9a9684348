"""Text stays text in jobs that HTCondor's bindings submit."""

from pyschedd import Client


def test_directory_names_and_hold_reasons_are_not_filled_in(open_cedar_pool, tmp_path):
    (directory := tmp_path / "$$(date)").mkdir()
    with open_cedar_pool() as site, Client(site.directory.path) as client:
        site.run_bindings_script(f"""
import os
os.chdir({str(directory)!r})
schedd = htcondor.Schedd()
commands = dict(executable="/bin/echo", arguments="$$(Cpus)", output="out", requirements="false")
schedd.submit(htcondor.Submit(commands))
schedd.act(htcondor.JobAction.Hold, "true", "see $$(time)")
schedd.edit("true", "Requirements", "true")
schedd.act(htcondor.JobAction.Release, "true")
""")
        assert client.wait(1, until="JobStatus == 5", timeout=60)
    assert (directory / "out").read_text() == "1\n"

"""A job that checkpoints has delayed updates without asking for Chirp, and no other command."""

from pathlib import Path

from pyschedd_protocol import chirp

SCRIPT = """\
#!/bin/sh
[ -e state ] || { touch state; exit 85; }
$_CONDOR_BIN/condor_chirp set_job_attr_delayed ChirpStep 2
! $_CONDOR_BIN/condor_chirp set_job_attr Step 2
"""


def test_a_job_that_checkpoints_reports_its_progress(start_pool):
    pool = start_pool()
    Path("program").write_text(SCRIPT)
    Path("program").chmod(0o755)
    job = pool.client.submit(
        "executable = program\nshould_transfer_files = yes\ncheckpoint_exit_code = 85\nqueue"
    )
    assert pool.client.wait(job, timeout=50)
    [ad] = pool.client.history(job)
    assert (ad["ExitCode"], ad["ChirpStep"], ad.get("Step")) == (0, 2, None)
    assert not Path(chirp.CONFIG_FILE).exists()

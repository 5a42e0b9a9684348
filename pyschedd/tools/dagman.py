"""condor_dagman, the job that runs a DAG."""

import os

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command
from pyschedd.dag.lifecycle import run_dagman
from pyschedd.dag.options import SHARED_DAG_OPTIONS, DagOption, DagOptions

COMMAND = Command(
    "condor_dagman -Dag DAG_FILE [OPTIONS]",
    "Run a DAG. This is the job that condor_submit_dag queues, and is not run by hand.",
    [
        DagOption("dag", "FILE", "A DAG file"),
        DagOption("loc|kfile", "FILE", "The file whose presence says that the DAG was interrupted"),
        # Options that HTCondor passes to every daemon: foreground mode, log directory and port.
        DagOption("foreground f"),
        DagOption("l", "DIRECTORY"),
        DagOption("port p", "PORT"),
        DagOption("csd|version", "VERSION"),
        DagOption("dot", unsupported_reason="a DOT line writes the graph when the DAG starts"),
        *SHARED_DAG_OPTIONS,
    ],
)


def main(argv: list[str]) -> int:
    options = DagOptions(COMMAND.parse_arguments(argv))
    options.validate_options()
    cluster = os.environ.get("CONDOR_ID", "").partition(".")[0]
    if not options.files or not cluster.isdecimal():
        raise UsageError("condor_dagman runs as a job: submit the DAG with condor_submit_dag")
    print("Executing condor dagman ... ", flush=True)
    return run_dagman(options, int(cluster), os.environ)

"""condor_submit_dag."""

import os
import sys

from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command
from pyschedd.dag.description_check import find_description_errors
from pyschedd.dag.graph import DagError
from pyschedd.dag.options import SHARED_DAG_OPTIONS, DagOption, DagOptions
from pyschedd.dag.parser import SUBMIT_SUFFIX
from pyschedd.dag.submit_file import write_submit_file
from pyschedd.tools import submit, version
from pyschedd.tools.stdio import print_hint

_REMOTE_UNSUPPORTED_REASON = "CONDOR_CONFIG chooses the pool"
COMMAND = Command(
    "condor_submit_dag [OPTIONS] DAG_FILE...",
    "Check a DAG, and queue the condor_dagman job that runs it. Several files are run as one DAG.",
    [
        DagOption("no_s|ubmit", help="Only write the .condor.sub file"),
        DagOption("t|erse", help="Print only the id of the DAGMan job"),
        DagOption("a|ppend", "LINE", "Add a line to the .condor.sub file"),
        DagOption("insert_s|ub_file", "FILE", "Add that file's lines"),
        DagOption("c|onfig", "FILE", "Configuration for this DAG alone"),
        *SHARED_DAG_OPTIONS,
        DagOption("vers|ion", help="Print the version"),
        DagOption("r|emote", unsupported_reason=_REMOTE_UNSUPPORTED_REASON),
        DagOption("schedd-a|ddress-file", unsupported_reason=_REMOTE_UNSUPPORTED_REASON),
        DagOption("schedd-d|aemon-ad-file", unsupported_reason=_REMOTE_UNSUPPORTED_REASON),
    ],
    "condor_submit_dag diamond.dag\ncondor_submit_dag -force -maxjobs 50 diamond.dag",
)
_MAX_CHECKED_DESCRIPTIONS = 500
_SEPARATOR_LINE = "-" * 71


def main(argv: list[str]) -> int:
    options = DagOptions(COMMAND.parse_arguments(argv))
    if "version" in options:
        return version.main([])
    if not options.files:
        raise UsageError("no dag file specified")
    options.validate_options()
    try:
        _check_files(options)
        dag, settings, rescue_number = write_submit_file(
            options, os.environ, lambda text: print(text, file=sys.stderr)
        )
    except (PyscheddError, OSError) as error:
        print(f"ERROR: {error}", file=sys.stderr)
        if error.__cause__:
            print_hint(str(error.__cause__))
        print()
        return 1
    # Not an error, since a script or an earlier node may still rewrite the file.
    for node, cause in find_description_errors(dag, options, settings, os.environ, _MAX_CHECKED_DESCRIPTIONS):
        print(f"WARNING: node {node.name} cannot be submitted: {cause}", file=sys.stderr)
    file = options.files[0] + SUBMIT_SUFFIX
    heading = _format_heading(options, rescue_number)
    if "no_submit" in options:
        print(f"{heading}-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"condor_submit {file}"\n{_SEPARATOR_LINE}')
        return 0
    if "terse" in options:
        return submit.main(["-terse", "-file", file])
    return _submit_dagman_job(file, heading)


def _check_files(options: DagOptions) -> None:
    for file in options.files:
        if not os.path.exists(file):
            raise DagError("Provided file path does not exist") from DagError(f"There is no {file}.")


def _format_heading(options: DagOptions, rescue_number: int) -> str:
    file = options.files[0]
    rescue = f"Running rescue DAG {rescue_number}\n" if rescue_number else ""
    return f"""
{rescue}{_SEPARATOR_LINE}
File for submitting this DAG to HTCondor           : {file}{SUBMIT_SUFFIX}
Log of DAGMan debugging messages                   : {options.debug_log}
Log of HTCondor library output                     : {file}.lib.out
Log of HTCondor library error messages             : {file}.lib.err
Log of the life of condor_dagman itself            : {file}.dagman.log

"""


def _submit_dagman_job(file: str, heading: str) -> int:
    # In a pipe, HTCondor's heading comes after what its condor_submit prints.
    before, after = (heading, "") if sys.stdout.isatty() else ("", heading)
    sys.stdout.write(before)
    if submit.main(["-file", file]):
        print("ERROR: condor_submit failed; aborting.", file=sys.stderr)
        return 1
    print(after + _SEPARATOR_LINE)
    return 0

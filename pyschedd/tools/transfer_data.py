"""condor_transfer_data"""

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, get_option_values
from pyschedd.tools import spool_client
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import build_selector

COMMAND = Command(
    "condor_transfer_data [OPTIONS] [CLUSTER | CLUSTER.PROC | USER]...",
    "Fetch the output of your jobs that were submitted with -spool or -remote.\n"
    "It goes where the submit description said. The jobs stay in the queue until condor_rm.",
    [
        Option("c|onstraint", "EXPRESSION", "Also the jobs that meet the expression"),
        Option("a|ll", help="All your jobs"),
        *SCHEDD_OPTIONS,
    ],
    "condor_transfer_data 12\ncondor_transfer_data -name login2 -constraint 'JobStatus == 4'",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    selectors = [
        build_selector([], [option.value]) for option in parsed_options if option.name == "constraint"
    ]
    if words := get_option_values(parsed_options):
        selectors.append(build_selector(words))
    if any(option.name == "all" for option in parsed_options):
        selectors = [{"mine": True}]
    if not selectors:
        raise UsageError("You did not specify any jobs")
    client = connect_to_schedd(parsed_options)
    print("Fetching data files...")
    for jobs in selectors:
        spool_client.fetch_output(client, jobs)
    return 0

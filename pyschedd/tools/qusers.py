"""condor_qusers."""

import sys
import time
from collections.abc import Sequence

from pyschedd.classad.formats import read_ads
from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import join_constraints
from pyschedd.tools.output.appended_columns import append_columns
from pyschedd.tools.output.output_options import APPEND_OPTION, OUTPUT_OPTIONS, select_printer
from pyschedd.tools.output.print_format import PrintFormat
from pyschedd.tools.queue_views.local_ads import make_selector_predicate, project_ads
from pyschedd.tools.stdio import print_hint

_ACTIONS = ("add", "enable", "disable", "remove", "edit")
_NOT_FOUND_STATUS = 2
_DEFAULT_COLUMNS = (
    "User AS USER",
    "OsUser AS OS_USER",
    '(Enabled == 1 ? "yes" : "no") AS ENABLED',
    '"default" AS MAX_RUN',
    "NumIdle AS JOBS:Idle PRINTF %9d",
    "NumRunning AS Running PRINTF %7d",
    "NumHeld AS '   Held' PRINTF %7d",
    "TotalRemovedJobs + NumRemoved AS Removed PRINTF %7d",
    "TotalCompletedJobs + NumCompleted AS Completed PRINTF %9d",
)

COMMAND = Command(
    "condor_qusers [NAME]... [OPTIONS]",
    "List the schedd's users, or decide who may submit.",
    [
        Option("u|ser", "NAME", "That user; may be repeated"),
        Option("c|onstraint", "EXPRESSION", "The users whose records meet it"),
        Option("add", help="Create enabled records"),
        Option("en|able", help="Let the users submit"),
        Option("dis|able", help="Refuse the users' submissions; their queued jobs still run"),
        Option("rea|son", "TEXT", "With -disable: what the users are told"),
        Option("rem|ove rm del|ete", help="Delete the records; a user who has jobs is disabled instead"),
        Option("ed|it", help="Store the arguments of the form ATTRIBUTE=EXPRESSION in the records"),
        *SCHEDD_OPTIONS,
        *OUTPUT_OPTIONS,
        APPEND_OPTION,
        Option("w|ide"),
        Option("v|ersion", help="Print the version"),
        Option("proj|ects", unsupported_reason="there are no project records"),
        *(
            Option(name, unsupported_reason="condor_userprio shows each user's usage")
            for name in ("usa|ge", "dai|ly")
        ),
        *(
            Option(name, unsupported_reason="condor_userprio -setceiling limits a user's running jobs")
            for name in ("sus|pend", "unsus|pend", "res|et")
        ),
    ],
    "condor_qusers -disable ada -reason 'the disk is full'\ncondor_qusers ada -edit 'Department=\"Math\"'",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    values = {option.name: "".join(option.values) for option in parsed_options}
    if "version" in values:
        return version.main([])
    words = [option.value for option in parsed_options if option.name in ("", "user")]
    names, assignments = [word for word in words if "=" not in word], [word for word in words if "=" in word]
    constraint = join_constraints(get_option_values(parsed_options, "constraint"))
    action, *other_actions = [name for name in values if name in _ACTIONS] or [""]
    if other_actions:
        raise UsageError(f"-{action} cannot be combined with -{other_actions[0]}")
    if bool(assignments) != (action == "edit"):
        raise UsageError("-edit and arguments of the form ATTRIBUTE=EXPRESSION need each other")
    if "reason" in values and action not in ("disable", "remove"):
        raise UsageError("-reason needs -disable or -remove")
    if not action:
        return _list_users(parsed_options, names, constraint)
    if bool(names) == bool(constraint) or (action == "add" and constraint):
        raise UsageError(f"-{action} needs the names of users{' or else a constraint' * (action != 'add')}")
    attributes = {
        name: cell for text in assignments for name, cell in read_ads(text, "long", text)[0].items()
    }
    try:
        result = connect_to_schedd(parsed_options).request(
            "change_users",
            action=action,
            names=names,
            constraint=constraint,
            set=attributes,
            reason=values.get("reason"),
        )
    except RefusedError as error:
        if error.code != "not-found":
            print(f"{action} failed: {error}")
            return 1
        print(f"{action} failed: ")
        print_hint(str(error))
        return _NOT_FOUND_STATUS
    print(f"{action} {'succeeded' if result['count'] else 'did nothing'}: ")
    return 0


def _list_users(parsed_options: Sequence[ParsedOption], names: list[str], constraint: str | None) -> int:
    output, now = select_printer(parsed_options), time.time()
    if not output:
        output = PrintFormat({})
        for line in _DEFAULT_COLUMNS:
            output.parse_line(line)
    append_columns(output, parsed_options)
    constraint = join_constraints([constraint or "true", *getattr(output, "where", [])])
    requested_names = set(map(str.lower, names))
    ads = [
        ad
        for ad in connect_to_schedd(parsed_options).request("list_users")["ads"]
        if not names or requested_names & {ad["Owner"].lower(), ad["User"].lower()}
    ]
    ads = list(filter(make_selector_predicate({"constraint": constraint}, now), ads))
    sys.stdout.writelines(output.render([project_ads(ads, output.projection, now)]))
    return 0

"""condor_userprio."""

import sys
import time
from collections.abc import Sequence

from pyschedd.classad.cells import quote
from pyschedd.client import Client
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_pool
from pyschedd.tools.job_selection import join_constraints
from pyschedd.tools.output.output_options import OUTPUT_OPTIONS, select_printer
from pyschedd.tools.status_views import userprio_table
from pyschedd.tools.status_views.ads import fetch_ads, get_number

_SECONDS_PER_DAY = 24 * 60 * 60
# option -> the daemon's name for the change, and HTCondor's confirmation message
_CHANGES = {
    "setprio": ("priority", "The priority of {} was set to {:f}"),
    "setfactor": ("factor", "The priority factor of {} was set to {:f}"),
    "setceiling": ("ceiling", "The ceiling of {} was set to {:d}"),
    "setfloor": ("floor", "The floor of {} was set to {:d}"),
    "setaccum": ("usage", "The Accumulated Usage of {} was set to {:f}"),
    "setbegin": ("begin", "The Begin Usage Time of {} was set to {:d}"),
    "setlast": ("last", "The Last Usage Time of {} was set to {:d}"),
    "resetusage": ("reset", "The accumulated usage of {} was reset"),
    "resetall": ("reset-all", "The accumulated usage was reset for all users"),
    "delete": ("delete", "The accountant record named {} was deleted"),
}
_GROUP_OPTIONS = "q|uotas surplus so|rtkey groupid order grouporder grouprollup"
_LEASE_OPTIONS = "duration cancelceilinglease cancelfloorlease cancelfactorlease"

COMMAND = Command(
    "condor_userprio [OPTIONS] [USER]...",
    "Show or change fair share. Cores are shared in inverse proportion to the effective priority,\n"
    "which is recent use (the real priority) times the priority factor. Changes name USER@DOMAIN.",
    [
        Option("all", help="Show every column"),
        Option("mo|st"),
        Option("prio|rity", help="Show the priorities"),
        Option("u|sage", help="Show the usage"),
        Option("allusers", help="Include users who have run nothing for a day"),
        Option("activefrom", "MONTH DAY YEAR", "Include users who have run something since that day"),
        Option("c|onstraint", "EXPRESSION", "Only users whose accounting ad meets it"),
        Option(
            "setfactor",
            "USER FACTOR",
            "Set the priority factor, 1 or more; twice the factor is half the share",
        ),
        Option("setprio", "USER PRIORITY", "Set the real priority"),
        Option("setceiling", "USER CORES", "Give the user no more than this; -1 lifts the limit"),
        Option("setfloor", "USER CORES", "Serve the user first, up to this"),
        Option("setaccum", "USER SECONDS", "Set the total usage"),
        Option("setbegin", "USER TIME"),
        Option("setlast", "USER TIME"),
        Option("resetusage", "USER", "Set the total usage to 0"),
        Option("resetall", help="Do that for every user"),
        Option("del|ete", "USER", "Delete the user's priority, factor and usage"),
        *OUTPUT_OPTIONS,
        *SCHEDD_OPTIONS,
        Option("pool p", "HOST"),
        Option("mod|ular"),
        # With one daemon and no group hierarchy, these options have no effect.
        Option("fl|at hi|erarchical leg|acy col|lector neg|otiator"),
        *(Option(name, unsupported_reason="there are no group quotas") for name in _GROUP_OPTIONS.split()),
        *(
            Option(name, unsupported_reason="a change lasts until the next one")
            for name in _LEASE_OPTIONS.split()
        ),
        Option("getres|list", unsupported_reason="use condor_status -claimed USER"),
        Option("in|putfile", unsupported_reason="only the running pool can be shown"),
    ],
    "condor_userprio -all\ncondor_userprio -setfactor ada@example.org 500",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    changes = [_parse_change(option) for option in parsed_options if option.name in _CHANGES]
    client = connect_to_pool(parsed_options)
    for fields, confirmation in changes:
        client.request("set_user", **fields)
        print(confirmation)
    if not changes:
        _print_priorities(client, parsed_options)
    return 0


def _parse_change(option: ParsedOption) -> tuple[dict[str, object], str]:
    change, confirmation = _CHANGES[option.name]
    name, text = [*option.values, "", ""][:2]
    if option.values and "@" not in name:
        raise UsageError(f"-{option.name} needs the full name of the submitter, such as {name}@DOMAIN")
    value: float | None = None
    if "{:d}" in confirmation:
        value = ParsedOption(option.name, [text]).parse_integer()
    elif "{:f}" in confirmation:
        try:
            value = float(text)
        except ValueError:
            raise UsageError(f"-{option.name} needs a number, not '{text}'") from None
    return {"name": name, "change": change, "value": value}, confirmation.format(name, value)


def _print_priorities(client: Client, parsed_options: Sequence[ParsedOption]) -> None:
    options_by_name = {option.name: option for option in parsed_options}
    constraints = get_option_values(parsed_options, "constraint")
    names = get_option_values(parsed_options)
    name_terms = [
        f"({'Name' if '@' in name else 'splitUserName(Name)[0]'} =?= {quote(name)})" for name in names
    ]
    constraint = join_constraints([*constraints, " || ".join(name_terms)] if name_terms else constraints)
    if output := select_printer(parsed_options):
        texts = "".join(output.render([fetch_ads(client, "accounting", constraint, **output.projection)]))
        # -modular has the empty line before each ad, and not after it.
        is_modular = "modular" in options_by_name and texts.endswith("\n\n")
        sys.stdout.write("\n" + texts[:-1] if is_modular else texts)
        return
    ads = list(fetch_ads(client, "accounting", constraint).iter_ads())
    now = max((get_number(ad, "LastUpdate") for ad in ads), default=time.time())
    since = (
        _parse_active_from(options_by_name["activefrom"])
        if "activefrom" in options_by_name
        else now - _SECONDS_PER_DAY
    )
    since = 0 if names or "allusers" in options_by_name else since
    users = [ad for ad in ads if not ad.get("IsAccountingGroup") and get_number(ad, "LastUsageTime") >= since]
    column_names = {
        column for name in options_by_name for column in userprio_table.COLUMNS_BY_OPTION.get(name, ())
    }
    sys.stdout.write(
        userprio_table.format_priority_table(
            users, column_names or userprio_table.COLUMNS_BY_OPTION["most"], now, since
        )
    )


def _parse_active_from(option: ParsedOption) -> float:
    date = " ".join(option.values)
    try:
        return time.mktime(time.strptime(date, "%m %d %y" if len(option.values[2]) < 3 else "%m %d %Y"))
    except ValueError:
        raise UsageError(f"-activefrom needs MONTH DAY YEAR, and '{date}' is no date") from None

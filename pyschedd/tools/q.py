"""condor_q: list the jobs in the queue."""

import os
import pwd
import sys
import time
from collections.abc import Iterable

from pyschedd.classad.values import ExpressionError
from pyschedd.client import Client
from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.tools import version
from pyschedd.tools.analysis import run_analysis
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd, get_schedd_locator
from pyschedd.tools.job_selection import raise_if_invalid_expression
from pyschedd.tools.output.output_options import APPEND_OPTION, OUTPUT_OPTIONS
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views.local_ads import LocalAdSource, read_ad_file
from pyschedd.tools.queue_views.query_options import QueryOptions, build_submitter_constraint
from pyschedd.tools.queue_views.renderer import render_view
from pyschedd.tools.queue_views.sources import DaemonSource, JobSource

COMMAND = Command(
    "condor_q [CLUSTER | CLUSTER.PROC | USER]... [OPTIONS]",
    "List jobs in the queue: your own, unless you name others or are a queue super user.",
    [
        Option("c|onstraint", "EXPRESSION", "Only jobs that meet it; may be repeated"),
        Option("al|lusers al|l-users", help="Everybody's jobs"),
        Option("s|ubmitter", "NAME", "The jobs of that user or accounting group"),
        Option("lim|it", "N", "At most that many jobs"),
        Option("ba|tch pro|gress", help="A line for each batch, DAG or cluster (the default)"),
        Option("nob|atch", help="A line for each job"),
        Option("r|un", help="Running jobs, and where they run"),
        Option("idl|e", help="Idle jobs, and their resource requests"),
        Option("ho|ld held", help="Held jobs, and why; -hold:CODE[/SUBCODE] for one cause"),
        Option("hold-c|odes holdc|odes", help="The first job and the count of each hold code"),
        Option("io", help="Jobs that are transferring files"),
        Option("da|g", help="With -nobatch, each node under its DAGMan"),
        Option("au|tocluster", help="A line for each set of jobs with the same requirements"),
        Option("fact|ory", help="A line for each cluster that is materialized late"),
        Option("jobse|t", help="A line for each job set"),
        Option("tot|als", help="Only the totals"),
        Option("cp|utime", help="Show CPU time instead of run time"),
        Option("cur|rentrun", help="Show the time of the current or last run (the default)"),
        Option("cum|ulative-time", help="Show the time of all runs"),
        Option("w|ide", help="Do not truncate lines to the terminal; -wide:N truncates at N columns"),
        *OUTPUT_OPTIONS,
        APPEND_OPTION,
        Option("an|alyze an|alyse", help="Explain why jobs are not running"),
        Option("be|tter-analyze be|tter-analyse", help="Explain it clause by clause"),
        Option("rev|erse-analyze", help="Analyze slots against jobs"),
        Option("ma|chine", "NAME", "Analyze against that machine or slot"),
        Option("mc|onstraint slotc|onstraint", "EXPRESSION", "Analyze against the slots that meet it"),
        Option("nouserp|rios"),
        Option("verb|ose"),
        Option("j|obads", "FILE", "Read the jobs from a file, as -long, -json or -xml writes it"),
        Option("u|serlog", "FILE", "Reconstruct the jobs from an event log"),
        Option("g|lobal", help="List the queue of every schedd in the pool"),
        Option("sched|d-constraint", "EXPRESSION"),
        *SCHEDD_OPTIONS,
        Option("p|ool", "HOST"),
        Option("a|ddress", "ADDRESS"),
        Option("v|ersion", help="Print the version"),
        Option("st|ream-results"),
        Option("e|xpert"),
        Option("d|irect", "schedd"),
        Option("gr|oup-by", unsupported_reason="use -af with sort and uniq -c"),
        Option("go|odput", unsupported_reason="use -af RemoteWallClockTime CommittedTime"),
        Option("gri|d", unsupported_reason="there is no grid universe"),
        Option("unmat|chable", unsupported_reason="-better-analyze says which jobs match no slot"),
        Option("sl|otads", unsupported_reason="analysis uses the pool's own slots"),
        Option("userp|rios", unsupported_reason="analysis uses the pool's own priorities"),
        *[
            Option(name, unsupported_reason="it serves to test HTCondor's own condor_q")
            for name in ("dry|-run", "capture|-raw-results", "prof|ile")
        ],
    ],
    examples="condor_q -nobatch 12\ncondor_q -hold\ncondor_q -constraint 'RequestCpus > 4' -af:jh Owner",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    try:
        return _list_queue(parsed_options)
    except RefusedError, ExpressionError:
        raise_if_invalid_expression(parsed_options)
        raise


def _list_queue(parsed_options: list[ParsedOption]) -> int:
    if any(option.name == "version" for option in parsed_options):
        return version.main([])
    query_options = QueryOptions(parsed_options, os.environ)
    if query_options.view == "analyze":
        if query_options.file:
            raise UsageError(f"-{query_options.file.name} is not supported with -analyze")
        return run_analysis(connect_to_schedd(parsed_options), query_options.selector, parsed_options)
    if query_options.file:
        sources: Iterable[JobSource] = [_make_file_source(query_options, query_options.file)]
    elif query_options.is_global or (
        "submitter" in query_options.options and "address" not in query_options.options
    ):
        return _list_every_queue(query_options)
    else:
        sources = [_make_daemon_source(connect_to_schedd(parsed_options), query_options)]
    sys.stdout.writelines(_render_sources(query_options, sources))
    return 0


def _list_every_queue(query_options: QueryOptions) -> int:
    """List each schedd's queue.

    Skip those with no matching jobs, and continue after those that are unreachable.
    """
    option = query_options.options.get("schedd-constraint")
    sources, status = [], 0
    for name, client in _find_schedds(query_options, option.value if option else None).items():
        try:
            if _has_jobs_to_show(client, query_options):
                sources.append(_make_daemon_source(client, query_options))
        except (NoDaemonError, RefusedError) as error:
            if isinstance(error, RefusedError) and error.code != "denied":
                raise
            print(f"\n-- Failed to fetch ads from: {name}\n{error}", file=sys.stderr)
            status = 1
    is_document = (
        query_options.output
        and not isinstance(query_options.output, Table)
        and query_options.output.format_name != "long"
    )
    if sources or (is_document and query_options.is_global):
        sys.stdout.writelines(_render_sources(query_options, sources))
    elif not status:
        if not query_options.is_global:
            raise PyscheddError("Collector has no record of schedd/submitter")
        print("All queues are empty")
    return status


def _find_schedds(query_options: QueryOptions, constraint: str | None) -> dict[str, Client]:
    schedds = get_schedd_locator(query_options.parsed_options).list_schedds(constraint)
    if "name" in query_options.options or "address" in query_options.options:
        name = (client := connect_to_schedd(query_options.parsed_options)).request("identify")["name"]
        return {name: client} if name in schedds else {}
    return schedds


def _render_sources(query_options: QueryOptions, sources: Iterable[JobSource]) -> Iterable[str]:
    if query_options.view or query_options.print_format or not query_options.output:
        return (text for source in sources for text in render_view(query_options, source))
    if isinstance(query_options.output, Table):
        query_options.output.is_streaming = "stream-results" in query_options.options
        query_options.output.strips_lines = query_options.is_wide
    projection = query_options.output.projection
    return query_options.output.render(
        frame for source in sources for frame in source.read_frames(projection)
    )


def _make_file_source(query_options: QueryOptions, file: ParsedOption) -> JobSource:
    now = time.time()
    return LocalAdSource(
        read_ad_file(file, now),
        f"{file.name.title()}: {file.value}",
        now,
        query_options.selector,
        query_options.limit,
    )


def _make_daemon_source(client: Client, query_options: QueryOptions) -> JobSource:
    source = DaemonSource(client, query_options.selector, query_options.limit)
    if query_options.selector.get("mine") and (query_options.view or query_options.print_format):
        get_remote_user = getattr(client, "get_unprivileged_user", None)  # of a schedd on another host
        source.my_name = (
            get_remote_user() if get_remote_user else _get_unprivileged_user(client.folder, query_options)
        )
    if "submitter" in query_options.options:
        name = query_options.options["submitter"].value
        source.submitter = (
            name if "@" in name else f"{name}@{query_options.get_settings().get_text('UID_DOMAIN')}"
        )
    return source


def _get_unprivileged_user(directory: str, query_options: QueryOptions) -> str:
    """Return the caller's name, or "" for a queue super user, which the pool's owner is."""
    try:
        if os.geteuid() in (0, os.stat(directory).st_uid):
            return ""
        name = pwd.getpwuid(os.geteuid()).pw_name
    except OSError, KeyError:
        return ""  # With no pool or no account, the request itself fails and says why.
    super_users = [
        user.partition("@")[0] for user in query_options.get_settings().get_list("QUEUE_SUPER_USERS")
    ]
    return "" if name in super_users else name


def _has_jobs_to_show(client: Client, query_options: QueryOptions) -> bool:
    """Return whether the schedd has jobs to list.

    HTCondor's collector retains a submitter whose jobs have all left, so the history counts too.
    """
    submitter = query_options.options.get("submitter")
    jobs = {"constraint": build_submitter_constraint(submitter.value)} if submitter else {}
    operations = ("query", "history") if submitter else ("query",)
    replies = (client.stream(op, jobs=jobs, values=["ProcId"], limit=1) for op in operations)
    return any(part["size"] for reply in replies for part in reply)

"""condor_history: list the jobs that have left the queue, or the attempts of any jobs."""

import sys
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile
from typing import Any

from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.tools import epoch_directory
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import (
    build_id_constraint,
    build_selector_from_options,
    parse_job_id,
    raise_if_invalid_expression,
)
from pyschedd.tools.output.appended_columns import append_columns
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.output_options import APPEND_OPTION, OUTPUT_OPTIONS, select_printer
from pyschedd.tools.output.renderers import STYLES, build_date_column, build_owner_column
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views.header_footer import get_terminal_width, parse_wide_option
from pyschedd.tools.queue_views.local_ads import make_selector_predicate, project_ads, read_ad_file
from pyschedd_protocol.ad_frame import Frame

_PIPE_LINE_WIDTH = 1024
_TRANSFER_TYPES = {"i": "INPUT", "o": "OUTPUT", "c": "CHECKPOINT"}

COMMAND = Command(
    "condor_history [CLUSTER | CLUSTER.PROC | USER]... [OPTIONS]",
    "List jobs that have left the queue, newest first.",
    [
        Option("c|onstraint", "EXPRESSION", "Only jobs that meet it; may be repeated"),
        Option("lim|it m|atch", "N", "At most that many jobs; -match is the same"),
        Option("scan|limit", "N", "Look at no more than that many jobs"),
        Option("sinc|e", "JOB|EXPRESSION", "Stop at that job, or at the first that meets the expression"),
        Option("com|pletedsince", "TIME", "Stop at the first job that completed at or before that Unix time"),
        Option("forw|ards nob|ackwards", help="Oldest first"),
        Option("b|ackwards", help="Newest first (the default)"),
        Option("ep|ochs", help="List each attempt to run a job, whether or not the job is still queued"),
        Option(
            "tr|ansfer-history", help="List file transfers; :i, :o or :c selects input, output or checkpoints"
        ),
        Option("ty|pe", "TYPE,..."),
        Option("w|ide", help="Do not truncate lines to the terminal; -wide:N truncates at N columns"),
        *OUTPUT_OPTIONS,
        APPEND_OPTION,
        Option(
            "fi|le", "FILE", "Read the jobs from a history file of HTCondor's, or from the output of -long"
        ),
        Option("u|serlog", "FILE", "Reconstruct the jobs from an event log, and list them by id"),
        *SCHEDD_OPTIONS,
        Option("p|ool", "HOST"),
        Option("lo|cal"),
        Option("sch|edd"),
        Option("stream|-results"),
        Option("sea|rch", unsupported_reason="history is not kept in files; -file reads one of HTCondor's"),
        Option("ex|tract", unsupported_reason="send the output of -long to a file"),
        Option(
            "dir|ectory", help="With -epochs, read the files in JOB_EPOCH_HISTORY_DIR; -epochs:d deletes them"
        ),
        *[
            Option(name, unsupported_reason="only the history of jobs is kept")
            for name in ("sta|rtd", "dae|mon")
        ],
    ],
    examples="condor_history -limit 10\ncondor_history 12 -af:jh ExitCode RemoteWallClockTime\n"
    "condor_history -epochs 12.3 -af RemoteHost EpochOutcome LastRemoteWallClockTime",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    try:
        return _list_history(parsed_options)
    except RefusedError, ExpressionError:
        raise_if_invalid_expression(parsed_options)
        raise


def _list_history(parsed_options: list[ParsedOption]) -> int:
    options = {option.name: option for option in parsed_options}
    record_types = _parse_record_types(options)
    output = select_printer(parsed_options)
    if not output and "transfer-history" in options:
        raise UsageError("-transfer-history has no default table: add -long, -json, -xml or -af")
    output = output or _build_default_table()
    if isinstance(output, Table):
        output.is_streaming = True
        if options.keys().isdisjoint(["autoformat", "format", "aaf"]):
            output.line_width = _get_line_width(options.get("wide"))
    else:
        _apply_history_format(output)
    if "aaf" in options:
        append_columns(output, parsed_options)
    fields = {
        "jobs": build_selector_from_options(parsed_options, getattr(output, "where", ())),
        **_build_range_fields(parsed_options, options),
        "types": record_types,
    }
    if _deletes_files(options):
        _check_deletion_options(options, output)
    frames: Iterable[Frame]
    now = time.time()
    if file := options.get("file") or options.get("userlog"):
        ads = read_ad_file(file, now)[:: -1 if file.name == "file" and not fields["forwards"] else 1]
        frames = [_select_ads(ads, fields, output.projection, now)]
    elif "directory" in options:
        ads_by_path = epoch_directory.read_job_files(
            None if "owners" in fields["jobs"] else fields["jobs"].get("ids")
        )
        ads = sorted(chain(*ads_by_path.values()), key=_get_write_date)
        frames = [_select_ads(ads[:: 1 if fields["forwards"] else -1], fields, output.projection, now)]
    else:
        frames = _prefetch_first_frame(
            map(
                Frame.from_message,
                connect_to_schedd(parsed_options).stream("history", **fields, **output.projection),
            )
        )
    sys.stdout.writelines(output.render(frames))
    if _deletes_files(options):
        sys.stdout.flush()
        epoch_directory.delete_job_files(ads_by_path, make_selector_predicate(fields["jobs"], now))
    return 0


def _parse_record_types(options: dict[str, ParsedOption]) -> list[str] | None:
    """Return the types of epoch records that `options` select, or None if they select jobs."""
    epochs, transfers = options.get("epochs"), options.get("transfer-history")
    if not (epochs or transfers):
        if name := next(filter(options.__contains__, ("type", "directory")), None):
            raise UsageError(f"-{name} needs -epochs")
        return None
    if "userlog" in options:
        raise UsageError("-userlog lists jobs; condor_userlog lists the attempts in an event log")
    record_types = options["type"].value.upper().replace(",", " ").split() if "type" in options else []
    for letter in (transfers.modifiers or _TRANSFER_TYPES) if transfers else ():
        if letter.lower() not in _TRANSFER_TYPES:
            raise UsageError(f"Unknown -transfer-history extra attribute '{letter}'")
        record_types.append(_TRANSFER_TYPES[letter.lower()])
    return record_types or ["EPOCH"]


def _deletes_files(options: dict[str, ParsedOption]) -> bool:
    return "epochs" in options and "d" in options["epochs"].modifiers.lower()


def _check_deletion_options(options: dict[str, ParsedOption], output: Table | AdPrinter) -> None:
    """Refuse options with which -epochs:d would delete records that it has not printed."""
    if "directory" not in options:
        raise UsageError("-epochs:d needs -directory: only files in JOB_EPOCH_HISTORY_DIR can be deleted")
    for name in ("scanlimit", "limit", "since", "completedsince", "file", "type", "transfer-history"):
        if name in options:
            if isinstance(output, Table):  # As in HTCondor, the heading precedes the error.
                sys.stdout.writelines(output.render([]))
            names = "-limit or -match" if name == "limit" else f"-{name}"
            raise PyscheddError(f"-epoch:d (delete) cannot be used with {names}.")


def _get_write_date(ad: dict[str, Any]) -> int:
    return date if isinstance(date := ad.get("EpochWriteDate"), int) else 0


def _prefetch_first_frame(frames: Iterable[Frame]) -> Iterable[Frame]:
    """Read the first frame now, so that a refusal is raised before any heading is printed."""
    iterator = iter(frames)
    return chain(list(islice(iterator, 1)), iterator)


def _build_range_fields(
    parsed_options: Sequence[ParsedOption], options: dict[str, ParsedOption]
) -> dict[str, Any]:
    """Build the request fields for the direction, the limits and the stop condition."""
    directions = [option.name for option in parsed_options if option.name in ("forwards", "backwards")]
    if "forwards" in directions and "since" in options:
        raise UsageError("Argument -forwards cannot be combined with -since.")
    fields: dict[str, Any] = {"forwards": directions[-1:] == ["forwards"]}
    for name, field in (("limit", "limit"), ("scanlimit", "scan_limit")):
        # To HTCondor, 0 and -1 mean no limit.
        if name in options and 0 < options[name].parse_integer() < 1 << 63:
            fields[field] = options[name].parse_integer()
    for option in parsed_options:
        if option.name == "since":
            fields["since"] = _build_stop_constraint(option.value)
        elif option.name == "completedsince":
            fields["since"] = f"CompletionDate <= {option.value}"
    return fields


def _build_stop_constraint(word: str) -> str:
    return build_id_constraint(*job) if (job := parse_job_id(word)) else word


def _select_ads(
    ads: list[dict[str, Any]], fields: dict[str, Any], projection: dict[str, Any], now: float
) -> Frame:
    """Search `ads`, in their order, as the daemon would for the request `fields`."""
    if (record_types := fields["types"]) and "ALL" not in record_types:
        if "TRANSFER" in record_types:
            record_types += _TRANSFER_TYPES.values()
        constraint = f'stringListIMember(EpochAdType ?: "EPOCH", "{",".join(record_types)}")'
        ads = list(filter(make_selector_predicate({"constraint": constraint}, now), ads))
    ads = ads[: fields.get("scan_limit")]
    is_too_old = make_selector_predicate({"constraint": fields.get("since", "false")}, now)
    selected_ads = filter(
        make_selector_predicate(fields["jobs"], now), takewhile(lambda ad: not is_too_old(ad), ads)
    )
    return project_ads(list(selected_ads)[: fields.get("limit")], projection, now)


def _build_default_table() -> Table:
    run_time = "RemoteWallClockTime ?: (RemoteUserCpu ?: 0)"
    return Table(
        [
            STYLES["JOB_ID"].build_column(" ID", width=-12, auto_width=True),
            build_owner_column(),
            build_date_column("  SUBMITTED", "QDate"),
            STYLES["RUNTIME"].build_column("  RUN_TIME", run_time, 12, truncates=True),
            STYLES["JOB_STATUS"].build_column("ST", width=-2),
            build_date_column("  COMPLETED", "CompletionDate", missing=""),
            STYLES["JOB_DESCRIPTION"].build_column("CMD"),
        ]
    )


def _get_line_width(wide: ParsedOption | None) -> int:
    if wide:
        return parse_wide_option(wide) or 0
    screen_width = get_terminal_width()
    return screen_width - 1 if screen_width else _PIPE_LINE_WIDTH


def _apply_history_format(output: AdPrinter) -> None:
    """Adjust `output`: condor_history prints full ads slightly differently from condor_q."""
    output.prints_empty_ads = True
    output.prints_empty_list = output.format_name in ("json", "xml")
    if output.format_name != "long":
        output.original_case = {}
    if output.format_name == "xml":
        output.opening, output.end, output.closing = (
            text + "\n" for text in (output.opening, output.end, output.closing)
        )

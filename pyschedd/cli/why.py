"""pyschedd why: explains the state of a job, a set of jobs or a DAG, or the origin of an attribute."""

__lazy_modules__ = ["pyschedd.cli"]  # Only a DAG needs `why_dag`.

import json
import time
from argparse import SUPPRESS, Namespace
from collections.abc import Iterator
from typing import Any

from pyschedd.cli import why_dag
from pyschedd.cli.arguments import SubcommandParser
from pyschedd.cli.job_set import (
    JobSet,
    add_job_set_options,
    add_schedd_options,
    connect_to_named_schedd,
    get_schedd_options,
    parse_job_set,
)
from pyschedd.client import Client
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.tools.job_selection import parse_job_id

type Data = dict[str, Any]

_INDENT = "    "
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_SOURCE_NAMES = {"stdin": "standard input", "python": "a Python program", "dag": "the DAG"}
_ORIGIN_DESCRIPTIONS = {
    "default": "built-in default",
    "joined": "joined from several parts at submission",
    "forgotten": "from before the oldest change that is remembered",
}


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = SubcommandParser(
        "why [JOB | CLUSTER | BATCH | USER]... [OPTIONS]\n       pyschedd why JOB ATTRIBUTE [--json]",
        "Explain why a job or DAG is in its state and what would help, or where an attribute came from.\n"
        "Several jobs, by default the whole queue, are grouped by cause.",
        "pyschedd why 12.0\npyschedd why 12\npyschedd why --batch sweep\npyschedd why 12.0 Requirements",
    )
    parser.add_argument("words", nargs="*", help=SUPPRESS)
    add_job_set_options(parser)
    parser.add_argument(
        "--like", metavar="JOB", help="Print only the ids in the group of JOB, or in the group with that id"
    )
    parser.add_flag("--json", "Print the answer as JSON")
    add_schedd_options(parser)
    return parser.parse_arguments(argv)


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv)
    words, attribute = arguments.words, None
    if len(words) == 2 and parse_job_id(words[0]) and not parse_job_id(words[1]):
        if arguments.batch or arguments.constraint or arguments.like:
            raise UsageError(
                "an attribute goes with one job or cluster, as in: pyschedd why 12.0 Requirements"
            )
        words, attribute = words[:1], words[1]
    schedd_options = get_schedd_options(arguments)
    try:
        job_set, client = parse_job_set(words, arguments), connect_to_named_schedd(arguments)
        if arguments.like:
            reply: Data = {"ids": _list_similar_jobs(client, job_set, arguments.like)}
        elif job_set.single_id:
            reply = _diagnose_job(client, job_set.single_id, attribute, schedd_options)
        else:
            reply = client.request(
                "why",
                jobs=job_set.build_selector(),
                history=job_set.includes_history,
                schedd_options=schedd_options,
            )
            if job_set.includes_history and not reply["states"]:
                raise PyscheddError("no job in the queue or the history matches")
    except PyscheddError as error:
        if not arguments.json:
            raise
        reply = {"error": str(error)}
    if arguments.json:
        print(json.dumps(reply, indent=2))
    else:
        print("\n".join(reply["ids"]) if arguments.like else _format_reply(reply))
    return int("error" in reply)


def explain(client: Client, job_id: object, attribute: str | None = None) -> str:
    """Return the text that `pyschedd why` prints.

    Raises RefusedError, with the code "not-found", for an unknown job.
    """
    return _format_reply(_diagnose_job(client, str(job_id), attribute, {}))


def _diagnose_job(client: Client, job_id: str, attribute: str | None, schedd_options: dict[str, str]) -> Data:
    reply = client.request("why", job=job_id, attribute=attribute, schedd_options=schedd_options)
    if reply.get("is_dag"):
        reply["dag"] = why_dag.diagnose_dag(client, int(job_id.partition(".")[0]), schedd_options)
    return reply


def _list_similar_jobs(client: Client, job_set: JobSet, like: str) -> list[str]:
    """Return the ids in the group of `job_set` that has the id `like`, or that contains the job `like`."""
    reply = client.request("why", jobs=job_set.build_selector(), history=job_set.includes_history, ids=True)
    for group in reply["groups"]:
        if like == group["id"] or like in group["ids"]:
            return list(group["ids"])
    raise PyscheddError(f"{like} is neither a group of these jobs nor a job in one")


def _format_reply(reply: Data) -> str:
    if "states" in reply:
        counts = reply["states"]
        heading = f"{_format_counts(counts)}." if counts else "The queue is empty."
        paragraphs = [[heading], *_format_groups(reply)]
    else:
        details = _format_attribute_history(reply) if "attribute" in reply else _format_job_explanation(reply)
        paragraphs = [*_format_cluster_summary(reply), *details]
    return "\n\n".join("\n".join(map(_escape_unprintable, lines)) for lines in paragraphs if lines)


def _format_counts(counts: dict[str, int]) -> str:
    size, states = sum(counts.values()), ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return f"{size:,} job{'s' * (size != 1)}: {states}"


def _format_cluster_summary(reply: Data) -> Iterator[list[str]]:
    counts = reply["cluster"] or {}
    if sum(counts.values()) < 2:
        return
    yield [f"Cluster {reply['job'].partition('.')[0]} has {_format_counts(counts)}."]
    if "groups" in reply:
        yield from _format_groups(reply)
    job_label = f"first {reply['state']} job" if "state" in reply and len(counts) > 1 else "first job"
    yield [f"The rest is about its {job_label}, {reply['job']}."]


def _format_groups(reply: Data) -> Iterator[list[str]]:
    for group in reply["groups"]:
        example = f"such as {group['example']}" if group["count"] > 1 else f"job {group['example']}"
        heading = f"{group['count']:,} {group['state']}, {example}"
        yield [
            f"{heading}: {group['reason']}" if group["reason"] else heading,
            *_format_advice([group["advice"]] if group["advice"] else []),
        ]
    if (omitted := reply["omitted"])["groups"]:
        yield [f"Not shown: {omitted['jobs']:,} more jobs, with {omitted['groups']:,} other causes."]


def _format_advice(advice: list[Data]) -> list[str]:
    width = max((len(entry["command"]) for entry in advice if len(entry["command"]) <= 50), default=0)
    return [f"{_INDENT}{entry['command']:{width}}  # {entry['purpose']}" for entry in advice]


def _format_job_explanation(reply: Data) -> Iterator[list[str]]:
    now = reply["time"]
    yield [reply["summary"], f"{reply['event']} {_format_relative_time(reply['since'], now)}."]
    for finding in reply["findings"]:
        lines = finding["text"].split("\n")
        if finding["expression"]:
            lines += _format_with_origin(finding["expression"], finding["origin"], now)
        elif finding["origin"]:
            lines.append(_INDENT + _format_origin(finding["origin"], now))
        if finding["values"]:
            lines.append("where")
        for value in finding["values"]:
            text = f"the {value['of']}'s {value['name']} is {value['value']}"
            missing_text = f"neither the job nor the slot has {value['name']}"
            lines += _format_with_origin(
                missing_text if value["of"] == "neither" else text, value["origin"], now
            )
        yield lines
    advice = reply["advice"]
    if dag := reply.get("dag"):
        yield from why_dag.format_dag(dag)
        # DAGMan's own output files are empty: it writes to its debug log.
        is_blocked = reply["state"] in ("held", "idle", "suspended")
        advice = [*(advice if is_blocked else []), *dag["advice"]]
    if advice:
        yield ["What you can do:", *_format_advice(advice)]


def _format_attribute_history(reply: Data) -> Iterator[list[str]]:
    name, now, origin = reply["attribute"], reply["time"], reply["origin"]
    if reply["clauses"]:
        yield from _format_requirements_history(reply)
        return
    if reply["value"] is None:
        yield [f"Job {reply['job']} no longer has {name}.", _INDENT + _format_change("deleted", origin, now)]
    else:
        value = f", which is now {reply['evaluated']}" if reply["evaluated"] else ""
        yield [f"{name} = {reply['value']}{value}", _INDENT + _format_version_origins(reply, now)]
    for index, previous in enumerate(reply["replaced"]):
        first_heading = "It was" if reply["value"] is None else "It replaced"
        yield [
            "and before that it was" if index else first_heading,
            _INDENT + previous["value"],
            _INDENT * 2 + _format_version_origins(previous, now),
        ]


def _format_requirements_history(reply: Data) -> Iterator[list[str]]:
    def format_clauses(clauses: list[Data]) -> list[str]:
        return [
            line
            for entry in clauses
            for line in _format_with_origin(entry["clause"], entry["origin"], reply["time"])
        ]

    clauses = reply["clauses"]
    yield [
        f"Job {reply['job']} requires {'all of these' if clauses[1:] else 'this'}:",
        *format_clauses(clauses),
    ]
    current_clauses = {entry["clause"] for entry in clauses}
    previous_clauses = [entry for previous in reply["replaced"] for entry in previous["clauses"]]
    if removed_clauses := {
        entry["clause"]: entry for entry in previous_clauses if entry["clause"] not in current_clauses
    }:
        change = _format_change("changed", reply["origin"], reply["time"])
        yield [
            f"Requirements was last {change}. It no longer has:",
            *format_clauses(list(removed_clauses.values())),
        ]


def _format_with_origin(text: str, origin: Data | None, now: int) -> list[str]:
    return [_INDENT + text, *([_INDENT * 2 + _format_origin(origin, now)] if origin else [])]


def _format_version_origins(version: Data, now: int) -> str:
    term = version["last_term"]
    return _format_origin(version["origin"], now) + (
        f", with its last term {_format_origin(term, now)}" if term else ""
    )


def _format_origin(origin: Data, now: int) -> str:
    kind, name = origin["kind"], origin.get("name", "")
    if kind == "edit":
        return _format_change("edited", origin, now)
    if kind == "daemon":
        return f"set by the daemon {name}".rstrip()
    if "source" in origin:
        return _format_change(f"copied from {origin['source']}", origin, now)
    if kind == "default" and name:
        return f"built-in default of {name}" if name.isupper() else f"added by condor_submit (see {name})"
    return _ORIGIN_DESCRIPTIONS.get(kind) or f"from {_format_location(origin)}"


def _format_change(verb: str, origin: Data, now: int) -> str:
    if origin["kind"] == "edit":
        return f"{verb} by {origin['name']} {_format_relative_time(origin['time'], now)}"
    return f"{verb} by {'the daemon' if origin['kind'] == 'daemon' else _format_location(origin)}"


def _format_location(origin: Data) -> str:
    location = origin.get("place") or _SOURCE_NAMES.get(origin["kind"], f"the {origin['kind']}")
    location = "the environment" if location == "<Environment>" else location
    return f"{location} ({origin['name']})" if "name" in origin else location


def _format_relative_time(timestamp: int, now: int) -> str:
    clock = time.strftime(
        "%H:%M:%S" if now - timestamp < 12 * 3600 else "%Y-%m-%d %H:%M", time.localtime(timestamp)
    )
    for unit, seconds in _UNITS:
        if now - timestamp >= 2 * seconds:
            return f"{(now - timestamp) // seconds} {unit}s ago, at {clock}"
    return f"just now, at {clock}"


def _escape_unprintable(line: str) -> str:
    """Escape unprintable characters in `line`, so that another user's text cannot inject terminal control
    sequences.
    """
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

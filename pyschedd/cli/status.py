"""`pyschedd status`: the daemon, its jobs, and resource usage by user."""

import json
from collections.abc import Sequence
from typing import Any

from pyschedd.client import Client
from pyschedd.common import constants
from pyschedd.tools.output.table import format_duration
from pyschedd.tools.status_views.ads import fetch_ads, get_number

# label -> values of JobStatus
_STATUSES = {
    "idle": (constants.IDLE,),
    "running": (constants.RUNNING, constants.TRANSFERRING_OUTPUT),
    "held": (constants.HELD,),
    "suspended": (constants.SUSPENDED,),
    "completed": (constants.COMPLETED,),
    "removed": (constants.REMOVED,),
}
_ALWAYS_SHOWN = ("idle", "running", "held")
_BYTES_PER_UNIT = {"Memory": 1 << 20, "Disk": 1 << 10}


def print_summary(client: Client, as_json: bool) -> None:
    summary = collect_summary(client)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print(format_summary(summary))


def collect_summary(client: Client) -> dict[str, Any]:
    """Query the daemon for the summary. Memory is in MiB and disk in KiB, as in slot ads."""
    daemon = client.request("identify")
    jobs = client.stream("group", by=["User ?: Owner"])
    counts = {values[0]: status_counts for groups in jobs for values, status_counts, _, _ in groups}
    resource_lists = fetch_ads(client, "slot", values=["MachineResources"]).get_column("MachineResources")
    resource_text = " ".join(
        ["Cpus Memory Disk", *filter(None, map(str, set(resource_lists) - {None}))]
    ).replace(",", " ")
    names = [name for name in dict.fromkeys(resource_text.split()) if name != "Swap"]
    slots = list(fetch_ads(client, "slot", values=["RemoteUser", *names]).iter_ads())

    def sum_resources(user: object) -> dict[str, float]:
        user_slots = by_user.get(user, [])
        return {name: sum(get_number(slot, name) for slot in user_slots) for name in names}

    by_user: dict[object, list[dict[str, Any]]] = {}
    for slot in slots:
        by_user.setdefault(slot.get("RemoteUser"), []).append(slot)
    users = sorted(filter(None, {*counts, *by_user}), key=str)
    totals, free = (
        {name: sum(get_number(slot, name) for slot in slots) for name in names},
        sum_resources(None),
    )
    return {
        "daemon": {"folder": client.folder, "uptime": int(daemon["time"] - daemon["started"])}
        | {name: daemon[name] for name in ("name", "address", "version", "pid", "started")},
        "jobs": _label_status_counts(jobs.result["query"]),
        "resources": {
            name: {"total": total, "used": total - free[name], "free": free[name]}
            for name, total in totals.items()
            if total
        },
        "users": {
            user: {"jobs": _label_status_counts(counts.get(user, [0] * 8)), "using": sum_resources(user)}
            for user in users
        },
    }


def _label_status_counts(counts: Sequence[int]) -> dict[str, int]:
    return {label: sum(counts[status] for status in statuses) for label, statuses in _STATUSES.items()}


def format_summary(summary: dict[str, Any]) -> str:
    daemon, jobs, resources = summary["daemon"], summary["jobs"], summary["resources"]
    labels = [label for label in jobs if jobs[label] or label in _ALWAYS_SHOWN]
    uptime = format_duration(daemon["uptime"]).strip()
    parts = [
        f"pyschedd {daemon['version']} is running in {daemon['folder']}\n"
        f"{daemon['name']}, process {daemon['pid']}, up {uptime}",
        f"{sum(jobs.values()):,} jobs: {', '.join(f'{jobs[label]:,} {label}' for label in labels)}",
    ]
    if resources:
        rows = [
            [name, *(_format_amount(name, amount) for amount in resources[name].values())]
            for name in resources
        ]
        parts.append(_format_table([["RESOURCE", "TOTAL", "IN USE", "FREE"], *rows]))
    if summary["users"]:
        rows = [
            [
                user,
                *(f"{user_summary['jobs'][label]:,}" for label in labels),
                *(_format_amount(name, user_summary["using"][name]) for name in resources),
            ]
            for user, user_summary in summary["users"].items()
        ]
        parts.append(_format_table([["USER", *map(str.upper, [*labels, *resources])], *rows]))
    return "\n\n".join(parts)


def _format_amount(resource: str, amount: float) -> str:
    if resource not in _BYTES_PER_UNIT or not amount:
        return f"{amount:,g}"
    size = amount * _BYTES_PER_UNIT[resource]
    power = max(1, sum(size >= 1024**power for power in range(1, 5)))
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB"


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )

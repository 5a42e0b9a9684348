"""condor_who: the jobs that run on this machine, and the state of the pool's daemons."""

import os
import time
from collections import Counter
from typing import Any

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.formats import write_ads
from pyschedd.client import Client
from pyschedd.common.errors import NoDaemonError, RefusedError, UsageError
from pyschedd.common.master_control import read_master_status, send_master_command
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.common.shell_session import PID_REQUEST_NAME
from pyschedd.network.served_daemons import format_daemon_address, list_served_daemons
from pyschedd.settings import literals
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.tools import status
from pyschedd.tools.connection import connect_to_schedd
from pyschedd.tools.output.table import format_duration

_POLL_INTERVAL_SECONDS = 0.05
_MAX_PID_BYTES = 20
_SLOT_OPTIONS = ("long", "af", "format", "constraint", "limit")  # These have condor_status's meaning.
_RUNNING_JOBS = "(JobStatus == 2 || JobStatus == 6 || JobStatus == 7) && RemoteHost isnt undefined"

COMMAND = Command(
    "condor_who [OPTIONS]",
    "Show the jobs that are running on this machine, or the state of its daemons.",
    [
        Option("dae|mons", help="List the daemons, with their state, process id and address"),
        Option("quick|daemons", help="Print the ad that says whether the daemons are ready"),
        Option("wait|-for-ready", "EXPRESSION", "With :SECONDS, print that ad once EXPRESSION is true of it"),
        Option("addr|ess", "ADDRESS", "Show the jobs of the daemon at that address"),
        Option("l|ong", help="Print the ads of the slots that have jobs"),
        Option("af autoformat", "ATTRIBUTE...", "Print those attributes of each such slot"),
        Option("f|ormat", "FORMAT ATTRIBUTE", "Print the attribute of each such slot with a printf format"),
        Option("const|raint", "EXPRESSION", "Show only the slots of which EXPRESSION is true"),
        Option("lim|it", "N", "Show at most N slots"),
        Option("w|ide"),
        Option("v|erbose"),
        *(
            Option(name, unsupported_reason="CONDOR_CONFIG selects the pool")
            for name in ("all|pids", "log|dir", "pid")
        ),
        *(
            Option(name, unsupported_reason="use condor_status and condor_q")
            for name in ("j|obs", "startd", "snap|shot", "stat|istics", "ospool")
        ),
    ],
    examples="condor_who -wait:10 IsReady",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    options = {option.name: option for option in parsed_options}
    if "" in options:
        raise UsageError(f"unrecognized argument {options[''].value}")
    if options.keys() & {"daemons", "quickdaemons", "wait-for-ready"}:
        if "address" in options:
            raise UsageError("-address applies only to jobs; CONDOR_CONFIG selects the pool of the daemons")
        _print_daemons(options)
    elif options.keys() & set(_SLOT_OPTIONS):
        words = [word for option in parsed_options for word in _format_status_option(option)]
        return status.main(["-constraint", "JobId isnt undefined", *words])
    else:
        _print_jobs(connect_to_schedd(parsed_options))
    return 0


def _format_status_option(option: ParsedOption) -> list[str]:
    if option.name not in (*_SLOT_OPTIONS, "address"):
        return []
    return [f"-{option.name}:{option.modifiers}".removesuffix(":"), *option.values]


def _print_daemons(options: dict[str, ParsedOption]) -> None:
    settings = load(os.environ)
    if wait_option := options.get("wait-for-ready"):
        timeout = ParsedOption("wait", [wait_option.modifiers or "0"]).parse_integer()
        ad = _wait_for_ready_ad(settings, wait_option.value, timeout)
    else:
        ad = _build_ready_ad(settings)
    if not ad:
        pid, exit_status = read_master_status(settings.get_text("LOCAL_DIR"))
        if exit_status is not None:
            print(f"\nMaster pid={pid} Exited with code={exit_status}")
    elif "daemons" in options:
        print(f"\n{'Daemon':12} {'Alive':5} {'PID':8} Addr\n{'------':12} {'-----':5} {'---':8} ----")
        for name in list_served_daemons(settings):
            is_alive = "yes" if ad[name] == "Alive" else "no"
            print(f"{name.title():12} {is_alive:5} {ad[f'{name}_PID']:<8} {ad.get(f'{name}_Addr', '')}")
    else:
        print(write_ads([dict(sorted(ad.items()))]).strip())


def _wait_for_ready_ad(settings: Settings, expression: str, timeout: int) -> dict[str, Any]:
    """Return the readiness ad once `expression` is true of it, or after `timeout` seconds."""
    if literals.evaluate_text(expression, time.time(), None) is None:
        raise UsageError(f"-wait needs a ClassAd expression, not '{expression}'")
    deadline = time.monotonic() + timeout
    while True:
        ad = _build_ready_ad(settings)
        is_satisfied = literals.evaluate_text(expression, time.time(), to_lowercase_keys(ad)) is True
        if (ad and is_satisfied) or time.monotonic() >= deadline:
            return ad
        time.sleep(_POLL_INTERVAL_SECONDS)


def _build_ready_ad(settings: Settings) -> dict[str, Any]:
    """Return the readiness ad of HTCondor's master. It is empty if neither a master nor a daemon runs."""
    directory = settings.get_text("LOCAL_DIR")
    try:
        identity = Client().request("identify")
    except NoDaemonError:
        identity = {}
    master_pid = read_master_status(directory)[0] if send_master_command(directory, "ping") else 0
    if not identity and not master_pid:
        return {}
    daemons = list_served_daemons(settings)
    ad: dict[str, Any] = {"IsReady": bool(identity)}
    for name in daemons:
        ad |= {name: "Alive" if identity else "Hold", f"{name}_PID": identity.get("pid", 0)}
        if identity:
            ad[f"{name}_Addr"] = format_daemon_address(identity["address"], name)
    if identity and "STARTD" in daemons:
        ad["STARTD_State"] = "Ready"
    if master_pid:
        ad |= {"MASTER": "Alive", "MASTER_PID": master_pid}
    counts = Counter(ad[name] for name in daemons)
    return ad | {"NumDaemons": len(daemons), "NumAlive": counts["Alive"], "NumHold": counts["Hold"]}


def _fetch_pid(client: Client, job_id: str) -> str:
    """Return the process id of the job, or "?" if it is another user's or has no local process."""
    try:
        pid = client.request("peek", job=job_id, name=PID_REQUEST_NAME, limit=_MAX_PID_BYTES)["data"]
    except RefusedError:
        return "?"
    return pid.decode() if pid.isdigit() else "?"


def _print_jobs(client: Client) -> None:
    identity = client.request("identify")
    attributes = ["User", "RemoteHost", "JobCurrentStartDate", "Cmd"]
    rows = [("OWNER", "CLIENT", "SLOT", "JOB", "RUNTIME", "PID", "PROGRAM")]
    for job in client.query(constraint=_RUNNING_JOBS, attributes=attributes):
        # An owner can hide any of these attributes, or give it another type.
        user, host, program = (str(job.get(name, "")) for name in ("User", "RemoteHost", "Cmd"))
        start_time = job.get("JobCurrentStartDate")
        runtime = format_duration(identity["time"] - start_time if isinstance(start_time, int) else 0)
        slot, job_id = host.partition("@")[0].removeprefix("slot"), f"{job['ClusterId']}.{job['ProcId']}"
        pid = _fetch_pid(client, job_id)
        rows.append((user, identity["name"].rpartition("@")[2], slot, job_id, runtime.strip(), pid, program))
    if len(rows) > 1:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print("", *(" ".join(map(str.ljust, row, widths)).rstrip() for row in rows), sep="\n")

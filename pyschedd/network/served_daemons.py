"""HTCondor's daemons, as the one daemon presents them to clients."""

from pyschedd.settings.settings import Settings


def list_served_daemons(settings: Settings) -> list[str]:
    """Return the names of HTCondor's daemons whose work the one daemon does under `settings`."""
    is_access_point = settings.get_text("PYSCHEDD_EXECUTOR").strip().lower() == "pool"
    listed_daemons = {name.upper() for name in settings.get_list("DAEMON_LIST")}
    return [
        "MASTER",
        "SCHEDD",
        *(() if is_access_point else ("COLLECTOR", "NEGOTIATOR", "STARTD")),
        *sorted(listed_daemons & {"CREDD", "SHARED_PORT"}),
    ]


def format_daemon_address(address: str, daemon: str) -> str:
    """Return the schedd's `address` with a parameter that names `daemon`, which connections ignore.

    `htcondor server status` tells daemons apart by their addresses.
    """
    if daemon.upper() == "SCHEDD":
        return address
    return f"{address.removesuffix('>')}{'&' if '?' in address else '?'}daemon={daemon.lower()}>"

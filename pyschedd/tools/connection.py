"""The options that select a command's schedd: -name, -pool and -address."""

from collections.abc import Iterable

from pyschedd.client import Client
from pyschedd.client.daemon_locator import ScheddLocator
from pyschedd.common.errors import NoDaemonError
from pyschedd.common.options import Option, ParsedOption
from pyschedd.network.addresses import Address

SCHEDD_OPTIONS = [
    Option("n|ame", "NAME", "Use the schedd of that name"),
    Option("po|ol", "HOST[:PORT]", "Look for the schedd in that pool"),
    Option("addr|ess", "ADDRESS", "Use the schedd at that address"),
    Option("de|bug"),
]


def connect_to_schedd(parsed_options: Iterable[ParsedOption]) -> Client:
    """Return a client of the schedd that `parsed_options` name. Unrelated options are ignored.

    As in HTCondor, -pool alone does not select another schedd: it says where to look up this host's.
    """
    target_options = _get_target_options(parsed_options := list(parsed_options))
    if not target_options or _are_local_names(target_options.values()):
        return Client()
    locator, name = get_schedd_locator(parsed_options), target_options.get("name", "")
    if "address" in target_options or ":" in name:
        return locator.create_client(Address(target_options.get("address", name)))
    try:
        return locator.find_schedd(name or Client().request("identify")["name"])
    except NoDaemonError as error:
        raise error if name else NoDaemonError(f"{error}. With -pool, choose a schedd with -name.") from None


def connect_to_pool(parsed_options: Iterable[ParsedOption]) -> Client:
    """Return a client for slot and priority queries.

    Each pyschedd has its own, so -pool alone selects the daemon at that address.
    """
    target_options = _get_target_options(parsed_options := list(parsed_options))
    if target_options.keys() != {"pool"} or _are_local_names(target_options.values()):
        return connect_to_schedd(parsed_options)
    locator = get_schedd_locator(parsed_options)
    return locator.create_client(locator.collectors[0]) if locator.collectors else Client()


def get_schedd_locator(parsed_options: Iterable[ParsedOption]) -> ScheddLocator:
    """Return the locator that lists the pool's schedds and submitters."""
    pool = _get_target_options(parsed_options).get("pool")
    locator = ScheddLocator(None)
    # A name without a port that means this host is the local daemon, unless that has another collector.
    return (
        locator if not pool or (not locator.collectors and _are_local_names([pool])) else ScheddLocator(pool)
    )


def _get_target_options(parsed_options: Iterable[ParsedOption]) -> dict[str, str]:
    return {
        option.name: option.value for option in parsed_options if option.name in ("name", "pool", "address")
    }


def _are_local_names(names: Iterable[str]) -> bool:
    try:
        known_as = Client().request("identify")["known_as"]
    except NoDaemonError:
        return False
    return all(name.lower() in known_as for name in names)

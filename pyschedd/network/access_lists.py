"""The entries of ALLOW_* and DENY_* lists, and the hosts that they are matched against."""

import ipaddress
import pwd
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from pyschedd.common.errors import PyscheddError

type IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
type IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True, slots=True)
class Host:
    """The addresses and the lower-case names of the machine that a client connects from."""

    addresses: frozenset[IpAddress] = frozenset()
    names: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class AccessEntry:
    """One USER/HOST entry. A host matches if it is in `networks` or has a name that fits `name_pattern`."""

    user_pattern: str
    name_pattern: str
    networks: tuple[IpNetwork, ...] = ()

    def matches_client(self, user_names: Iterable[str], host: Host) -> bool:
        return any(fnmatchcase(name.lower(), self.user_pattern) for name in user_names) and (
            self.name_pattern == "*"
            or any(address in network for network in self.networks for address in host.addresses)
            or any(fnmatchcase(name, self.name_pattern) for name in host.names)
        )


def parse_entry(text: str, is_denial: bool) -> AccessEntry:
    """Parse one entry, and resolve its host name. Raises PyscheddError for `text` that cannot be enforced.

    An entry that matches no client is harmless in an ALLOW list, but is an error if `is_denial`.
    """
    if text.startswith("+"):
        raise PyscheddError(f"netgroups such as '{text}' are not supported; list the users and hosts")
    if re.search(r"""["'#;]""", text):
        raise PyscheddError(f"'{text}' is not a valid entry: remove quotes, semicolons and trailing comments")
    user, host = _split_entry(text.lower())
    if is_denial and not re.search("[@*]", user):
        raise PyscheddError(f"'{text}' matches no user, since it has no domain; write {user}@*/{host}")
    user = user.replace("[", "[[]").replace("?", "[?]")  # Only * is a wildcard.
    if network := _parse_network(host):
        return AccessEntry(user, "", (network,))
    if not re.fullmatch(r"[\w.*-]*[a-z][\w.*-]*|\*", host):
        if is_denial:
            raise PyscheddError(f"'{host}' in '{text}' is not a host name, an IP address or a network")
        return AccessEntry(user, "")
    if is_denial and host == text.lower() and _is_account(text):
        raise PyscheddError(f"'{text}' is read as a host name; write {text}@* for the user or */{text}")
    addresses = () if "*" in host else resolve_name(host)
    return AccessEntry(user, host.removesuffix("."), tuple(map(ipaddress.ip_network, addresses)))


def _split_entry(text: str) -> tuple[str, str]:
    """Return the user and the host of `text`. Either may be omitted, and a network has a slash of its own."""
    user, slash, host = text.partition("/")
    if not slash:
        return (text, "*") if "@" in text else ("*", text)
    return ("*", text) if _parse_network(text) else (user, host)


def _parse_network(text: str) -> IpNetwork | None:
    """Parse an address, ADDRESS/BITS, ADDRESS/MASK, or leading address components followed by *."""
    text = text.replace("[", "").replace("]", "")
    if match := re.fullmatch(r"((?:\d+\.){1,3})\*(?:\.\*)*", text):
        count = match[1].count(".")
        text = f"{match[1]}{'.'.join('0' * (4 - count))}/{8 * count}"
    elif match := re.fullmatch(r"((?:[\da-f]+:){1,7})\*", text):
        text = f"{match[1]}:/{16 * match[1].count(':')}"
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None


def _is_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


@lru_cache(maxsize=256)  # Each connection parses its client's address.
def parse_address(text: str) -> IpAddress:
    """Parse a socket address. An IPv4 client of an IPv6 socket gets its IPv4 address."""
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def resolve_name(name: str) -> frozenset[IpAddress]:
    """Return the addresses of the host `name`, or none if it does not resolve. This may block."""
    try:
        records = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return frozenset()
    return frozenset(parse_address(str(record[4][0])) for record in records)


def resolve_address(address: IpAddress) -> Host:
    """Return the host at `address`, with the names that resolve back to it. This may block.

    The owner of an address controls its reverse record, so that record alone proves nothing.
    """
    try:
        name, aliases, _ = socket.gethostbyaddr(str(address))
    except OSError, UnicodeError:
        return Host(frozenset([address]))
    confirmed = (each.lower() for each in (name, *aliases) if address in resolve_name(each))
    return Host(frozenset([address]), frozenset(confirmed))

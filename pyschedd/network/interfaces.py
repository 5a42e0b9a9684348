"""Selects one of this host's IPv4 addresses by interface name or pattern."""

import fcntl
import ipaddress
import socket
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

_SIOCGIFADDR = 0x8915
_IFREQ = struct.Struct("16s4x4s16x")  # the name, and the address in a sockaddr_in


def read_interface_addresses() -> dict[str, str]:
    """Return the IPv4 address of each interface that has one, by name."""
    addresses = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                reply = fcntl.ioctl(handle, _SIOCGIFADDR, _IFREQ.pack(name.encode(), b""))
                addresses[name] = socket.inet_ntoa(_IFREQ.unpack(reply)[1])
    return addresses


def select_address(patterns: Iterable[str], addresses: Mapping[str, str]) -> str | None:
    """Return the one of `addresses` whose name or value matches one of the glob `patterns`, or None.

    As in HTCondor, a public address is preferred to a private one, and that to loopback.
    """
    matches = [
        ipaddress.ip_address(address)
        for pattern in patterns
        for name, address in addresses.items()
        if fnmatchcase(name.lower(), pattern.lower()) or fnmatchcase(address, pattern)
    ]
    best = min(matches, key=lambda ip: (ip.is_loopback, ip.is_link_local, ip.is_private), default=None)
    return str(best) if best else None

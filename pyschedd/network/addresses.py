"""HTCondor's address format, and the configured addresses of this daemon and the collectors."""

import _socket
from urllib.parse import unquote

from pyschedd.common.errors import UsageError
from pyschedd.network import interfaces
from pyschedd.settings.settings import Settings

ALL_INTERFACES = "0.0.0.0"


class Address:
    """Parses `host`, `host:port` or `<host:port?parameters>`. The default port is 0.

    `shared_port_id` names a daemon behind HTCondor's shared port. `ccb_contacts` has an ADDRESS#CCBID for
    each broker of a daemon that accepts no direct connection.
    """

    __slots__ = ("_parameters", "ccb_contacts", "host", "port", "shared_port_id")

    def __init__(self, text: str) -> None:
        host_port, _, query_string = text.strip().removeprefix("<").removesuffix(">").partition("?")
        host, colon, port = host_port.rpartition(":")
        if not colon or host_port.endswith("]"):
            host, port = host_port, "0"
        if not (host and port.isdecimal() and len(port) < 6 and int(port) < 1 << 16):
            raise UsageError(f"'{text}' is not an address of the form HOST or HOST:PORT")
        self.host, self.port = host.strip("[]"), int(port)
        self._parameters = dict(pair.partition("=")[::2] for pair in query_string.split("&"))
        self.shared_port_id = self._parameters.get("sock", "")
        self.ccb_contacts = self._decode_parameter("CCBID").split()

    def select_route(self, settings: Settings) -> Address:
        """Return the address to use from this host: a direct one inside the same PRIVATE_NETWORK_NAME."""
        network_name = self._decode_parameter("PrivNet")
        if not network_name or network_name != settings.get_text("PRIVATE_NETWORK_NAME"):
            return self
        return Address(self._decode_parameter("PrivAddr") or f"{self}?sock={self.shared_port_id}")

    def _decode_parameter(self, name: str) -> str:
        return unquote(self._parameters[name]) if name in self._parameters else ""

    def __str__(self) -> str:
        return format_host_port(self.host, self.port)


def format_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    return host in ("::1", "localhost") or (host.startswith("127.") and _is_ip_address(host))


class NetworkConfig:
    """The validated network knobs. Raises ConfigError."""

    def __init__(self, settings: Settings) -> None:
        interface = settings.get_text("NETWORK_INTERFACE") or "127.0.0.1"
        self.interface = {"*": ALL_INTERFACES, "lo": "127.0.0.1"}.get(interface, interface)
        if not _is_ip_address(self.interface):
            addresses = interfaces.read_interface_addresses()
            if not (address := interfaces.select_address(settings.get_list("NETWORK_INTERFACE"), addresses)):
                choices = ", ".join(f"{name} ({value})" for name, value in addresses.items())
                reason = f"NETWORK_INTERFACE = {interface} matches no interface; there are {choices}"
                raise settings.make_error("NETWORK_INTERFACE", reason)
            self.interface = address
        self.port = _get_port_knob(settings, "PYSCHEDD_PORT")
        self.collector_port = _get_port_knob(settings, "COLLECTOR_PORT")
        try:
            self._collectors = list(map(Address, settings.get_list("COLLECTOR_HOST")))
        except UsageError as error:
            raise settings.make_error("COLLECTOR_HOST", f"COLLECTOR_HOST: {error}") from None
        names = (settings.get_text("FULL_HOSTNAME"), settings.get_text("HOSTNAME"), self.interface)
        self._local_host_names = {name.lower() for name in names}

    def get_remote_collectors(self, local_port: int) -> list[Address]:
        """Return the COLLECTOR_HOST entries other than this pool, whose daemon listens on `local_port`."""
        return [
            self.apply_default_port(collector)
            for collector in self._collectors
            if collector.port not in (0, local_port) or not self._is_local_host(collector.host)
        ]

    def apply_default_port(self, collector: Address) -> Address:
        collector.port = collector.port or self.collector_port
        return collector

    def _is_local_host(self, host: str) -> bool:
        return host.lower() in self._local_host_names or is_loopback(host)


def read_schedd_address(settings: Settings) -> Address | None:
    """Return the address in SCHEDD_ADDRESS_FILE, on which the daemon listens or last listened, or None."""
    try:
        with open(settings.get_text("SCHEDD_ADDRESS_FILE"), encoding="utf-8", errors="replace") as file:
            return Address(file.readline())
    except OSError, UsageError:
        return None


def _get_port_knob(settings: Settings, knob: str) -> int:
    if not 0 <= (port := settings.get_integer(knob)) < 1 << 16:
        raise settings.make_error(knob, f"{knob} must be from 0 to 65535, not {port}")
    return port


def _is_ip_address(host: str) -> bool:
    try:
        return bool(_socket.inet_pton(_socket.AF_INET6 if ":" in host else _socket.AF_INET, host))
    except OSError, ValueError:
        return False

"""Resolves -name, -pool and -address to a client for a schedd other than the default one."""

import os

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.client import Client
from pyschedd.client.remote_client import RemoteClient
from pyschedd.common.errors import NoDaemonError, UnknownScheddError
from pyschedd.network.addresses import Address, NetworkConfig, read_schedd_address
from pyschedd.network.collector_client import query_collector
from pyschedd.settings.loader import load
from pyschedd_protocol.ad_frame import Ad, Frame


class ScheddLocator:
    """Locates the schedds of the pool that -pool names, or else of the configured pool.

    `collectors` is empty when the local daemon is the collector.
    """

    def __init__(self, pool: str | None) -> None:
        self._settings = load(os.environ)
        self._local_address = read_schedd_address(self._settings)
        network = NetworkConfig(self._settings)
        if pool:
            self.collectors = [network.apply_default_port(Address(pool))]
        else:
            self.collectors = network.get_remote_collectors(
                self._local_address.port if self._local_address else 0
            )

    def get_collector_addresses(self) -> list[Address]:
        """Return `collectors`, or the TCP address of the local daemon if that is the collector."""
        if self.collectors:
            return self.collectors
        if not self._local_address:
            raise NoDaemonError("couldn't locate the collector: no daemon has written SCHEDD_ADDRESS_FILE")
        return [self._local_address]

    def query_ads(self, ad_type: str, constraint: str | None = None) -> list[Ad]:
        if self.collectors:
            return query_collector(self.collectors, ad_type, constraint, self._settings)
        parts = Client().stream("ads", type=ad_type, constraint=constraint)
        return [ad for part in parts for ad in Frame.from_message(part).iter_ads()]

    def list_schedds(self, constraint: str | None = None) -> dict[str, Client]:
        """Return an unconnected client for each schedd, keyed and sorted by name."""
        ads = sorted(
            map(to_lowercase_keys, self.query_ads("schedd", constraint)), key=lambda ad: str(ad.get("name"))
        )
        return {str(ad.get("name")): self.create_client(Address(str(ad.get("myaddress")))) for ad in ads}

    def find_schedd(self, name: str) -> Client:
        """Return a client for `name`: a full name or, if unambiguous, a host or the part before the @."""
        schedds = {full_name.lower(): client for full_name, client in self.list_schedds().items()}
        if name.lower() in schedds:
            return schedds[name.lower()]
        matches = [full_name for full_name in schedds if name.lower() in _get_short_names(full_name)]
        if len(matches) > 1:
            raise NoDaemonError(f"the schedd {name} could be any of {', '.join(matches)}")
        if not matches:
            raise UnknownScheddError(name)
        return schedds[matches[0]]

    def create_client(self, address: Address) -> Client:
        if str(address) == str(self._local_address) and os.access(f"{(local := Client()).folder}/.", os.X_OK):
            return local
        return RemoteClient(address, self._settings)


def _get_short_names(full_name: str) -> tuple[str, ...]:
    local_part, _, host = full_name.rpartition("@")
    return local_part, host, host.partition(".")[0]

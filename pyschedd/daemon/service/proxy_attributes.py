"""The attributes that describe a job's X.509 proxy, which the daemon reads with the owner's privileges."""

import os
import threading
import time
from collections.abc import Iterable, Iterator

import trio

from pyschedd.common import x509_proxy
from pyschedd.common.errors import RefusedError
from pyschedd.common.privileges import switch_to_user
from pyschedd.queue.schema import Selection
from pyschedd_protocol.ad_frame import Ad, Frame
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell

_PROXY_KEY = "x509userproxy"
_READ_TIMEOUT = 30
_POLL_SECONDS = 0.001

type ProxyLocation = tuple[Cell, Cell, Cell]  # Owner, Iwd and X509UserProxy


class ProxyAttributeCache:
    """The attributes of the proxies that have been read. An unreadable proxy has none."""

    def __init__(self) -> None:
        self._attributes: dict[ProxyLocation, Ad] = {}

    def load_frame(self, frame: Frame, owner: str) -> Iterator[None]:
        """Read the proxies of the new jobs in `frame` in a thread, and yield until that has finished."""
        cells = {name.lower(): name for name in (*frame.common, *frame.columns)}
        if _PROXY_KEY not in cells:
            return
        directories, names = (
            frame.columns.get(name) or [frame.common.get(name)] * frame.size
            for name in (cells.get("iwd", ""), cells[_PROXY_KEY])
        )
        locations = {(owner, *pair) for pair in zip(directories, names, strict=True)}
        thread = threading.Thread(target=self._read_proxies, args=(locations,), daemon=True)
        thread.start()
        deadline = time.monotonic() + _READ_TIMEOUT
        while thread.is_alive():
            if time.monotonic() > deadline:
                raise RefusedError("invalid", f"reading x509userproxy took over {_READ_TIMEOUT} seconds")
            thread.join(_POLL_SECONDS)
            yield

    async def load_jobs(self, jobs: Selection) -> bool:
        """Read the proxies of the queued `jobs`, and return whether they have any."""
        locations = {
            (block.get_cell("owner", row), block.get_cell("iwd", row), block.get_cell(_PROXY_KEY, row))
            for block, mask in jobs
            if block.has_attribute(_PROXY_KEY)
            for row in masks.to_rows(mask)
        }
        if locations:
            await trio.to_thread.run_sync(self._read_proxies, locations)
        return bool(locations)

    def get_changes(self, block: Block, owner: str = "") -> dict[str, Cell | columns.Column]:
        """Return the proxy attributes of the jobs in `block`, which belong to `owner` if that is given."""
        if not self._attributes:
            return {}
        ads = [
            self._attributes.get(
                (
                    owner or block.get_cell("owner", row),
                    block.get_cell("iwd", row),
                    block.get_cell(_PROXY_KEY, row),
                ),
                {},
            )
            for row in range(block.size)
        ]
        return {
            name: columns.from_cells([ad.get(name) for ad in ads]) for name in next(filter(None, ads), ())
        }

    def _read_proxies(self, locations: Iterable[ProxyLocation]) -> None:
        read_proxy = x509_proxy.X509Proxy  # Nothing may be imported with the owner's privileges.
        attributes_by_path: dict[tuple[str, str], Ad] = {}
        for location in locations:
            owner, directory, name = location
            if location in self._attributes or not (name and isinstance(name, str)):
                continue
            key = str(owner), os.path.join(str(directory), name)
            if key not in attributes_by_path:
                try:
                    with switch_to_user(key[0]):
                        attributes_by_path[key] = read_proxy(key[1]).attributes
                except x509_proxy.ProxyError, OSError:
                    attributes_by_path[key] = {}
            self._attributes[location] = attributes_by_path[key]

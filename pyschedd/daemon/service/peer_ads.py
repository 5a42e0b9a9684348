"""A cache of the ads that other schedds and condor_advertise have advertised here, each until it expires."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pyschedd.common.errors import RefusedError
from pyschedd_protocol.ad_frame import Ad

# The limits apply to each ad type, so generic ads neither displace schedds nor slow their lookup.
MAX_ADS = 50_000
MAX_BYTES = 256 << 20
_ATTRIBUTE_OVERHEAD_BYTES = 100  # of Python's objects


@dataclass(frozen=True, slots=True)
class _CacheEntry:
    ad: Ad
    expiry_time: float  # in monotonic time
    byte_count: int


class _AdTable:
    """The ads of one type, by schedd or MyType, and name."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], _CacheEntry] = {}
        self._byte_count = 0

    def try_insert(self, key: tuple[str, str], entry: _CacheEntry) -> bool:
        """Add or replace the entry of `key`, unless that would exceed a limit."""
        old_entry = self.entries.get(key)
        byte_count = self._byte_count + entry.byte_count - (old_entry.byte_count if old_entry else 0)
        if byte_count > MAX_BYTES or (not old_entry and len(self.entries) >= MAX_ADS):
            return False
        self.entries[key], self._byte_count = entry, byte_count
        return True

    def remove_entries(self, predicate: Callable[[_CacheEntry], bool]) -> None:
        for key in [key for key, entry in self.entries.items() if predicate(entry)]:
            self._byte_count -= self.entries.pop(key).byte_count


class PeerAdCache:
    """`get_clock_offset` returns calendar minus monotonic time."""

    def __init__(self, get_clock_offset: Callable[[], float] = lambda: 0) -> None:
        self._get_clock_offset = get_clock_offset
        self._tables: defaultdict[str, _AdTable] = defaultdict(_AdTable)

    def get_ads(self, ad_type: str, now: float) -> list[Ad]:
        self._remove_expired_ads(ad_type, now)
        return [entry.ad for entry in self._tables[ad_type].entries.values()]

    def update_ad(self, ad_type: str, source: str, name: str, ad: Ad, now: float, lifetime: float) -> None:
        size = sum(len(key) + len(str(cell)) + _ATTRIBUTE_OVERHEAD_BYTES for key, cell in ad.items())
        entry = _CacheEntry(ad | {"LastHeardFrom": int(now)}, now - self._get_clock_offset() + lifetime, size)
        table, key = self._tables[ad_type], (source.lower(), name.lower())
        if table.try_insert(key, entry):
            return
        self._remove_expired_ads(ad_type, now)
        if not table.try_insert(key, entry):
            raise RefusedError(
                "invalid", f"a collector keeps at most {MAX_ADS:,} {ad_type} ads, in {MAX_BYTES >> 20} MiB"
            )

    def invalidate_ads(self, ad_type: str, predicate: Callable[[Ad], bool]) -> None:
        self._tables[ad_type].remove_entries(lambda entry: predicate(entry.ad))

    def _remove_expired_ads(self, ad_type: str, now: float) -> None:
        monotonic = now - self._get_clock_offset()
        # A lifetime of NaN has expired too.
        self._tables[ad_type].remove_entries(lambda entry: not monotonic < entry.expiry_time)

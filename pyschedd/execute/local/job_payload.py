"""The payload of a start command: a job's ad, its slot's ad and the starter's options.

Successive jobs have nearly the same ads, so each ad is sent as an encoded base ad and the cells that differ
from it. Every payload is complete, but a starter decodes and formats a base ad only when it changes.
"""

import functools
from collections.abc import Mapping
from typing import Any

from pyschedd.classad.cells import cell_to_text, to_lowercase_keys
from pyschedd.classad.lazy_ad import LazyAd, split_layers
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.starter_options import OPTION_DEFAULTS, StarterOptions
from pyschedd.transfer.names import JOB_AD, MACHINE_AD
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.native import Decoder, encode

_MAX_CHANGED_FRACTION = 0.4  # of an ad's cells; past it, the ad becomes the base ad
_MAX_BASE_USES = 100  # Dates and other clusters make the differences from an old base ad grow.
_BASE_AD_CACHE_SIZE = 8
_DELTA_CACHE_SIZE = 64


class _DeltaEncoder:
    def __init__(self) -> None:
        self._set_base({})
        # By id. An entry retains its cells, so that the id is not reused.
        self._cache: dict[int, tuple[object, bytes, dict[str, Any]]] = {}

    def encode_layers(
        self, shared_cells: Mapping[str, Any], own_cells: dict[str, Any]
    ) -> tuple[bytes, dict[str, Any]]:
        """Return the encoded base, and the items to add to it. `shared_cells` is retained."""
        if id(shared_cells) not in self._cache:
            if len(self._cache) >= _DELTA_CACHE_SIZE:
                self._cache.clear()
            self._cache[id(shared_cells)] = shared_cells, *self._encode_cells(shared_cells)
        _, encoded_base, changes = self._cache[id(shared_cells)]
        return encoded_base, changes | own_cells

    def _encode_cells(self, cells: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
        base = self._base
        self._use_count += 1
        if self._use_count < _MAX_BASE_USES and cells.keys() == base.keys():
            # Equality alone would confuse 1 and true, or 0.0 and -0.0.
            changes = {
                name: cell
                for name, cell in cells.items()
                if (old := base[name]) is not cell
                and (type(old) is not type(cell) or type(cell) is float or old != cell)
            }
            if len(changes) <= len(cells) * _MAX_CHANGED_FRACTION:
                return self._encoded_base, changes
        self._set_base(cells)
        return self._encoded_base, {}

    def _set_base(self, cells: Mapping[str, Any]) -> None:
        self._base, self._encoded_base = cells, encode(dict(cells))
        self._use_count: int = 0


class PayloadEncoder:
    def __init__(self) -> None:
        self._job, self._slot, self._options = _DeltaEncoder(), _DeltaEncoder(), _DeltaEncoder()

    def encode_payload(
        self, job: Mapping[str, Cell], slot: Mapping[str, Cell], options: StarterOptions
    ) -> bytes:
        """Return bytes, which the runner forwards without decoding. The arguments must not change later."""
        return encode(
            {
                "job": self._job.encode_layers(*split_layers(job)),
                "slot": self._slot.encode_layers(*split_layers(slot)),
                "options": self._options.encode_layers(options, {}),
            }
        )


class _BaseAd:
    def __init__(self, encoded_ad: bytes) -> None:
        self._cells = _decode_message(encoded_ad)
        self._lowercase_cells = to_lowercase_keys(self._cells)
        self._lines = _format_lines(self._cells)

    def apply_changes(self, changes: dict[str, Cell]) -> tuple[LazyAd, bytes]:
        """Return this ad with `changes`, and its text."""
        ad = LazyAd(self._lowercase_cells | to_lowercase_keys(changes), lambda: self._cells | changes)
        return ad, "".join((self._lines | _format_lines(changes)).values()).encode(errors="surrogateescape")


def decode_payload(payload: bytes, now: float) -> tuple[JobAd, dict[str, bytes]]:
    """Return the job in `payload`, to be evaluated at `now`, and the contents of its ad files by name."""
    message = _decode_message(payload)
    if isinstance(message["job"], dict):  # A daemon of protocol version 1 sends whole ads.
        message = {name: (encode(cells), {}) for name, cells in message.items()}
    (base_job, job_changes), (base_slot, slot_changes) = message["job"], message["slot"]
    job, job_text = _load_base_ad(base_job).apply_changes(job_changes)
    slot, slot_text = _load_base_ad(base_slot).apply_changes(slot_changes)
    base_options, option_changes = message["options"]
    options = _load_base_options(base_options) | option_changes
    return JobAd({"job": job, "slot": slot, "options": options}, now), {
        JOB_AD: job_text,
        MACHINE_AD: slot_text,
    }


def _decode_message(data: bytes) -> dict[str, Any]:
    decoder = Decoder()
    decoder.feed(data)
    return decoder.read_message() or {}


_load_base_ad = functools.lru_cache(_BASE_AD_CACHE_SIZE)(_BaseAd)


@functools.lru_cache(1)
def _load_base_options(encoded_options: bytes) -> dict[str, Any]:
    return OPTION_DEFAULTS | _decode_message(encoded_options)


def _format_lines(cells: Mapping[str, Cell]) -> dict[str, str]:
    return dict(zip(cells, map(_format_line, cells, cells.values()), strict=True))


def _format_line(name: str, cell: Cell) -> str:
    if isinstance(cell, float) and not cell:  # 0.0 and -0.0 would share a cache key.
        return _format_cached_line.__wrapped__(name, cell)
    return _format_cached_line(name, cell)


@functools.lru_cache(maxsize=2048, typed=True)
def _format_cached_line(name: str, cell: Cell) -> str:
    return "" if cell is None else f"{name} = {cell_to_text(cell)}\n"

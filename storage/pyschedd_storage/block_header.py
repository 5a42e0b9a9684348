"""The on-disk format of a block: a header that lists the ids of the blobs that hold its columns."""

import sys
from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from pyschedd_storage import columns
from pyschedd_storage.block import Block, map_original_names
from pyschedd_storage.columns import Column

BlobIds = dict[str, int]  # column name -> blob id


def encode_header(block: Block, blob_ids: BlobIds) -> bytes:
    first_key = block.keys[0]
    is_contiguous = block.keys[-1] - first_key == block.size - 1 and block.keys == _make_key_range(
        first_key, block.size
    )
    keys = [first_key, block.size] if is_contiguous else _to_little_endian(block.keys).tobytes()
    return columns.pack_value([keys, list(block.original_names.values()), block.common, blob_ids])


def decode_header(header: bytes, read_blob: Callable[[int], bytes]) -> tuple[Block, BlobIds]:
    """Decode `header` into a block that loads each column with `read_blob` on first use."""
    keys, names, common, blob_ids = columns.unpack_value(header)
    keys = _make_key_range(*keys) if isinstance(keys, list) else _to_little_endian(array("Q", keys))
    original_names = map_original_names(tuple(names))
    return Block(keys, common, _LazyColumns(blob_ids, read_blob), original_names), blob_ids


def get_blob_ids(header: bytes) -> BlobIds:
    blob_ids: BlobIds = columns.unpack_value(header)[-1]
    return blob_ids


def _make_key_range(first: int, size: int) -> array[int]:
    """Return `array("Q", range(first, first + size))`, computed several times faster as one big integer."""
    ones, offsets = _get_key_range_terms(size)
    return _to_little_endian(array("Q", (first * ones + offsets).to_bytes(8 * size, "little")))


@lru_cache(maxsize=64)
def _get_key_range_terms(size: int) -> tuple[int, int]:
    """Return the integers whose 64-bit digits are 1, 1, 1, ... and 0, 1, 2, ..."""
    ones, offsets = (_to_little_endian(array("Q", digits)) for digits in ([1] * size, range(size)))
    return int.from_bytes(ones, "little"), int.from_bytes(offsets, "little")


def _to_little_endian(keys: array[int]) -> array[int]:
    if sys.byteorder == "big":
        keys = keys[:]
        keys.byteswap()
    return keys


class _LazyColumns(Mapping[str, Column]):
    def __init__(self, blob_ids: BlobIds, read_blob: Callable[[int], bytes]) -> None:
        self._blob_ids = blob_ids
        self._read_blob = read_blob
        self._loaded_columns: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._loaded_columns:
            self._loaded_columns[name] = columns.from_bytes(self._read_blob(self._blob_ids[name]))
        return self._loaded_columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._blob_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._blob_ids)

    def __len__(self) -> int:
        return len(self._blob_ids)

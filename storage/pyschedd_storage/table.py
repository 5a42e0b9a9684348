"""An in-memory sequence of blocks, sorted by key."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from pyschedd_storage import masks
from pyschedd_storage.block import MAX_BLOCK_ROWS, Block
from pyschedd_storage.block_merge import MIN_BLOCKS_TO_MERGE, find_mergeable_range, merge_blocks_if_many
from pyschedd_storage.masks import Mask

MAX_TRACKED_KEYS = 64  # Past this, rewriting columns is cheaper than encoding rows.


class Table:
    """A table in a snapshot must not be changed: change a `copy`.

    `changed_keys` has the keys inserted, changed or deleted since `start_changes`. It is None if they are
    too many, or unknown. Change `blocks` only through methods, or the change will not be durable.
    """

    __slots__ = ("_small_block_keys", "blocks", "changed_keys")

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.blocks = list(blocks)
        self.changed_keys: frozenset[int] | None = None
        self._small_block_keys: list[int] = []

    def copy(self) -> Table:
        copy = Table(self.blocks)
        copy._small_block_keys = self._small_block_keys.copy()
        copy.changed_keys = self.changed_keys
        return copy

    def start_changes(self) -> Table:
        """Return a copy with no `changed_keys`."""
        copy = Table(self.blocks)
        copy.changed_keys = frozenset()
        return copy

    def count_rows(self) -> int:
        return sum(block.size for block in self.blocks)

    def find_row(self, key: int) -> tuple[Block, int] | None:
        """Return the block that contains `key` and its row index, or None."""
        index = bisect_left(self.blocks, key, key=_get_last_key)
        if index == len(self.blocks):
            return None
        block = self.blocks[index]
        row = bisect_left(block.keys, key)
        return (block, row) if block.keys[row] == key else None

    def iter_key_range(self, low: int, high: int) -> Iterator[tuple[Block, int, int]]:
        """Yield each block that has rows with low <= key < high, with the start and stop indices of those
        rows.
        """
        for index in range(bisect_left(self.blocks, low, key=_get_last_key), len(self.blocks)):
            block = self.blocks[index]
            start, stop = bisect_left(block.keys, low), bisect_left(block.keys, high)
            if start == stop:
                return
            yield block, start, stop

    def replace_block(self, old_block: Block, new_block: Block | None, mask: Mask | None = None) -> None:
        """Replace `old_block` with `new_block`, which has all or some of its keys, or delete it if that is
        None. `mask` may name the only rows of `old_block` that differ or are deleted.
        """
        index = bisect_left(self.blocks, old_block.keys[0], key=_get_last_key)
        assert self.blocks[index] is old_block, "the block was replaced already"
        self.blocks[index : index + 1] = [new_block] if new_block else []
        self._track_changed_keys(old_block, mask)
        self._track_small_block(new_block)

    def insert_block(self, new_block: Block) -> None:
        """Insert `new_block`. No existing key may be between its first and last keys."""
        index = bisect_left(self.blocks, new_block.keys[0], key=_get_last_key)
        if index < len(self.blocks) and (existing_block := self.blocks[index]).keys[0] < new_block.keys[0]:
            self.split_block(existing_block, bisect_right(existing_block.keys, new_block.keys[0]))
            index += 1
        self.blocks.insert(index, new_block)
        self._track_changed_keys(new_block, None)
        self._track_small_block(new_block)

    def split_block(self, block: Block, row_count: int) -> tuple[Block, Block]:
        """Split `block` after its first `row_count` rows, not all, and return both parts."""
        index = bisect_left(self.blocks, block.keys[0], key=_get_last_key)
        assert self.blocks[index] is block, "the block was replaced already"
        mask = masks.from_range(0, row_count, block.size)
        parts = block.select_rows(mask), block.select_rows(masks.invert_mask(mask))
        self.blocks[index : index + 1] = parts
        return parts

    def merge_small_blocks(self) -> None:
        """Merge recently added small blocks with their neighbours."""
        for key in self._small_block_keys:
            index = bisect_left(self.blocks, key, key=_get_last_key)
            if index < len(self.blocks):
                start, stop = find_mergeable_range(self.blocks, index)
                self.blocks[start:stop] = merge_blocks_if_many(self.blocks[start:stop])
        self._small_block_keys.clear()

    def _track_changed_keys(self, block: Block, mask: Mask | None) -> None:
        if self.changed_keys is None or (block.size if mask is None else mask.count(1)) > MAX_TRACKED_KEYS:
            self.changed_keys = None
            return
        keys = block.keys if mask is None else map(block.keys.__getitem__, masks.to_rows(mask))
        changed_keys = self.changed_keys.union(keys)
        self.changed_keys = changed_keys if len(changed_keys) <= MAX_TRACKED_KEYS else None

    def _track_small_block(self, block: Block | None) -> None:
        if block and block.size <= MAX_BLOCK_ROWS // MIN_BLOCKS_TO_MERGE:
            self._small_block_keys.append(block.keys[0])


def _get_last_key(block: Block) -> int:
    return block.keys[-1]

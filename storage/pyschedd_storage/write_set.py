"""The puts and deletes of one commit. A column that a new block shares with an old one is not rewritten."""

from collections.abc import Iterable, Mapping, Sequence

from pyschedd_storage import block_header
from pyschedd_storage.archive import Archive, ArchiveEntry, append_blocks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Column
from pyschedd_storage.file_format import SECTIONS
from pyschedd_storage.table import Table


class WriteSet:
    """`sections` maps each key to its new value, or to None for a deletion."""

    def __init__(self, blob_ids_by_block: dict[Block, block_header.BlobIds], next_blob_id: int) -> None:
        self.sections: dict[str, dict[bytes, bytes | None]] = {name: {} for name in SECTIONS}
        self.next_blob_id = next_blob_id
        self._blob_ids_by_block = blob_ids_by_block  # in-memory blocks; see `mark_committed`
        self._removed_blocks: list[Block] = []
        self._new_blob_ids: dict[Block, block_header.BlobIds] = {}
        self._finalized_blocks: Sequence[Block] = ()
        self._reused_blob_ids: dict[Column, int] = {}
        self._free_blob_ids: list[int] = []

    def plan_writes(
        self,
        old_tables: Mapping[str, Table],
        new_tables: Mapping[str, Table],
        archive: Archive,
        archived_blocks: Sequence[Block],
    ) -> Archive:
        """Compute the writes, and return the archive as it will be after the commit."""
        keyed_blocks = []
        for name, table in new_tables.items():
            if table.blocks != old_tables[name].blocks:
                old_blocks, new_blocks = set(old_tables[name].blocks), set(table.blocks)
                self._removed_blocks += old_blocks - new_blocks
                self.sections["tables"] |= {
                    _make_block_key(name, block): None for block in old_blocks - new_blocks
                }
                keyed_blocks += [(_make_block_key(name, block), block) for block in new_blocks - old_blocks]
        tail, recent_count = append_blocks(archive.recent_blocks, archived_blocks)
        self._removed_blocks += [block for block in archive.recent_blocks if block not in tail]
        self._reassign_blobs(
            [block for _, block in keyed_blocks]
            + [block for block in tail if block not in archive.recent_blocks]
        )
        self.sections["tables"] |= {key: self._write_block(block) for key, block in keyed_blocks}
        new_archive = self._append_to_archive(archive, tail, recent_count) if archived_blocks else archive
        self.sections["blobs"] |= {blob_id.to_bytes(8): None for blob_id in self._free_blob_ids}
        return new_archive

    def count_bytes(self) -> int:
        return sum(len(value) for changes in self.sections.values() for value in changes.values() if value)

    def mark_committed(self) -> None:
        """Update the blob ids of the in-memory blocks after the writes are on disk."""
        for block in self._removed_blocks:
            del self._blob_ids_by_block[block]
        self._blob_ids_by_block |= self._new_blob_ids
        for block in self._finalized_blocks:
            del self._blob_ids_by_block[block]

    def _reassign_blobs(self, new_blocks: Iterable[Block]) -> None:
        """Partition the blobs of the removed blocks into those that `new_blocks` reuse and those that are
        free.
        """
        live_columns = {column for block in new_blocks for column in block.varying.values()}
        for block in self._removed_blocks:
            for name, blob_id in self._blob_ids_by_block[block].items():
                column = block.varying[name]
                if column in live_columns and column not in self._reused_blob_ids:
                    self._reused_blob_ids[column] = blob_id
                else:
                    self._free_blob_ids.append(blob_id)

    def _write_block(self, block: Block) -> bytes:
        blob_ids = self._new_blob_ids[block] = {
            name: self._write_column(column) for name, column in block.varying.items()
        }
        return block_header.encode_header(block, blob_ids)

    def _write_column(self, column: Column) -> int:
        if column in self._reused_blob_ids:
            return self._reused_blob_ids.pop(column)  # A blob has one owner: a second block gets a copy.
        if self._free_blob_ids:
            blob_id = self._free_blob_ids.pop()  # Overwriting saves a call to delete.
        else:
            blob_id = self.next_blob_id
            self.next_blob_id += 1
        self.sections["blobs"][blob_id.to_bytes(8)] = column.to_bytes()
        return blob_id

    def _append_to_archive(self, archive: Archive, tail: Sequence[Block], recent_count: int) -> Archive:
        entries = list(archive.entries)
        first_recent = len(entries) - len(archive.recent_blocks)
        replaced, entries[first_recent:] = (
            dict(zip(archive.recent_blocks, entries[first_recent:], strict=True)),
            [],
        )
        row_offset = archive.count_appended_rows() - sum(block.size for block in replaced)
        total_bytes = archive.disk_bytes
        for block in tail:
            entry = replaced.pop(block, None)
            if entry is None:
                header = self._write_block(block)
                disk_bytes = len(header) + sum(len(column.to_bytes()) for column in block.varying.values())
                entry = ArchiveEntry(row_offset, block.size, min(block.keys), max(block.keys), disk_bytes)
                self.sections["archive"][entry.to_key()] = header
                total_bytes += disk_bytes
            entries.append(entry)
            row_offset += block.size
        for entry in replaced.values():
            self.sections["archive"][entry.to_key()] = None
            total_bytes -= entry.disk_bytes
        self._finalized_blocks = tail[: len(tail) - recent_count]
        return Archive(entries, tail[len(tail) - recent_count :], total_bytes)


def _make_block_key(table: str, block: Block) -> bytes:
    return table.encode() + block.keys[0].to_bytes(8)

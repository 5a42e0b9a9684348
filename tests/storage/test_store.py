"""The store, compared with a dictionary of rows across commits and reopens."""

import random
import shutil

import pytest

from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.store import MAX_UNWRITTEN_BLOCKS, Store

UNLIMITED_BYTES = 1 << 40


def get_rows(blocks):
    return [
        (key, {block.original_names[name]: cell for name, cell in block.get_row(row).items()})
        for block in blocks
        for row, key in enumerate(block.keys)
    ]


def read_archived_rows(store):
    archive, rows = store.snapshot.archive, []
    for index in range(len(archive.entries)):
        with store.open_archived_block(archive, index) as block:
            rows += get_rows([block])
    return rows


def make_block(keys, name="Name"):
    return Block.from_attributes(
        keys, {name: columns.from_cells([f"row {key}" for key in keys]), "First": keys[0]}
    )


def commit_blocks(store, *, insert=(), archive=(), max_bytes=UNLIMITED_BYTES):
    pending = store.create_pending_snapshot()
    for block in insert:
        pending.tables["rows"].insert_block(block)
    pending.archived += archive
    return store.commit(pending, max_bytes)


def reopen_after_crash(store):
    """Open a copy of the files of `store`, made before closing it checkpoints them."""
    for suffix in ("", "-wal"):
        shutil.copyfile(store.path + suffix, f"{store.path}+{suffix}")
    store.close()
    return Store(f"{store.path}+", ["rows"])


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "store"), ["rows"])
    yield store
    store.close()


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_survive_reopening(tmp_path, seed):
    rng, model, archived_rows = random.Random(seed), {}, []
    starts = rng.sample(range(0, 400_000, 2000), 200)
    store = Store(str(tmp_path / "store"), ["rows"])
    for step in range(120):
        pending = store.create_pending_snapshot()
        table = pending.tables["rows"]
        for _ in range(rng.randrange(1, 4)):
            if starts and (rng.random() < 0.5 or not table.blocks):
                start = starts.pop()
                block = make_block(range(start, start + rng.choice([1] * 24 + [3, 40, 600])))
                table.insert_block(block)
                model |= get_rows([block])
                continue
            block = rng.choice(table.blocks)
            mask = masks.from_rows(
                rng.sample(range(block.size), rng.choice([1, 1, 1, block.size])), block.size
            )
            keys = [block.keys[row] for row in masks.to_rows(mask)]
            if rng.random() < 0.5:
                pending.archived.append(block.select_rows(mask))
                table.replace_block(block, block.drop_rows(mask), mask)
                archived_rows += [(key, model.pop(key)) for key in keys]
                continue
            value = rng.choice([None, 7, "text", b"N + 1"])
            table.replace_block(
                block, block.with_changes({"Value": value, "Copy": block.get_column("name")}, mask), mask
            )
            for key in keys:
                changed = model[key] | {"Value": value, "Copy": model[key]["Name"]}
                model[key] = {name: cell for name, cell in changed.items() if cell is not None}
        store.commit(pending, UNLIMITED_BYTES)
        if step % 40 == 39:
            store = reopen_after_crash(store)
            assert get_rows(store.snapshot.tables["rows"].blocks) == sorted(model.items())
    for _ in range(2):
        assert get_rows(store.snapshot.tables["rows"].blocks) == sorted(model.items())
        assert read_archived_rows(store) == archived_rows
        store.close()
        store = Store(store.path, ["rows"])
    store.close()


def test_snapshot_is_immutable(store):
    before = commit_blocks(store, insert=[make_block(range(3))])
    pending = store.create_pending_snapshot()
    pending.tables["rows"].replace_block(pending.tables["rows"].blocks[0], None)
    assert store.commit(pending, UNLIMITED_BYTES).tables["rows"].count_rows() == 0
    assert before.tables["rows"].count_rows() == 3


def test_single_row_blocks_are_merged(store):
    for key in range(200):
        commit_blocks(store, insert=[make_block([key])], archive=[make_block([key])])
    assert len(store.snapshot.tables["rows"].blocks) < 17
    assert len(store.snapshot.archive.entries) < 17 + MAX_UNWRITTEN_BLOCKS
    store.close()
    assert len(store.snapshot.archive.entries) < 17
    assert get_rows(store.snapshot.tables["rows"].blocks) == read_archived_rows(store)


def test_merge_preserves_attribute_name_case(store):
    blocks = [make_block([key], "NAME" if key % 7 == 0 else "Name") for key in range(40)]
    commit_blocks(store, insert=blocks)
    assert get_rows(store.snapshot.tables["rows"].blocks) == get_rows(blocks)


def test_archive_prunes_oldest_rows(store):
    first = commit_blocks(store, archive=[make_block(range(1000))], max_bytes=100_000)
    second = commit_blocks(store, archive=[make_block(range(1000, 2000))], max_bytes=100_000)
    for start in range(2000, 30_000, 1000):
        commit_blocks(store, archive=[make_block(range(start, start + 1000))], max_bytes=100_000)
    keys = [key for key, _ in read_archived_rows(store)]
    assert keys == list(range(keys[0], 30_000))
    assert 50_000 < store.snapshot.archive.disk_bytes <= 100_000
    with (
        store.open_archived_block(first.archive, 0) as still_in_memory,
        store.open_archived_block(second.archive, 0) as dropped,
    ):
        assert (still_in_memory.size, dropped) == (1000, None)

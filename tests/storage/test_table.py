import pytest

from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.block_merge import merge_blocks
from pyschedd_storage.table import Table


def test_split_block_changes_no_row():
    block = Block.from_attributes(range(5), {"A": columns.from_cells([7, 7, 8, 9, None]), "B": "shared"})
    table = Table([block]).start_changes()
    prefix, suffix = table.split_block(block, 2)
    assert [list(part.keys) for part in table.blocks] == [[0, 1], [2, 3, 4]]
    assert [prefix, suffix] == table.blocks and prefix.common == {"a": 7, "b": "shared"}
    rows = [part.get_row(row) for part in table.blocks for row in range(part.size)]
    assert rows == [block.get_row(row) for row in range(5)]
    assert table.changed_keys == frozenset()


def test_merged_attributes_share_a_column_only_if_cells_and_types_are_equal():
    ads = [{"A": 1, "B": 1, "C": 1.0, "D": 1}, {"A": 2, "B": 2, "C": 2.0, "E": 2}, {"A": 3, "B": 3, "C": 3.0}]
    [block] = merge_blocks((Block.from_attributes([key], ad), range(1)) for key, ad in enumerate(ads))
    assert block.varying["a"] is block.varying["b"]
    expected_rows = [{name.lower(): repr(cell) for name, cell in ad.items()} for ad in ads]
    assert [
        {name: repr(cell) for name, cell in block.get_row(row).items()} for row in range(3)
    ] == expected_rows
    changed = block.drop_rows(b"\1\0\0").with_changes({"A": 9}, b"\0\1")
    assert [list(changed.get_column(name).get_cells()) for name in "ab"] == [[2, 9], [2, 3]]


@pytest.mark.parametrize("size", [2, 3, 40, 1024])
def test_dropping_single_rows_keeps_the_others(size):
    cells = {"Id": list(range(size)), "Parity": [row % 2 for row in range(size)], "Rare": [None] * size}
    cells["Rare"][1] = "x"
    block = Block.from_attributes(
        range(size), {name: columns.from_cells(each) for name, each in cells.items()}
    )
    expected = {key: block.get_row(key) for key in range(size)}
    while block.size > max(1, size - 40):
        row = block.size // 3
        del expected[block.keys[row]]
        block = block.drop_rows(masks.from_rows([row], block.size))
        assert {key: block.get_row(row) for row, key in enumerate(block.keys)} == expected

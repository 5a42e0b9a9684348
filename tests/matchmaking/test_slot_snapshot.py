"""Which queries need the ads of dynamic slots."""

import pytest

from pyschedd.classad.expression import compile_text
from pyschedd.matchmaking.slot_snapshot import may_select_dynamic_slots


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("DynamicSlot =!= true", False),
        ('(Machine == "a") && DynamicSlot is undefined', False),
        ("DynamicSlot", True),
        ("DynamicSlot =!= true || Cpus > 1", True),
        ('DynamicSlot =!= true || eval("Cpus") > 1', True),
        ("Cpus > 1", True),
    ],
)
def test_dynamic_slots_are_skipped_only_if_a_clause_excludes_them_all(constraint, expected):
    assert may_select_dynamic_slots(compile_text(constraint)) == expected

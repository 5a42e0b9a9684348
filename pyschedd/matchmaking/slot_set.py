"""The slots that one universe's jobs can match.

A subset of slots is an integer bit mask, so that 2,000 slots are filtered in one operation.
"""

from collections.abc import Iterator, Sequence

from pyschedd.classad.expression import Expression
from pyschedd.matchmaking.hardware import STANDARD_RESOURCES
from pyschedd.matchmaking.slots import TIME_DEPENDENT_NAMES, Amounts, Claim, Slot
from pyschedd_storage.columns import make_cell_keys

SlotMask = int


class SlotSet:
    """The slots of one universe. `open_slots` maps free amounts to the slots that can accept a job.

    `pre_rank` and `post_rank` are None if they have HTCondor's defaults, which need no evaluation.
    """

    def __init__(
        self, slots: Sequence[Slot], pre_rank: Expression | None = None, post_rank: Expression | None = None
    ) -> None:
        self.slots = slots
        self.pre_rank = pre_rank
        self.post_rank = post_rank
        self.resources = (
            tuple(resource.name for resource in slots[0].resources) if slots else STANDARD_RESOURCES
        )
        self.requests = tuple(f"request{name.lower()}" for name in self.resources)
        self.by_name = {slot.name: slot for slot in slots}
        self.running_count = 0
        self.open_slots: dict[Amounts, SlotMask] = {}
        self.by_totals: dict[Amounts, SlotMask] = {}
        self.names: set[str] = set()
        self.dynamic_names: set[str] = set()
        self.expressions: dict[str, set[bytes]] = {}
        self._bits = {slot: 1 << slot_index for slot_index, slot in enumerate(slots)}
        self._class_cache: dict[frozenset[str], list[SlotMask]] = {}
        for slot, bit in self._bits.items():
            self._add_open_slot(slot)
            self.by_totals[slot.totals] = self.by_totals.get(slot.totals, 0) | bit
            self.names.update(slot.lowercase_ad, slot.dynamic_attributes)
            self.dynamic_names.update(slot.dynamic_attributes)
            for name, cell in slot.lowercase_ad.items():
                if type(cell) is bytes:
                    self.expressions.setdefault(name, set()).add(cell)
        self.universal_names = {
            name
            for name in self.names
            if all(name in s.lowercase_ad or name in s.dynamic_attributes for s in slots)
        }

    def get_first_slot(self, slots: SlotMask) -> Slot:
        return self.slots[(slots & -slots).bit_length() - 1]

    def iter_slots(self, slots: SlotMask) -> Iterator[Slot]:
        while slots:
            yield self.get_first_slot(slots)
            slots &= slots - 1

    def get_equivalence_classes(self, names: frozenset[str]) -> list[SlotMask]:
        """Return the sets of slots for which the attributes `names` are equal, given equal free amounts."""
        if names not in self._class_cache:
            amounts = {name.lower() for name in self.resources}
            is_slot_specific = bool(names & self.dynamic_names - amounts - TIME_DEPENDENT_NAMES)
            classes: dict[object, SlotMask] = {}
            for slot, bit in self._bits.items():
                class_key = (
                    bit
                    if is_slot_specific
                    else tuple(make_cell_keys([slot.lowercase_ad.get(name) for name in names]))
                )
                classes[class_key] = classes.get(class_key, 0) | bit
            self._class_cache[names] = list(classes.values())
        return self._class_cache[names]

    def add_claim(self, slot: Slot, claim: Claim, amounts: Amounts, dynamic_slot_id: int = 0) -> None:
        self._remove_open_slot(slot)
        slot.add_claim(claim, amounts, dynamic_slot_id)
        self._add_open_slot(slot)

    def release_claim(self, slot: Slot, claim: Claim, now: float) -> None:
        self._remove_open_slot(slot)
        slot.release_claim(claim, now)
        self._add_open_slot(slot)

    def _add_open_slot(self, slot: Slot) -> None:
        if slot.is_open:
            self.open_slots[slot.free] = self.open_slots.get(slot.free, 0) | self._bits[slot]

    def _remove_open_slot(self, slot: Slot) -> None:
        if slot.is_open and (others := self.open_slots.pop(slot.free) ^ self._bits[slot]):
            self.open_slots[slot.free] = others

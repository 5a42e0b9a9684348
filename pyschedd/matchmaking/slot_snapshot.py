"""A snapshot of the slots and claims, from which their ads are built outside the writer."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import Expression
from pyschedd.classad.values import is_true
from pyschedd.matchmaking.slot_policy import build_current_slot_ad
from pyschedd.matchmaking.slots import Claim, Slot
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.table import Table

_RETIRING: dict[str, Cell] = {"Activity": "Retiring"}  # of a draining slot that still has a job


class SlotSnapshot:
    """`slots` and the `jobs` that run in them at `now`. Claimed slots publish `job_attribute_names`."""

    def __init__(
        self, slots: Iterable[Slot], jobs: Table, job_attribute_names: list[str], now: float
    ) -> None:
        self._slots = [slot.copy() for slot in slots]
        self._jobs = jobs
        self._job_attribute_names = job_attribute_names
        self._now = now

    def iter_ads(self, includes_dynamic_slots: bool = True) -> Iterator[dict[str, Cell]]:
        """Yield the ad of each partitionable, unclaimed and claimed slot."""
        ad_counts = Counter[Cell]()
        for slot in self._slots:
            ad_counts[slot.ad["Machine"]] += _has_own_ad(slot) + len(slot.claims)
        for slot in self._slots:
            total = {"TotalSlots": ad_counts[slot.ad["Machine"]]}
            if _has_own_ad(slot):
                is_retiring = slot.claims and slot.ad["State"] == "Drained"
                yield slot.build_ad(self._now) | total | (_RETIRING if is_retiring else {})
            if slot.is_partitionable and not includes_dynamic_slots:
                continue
            for _, claim in sorted(slot.claims.items()):
                job = get_current_job_ad(claim, self._jobs)
                ad = build_current_slot_ad(slot, claim, job, self._job_attribute_names, self._now) | total
                yield ad | _RETIRING if "DrainingRequestId" in ad and claim.activity == "Busy" else ad


def may_select_dynamic_slots(constraint: Expression | None) -> bool:
    """Return false if a clause of `constraint` excludes every dynamic slot, whose ads need not be built."""
    return all(
        is_true(clause.evaluate({"dynamicslot": True}, now=0))
        for clause in (constraint.get_clauses() if constraint else ())
        if clause.is_pure and clause.references == {"dynamicslot"}
    )


def _has_own_ad(slot: Slot) -> bool:
    return slot.is_partitionable or not slot.claims


def get_current_job_ad(claim: Claim, jobs: Table) -> Ad:
    location = jobs.find_row(claim.key)
    return location[0].get_row(location[1]) if location else claim.job

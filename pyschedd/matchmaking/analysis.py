"""Explains why a job does or does not match a slot. It needs only ads, so the commands and the daemon both
use it.

Ads here are dictionaries with lower-case names.
"""

from collections.abc import Sequence

from pyschedd.classad.cells import cell_from_text, cell_from_value
from pyschedd.classad.expression import Expression, compile_cell, evaluate_attribute
from pyschedd.classad.syntax_tree import BUILTIN_NAMES, Reference, walk_tree
from pyschedd.classad.values import is_true
from pyschedd_protocol.ad_frame import Ad, Cell

# Outcomes of matching a job to a slot
REJECTED = "rejected"  # by the job's Requirements
REFUSING = "refusing"  # by the slot's Requirements
WILLING = "willing"
IF_DRAINED = "if drained"  # a partitionable slot with insufficient free resources
SAME_USER = "same user"  # it matches, and runs another job
OTHER_USER = "other user"


def is_attribute_true(name: str, my: Ad, target: Ad, now: float) -> bool:
    return is_true(evaluate_attribute(name, my, target, now=now))


def find_references(expression: Expression, ad: Ad) -> tuple[list[str], list[str]]:
    """Return the attributes that `expression` references in `ad` and in the target, in original case and
    sorted by name.
    """
    my_names: dict[str, str] = {}
    target_names: dict[str, str] = {}
    pending = [expression.tree]
    while pending:
        for node in walk_tree(pending.pop()):
            if type(node) is not Reference or (node.key in BUILTIN_NAMES and node.key not in ad):
                continue
            if node.scope == "target" or (not node.scope and node.key not in ad):
                target_names.setdefault(node.key, node.name)
            elif node.key not in my_names:
                my_names[node.key] = node.name
                if type(ad.get(node.key)) is bytes:
                    pending.append(compile_cell(ad[node.key]).tree)
    return [my_names[key] for key in sorted(my_names)], [target_names[key] for key in sorted(target_names)]


def build_drained_ad(slot: Ad) -> Ad:
    """Return the ad that the partitionable `slot` would have with no running jobs."""
    ad = slot.copy()
    for name in str(slot.get("machineresources", "Cpus Memory Disk")).split():
        key = name.lower()
        if f"totalslot{key}" in slot:
            ad[key] = f"TotalSlot{name}".encode()
        if type(devices := slot.get(f"assigned{key}")) is str:
            ad[f"available{key}"] = build_device_list(name, devices.split(","))
    return ad


def format_device_key(device: str) -> str:
    """Return the name `device` as part of an attribute name."""
    return "".join(character if character.isascii() and character.isalnum() else "_" for character in device)


def build_device_list(resource: str, devices: Sequence[str]) -> Cell:
    """Build a ClassAd list of references to the records of `devices`."""
    return cell_from_text(
        "{" + ",".join(f"{resource}_{format_device_key(device)}" for device in devices) + "}"
    )


def lacks_free_resources(slot: Ad, job: Ad, now: float) -> bool:
    is_partitionable = slot.get("partitionableslot") is True
    return is_partitionable and evaluate_attribute("withinresourcelimits", slot, job, now=now) is False


class SlotMatchResult:
    """The result of matching `job` to `slot`.

    `drained_ad` is the drained slot's ad, if the job fits only when the slot is drained.
    """

    __slots__ = ("drained_ad", "outcome", "slot")

    def __init__(self, job: Ad, slot: Ad, now: float) -> None:
        self.slot = slot
        drained_slot = build_drained_ad(slot) if lacks_free_resources(slot, job, now) else None
        self.drained_ad = (
            drained_slot if drained_slot and not lacks_free_resources(drained_slot, job, now) else None
        )
        candidate_ad = self.drained_ad or slot
        if not is_attribute_true("requirements", job, candidate_ad, now):
            self.outcome = REJECTED
        elif not is_attribute_true("requirements", candidate_ad, job, now):
            self.outcome = REFUSING
        elif "remoteuser" in slot:
            self.outcome = SAME_USER if slot["remoteuser"] == job.get("user") else OTHER_USER
        else:
            self.outcome = IF_DRAINED if self.drained_ad else WILLING


def analyze_matches(jobs: Sequence[Ad], slots: Sequence[Ad], now: float) -> list[list[SlotMatchResult]]:
    """Return the match result of every slot, for each job."""
    return [[SlotMatchResult(job, slot, now) for slot in slots] for job in jobs]


class FailedClause:
    """A clause that does not evaluate to true.

    `attribute` is its source: the job's "Requirements", or the slot's "Start" or "WithinResourceLimits".
    `job_values` and `slot_values` hold the values of its references. With `is_temporary` it would be true if
    the slot were drained.
    """

    __slots__ = ("attribute", "clause", "is_temporary", "job_values", "slot_values")

    def __init__(self, attribute: str, clause: Expression, job: Ad, slot: Ad, now: float) -> None:
        self.attribute = attribute
        self.clause = clause
        my, target = _get_my_and_target(attribute, job, slot)
        my_names, target_names = find_references(clause, my)
        values = (
            _evaluate_attributes(my_names, my, target, now),
            _evaluate_attributes(target_names, target, my, now),
        )
        self.job_values, self.slot_values = _get_my_and_target(attribute, *values)
        self.is_temporary = is_true(
            clause.evaluate(*_get_my_and_target(attribute, job, build_drained_ad(slot)), now=now)
        )


def _get_my_and_target(attribute: str, job: Ad, slot: Ad) -> tuple[Ad, Ad]:
    return (job, slot) if attribute == "Requirements" else (slot, job)


def _evaluate_attributes(names: list[str], my: Ad, target: Ad, now: float) -> Ad:
    return {name: cell_from_value(evaluate_attribute(name, my, target, now=now)) for name in names}


class MatchDiagnosis:
    """The clauses that prevent `job` from running on `slot`.

    `result` is "matches", "busy" (matches once jobs end) or "never".
    """

    __slots__ = ("failures", "result", "slot")

    def __init__(self, job: Ad, slot: Ad, now: float) -> None:
        self.slot = slot
        self.failures = _find_failed_clauses("Requirements", job, slot, now) + _find_failed_clauses(
            "Start", job, slot, now
        )
        reported_names = {name.lower() for failure in self.failures for name in failure.slot_values}
        for failure in _find_failed_clauses("WithinResourceLimits", job, slot, now):
            # `MY.Cpus > 0` is less informative than the clause after it, and the job's Requirements may
            # repeat the test.
            if failure.job_values and reported_names.isdisjoint(map(str.lower, failure.slot_values)):
                self.failures.append(failure)
        if not all(failure.is_temporary for failure in self.failures):
            self.result = "never"
        elif self.failures or "remoteuser" in slot or lacks_free_resources(slot, job, now):
            self.result = "busy"
        else:
            self.result = "matches"

    def compute_distance(self) -> tuple[int, bool, int]:
        permanent_count = sum(not failure.is_temporary for failure in self.failures)
        return permanent_count, self.result == "busy", len(self.failures)


def _find_failed_clauses(attribute: str, job: Ad, slot: Ad, now: float) -> list[FailedClause]:
    my, target = _get_my_and_target(attribute, job, slot)
    clauses = compile_cell(my.get(attribute.lower())).get_clauses()
    failing = (clause for clause in clauses if not is_true(clause.evaluate(my, target, now=now)))
    return [FailedClause(attribute, clause, job, slot, now) for clause in failing]


def diagnose_match(job: Ad, slots: Sequence[Ad], now: float) -> MatchDiagnosis | None:
    """Return the diagnosis of the slot that is closest to matching `job`, or None if there are no slots."""
    diagnoses = (MatchDiagnosis(job, slot, now) for slot in slots if slot.get("dynamicslot") is not True)
    return min(diagnoses, key=MatchDiagnosis.compute_distance, default=None)

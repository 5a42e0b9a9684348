"""The step of a cycle that evicts the jobs of draining machines, and completes drains."""

from collections.abc import Collection

from pyschedd.matchmaking.draining import (
    COMMAND_REASON,
    DRAINING_REASON,
    VacateReason,
    group_claims_by_machine,
)
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.matchmaking.slots import Claim
from pyschedd.queue import states
from pyschedd.queue.lifecycle_attributes import build_vacate_changes
from pyschedd.queue.selection import locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Transaction

DRAINS_RECORD = "drains"  # the store's record of `DrainRegistry`


def advance_drains(txn: Transaction, matchmaker: Matchmaker) -> float:
    """Evict the jobs whose retirement has ended, and return the date of the next such deadline."""
    registry, claims = matchmaker.drain_registry, matchmaker.claims
    claims_by_machine, has_changed_slots = group_claims_by_machine(claims), False
    for name, drain in list(registry.drains.items()):
        machine_claims = claims_by_machine.get(name, {})
        drain.retiring_keys = [key for key in drain.retiring_keys if key in machine_claims]
        if drain.retiring_keys and txn.now < drain.deadline:
            continue
        has_changed_slots |= drain.start is not False
        drain.start, drain.is_complete = False, not machine_claims
        evict_jobs(txn, machine_claims.values(), DRAINING_REASON, drain.is_fast)
        drain.is_fast = False  # Killing again would commit in every cycle until the jobs have ended.
        if drain.is_complete and drain.on_completion == "resume":
            del registry.drains[name]
            has_changed_slots = True
    deadlines = {key: deadline for key, deadline in registry.vacate_deadlines.items() if key in claims}
    evict_jobs(txn, [claims[key] for key in deadlines if deadlines[key] <= txn.now], COMMAND_REASON, False)
    registry.vacate_deadlines = deadlines
    if has_changed_slots:
        matchmaker.rebuild_slots(txn.now)
    if (record := registry.serialize_state()) != txn.draft.records.get(DRAINS_RECORD):
        txn.draft.records[DRAINS_RECORD] = record
    return registry.get_next_deadline(txn.now)


def evict_jobs(txn: Transaction, claims: Collection[Claim], reason: VacateReason, is_fast: bool) -> None:
    """Send the jobs of `claims` their soft signal, or with `is_fast` kill them."""
    killed_keys = {claim.key for claim in claims if is_fast and claim.activity != "Suspended"}
    signaled_keys = {claim.key for claim in claims if claim.activity != "Vacating"} - killed_keys
    for trigger, keys in ((Trigger.VACATE_FAST, killed_keys), (Trigger.PREEMPT, signaled_keys)):
        if keys:
            states.apply_trigger(txn, locate_jobs(txn.jobs, keys), trigger, build_vacate_changes(*reason))

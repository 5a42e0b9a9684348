"""Drains and vacates this pool's machines. An empty machine name selects all of them."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import compile_cell
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.dispatch.drain_progress import DRAINS_RECORD, evict_jobs
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.matchmaking.config_expressions import compile_knob
from pyschedd.matchmaking.draining import COMMAND_REASON, Drain, group_claims_by_machine
from pyschedd.matchmaking.slots import ClaimView
from pyschedd.queue.access import Caller
from pyschedd.queue.transaction import Transaction
from pyschedd_protocol.ad_frame import Cell

logger = logging.getLogger(__name__)

SCHEDULES = ("graceful", "quick", "fast", "peaceful")  # The last evicts no job.
# There is no startd process: one that has exited stays drained, and one that restarts is reconfigured.
COMPLETION_ACTIONS = {
    "nothing": "nothing",
    "resume": "resume",
    "exit": "nothing",
    "restart": "reconfig",
    "reconfig": "reconfig",
}
_ALREADY_DRAINING, _UNKNOWN_REQUEST_ID, _CHECK_FAILED = 10001, 10002, 10003  # HTCondor's error codes


@dataclass(frozen=True, slots=True)
class DrainRequest:
    """`check` must be true in every slot. `start` replaces START while the running jobs retire."""

    machine: str
    schedule: str
    on_completion: str
    reason: str | None
    check: Cell
    start: Cell


async def start_drain(schedd: Schedd, caller: Caller, request: DrainRequest) -> str:
    """Start the drain that `request` describes, and return its id."""
    if request.schedule not in SCHEDULES or request.on_completion not in COMPLETION_ACTIONS:
        raise RefusedError(
            "invalid",
            f"the schedule must be one of {', '.join(SCHEDULES)}, "
            f"and the completion action one of {', '.join(COMPLETION_ACTIONS)}",
        )
    matchmaker, is_graceful = schedd.matchmaker, request.schedule in ("graceful", "peaceful")
    registry, start = matchmaker.drain_registry, request.start
    if start is None:
        default_start = compile_knob(schedd.settings, "DEFAULT_DRAINING_START_EXPR")
        start = default_start.cell if default_start else False

    def add_drains(txn: Transaction) -> None:
        names = _select_machines(schedd, request.machine)
        if not registry.drains.keys().isdisjoint(names):
            raise RefusedError("invalid", "Draining already in progress.", error_code=_ALREADY_DRAINING)
        if request.check is not None:
            _check_slots(schedd, names, request.check, txn.now)
        registry.last_request_id += 1
        claims_by_machine = group_claims_by_machine(matchmaker.claims)
        for name in names:
            keys = list(claims_by_machine.get(name, ())) if is_graceful else []
            deadlines = (matchmaker.get_retirement_deadline(key, txn.jobs, txn.now) for key in keys)
            registry.drains[name] = Drain(
                request_id=str(registry.last_request_id),
                reason=request.reason or f"by {caller.name}",
                start=start if keys else False,
                start_time=txn.now,
                deadline=math.inf if request.schedule == "peaceful" else max(deadlines, default=txn.now),
                is_fast=request.schedule == "fast",
                on_completion=COMPLETION_ACTIONS[request.on_completion],
                retiring_keys=keys,
            )
        matchmaker.rebuild_slots(txn.now)
        logger.info("%s drains %.200s", caller.name, ", ".join(names))

    await _commit_change(schedd, add_drains)
    return str(registry.last_request_id)


async def cancel_drain(schedd: Schedd, machine: str, request_id: str | None) -> None:
    """End the drain of `machine`, which must have the id `request_id` unless that is None."""
    registry = schedd.matchmaker.drain_registry

    def remove_drains(txn: Transaction) -> None:
        names = [
            name
            for name in _select_machines(schedd, machine)
            if name in registry.drains and request_id in (None, registry.drains[name].request_id)
        ]
        if request_id and not names:
            message = f"No matching draining request id {request_id}."
            raise RefusedError("not-found", message, error_code=_UNKNOWN_REQUEST_ID)
        for name in names:
            del registry.drains[name]
        schedd.matchmaker.rebuild_slots(txn.now)

    await _commit_change(schedd, remove_drains)


async def vacate_slots(schedd: Schedd, name: str, is_fast: bool) -> None:
    """Evict the jobs of the machine or slot `name`: after their retirement time, or at once if `is_fast`."""
    matchmaker = schedd.matchmaker

    def vacate_claims(txn: Transaction) -> None:
        claims = [
            claim
            for machine, machine_claims in group_claims_by_machine(matchmaker.claims).items()
            for claim in machine_claims.values()
            if claim.slot and name in ("", machine, claim.slot.name, ClaimView(claim).get("name"))
        ]
        if is_fast:
            evict_jobs(txn, claims, COMMAND_REASON, is_fast=True)
            return
        matchmaker.drain_registry.vacate_deadlines |= {
            claim.key: matchmaker.get_retirement_deadline(claim.key, txn.jobs, txn.now) for claim in claims
        }

    await _commit_change(schedd, vacate_claims)


def restore_drains(schedd: Schedd) -> None:
    """Resume the drains that the store records. Call this before the first cycle."""
    if record := schedd.snapshot.records.get(DRAINS_RECORD):
        schedd.matchmaker.drain_registry.restore_state(record)
        if record["drains"]:
            schedd.matchmaker.rebuild_slots(schedd.clock.now())


async def reconfigure_after_drains(schedd: Schedd) -> None:
    """Each time that a drain with -reconfig-on-completion completes, reconfigure and then end it."""
    completion_waiters = trio.lowlevel.ParkingLot()

    def find_completed_drain() -> str | None:
        record = schedd.snapshot.records.get(DRAINS_RECORD)
        for name, drain in record["drains"].items() if record else ():
            if drain["is_complete"] and drain["on_completion"] == "reconfig":
                return str(name)
        return None

    def wake_if_completed() -> None:
        if schedd.matchmaker.drain_registry.drains and find_completed_drain():
            completion_waiters.unpark_all()

    schedd.add_commit_listener(wake_if_completed)
    while True:
        if name := find_completed_drain():
            with suppress(RefusedError):  # It has logged why. The previous configuration remains.
                await schedd.reconfigure()
            with suppress(RefusedError):
                await cancel_drain(schedd, name, None)
                continue
        await completion_waiters.park()


async def _commit_change(schedd: Schedd, change: Callable[[Transaction], None]) -> None:
    """Commit `change` of the drain registry, and undo it if it cannot be stored."""
    registry, previous_states = schedd.matchmaker.drain_registry, []

    def apply_change(txn: Transaction) -> None:
        previous_state = registry.serialize_state()
        change(txn)
        previous_states.append(previous_state)
        txn.draft.records[DRAINS_RECORD] = registry.serialize_state()

    def undo_change(txn: Transaction) -> None:
        registry.restore_state(previous_states[0])
        schedd.matchmaker.rebuild_slots(txn.now)

    try:
        await schedd.change_matchmaking(apply_change)
    except RefusedError:
        if previous_states:
            await schedd.writer.run_transaction(undo_change)
        raise
    schedd.request_cycle()


def _select_machines(schedd: Schedd, machine: str) -> list[str]:
    names = [name for name in schedd.matchmaker.get_machine_names() if machine in ("", name)]
    if not names:
        raise RefusedError("not-found", f"this daemon has no slots on the machine '{machine}'")
    return names


def _check_slots(schedd: Schedd, machines: list[str], check: Cell, now: float) -> None:
    expression = compile_cell(check)
    for ad in schedd.matchmaker.build_slot_ads(now):
        if ad["Machine"] in machines:
            result = expression.evaluate(to_lowercase_keys(ad), now=now)
            if result is not True:
                outcome = "is false" if result is False else "does not evaluate to a bool"
                message = f"Draining check expression {outcome} on {ad['Name']!s}."
                raise RefusedError("invalid", message, error_code=_CHECK_FAILED)

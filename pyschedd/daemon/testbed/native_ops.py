"""The native protocol's operations that control a test pool."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.testbed.controller import TestbedController
from pyschedd.eventlog.event_fields import to_integer
from pyschedd.execute.interface import EndReason, EndReport
from pyschedd.execute.job_ad import make_memory_limit_error
from pyschedd.execute.simulated.simulation import build_exit_attributes
from pyschedd.queue import run_updates, validation
from pyschedd.queue.schema import ACTIVE, RUN, STOP, Status, encode_job_key, get_status_mask, parse_id
from pyschedd.queue.selection import get_selection_keys
from pyschedd.queue.transaction import Transaction
from pyschedd_storage import masks
from pyschedd_storage.table import Table

FaultHandler = Callable[[Session, TestbedController, RequestFields], Awaitable[None]]
RunsByKey = dict[int, int]  # the number of each job's run, by key

_MAX_SIGNAL = 64


def bind_operations(testbed: TestbedController) -> dict[str, Operation]:
    handlers = {"observe": _handle_observe, "advance": _handle_advance, "fault": _handle_fault}
    return {name: partial(handler, testbed) for name, handler in handlers.items()}


async def _handle_observe(testbed: TestbedController, session: Session, fields: RequestFields) -> Result:
    """Exempt this connection from injected faults, and return the pool's time."""
    if fields.get_flag("settle"):
        await testbed.wait_until_idle()
    return {"time": testbed.clock.now(), "is_manual": testbed.fast_forwarder is not None}


async def _handle_advance(testbed: TestbedController, session: Session, fields: RequestFields) -> Result:
    seconds = fields.get_required("seconds", float)
    if not testbed.fast_forwarder:
        raise RefusedError("invalid", "the clock is real; start the pool with PYSCHEDD_CLOCK = manual")
    await testbed.fast_forwarder.advance_clock(seconds, testbed.wait_until_idle)
    return {"time": testbed.clock.now()}


async def _handle_fault(testbed: TestbedController, session: Session, fields: RequestFields) -> Result:
    if (kind := fields.get_required("kind", str)) not in _FAULT_HANDLERS:
        raise RefusedError("invalid", f"there is no fault '{kind}'; there are: {', '.join(_FAULT_HANDLERS)}")
    await testbed.request_faults.inject_faults("observe")
    await _FAULT_HANDLERS[kind](session, testbed, fields)
    await testbed.wait_until_idle()
    return {}


async def _evict_jobs(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    def preempt_runs(txn: Transaction) -> RunsByKey:
        active_runs = _select_active_runs(session, txn.jobs, fields)
        run_updates.apply_slot_policy(txn, dict.fromkeys(active_runs, "preempt"))
        return active_runs

    await _wait_until_runs_end(session, testbed, await testbed.writer.run_transaction(preempt_runs))


async def _hold_jobs(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    reason = fields.get_optional("reason", str) or "Held by a test"
    code, subcode = fields.get_required("code", int), fields.get_optional("subcode", int) or 0
    validation.validate_cells("the reason", [reason, code, subcode])

    def apply_holds(txn: Transaction) -> RunsByKey:
        selection = fields.parse_selector(session.caller, required=True).select_jobs(txn.jobs, txn.now)
        keys = get_selection_keys(
            (block, masks.intersect_masks(mask, get_status_mask(block, {Status.IDLE, *ACTIVE})))
            for block, mask in selection
        )
        if not keys:
            raise RefusedError("not-found", "none of these jobs is idle or running")
        run_updates.hold_jobs(txn, dict.fromkeys(keys, (reason, code, subcode)))
        return {key: run for key in keys if (run := _get_run_number(txn.jobs, key))}

    await _wait_until_runs_end(session, testbed, await testbed.writer.run_transaction(apply_holds))


async def _kill_jobs(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    signal = fields.get_required("signal", int)
    if not 0 < signal <= _MAX_SIGNAL:
        raise RefusedError("invalid", f"there is no signal {signal}")
    active_runs = _select_active_runs(session, testbed.writer.jobs, fields)
    for run in active_runs.values():
        testbed.executor.force_end(EndReport(run, EndReason.EXITED, build_exit_attributes(0, signal)))
    await _wait_until_runs_end(session, testbed, active_runs)


async def _exceed_memory(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    active_runs = _select_active_runs(session, testbed.writer.jobs, fields)
    for key, run in active_runs.items():
        if job_row := testbed.writer.jobs.find_row(key):
            job = job_row[0].get_row(job_row[1])
            limit = to_integer(job.get("memoryprovisioned"))
            error = make_memory_limit_error(str(job.get("remotehost") or "the slot"), limit, limit + 1)
            testbed.executor.force_end(EndReport(run, EndReason.FAILED, error.attributes))
    await _wait_until_runs_end(session, testbed, active_runs)


async def _fail_transfer(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    key = None
    if job := fields.get_optional("job", str):
        cluster, proc = parse_id(job)
        key = encode_job_key(cluster, proc or 0)
    testbed.run_faults.transfer_faults.append((not fields.get_flag("input"), key))


async def _fail_url(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.run_faults.failing_url_patterns.append(fields.get_required("pattern", str))


async def _lose_machine(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    name = _parse_machine_name(testbed, fields)
    testbed.machines.lost_names.add(name)

    def remove_machine(txn: Transaction) -> RunsByKey:
        testbed.matchmaker.reconfigure(session.schedd.settings, txn.now)
        hosts = ((block, block.get_column("remotehost")) for block in txn.jobs.blocks)
        machine_job_keys = get_selection_keys(
            (block, host.find_matching_rows(lambda cell: str(cell).endswith(f"@{name}")))
            for block, host in hosts
        )
        return {key: run for key in machine_job_keys if (run := _get_run_number(txn.jobs, key))}

    lost_runs = await testbed.writer.run_transaction(remove_machine)
    for run in lost_runs.values():
        testbed.executor.force_end(EndReport(run, EndReason.LOST))
    await _wait_until_runs_end(session, testbed, lost_runs)


async def _restore_machine(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.machines.lost_names.discard(_parse_machine_name(testbed, fields))
    await _rebuild_machines(session, testbed)


async def _refuse_requests(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.request_faults.refusal_count = _parse_request_count(fields)


async def _delay_requests(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    if not 0 <= (seconds := fields.get_required("seconds", float)) < math.inf:
        raise RefusedError("invalid", f"a delay is 0 seconds or more, not {seconds:g}")
    testbed.request_faults.delay_count, testbed.request_faults.delay_seconds = (
        _parse_request_count(fields),
        seconds,
    )


async def _drop_reply(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.request_faults.dropped_reply_count = _parse_request_count(fields)


async def _start_outage(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.request_faults.is_down = True
    testbed.dispatcher.set_paused(True)


async def _end_outage(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    testbed.request_faults.is_down = False
    testbed.dispatcher.set_paused(False)


async def _clear_faults(session: Session, testbed: TestbedController, fields: RequestFields) -> None:
    faults = testbed.request_faults
    faults.refusal_count = faults.delay_count = faults.dropped_reply_count = 0
    testbed.run_faults.clear()
    if testbed.machines.lost_names:
        testbed.machines.lost_names.clear()
        await _rebuild_machines(session, testbed)
    await _end_outage(session, testbed, fields)


async def _rebuild_machines(session: Session, testbed: TestbedController) -> None:
    await testbed.writer.run_transaction(
        lambda txn: testbed.matchmaker.reconfigure(session.schedd.settings, txn.now)
    )
    testbed.dispatcher.request_cycle()


def _parse_request_count(fields: RequestFields) -> int:
    if (count := fields.get_required("count", int)) < 0:
        raise RefusedError("invalid", f"the number of requests is 0 or more, not {count}")
    return count


def _parse_machine_name(testbed: TestbedController, fields: RequestFields) -> str:
    """Return the machine name in `fields`. A slot name selects its machine."""
    name = fields.get_required("machine", str).rpartition("@")[2]
    if name not in testbed.machines.names:
        example_names = ", ".join(sorted(testbed.machines.names)[:10])
        raise RefusedError("not-found", f"there is no machine '{name}'; there are {example_names}")
    return name


def _select_active_runs(session: Session, jobs: Table, fields: RequestFields) -> RunsByKey:
    selection = fields.parse_selector(session.caller, required=True).select_jobs(
        jobs, session.schedd.clock.now()
    )
    keys = get_selection_keys(
        (block, masks.subtract_mask(mask, block.get_column(STOP).find_present_rows()))
        for block, mask in selection
    )
    active_runs = {key: run for key in keys if (run := _get_run_number(jobs, key))}
    if not active_runs:
        raise RefusedError("not-found", "none of these jobs is running")
    return active_runs


def _get_run_number(jobs: Table, key: int) -> int | None:
    job_row = jobs.find_row(key)
    run = job_row[0].get_cell(RUN, job_row[1]) if job_row else None
    return run if isinstance(run, int) else None


async def _wait_until_runs_end(session: Session, testbed: TestbedController, ending_runs: RunsByKey) -> None:
    """Wait until `ending_runs` have ended, so that the test sees the fault's effect.

    During an outage, return immediately.
    """
    with session.schedd.watchers.subscribe() as watcher:
        for key, run in ending_runs.items():
            while _get_run_number(testbed.writer.jobs, key) == run and not testbed.request_faults.is_down:
                await watcher.receive_changes()


_FAULT_HANDLERS: dict[str, FaultHandler] = {
    "evict": _evict_jobs,
    "hold": _hold_jobs,
    "kill": _kill_jobs,
    "exceed-memory": _exceed_memory,
    "fail-transfer": _fail_transfer,
    "fail-url": _fail_url,
    "lose-machine": _lose_machine,
    "restore-machine": _restore_machine,
    "refuse": _refuse_requests,
    "delay": _delay_requests,
    "drop-reply": _drop_reply,
    "down": _start_outage,
    "up": _end_outage,
    "clear": _clear_faults,
}

"""Explains, for each pool in FLOCK_TO, whether an idle job may run there and why it waits."""

from collections.abc import Sequence
from typing import NamedTuple

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.daemon.core.components import FlockDiagnostics
from pyschedd.daemon.service.diagnostics.job_context import JobContext, ResultFields, make_finding
from pyschedd.matchmaking.analysis import diagnose_match
from pyschedd.queue.flocking import FlockConfig
from pyschedd.queue.schema import SUBMITTER_EXPRESSION
from pyschedd_protocol.ad_frame import Ad

SLOT_POOL = "#pool"  # in the ad of a slot in one of these pools: the pool's name


class FlockPool(NamedTuple):
    """`text` says why the job cannot use the pool or, if it `is_usable`, whether the job is offered to it."""

    name: str
    is_usable: bool
    text: str


def get_submitter(job: JobContext) -> str:
    return str(compile_text(SUBMITTER_EXPRESSION).evaluate(job.ad, now=job.now))


def list_flock_pools(
    job: JobContext, config: FlockConfig, diagnostics: FlockDiagnostics | None
) -> list[FlockPool]:
    """Return the pools of `config`, and any others that the FlockTo of `job` names."""
    if job.get_integer("JobUniverse") in SLOTLESS_UNIVERSES:
        return []
    submitter, pools = get_submitter(job), []
    for name in (*config.pools, *config.list_unknown_pools(job.get_string("FlockTo"))):
        if reason := config.find_exclusion_reason(job.ad, name):
            pools.append(FlockPool(name, False, f"The job may not run there: {reason}."))
        elif not diagnostics:
            pools.append(FlockPool(name, False, f"{config.knob} takes effect after condor_restart."))
        elif error := diagnostics.find_pool_error(name):
            pools.append(
                FlockPool(name, False, f"The job may run there, but the pool is unavailable: {error}.")
            )
        else:
            pools.append(FlockPool(name, True, diagnostics.describe_offer(name, submitter)))
    return pools


def build_flock_findings(
    job: JobContext, pools: Sequence[FlockPool], slots: Sequence[Ad]
) -> list[ResultFields]:
    """Return a finding for the home pool and each of `pools`, or none if there are no `pools`."""
    if not pools:
        return []
    findings = [_build_slot_finding(job, None, slots, "")]
    for pool in pools:
        if pool.is_usable:
            findings.append(_build_slot_finding(job, pool.name, slots, f" {pool.text}"))
        else:
            findings.append(make_finding(f"Pool {pool.name}: {pool.text}"))
    return findings


def _build_slot_finding(
    job: JobContext, pool: str | None, slots: Sequence[Ad], offer_text: str
) -> ResultFields:
    label = f"Pool {pool}" if pool else "This pool"
    diagnosis = diagnose_match(job.ad, [slot for slot in slots if slot.get(SLOT_POOL) == pool], job.now)
    if not diagnosis:
        return make_finding(f"{label}: It has no slots.")
    name = str(diagnosis.slot["name"])
    if diagnosis.result == "never":
        clause = next((failure.clause.text for failure in diagnosis.failures), None)
        return make_finding(f"{label}: No slot matches the job. The nearest fit, {name}, fails:", clause)
    state = (
        "can run the job once resources are free"
        if diagnosis.result == "busy"
        else "matches and is available"
    )
    return make_finding(f"{label}: {name} {state}.{offer_text}")

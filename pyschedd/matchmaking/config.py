"""The matchmaker's configuration. Constructing it validates every knob, and has no side effects."""

from collections.abc import Sequence

from pyschedd.classad.expression import Expression, compile_text
from pyschedd.common.constants import LOCAL, SCHEDULER
from pyschedd.matchmaking.accountant import FairShareConfig
from pyschedd.matchmaking.allocation import ResourceAllocator
from pyschedd.matchmaking.concurrency_limits import ConcurrencyLimits
from pyschedd.matchmaking.config_expressions import compile_knob, find_knob_suffixes
from pyschedd.matchmaking.machine import Machine, build_schedd_slot
from pyschedd.matchmaking.slot_policy import has_policy
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.queue.cpu_budget import CpuBudget
from pyschedd.queue.secret_attributes import get_private_attributes
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

# Unsupported HTCondor knobs that affect matchmaking -> the alternative to suggest
_UNSUPPORTED_KNOBS = {
    r"(?:SLOT_TYPE_\d+_)?CONSUMPTION_POLICY": "MODIFY_REQUEST_EXPR_*",
    r"SLOT_TYPE_\d+_BACKFILL": "nice_user jobs",
    r"[PD]?SLOT_REQUIREMENTS_CLAUSES|START_VANILLA_UNIVERSE|NEGOTIATOR_(?:JOB|SLOT)_CONSTRAINT": "START",
}


class MatchmakerConfig:
    def __init__(self, settings: Settings, machines: Sequence[Machine], now: float) -> None:
        _reject_unsupported_knobs(settings)
        slots = [slot for machine in machines for slot in machine.slots]
        ranks = [_compile_rank_if_set(settings, f"NEGOTIATOR_{when}_JOB_RANK") for when in ("PRE", "POST")]
        self.machine_slots = SlotSet(slots, *ranks)
        self.local_slots = SlotSet([build_schedd_slot(settings, machines[0], "START_LOCAL_UNIVERSE", now)])
        self.scheduler_slots = SlotSet(
            [build_schedd_slot(settings, machines[0], "START_SCHEDULER_UNIVERSE", now)]
        )
        self.slot_sets = (self.scheduler_slots, self.local_slots, self.machine_slots)
        self.fair_share = FairShareConfig(settings)
        self.cpu_budget = CpuBudget(settings)
        self.limits = ConcurrencyLimits(settings)
        self.allocator = ResourceAllocator(settings)
        self.max_running_jobs = settings.get_integer("MAX_JOBS_RUNNING")
        self.max_scheduler_jobs = settings.get_integer("MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER")
        self.rematch_interval = max(0.01, settings.get_real("PYSCHEDD_REMATCH_INTERVAL"))
        self.startd_job_attributes = settings.get_list("STARTD_JOB_ATTRS")
        self.private_attributes = get_private_attributes(settings)
        self.has_policy = any(map(has_policy, slots))
        self.polling_interval = max(1, settings.get_integer("POLLING_INTERVAL"))

    def get_slot_set(self, universe: Cell) -> SlotSet:
        if universe == SCHEDULER:
            return self.scheduler_slots
        return self.local_slots if universe == LOCAL else self.machine_slots


def _reject_unsupported_knobs(settings: Settings) -> None:
    for pattern, alternative in _UNSUPPORTED_KNOBS.items():
        for knob in find_knob_suffixes(settings, f"({pattern})"):
            no_op_value = "true" if knob.upper().endswith(("UNIVERSE", "CONSTRAINT")) else "false"
            if settings.get_text(knob).strip().lower() != no_op_value:
                raise settings.make_error(knob, f"{knob} is not supported; use {alternative}")


def _compile_rank_if_set(settings: Settings, knob: str) -> Expression | None:
    """Compile the rank in `knob`, or return None if it is not set. An empty value disables the rank."""
    if not settings.get_definition(knob):
        return None
    return compile_knob(settings, knob) if settings.get_text(knob).strip() else compile_text("0")

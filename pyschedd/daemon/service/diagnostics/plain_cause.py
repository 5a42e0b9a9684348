"""Recognizes mismatches with a plain cause: the pool lacks a resource, a runtime or a URL plug-in."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.daemon.service.diagnostics.job_context import JobContext, Repair, make_reconfig_repair
from pyschedd.matchmaking.analysis import FailedClause
from pyschedd.settings.container_runtime import CAPABILITIES, INSTALL_ADVICE
from pyschedd.settings.literals import split_list
from pyschedd_protocol.ad_frame import Ad

_PLUGIN_METHODS = "hasfiletransferpluginmethods"
_SCHEME_PATTERN = re.compile(rf'stringListIMember\("([\w+.-]+)",TARGET\.{_PLUGIN_METHODS}\)', re.IGNORECASE)
# resource -> (its name in a sentence, the unit of its request)
_RESOURCE_LABELS = {
    "cpus": ("CPUs", ""),
    "gpus": ("GPUs", ""),
    "memory": ("memory", "MiB"),
    "disk": ("disk", "KiB"),
}


class PlainCause(NamedTuple):
    """`reason` is a sentence without its period. `constraint` selects the jobs that share the cause."""

    reason: str
    repair: Repair
    constraint: str


def find_plain_cause(job: JobContext, failure: FailedClause, slots: Sequence[Ad]) -> PlainCause | None:
    """Return the plain cause of `failure`, if it holds for all of the drained `slots`."""
    if failure.attribute == "Start":
        return None
    return (
        _find_missing_resource(job, failure, slots)
        or _find_missing_runtime(failure, slots)
        or _find_missing_plugin(failure, slots)
    )


def _find_missing_resource(job: JobContext, failure: FailedClause, slots: Sequence[Ad]) -> PlainCause | None:
    slot_names = {name.lower() for name in failure.slot_values}
    for name, request in failure.job_values.items():
        resource = name.lower().removeprefix("request")
        is_request = resource != name.lower() and not slot_names.isdisjoint(
            (resource, f"available{resource}")
        )
        if not is_request or not isinstance(request, int | float):
            continue
        label, unit = _RESOURCE_LABELS.get(resource, (name[len("request") :], ""))
        capacity = get_max_capacity(resource, slots, job.now)
        if not capacity:
            purpose = f"submit again without request_{resource}, or to a pool that has {label}"
            reason = f"the job requests {label}, and no machine in this pool has any"
            return PlainCause(reason, Repair("condor_rm", purpose), f"{name} > 0")
        if request > capacity:
            suffix = f" {unit}" if unit else ""
            amount = f"{request:,.15g}{suffix}{' of' if unit else ''} {label}"
            return PlainCause(
                f"the job requests {amount}, and the largest slot has {capacity:,}{suffix}",
                Repair("", "asks for no more than the largest slot has", {name: str(capacity)}),
                f"{name} > {capacity}",
            )
    return None


def get_max_capacity(resource: str, slots: Sequence[Ad], now: float) -> int:
    """Return the largest amount of the lower-case `resource` in any of the drained `slots`."""
    amounts = (evaluate_attribute(resource, slot, now=now) for slot in slots)
    return max((int(amount) for amount in amounts if isinstance(amount, int | float)), default=0)


def _find_missing_runtime(failure: FailedClause, slots: Sequence[Ad]) -> PlainCause | None:
    if set(CAPABILITIES).isdisjoint(failure.slot_values) or any(
        slot.get(name.lower()) is True for slot in slots for name in CAPABILITIES
    ):
        return None
    return PlainCause(
        "the job needs a container, and no machine in this pool has a container runtime",
        make_reconfig_repair(f"applies once there is a container runtime: {INSTALL_ADVICE}"),
        "(WantContainer =?= true || WantDocker =?= true)",
    )


def _find_missing_plugin(failure: FailedClause, slots: Sequence[Ad]) -> PlainCause | None:
    supported = {
        scheme for slot in slots for scheme in split_list(str(slot.get(_PLUGIN_METHODS, "")).lower())
    }
    for scheme in _SCHEME_PATTERN.findall(failure.clause.text):
        if scheme.lower() not in supported:
            purpose = f"applies once FILETRANSFER_PLUGINS lists a plug-in for {scheme}"
            return PlainCause(
                f"the job transfers {scheme}:// URLs, and no machine in this pool has a plug-in for them"
                + (f" (only for {', '.join(sorted(supported))})" if supported else ""),
                make_reconfig_repair(purpose),
                f'regexp("{scheme}://", TransferInput)',
            )
    return None

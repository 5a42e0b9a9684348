"""Draining machines, and the claims that an administrator has asked to vacate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from pyschedd.classad.cells import override_attributes, to_lowercase_keys
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.slots import Claim
from pyschedd_protocol.ad_frame import Cell


class VacateReason(NamedTuple):
    text: str
    code: int


DRAINING_REASON = VacateReason("Startd was draining", 1014)
COMMAND_REASON = VacateReason("Claim vacated by the administrator", 1010)


@dataclass(slots=True)
class Drain:
    """A request to drain one machine.

    `retiring_keys` are the jobs that have run there since before the request. Until they have ended or
    `deadline` has passed, `start` replaces START. Then every job on the machine is evicted.
    """

    request_id: str
    reason: str
    start: Cell
    start_time: float
    deadline: float
    is_fast: bool
    on_completion: str  # "nothing", "resume" or "reconfig"
    retiring_keys: list[int]
    is_complete: bool = False

    def build_slot_attributes(self) -> dict[str, Cell]:
        attributes: dict[str, Cell] = {
            "Start": self.start,
            "Draining": True,
            "DrainReason": self.reason,
            "DrainingRequestId": self.request_id,
            "LastDrainStartTime": int(self.start_time),
        }
        return attributes | {"State": "Drained"} if self.start is False else attributes


class DrainRegistry:
    """The drains by machine name, and the deadlines of `condor_vacate` by job key."""

    def __init__(self) -> None:
        self.drains: dict[str, Drain] = {}
        self.vacate_deadlines: dict[int, float] = {}
        self.last_request_id = 0

    @property
    def is_active(self) -> bool:
        return bool(self.drains or self.vacate_deadlines)

    def serialize_state(self) -> dict[str, Any]:
        return {
            "drains": {name: asdict(drain) for name, drain in self.drains.items()},
            "vacate_deadlines": [list(item) for item in self.vacate_deadlines.items()],
            "last_request_id": self.last_request_id,
        }

    def restore_state(self, record: Mapping[str, Any]) -> None:
        """Replace the state with `record`, a result of `serialize_state`."""
        self.drains = {name: Drain(**fields) for name, fields in record["drains"].items()}
        self.vacate_deadlines = dict(record["vacate_deadlines"])
        self.last_request_id = record["last_request_id"]

    def mark_machines(self, machines: Sequence[Machine]) -> Sequence[Machine]:
        """Add the attributes of each drain to the slots of the newly built `machines`, and return them."""
        for machine in machines:
            if drain := self.drains.get(machine.name):
                attributes = drain.build_slot_attributes()
                for slot in machine.slots:
                    slot.ad = override_attributes(slot.ad, attributes)
                    slot.lowercase_ad |= to_lowercase_keys(attributes)
        return machines

    def shift_times(self, seconds: float) -> None:
        for drain in self.drains.values():
            drain.deadline += seconds
        self.vacate_deadlines = {key: deadline + seconds for key, deadline in self.vacate_deadlines.items()}

    def get_next_deadline(self, now: float) -> float:
        deadlines = (*(drain.deadline for drain in self.drains.values()), *self.vacate_deadlines.values())
        return min((deadline for deadline in deadlines if deadline > now), default=math.inf)


def group_claims_by_machine(claims: Mapping[int, Claim]) -> dict[Cell, dict[int, Claim]]:
    """Return those of `claims` that are in a slot, by machine name and job key."""
    groups: dict[Cell, dict[int, Claim]] = {}
    for key, claim in claims.items():
        if claim.slot and claim.is_in_slot:
            groups.setdefault(claim.slot.ad["Machine"], {})[key] = claim
    return groups

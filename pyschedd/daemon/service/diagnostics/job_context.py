"""The job to explain, and builders for the fields of the result."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyschedd.classad.cells import cell_from_value, cell_to_text
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.common.advice import Advice, AdviceBuilder, make_advice
from pyschedd.queue.provenance.origins import Origin
from pyschedd.queue.provenance.reader import Provenance
from pyschedd.queue.schema import HIDDEN_PREFIX, Status, decode_job_key
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell

ResultFields = dict[str, Any]

QUEUE, HISTORY, UNMATERIALIZED = "queue", "history", "held back"


class JobContext:
    """The job to explain. `block` contains only that job, and `source` is where it was found."""

    def __init__(self, block: Block, source: str, now: float, advice_builder: AdviceBuilder) -> None:
        self.key = block.keys[0]
        self.cluster, proc = decode_job_key(self.key)
        self.id = f"{self.cluster}.{proc}"
        self.source = source
        self.now = now
        self.advice_builder = advice_builder
        self.cells = block.common
        self.ad = {name: cell for name, cell in block.common.items() if not name.startswith(HIDDEN_PREFIX)}
        self.status = Status(self.get_integer("JobStatus"))
        self.provenance = Provenance(block.common)
        self._original_names = block.original_names

    def get_original_name(self, name: str) -> str:
        return self._original_names.get(name.lower(), name)

    def get_value(self, name: str) -> Cell:
        return cell_from_value(evaluate_attribute(name, self.ad, now=self.now))

    def get_string(self, name: str) -> str:
        return value if isinstance(value := self.get_value(name), str) else ""

    def get_integer(self, name: str) -> int:
        return int(value) if isinstance(value := self.get_value(name), int | float) else 0

    def build_advice(self, program: str, purpose: str, arguments: str = "") -> Advice:
        """Return the advice to run `program` on this job. `arguments`, which is shell text, follow its id."""
        return self.advice_builder.build_advice(program, f"{self.id} {arguments}".rstrip(), purpose)

    def build_header(self) -> ResultFields:
        return {"job": self.id, "where": self.source, "time": int(self.now)}

    def build_attribute_findings(self, text: str, name: str) -> list[ResultFields]:
        """Return a finding with `text` that shows the attribute `name`, or none if the job lacks it."""
        if (cell := self.ad.get(name.lower())) is None:
            return []
        return [
            make_finding(
                text,
                f"{self.get_original_name(name)} = {cell_to_text(cell)}",
                self.provenance.get_origin(name),
            )
        ]


class Repair(NamedTuple):
    """What mends jobs: `edits` maps attributes to new expressions, and then `program`, if any, is run.

    `pool_arguments` is None if `program` takes the jobs as its arguments, and otherwise its shell text.
    """

    program: str
    purpose: str
    edits: Mapping[str, str] = {}
    pool_arguments: str | None = None

    def build_advice(self, job: JobContext, selection: str = "") -> Advice:
        """Return the advice for `job`, or for the jobs that the shell text `selection` names."""
        format_command, selection, commands = job.advice_builder.format_command, selection or job.id, []
        if self.edits:
            words = (word for edit in self.edits.items() for word in edit)
            commands.append(format_command("condor_qedit", f"{selection} {shlex.join(words)}"))
        if self.program:
            arguments = selection if self.pool_arguments is None else self.pool_arguments
            commands.append(format_command(self.program, arguments))
        return make_advice(" && ".join(commands), self.purpose)


def make_reconfig_repair(purpose: str) -> Repair:
    return Repair("condor_reconfig", purpose, pool_arguments="")


def get_state_name(status: int, source: str) -> str:
    return UNMATERIALIZED if source == UNMATERIALIZED else Status(status).name.lower().replace("_", " ")


def make_finding(
    text: str, expression: str | None = None, origin: Origin | None = None, *values: ResultFields
) -> ResultFields:
    return {
        "text": text,
        "expression": expression,
        "origin": serialize_origin(origin),
        "values": list(values),
    }


def serialize_origin(origin: Origin | None) -> ResultFields | None:
    """Return the non-empty fields of `origin` for the result, in which its location has the key "place"."""
    if origin is None:
        return None
    fields = dict(zip(("kind", "place", "name", "time", "source"), origin, strict=False))
    return {name: value for name, value in fields.items() if value}

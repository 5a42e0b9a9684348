"""Tracing clauses and attributes to the lines of the configuration that they came from."""

from collections.abc import Mapping, Sequence

from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ExpressionError, to_bytes
from pyschedd.common.constants import VANILLA
from pyschedd.queue.provenance.recorder import ClientOrigin, get_addition_key
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.macro_syntax import Macro, parse_template
from pyschedd.settings.settings import Settings
from pyschedd.submit.rules.attributes import strip_attribute_prefix
from pyschedd_storage.columns import Cell

Clauses = list[tuple[str, ClientOrigin]]

_ATTRIBUTE_BY_DEFAULT_KNOB = {
    "JOB_DEFAULT_REQUESTCPUS": "RequestCpus",
    "JOB_DEFAULT_REQUESTGPUS": "RequestGPUs",
    "JOB_DEFAULT_REQUESTMEMORY": "RequestMemory",
    "JOB_DEFAULT_REQUESTDISK": "RequestDisk",
}


def find_clause_origin(settings: Settings, knob: str, clause: str) -> ClientOrigin:
    """Return the origin of the && term `clause` of `knob`, following `X = $(X) && more` and other macros."""
    definition = settings.get_definition(knob)
    if not definition:
        return settings.get_origin(knob)
    history = settings.configuration.history
    key = definition.name.lower()
    same_name_definitions = [
        candidate for candidate in history if candidate.name.lower() in (key, key.rpartition(".")[2])
    ]
    for earlier in reversed(same_name_definitions[: same_name_definitions.index(definition)]):
        if not (definition.extends and clause in _split_clauses(settings, earlier.raw)):
            break
        definition = earlier
    for part in parse_template(definition.raw).parts:
        is_reference = isinstance(part, Macro) and not part.function and settings.get_definition(part.name)
        if isinstance(part, Macro) and is_reference and clause in _split_clauses(settings, part.source):
            return find_clause_origin(settings, part.name, clause)
    return "knob", definition.location, knob.upper()


def _split_clauses(settings: Settings, raw: str) -> list[str]:
    try:
        return [clause.text for clause in compile_text(settings.scope.expand(raw)).get_clauses()]
    except ExpressionError, MacroError:
        return []


class SiteAdditions:
    """What condor_submit would add to a job, according to the daemon's configuration."""

    def __init__(self, settings: Settings) -> None:
        settings = settings.as_subsystem("SUBMIT")
        self._appended: dict[ClientOrigin, Clauses] = {}
        for knob in ("APPEND_REQ_VANILLA", "APPEND_REQUIREMENTS"):
            if texts := _split_clauses(settings, f"$({knob})"):
                origins = [find_clause_origin(settings, knob, text) for text in texts]
                self._appended[settings.get_origin(knob)] = list(zip(texts, origins, strict=True))
        self._rank_suffixes = {
            to_bytes(f" + ({cell_to_text(cell)})"): settings.get_origin(knob)
            for knob in ("APPEND_RANK_VANILLA", "APPEND_RANK")
            if (cell := _parse_knob_cell(settings, knob)) is not None
        }
        self._attributes: dict[str, tuple[Cell, ClientOrigin]] = {}
        submit_attrs = [*settings.get_list("SYSTEM_SUBMIT_ATTRS"), *settings.get_list("SUBMIT_EXPRS")]
        for word in [*_ATTRIBUTE_BY_DEFAULT_KNOB, *submit_attrs, *settings.get_list("SUBMIT_ATTRS")]:
            knob = strip_attribute_prefix(word)
            if settings.get_definition(knob) and (cell := _parse_knob_cell(settings, knob)) is not None:
                self._attributes[_ATTRIBUTE_BY_DEFAULT_KNOB.get(knob, knob).lower()] = (
                    cell,
                    settings.get_origin(knob),
                )

    def refine_clause_origins(self, clauses: Sequence[tuple[str, ClientOrigin]]) -> Clauses:
        """Give each of `clauses` its own definition as origin; a client reports only a knob's last
        definition.
        """
        refined: Clauses = []
        for text, origin in clauses:
            site_clauses = self._appended.get(origin)
            is_same = (
                site_clauses
                and all(clause in text for clause, _ in site_clauses)
                and _count_clauses(text) == len(site_clauses)
            )
            refined += site_clauses if site_clauses and is_same else [(text, origin)]
        return refined

    def find_rank_addition(self, job: Mapping[str, Cell]) -> dict[str, ClientOrigin]:
        """Return the origin of the appended term of Rank in `job`; a client reports only the first term's."""
        for suffix, origin in self._rank_suffixes.items():
            if isinstance(rank := job.get("rank"), bytes) and rank.endswith(suffix):
                return {get_addition_key("rank"): origin}
        return {}

    def infer_origins(self, job: Mapping[str, Cell]) -> tuple[dict[str, ClientOrigin], Clauses]:
        """Return origins for a `job` whose client sent none. A clause applies only if the job has it."""
        origins = {
            name: origin
            for name, (cell, origin) in self._attributes.items()
            if type(job.get(name)) is type(cell) and job[name] == cell
        }
        is_vanilla = job.get("jobuniverse") == VANILLA
        for (_, _, knob), clauses in self._appended.items():
            if is_vanilla or knob == "APPEND_REQUIREMENTS":
                return origins, clauses
        return origins, []


def _parse_knob_cell(settings: Settings, knob: str) -> Cell:
    try:
        return cell_from_text(text) if (text := settings.get_text(knob)) else None
    except ExpressionError, ConfigError:
        return None  # condor_submit reports the error


def _count_clauses(text: str) -> int:
    try:
        return len(compile_text(text).get_clauses())
    except ExpressionError:
        return 0

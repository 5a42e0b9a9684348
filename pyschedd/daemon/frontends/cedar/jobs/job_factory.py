"""Late materialization: expands a submit digest into a cluster's jobs.

The client sends the first job's attributes as the cluster ad, and a digest of the submit commands that may
differ between jobs. Each job is the cluster ad, plus the attributes in which its expansion differs from the
first job's. The digest is untrusted text that is expanded in the daemon: it may not include files or run
commands, it has no environment, and no rule that accesses files is applied.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pyschedd.classad import job_arguments
from pyschedd.classad.cells import override_attributes, to_lowercase_keys
from pyschedd.common.errors import RefusedError
from pyschedd.queue.schema import Status
from pyschedd.settings.settings import Settings
from pyschedd.settings.statements import Definition, Line, Reader
from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import AdBuilder, JobSubset, Rule
from pyschedd.submit.api import BATCH_SIZE, MAX_JOBS
from pyschedd.submit.column_ops import map_column
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.macros import BatchMacros, SubmitMacros
from pyschedd.submit.queue_statement import QueueArguments
from pyschedd.submit.rules import attributes, executable, requirements, transfer
from pyschedd.submit.rules.rule_table import RULES
from pyschedd.submit.statement import QueueStatement
from pyschedd_protocol.ad_frame import Cell, Frame

ITEMS_FILE = "items"  # the digest's name for the rows that were sent before it
_SOURCE = "<submit digest>"
_QUEUE_PATTERN = re.compile(rf"([\w ,.]*?)(?:(from (?:\[[-\d: ]*\] )?){ITEMS_FILE})?", re.ASCII)
# Commands that the digest omits when they are constant, although other commands depend on them.
_ATTRIBUTE_BY_IMPLIED_COMMAND = {
    "transfer_executable": "transferexecutable",
    "accounting_group": "acctgroup",
    "accounting_group_user": "acctgroupuser",
}
_STATUS_ATTRIBUTES = ("JobStatus", "HoldReason", "HoldReasonCode")


def _set_initial_directory(jobs: JobSubset) -> None:
    directories = [jobs.context.directory]
    if jobs.has_command(*executable.INITIAL_DIRECTORY_KEYS):
        directories = file_checks.join_paths(
            directories, jobs.get_text_column(*executable.INITIAL_DIRECTORY_KEYS)
        )
    jobs.set_attribute_column("Iwd", directories)
    jobs.builder.macros.scope.directory = directories[0]


def _set_executable(jobs: JobSubset) -> None:
    if jobs.has_command("executable", "cmd"):
        executable.set_executable(jobs)


_RULE_OVERRIDES: dict[Rule, Rule] = {
    executable.set_initial_directory: _set_initial_directory,
    executable.set_executable: _set_executable,
}
_CLIENT_SIDE_RULES = (
    attributes.apply_site_defaults,
    attributes.apply_site_overrides,
    transfer.set_size_attributes,
    requirements.set_requirements,
)
_RULES = tuple(_RULE_OVERRIDES.get(rule, rule) for rule in RULES if rule not in _CLIENT_SIDE_RULES)


@dataclass(frozen=True, slots=True)
class JobFactory:
    digest: str
    materialize_limit: int  # the maximum number of jobs in the queue at a time

    def iter_frames(
        self, cluster: int, cluster_ad: dict[str, Cell], rows: list[str], settings: Settings, now: float
    ) -> Iterator[Frame]:
        ad = to_lowercase_keys(cluster_ad)
        context = SubmitContext(settings, {}, str(ad.get("iwd", "/")), now)
        context.is_dry_run, context.opens_files, context.checks_executable = True, False, False
        statement = self._parse_digest(context, ad, rows)
        if statement.size > MAX_JOBS:
            raise RefusedError("invalid", f"{statement.size:,} jobs exceed the maximum of {MAX_JOBS:,}")
        cluster_ad = override_attributes(
            cluster_ad, {"JobMaterializeLimit": min(max(self.materialize_limit, 0), statement.size)}
        )
        first_ad: dict[str, Cell] = {}
        for start in range(0, statement.size, BATCH_SIZE):
            jobs = range(statement.size)[start : start + BATCH_SIZE]
            ad_builder = AdBuilder(BatchMacros(context, statement, jobs, cluster, 0), {})
            ad_builder.apply_rules(_RULES)
            expanded_frame = ad_builder.build_batch().frame
            if not first_ad:
                first_ad = next(expanded_frame.iter_ads())
                cluster_ad = override_attributes(cluster_ad, _get_status_attributes(ad, first_ad))
            yield _merge_with_cluster_ad(cluster_ad, expanded_frame, first_ad)

    def _parse_digest(self, context: SubmitContext, ad: dict[str, Cell], rows: list[str]) -> QueueStatement:
        commands, _, queue = self.digest.rstrip().rpartition("\nQueue")
        if not (match := _QUEUE_PATTERN.fullmatch(queue.strip())):
            raise RefusedError("invalid", "a submit digest must end by queueing the items that were sent")
        definitions = {
            key: Definition(key, str(ad[name]), _SOURCE, 0)
            for key, name in _ATTRIBUTE_BY_IMPLIED_COMMAND.items()
            if name in ad
        }
        macros = SubmitMacros(context, definitions)
        for entry in Reader(macros.scope, submit=True, includes=False).read_text(commands, _SOURCE):
            if not isinstance(entry, Definition):
                raise RefusedError("invalid", f"a submit digest cannot contain the line '{entry.text[:80]}'")
            definitions[entry.name.lower()] = entry
        if "factory.iwd" in definitions:
            context.directory = definitions["factory.iwd"].raw
        if not match[2] and {"in", "from", "matching"} & set(match[1].lower().split()):
            raise RefusedError("invalid", "a submit digest cannot name a source of items")
        queue_statement = QueueArguments(
            f"{match[1]}{match[2]}(" if match[2] else match[1], macros, infers_layout=False
        )
        return QueueStatement(
            definitions,
            Line("", _SOURCE, 0, 0),
            queue_statement.count,
            queue_statement.read_items(lambda: rows),
        )


def _get_status_attributes(ad: dict[str, Cell], first_ad: dict[str, Cell]) -> dict[str, Cell]:
    """Return the jobs' status attributes. The cluster ad has no JobStatus."""
    if "holdreasoncode" in ad:
        return {"JobStatus": Status.HELD.value}
    return {name: first_ad[name] for name in _STATUS_ATTRIBUTES if name in first_ad}


def _merge_with_cluster_ad(
    cluster_ad: dict[str, Cell], expanded_frame: Frame, first_ad: dict[str, Cell]
) -> Frame:
    ad = to_lowercase_keys(cluster_ad)
    frame = Frame(expanded_frame.size, {}, {})
    for name in dict.fromkeys([*expanded_frame.common, *expanded_frame.columns, *first_ad]):
        if name in expanded_frame.columns or expanded_frame.common.get(name) != first_ad.get(name):
            first_cell, job_cells = first_ad.get(name), expanded_frame.get_column(name)
            cells = (
                _add_inherited_environment(ad, first_cell, job_cells) if name == "Environment" else job_cells
            )
            inherited = ad.get(name.lower(), first_cell)
            frame.columns[name] = [
                inherited if job_cell == first_cell and type(job_cell) is type(first_cell) else cell
                for job_cell, cell in zip(job_cells, cells, strict=True)
            ]
    varying = {name.lower() for name in frame.columns}
    frame.common = {name: cell for name, cell in cluster_ad.items() if name.lower() not in varying}
    return frame


def _add_inherited_environment(
    ad: dict[str, Cell], first_environment: Cell, environments: list[Cell]
) -> list[Cell]:
    """Add the variables from getenv to `environments`.

    They are only in the cluster `ad`, merged with the first job's.
    """

    def parse_variables(cell: Cell) -> dict[str, str]:
        return job_arguments.get_job_environment({"environment": cell})

    first_variables = parse_variables(first_environment)
    inherited = {
        name: text
        for name, text in job_arguments.get_job_environment(ad).items()
        if name not in first_variables
    }
    if not inherited:
        return environments
    merged: list[Cell] = map_column(
        lambda cell: job_arguments.format_environment(inherited | parse_variables(cell)), environments
    )
    return merged * (len(environments) // len(merged))

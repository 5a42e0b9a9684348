"""Converts a submit description to batches of job ads, without contacting the daemon.

submission = parse_submission("executable = /bin/true", count=3, settings=..., environ=..., directory=...)
first_id = client.new_cluster(len(clusters := submission.build_clusters()))
client.submit_batches(first_id, *(c.iter_batches(n) for n, c in enumerate(clusters, first_id)))
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pyschedd.common import condor_version
from pyschedd.settings.condor_platform import format_condor_platform
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file
from pyschedd.submit import python_values, queue_merge
from pyschedd.submit.ad_builder import AdBuilder, JobSubset
from pyschedd.submit.commands import ALWAYS_USED_COMMANDS
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.description import DescriptionParser
from pyschedd.submit.errors import ClusterSizeError, SubmitError, SubmitRejectedError
from pyschedd.submit.hints import add_hints
from pyschedd.submit.literal_macros import mark_literal_macros
from pyschedd.submit.macros import BatchMacros
from pyschedd.submit.rule_cache import RuleCache
from pyschedd.submit.rules.executable import INITIAL_DIRECTORY_KEYS
from pyschedd.submit.rules.rule_table import DEFAULT_ATTRIBUTES, GROUPED_RULES
from pyschedd.submit.statement import QueueStatement
from pyschedd_protocol.batch import Batch

BATCH_SIZE = 8192
MAX_JOBS = 50_000_000
_MIN_STATEMENTS_TO_MERGE = 4
_MIN_CLUSTERS_TO_MERGE = 2
# DAGMan and `use strict` define these whether or not the description uses them.
_MAY_BE_UNUSED = frozenset(("dag_status", "failed_count", "job", "retry", "submitfailemptymatches"))
_LIMIT_KEYS = ("max_materialize", "jobmaterializelimit")


def parse_submission(
    description: str | os.PathLike[str] | Mapping[str, object],
    *,
    count: int | None = None,
    items: Iterable[Mapping[str, object] | str] | None = None,
    settings: Settings,
    environ: Mapping[str, str],
    directory: str,
) -> Submission:
    """Parse `description`. `count` and `items` override those of its queue statement.

    Errors are `SubmitError`, raised here or while the batches are built.
    """
    if count is not None and count < 0:
        raise SubmitRejectedError(f"count cannot be negative, but is {count}")
    parser = DescriptionParser(SubmitContext(settings, environ, directory, time.time()))
    parser.count = count
    parser.items = None if items is None else python_values.build_items(items)
    if isinstance(description, str):
        parser.parse_text(description, "<description>")
    elif isinstance(description, os.PathLike):
        parser.parse_text(read_text_file(os.fspath(description)), os.fspath(description))
    else:
        for name, value in description.items():
            if name.lower() == "queue":
                parser.queue_override = python_values.format_command_value(name, value)
            else:
                parser.define_command(name, text := python_values.format_command_value(name, value))
                if words := python_values.get_words(name, value):
                    parser.context.word_lists[text] = words
    parser.finish_parsing()
    return Submission(parser)


class Submission:
    """A parsed submit description. `context` collects warnings as its batches are built."""

    def __init__(self, description: DescriptionParser) -> None:
        self.context = description.context
        self.description = description
        self.size = sum(statement.size for statement in description.statements)
        if self.size > MAX_JOBS:
            location = description.statements[-1].line.location
            raise SubmitRejectedError(
                f"{self.size:,} jobs are too many: the maximum is {MAX_JOBS:,} per submission", location
            )

    def build_clusters(self) -> list[Cluster]:
        """Group the queue statements into clusters.

        A new cluster begins wherever the executable's text changes.
        """
        groups: list[list[QueueStatement]] = []
        for statement in self.description.statements:
            if not statement.size:
                continue
            if not groups or _get_raw_executable(statement) != _get_raw_executable(groups[-1][0]):
                groups.append([])
            groups[-1].append(statement)
        return [Cluster(self.context, statements) for statements in groups]

    def get_warnings(self) -> list[str]:
        """Return all of condor_submit's warnings. Call it after the batches are built."""
        unused = (
            self.get_unused_warnings()
            if self.context.settings.get_boolean("WARN_ON_UNUSED_SUBMIT_FILE_MACROS")
            else []
        )
        return [*self.context.file_warnings, *self.context.warnings, *unused]

    def get_unused_warnings(self) -> list[str]:
        """Return HTCondor's warnings about unused macros. Call it after all batches are built."""
        labels = {
            key: f"the line '{definition.name} = {definition.raw}'"
            for key, definition in self.description.definitions.items()
        }
        for statement in self.description.statements:
            labels |= {name.lower(): f"the Queue variable '{name}'" for name in statement.items.names}
        expected = self.context.used_macros.union(_MAY_BE_UNUSED, ALWAYS_USED_COMMANDS.split())
        return [
            f"{labels[key]} was unused by condor_submit. Is it a typo?"
            for key in sorted(labels.keys() - expected, reverse=True)
            if "." not in key
        ]


class Cluster:
    """The jobs of one cluster.

    `built_count` counts the jobs built so far. After the first batch, `is_factory` says whether it uses late
    materialization.
    """

    def __init__(self, context: SubmitContext, statements: list[QueueStatement]) -> None:
        self.size = sum(statement.size for statement in statements)
        self.built_count = 0
        self.is_factory = context.is_factory
        self._context = context
        self._statements = statements
        self._defaults = dict(
            DEFAULT_ATTRIBUTES,
            CondorVersion=condor_version.CONDOR_VERSION,
            CondorPlatform=format_condor_platform(context.settings),
            JobSubmitMethod=context.method,
        )
        if context.file:
            self._defaults["JobSubmitFile"] = context.file

    def iter_batches(self, cluster_id: int, rule_cache: RuleCache | None = None) -> Iterator[Batch]:
        """Yield the jobs in order, building one batch at a time. `rule_cache` speeds up single jobs."""
        max_procs = self._context.settings.get_integer("SUBMIT_MAX_PROCS_IN_CLUSTER")
        if 0 < max_procs < self.size:
            raise ClusterSizeError("number of procs exceeds SUBMIT_MAX_PROCS_IN_CLUSTER")
        self.built_count = 0
        for statement_group in self._group_statements():
            if len(statement_group) > 1 and (batch := self._build_merged_batch(statement_group, cluster_id)):
                yield batch
                continue
            for statement in statement_group:
                first_proc, step = self.built_count, 1 if _needs_batch_per_job(statement) else BATCH_SIZE
                for start in range(0, statement.size, step):
                    jobs = range(statement.size)[start : start + step]
                    macros = BatchMacros(self._context, statement, jobs, cluster_id, first_proc)
                    yield _mark_literal_macros(
                        self._build_ads(macros, [statement], rule_cache).build_batch(), macros
                    )

    def is_similar_to(self, other: Cluster) -> bool:
        """Return whether both clusters have one job, and differ only in their commands' values."""
        return (
            self.size == other.size == 1
            and (self._context.directory, self._context.file)
            == (other._context.directory, other._context.file)
            and queue_merge.can_merge(self._statements[0], other._statements[0])
        )

    def build_similar_clusters(self, others: Sequence[Cluster], cluster_id: int) -> list[Batch] | None:
        """Build this cluster and the similar `others`, which get the next ids, in one pass.

        Return a batch for each, or None if they must be built separately.
        """
        statements = [cluster._statements[0] for cluster in (self, *others)]
        if len(statements) < _MIN_CLUSTERS_TO_MERGE:
            return None
        batch = self._build_merged_batch(statements, cluster_id, has_many_clusters=True)
        return batch.split_jobs() if batch else None

    def _group_statements(self) -> Iterable[list[QueueStatement]]:
        if len(self._statements) < _MIN_STATEMENTS_TO_MERGE:
            return [[statement] for statement in self._statements]
        return queue_merge.group_statements(self._statements, BATCH_SIZE)

    def _build_merged_batch(
        self, statement_group: list[QueueStatement], cluster_id: int, *, has_many_clusters: bool = False
    ) -> Batch | None:
        """Build one batch for `statement_group`, or return None if its statements must be built separately,
        as to report an error with its line.
        """
        statement, lines = queue_merge.merge_statements(
            statement_group, cluster_id if has_many_clusters else None
        )
        if _has_varying_directory(statement) and any(map(_uses_absolute_path_macro, statement_group)):
            return None
        try:
            macros = BatchMacros(
                self._context, statement, range(statement.size), cluster_id, self.built_count
            )
            return _mark_literal_macros(self._build_ads(macros, statement_group).build_batch(lines), macros)
        except SubmitError:
            return None

    def _build_ads(
        self,
        macros: BatchMacros,
        source_statements: list[QueueStatement],
        rule_cache: RuleCache | None = None,
    ) -> AdBuilder:
        builder = AdBuilder(macros, self._defaults)
        try:
            jobs = JobSubset(builder, None)
            for rule in (*GROUPED_RULES, self._set_materialize_limit):
                if not isinstance(rule, tuple):
                    jobs.apply_rule(rule)
                elif rule_cache and macros.size == 1:
                    rule_cache.apply_rules(builder, rule)
                else:
                    builder.apply_rules(rule)
        finally:
            if self._context.collects_hints:
                add_hints(macros, source_statements)
        self.built_count += macros.size
        return builder

    def _set_materialize_limit(self, jobs: JobSubset) -> None:
        limit = jobs.get_integer(*_LIMIT_KEYS)
        self.is_factory |= limit is not None or jobs.has_attribute("JobMaterializeMaxIdle")
        if self.is_factory and self._context.is_spooled:
            raise SubmitRejectedError(
                "max_materialize, max_idle and -factory are not supported with -remote or -spool"
            )
        if self.is_factory:
            jobs.set_attribute("JobMaterializeLimit", limit if limit and 0 < limit < self.size else self.size)


def _mark_literal_macros(batch: Batch, macros: BatchMacros) -> Batch:
    """Return `batch`, with any `$$(...)` from literal items, directory names or `getenv` marked as text."""
    context = macros.context
    texts = [context.directory, context.file]
    if "getenv" in macros.definitions or "get_env" in macros.definitions:
        texts += context.environ.values()
    if not macros.has_literal_dollar and "$$(" not in "".join(texts):
        return batch
    fields = [value for values in macros.fields.values() for value in values if "$$(" in value]
    commands = [definition.raw for definition in macros.definitions.values()]
    commands += [word for words in context.word_lists.values() for word in words]
    commands += [
        context.settings.get_text(knob) for kind, _, knob in batch.origins.values() if kind == "knob"
    ]
    if macros.are_items_literal:
        mark_literal_macros(batch, commands, fields)
    else:
        mark_literal_macros(batch, commands + fields, ())
    return batch


def _get_raw_executable(statement: QueueStatement) -> list[str]:
    return [statement.definitions[key].raw for key in ("executable", "cmd") if key in statement.definitions]


def _needs_batch_per_job(statement: QueueStatement) -> bool:
    """Return whether each job needs its own batch: $Ff() resolves paths against initialdir, and a batch has
    only one such directory.
    """
    return _has_varying_directory(statement) and _uses_absolute_path_macro(statement)


def _has_varying_directory(statement: QueueStatement) -> bool:
    return any(
        "$" in statement.definitions[key].raw
        for key in INITIAL_DIRECTORY_KEYS
        if key in statement.definitions
    )


def _uses_absolute_path_macro(statement: QueueStatement) -> bool:
    calls = "".join(definition.raw for definition in statement.definitions.values()).split("$F")[1:]
    return any("f" in call.partition("(")[0] for call in calls)

"""Builds Requirements: the user's clauses, then the site's, then those that the job's other commands imply.

The generated clauses are written as HTCondor prints them, so they are joined without being parsed.
"""

from collections.abc import Iterator, Sequence

from pyschedd.classad.cells import quote
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.templates import group_by_skeleton
from pyschedd.classad.values import UNDEFINED, ExpressionError, from_bytes, to_bytes
from pyschedd.common.constants import LOCAL, VANILLA
from pyschedd.common.cron import CRON_ATTRIBUTES
from pyschedd.submit.ad_builder import Cause, JobSubset, make_parse_error, parse_expression_texts
from pyschedd.submit.column_ops import join_segments
from pyschedd.submit.errors import SubmitError
from pyschedd.submit.rules import container
from pyschedd.submit.rules.urls import set_plugin_methods
from pyschedd_protocol.ad_frame import Cell

# A clause, and the command that caused it
type Clauses = Iterator[tuple[str, str]]

_OPSYS_ATTRIBUTES = frozenset(
    ("opsys", "opsysandver", "opsyslongname", "opsysshortname", "opsysname", "opsyslegacy")
)
_SAME_DOMAIN_CLAUSE = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
_MIN_VERSION_CLAUSE = ' && versioncmp(split(TARGET.CondorVersion)[1],"8.9.7") >= 0'
_DEFERRAL_WINDOW_CLAUSE = (
    "(((time() + ScheddInterval) >= (DeferralTime - DeferralPrepTime)) "
    "&& (time() < (DeferralTime + DeferralWindow)))"
)
_OBSOLETE_WARNING = (
    "Requirements expression refers to TARGET.{0}. This is obsolete. Set request_{1} and "
    "condor_submit will modify the Requirements expression as needed."
)


def set_requirements(jobs: JobSubset) -> None:
    if jobs.has_command("my.requirements"):
        if jobs.has_command("requirements"):
            jobs.context.add_warning(
                "Use of MY.Requirements or +Requirements  overrides requirements. "
                "You should remove one of these statements from your submit file."
            )
        return
    explicit_clauses = _get_explicit_clauses(jobs)
    text_columns, referenced_names = _parse_clauses(jobs, explicit_clauses)
    generated = list(_generate_clauses(jobs, referenced_names))
    _warn_about_obsolete_references(jobs, referenced_names)
    builder = jobs.builder
    for texts, (_, cause) in zip(text_columns, explicit_clauses, strict=True):
        # If the user's clause varies between jobs, the first job's is recorded for all.
        builder.clauses.setdefault(cause, (texts[0], builder.get_origin(cause)))
    for text, command in generated:
        builder.clauses.setdefault(text, (text, ("default", "", command)))
    jobs.cause = explicit_clauses[0][1] if explicit_clauses else None
    clauses = [
        *[texts[0] if len(texts) == 1 else texts for texts in text_columns],
        *[text for text, _ in generated],
    ]
    segments = [segment for clause in clauses for segment in (" && ", clause)][1:]
    jobs.set_attribute_column("Requirements", list(map(to_bytes, join_segments(segments or [""]))))


def _get_explicit_clauses(jobs: JobSubset) -> list[tuple[list[str], Cause]]:
    """Return the user's clause and the site's, if any, each as a column of texts with its cause."""
    user_texts = [text.strip() for text in jobs.get_text_column("requirements")]
    jobs.require_uniform(list(map(bool, user_texts)))
    user_clause = (user_texts, jobs.cause)
    knobs = ["APPEND_REQ_VANILLA"] * (jobs.get_attribute("JobUniverse") == VANILLA) + ["APPEND_REQUIREMENTS"]
    site_clause = ([jobs.get_knob(*knobs)], jobs.cause)
    return [
        ([f"({text})" for text in texts], cause) for texts, cause in (user_clause, site_clause) if texts[0]
    ]


def _parse_clauses(
    jobs: JobSubset, explicit_clauses: list[tuple[list[str], Cause]]
) -> tuple[list[list[str]], set[str]]:
    """Return `explicit_clauses` in canonical form, and the lower-case names that they reference."""
    text_columns: list[list[str]] = []
    referenced_names: set[str] = set()

    def get_full_text() -> str:
        return " && ".join(jobs.require_uniform(texts) for texts, _ in explicit_clauses)

    for texts, cause in explicit_clauses:
        jobs.cause = cause
        try:
            cells = parse_expression_texts(lambda text: compile_text(text).cell, texts)
        except ExpressionError as error:
            full_text = get_full_text()
            clauses = [full_text, *[clause for clause, _ in _generate_clauses(jobs, set())]]
            jobs.context.add_warning(f"Could not get attribute references from Requirements: {full_text}")
            jobs.cause = cause
            raise make_parse_error("Requirements", " && ".join(clauses)) from error
        referenced_names |= jobs.require_uniform(_find_referenced_names(texts))
        if "requirements" in referenced_names:
            raise SubmitError(
                f"Requirements = {get_full_text()}\nIs Circular. Did you intend to use $(Requirements) ?"
            )
        text_columns.append(list(map(from_bytes, cells)))  # type: ignore[arg-type]  # none is a bare literal
    return text_columns, referenced_names


def _find_referenced_names(texts: list[str]) -> list[frozenset[str]]:
    """Return the names that each of `texts` references."""
    groups: Sequence[Sequence[int]] = [[0]]
    if len(texts) > 1:
        groups = [group.indexes for group in group_by_skeleton(list(map(to_bytes, texts)), old_syntax=True)]
    names = [frozenset[str]()] * len(texts)
    for indexes in groups:
        expression = compile_text(texts[indexes[0]])
        references = expression.references | expression.target_references
        for index in indexes:
            names[index] = references
    return names


def _warn_about_obsolete_references(jobs: JobSubset, referenced_names: set[str]) -> None:
    for opening, name in (("Your ", "Disk"), ("your ", "Memory")):
        if name.lower() in referenced_names and jobs.context.settings.get_boolean(
            "ENABLE_DEPRECATION_WARNINGS"
        ):
            jobs.context.add_warning(opening + _OBSOLETE_WARNING.format(name, name.lower()))


def _generate_clauses(jobs: JobSubset, referenced_names: set[str]) -> Clauses:
    settings, universe = jobs.context.settings, jobs.get_attribute("JobUniverse")
    if "arch" not in referenced_names:
        yield f"(TARGET.Arch == {quote(settings.get_text('ARCH'))})", "requirements"
    if container.is_container_job(jobs):
        yield from container.generate_clauses(jobs)
    elif referenced_names.isdisjoint(_OPSYS_ATTRIBUTES):
        yield f"(TARGET.OpSys == {quote(settings.get_text('OPSYS'))})", "requirements"
    if not jobs.has_attribute("RequestDisk"):
        if "disk" not in referenced_names:
            yield "(TARGET.Disk >= DiskUsage)", "request_disk"
    elif "disk" in referenced_names or _may_exceed(jobs, "RequestDisk", 0):
        yield "(TARGET.Disk >= RequestDisk)", "request_disk"
    if _may_exceed(jobs, "RequestMemory", 1):
        yield "(TARGET.Memory >= RequestMemory)", "request_memory"
    if "cpus" not in referenced_names and _may_exceed(jobs, "RequestCpus", 1):
        yield "(TARGET.Cpus >= RequestCpus)", "request_cpus"
    yield from _generate_custom_resource_clauses(jobs, referenced_names)
    if universe == VANILLA and (clause := _build_file_access_clause(jobs, referenced_names)):
        yield clause, "should_transfer_files"
    if any(map(jobs.has_attribute, ("DeferralTime", *CRON_ATTRIBUTES))):
        if universe != LOCAL:
            yield "TARGET.HasJobDeferral", "deferral_time"
        yield _DEFERRAL_WINDOW_CLAUSE, "deferral_time"
        jobs.cause = None
        jobs.set_default("ScheddInterval", settings.get_integer("SCHEDD_INTERVAL"))
    yield from _generate_capability_clauses(jobs, referenced_names)


def _generate_capability_clauses(jobs: JobSubset, referenced_names: set[str]) -> Clauses:
    if (
        jobs.get_attribute("WantFTOnCheckpoint") is True
        and "hasselfcheckpointtransfers" not in referenced_names
    ):
        yield "TARGET.HasSelfCheckpointTransfers", "checkpoint_exit_code"
    if jobs.get_attribute("JobUniverse") != VANILLA or "condorversion" in referenced_names:
        return
    for bound, comparison in (("Min", "versionGE"), ("Max", "versionLT")):
        if jobs.has_attribute(name := f"{bound}CondorVersion"):
            yield f"{comparison}(split(TARGET.CondorVersion)[1],{name})", f"{bound.lower()}_condor_version"


def _may_exceed(jobs: JobSubset, name: str, threshold: int) -> bool:
    return jobs.require_uniform(
        [
            cell > threshold if isinstance(cell, int | float) else cell is not None
            for cell in jobs.get_attribute_column(name)
        ]
    )


def _generate_custom_resource_clauses(jobs: JobSubset, referenced_names: set[str]) -> Clauses:
    original_case = jobs.builder.original_case
    for key in sorted(key for key in original_case if key.startswith("request")):
        name = original_case[key]
        tag = name[len("request") :]
        if len(tag) < 2 or tag[0] == "_" or tag.lower() in ("cpus", "disk", "memory", *referenced_names):
            continue
        if key != "requestgpus" and not jobs.context.settings.get_boolean(
            "SUBMIT_GENERATE_CUSTOM_RESOURCE_REQUIREMENTS"
        ):
            continue
        kind, command = (
            jobs.require_uniform([_classify_request(jobs, cell) for cell in jobs.get_attribute_column(name)]),
            f"request_{tag.lower()}",
        )
        if kind == "pattern":
            yield f"regexp({name},TARGET.{tag})", command
        elif kind == "amount" and jobs.has_attribute("Require" + tag):
            yield f"(countMatches(MY.Require{tag},TARGET.Available{tag}) >= {name})", command
        elif kind == "amount":
            yield f"(TARGET.{tag} >= {name})", command


def _classify_request(jobs: JobSubset, cell: Cell) -> str:
    """Classify the custom request `cell` as an "amount", a "pattern" to match, or "" for no request."""
    value: object = cell
    if isinstance(cell, bytes):
        value = compile_cell(cell).evaluate(jobs.builder.common, now=jobs.context.now)
    if isinstance(value, str):
        return "pattern" if value else ""
    is_positive = isinstance(value, int | float) and not isinstance(value, bool) and value > 0
    return "amount" if is_positive or value is UNDEFINED else ""


def _build_file_access_clause(jobs: JobSubset, referenced_names: set[str]) -> str:
    transfer_mode = str(jobs.get_attribute("ShouldTransferFiles")).upper()
    domain_clause = (
        "" if transfer_mode == "YES" or "filesystemdomain" in referenced_names else _SAME_DOMAIN_CLAUSE
    )
    if transfer_mode == "NO":
        return domain_clause
    if "hasfiletransfer" in referenced_names or "hasjobtransferplugins" in referenced_names:
        return ""
    needs_recent_version = (
        jobs.get_attribute("PreserveRelativePaths") is True
        or jobs.get_attribute("WhenToTransferOutput") == "ON_SUCCESS"
        or jobs.has_attribute("TransferCheckpoint")
    )
    ability = "HasJobTransferPlugins" if jobs.get_attribute("TransferPlugins") else "HasFileTransfer"
    method_clauses = "".join(
        f" && stringListIMember({quote(method)},TARGET.HasFileTransferPluginMethods)"
        for method in set_plugin_methods(jobs)
        if "hasfiletransferpluginmethods" not in referenced_names
    )
    transfer_clause = f"(TARGET.{ability}{_MIN_VERSION_CLAUSE * needs_recent_version}{method_clauses})"
    return f"({domain_clause} || {transfer_clause})" if domain_clause else transfer_clause

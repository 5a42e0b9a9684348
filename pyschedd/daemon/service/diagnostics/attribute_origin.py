"""Explains the origin of a job attribute."""

from difflib import get_close_matches

from pyschedd.classad.cells import cell_to_text
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.diagnostics.job_context import JobContext, ResultFields, serialize_origin
from pyschedd.queue.provenance.origins import Origin
from pyschedd.queue.provenance.reader import Version

_UNDEFINED_OR_ERROR = (b"undefined", b"error")


def explain_attribute(job: JobContext, name: str) -> ResultFields:
    versions = job.provenance.get_versions(name)
    if not versions:
        raise RefusedError(
            "not-found", f"job {job.id} has no attribute {name}{_format_suggestion(job, name)}"
        )
    current, *earlier = (_describe_version(job, name, age, version) for age, version in enumerate(versions))
    value = job.get_value(name)
    should_show_value = (
        not current["clauses"] and value != versions[0].cell and value not in _UNDEFINED_OR_ERROR
    )
    return {
        "attribute": job.get_original_name(name),
        **current,
        "evaluated": cell_to_text(value) if should_show_value else None,
        "replaced": [version_data for version_data in earlier if version_data["value"] is not None],
    }


def _describe_version(job: JobContext, name: str, age: int, version: Version) -> ResultFields:
    clauses = job.provenance.get_clauses(name, age) if name.lower() == "requirements" else []
    origin = version.origin._replace(source=job.get_original_name(version.origin.source))
    if version.is_submitted and any(clause.origin != origin for clause in clauses):
        origin = Origin("joined")
    return {
        "value": None if version.cell is None else cell_to_text(version.cell),
        "origin": serialize_origin(origin),
        "last_term": serialize_origin(job.provenance.get_addition_origin(name))
        if version.is_submitted
        else None,
        "clauses": [
            {"clause": clause.text, "origin": serialize_origin(clause_origin)}
            for clause, clause_origin in clauses
        ],
    }


def _format_suggestion(job: JobContext, name: str) -> str:
    """Suggest attributes for `name`, which may be misspelled or a submit command such as `request_memory`."""
    lower_name = name.lower()
    origins = {key: job.provenance.get_origin(key) for key in job.ad}
    derived_names = [key for key, origin in origins.items() if origin and origin.name.lower() == lower_name]
    candidates = derived_names or get_close_matches(lower_name.replace("_", ""), job.ad, 1, 0.75)
    return f"; did you mean {' or '.join(map(job.get_original_name, candidates))}?" if candidates else ""

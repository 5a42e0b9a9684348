"""Rules for resource requests, rank, concurrency limits and the accounting group."""

import os

from pyschedd.classad.cells import is_attribute_name
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.syntax_tree import Conditional, OperatorChain
from pyschedd.common.constants import VANILLA
from pyschedd.settings import literals
from pyschedd.submit.ad_builder import JobSubset, parse_expression_texts, parse_expression_value
from pyschedd.submit.column_ops import map_column
from pyschedd.submit.errors import SubmitError, SubmitRejectedError
from pyschedd.submit.rules.attributes import parse_canonical_integers, parse_expression_column
from pyschedd.submit.units import parse_size
from pyschedd_protocol.ad_frame import Cell

# resource -> bytes per unit, or 0 if it is not a size
_RESOURCE_UNITS = {"Cpus": 0, "GPUs": 0, "Disk": 1024, "Memory": 1024**2}
_RESERVED_TAGS = ("cpus", "gpus", "disk", "memory", "gpu_memory", "gpus_memory")
# The job attribute, the GPU property that it bounds, and the comparison
_GPU_BOUNDS = (
    ("GPUsMinCapability", "Capability", ">="),
    ("GPUsMaxCapability", "Capability", "<="),
    ("GPUsMinMemory", "GlobalMemoryMb", ">="),
    ("GPUsMinRuntime", "MaxSupportedVersion", ">="),
)


def set_rank(jobs: JobSubset) -> None:
    suffixes = ("_VANILLA", "") if jobs.get_attribute("JobUniverse") == VANILLA else ("",)
    appended_rank = jobs.get_knob(*["APPEND_RANK" + suffix for suffix in suffixes])
    append_cause = jobs.cause
    if jobs.has_command("rank", "preferences"):
        base_ranks = jobs.get_text_column("rank", "preferences")
    else:
        base_ranks = [jobs.get_knob(*["DEFAULT_RANK" + suffix for suffix in suffixes])]
    if not base_ranks[0]:
        jobs.cause = append_cause
        jobs.set_expression("Rank", appended_rank or "0.0")
    elif appended_rank:
        jobs.set_expression_column("Rank", [f"({rank}) + ({appended_rank})" for rank in base_ranks])
    else:
        jobs.set_expression_column("Rank", base_ranks)


def set_requests(jobs: JobSubset) -> None:
    for resource in _RESOURCE_UNITS:
        _set_standard_request(jobs, resource)
    for key, definition in jobs.definitions.items():
        tag = definition.name[len("request_") :]
        if not key.startswith("request_") or len(tag) < 2 or tag[0] == "_" or tag.lower() in _RESERVED_TAGS:
            continue
        if tag.lower() in ("cpu", "gpu"):
            jobs.context.add_warning(f"{definition.name} is not a valid submit keyword, did you mean {key}s?")
        elif jobs.has_command(key):
            if not is_attribute_name("Request" + tag):
                raise SubmitRejectedError(f"'{tag}' cannot be the name of a resource")
            jobs.set_attribute_column("Request" + tag, parse_expression_column(jobs, "Request" + tag, key))


def _set_standard_request(jobs: JobSubset, resource: str) -> None:
    name, key = "Request" + resource, "request_" + resource.lower()
    if jobs.has_command(key, name.lower()):
        texts = jobs.get_text_column(key, name.lower())
        if _RESOURCE_UNITS[resource] and "," in "".join(texts):
            texts = map_column(_strip_retry_amounts, texts)
        _check_units(jobs, key, texts, _RESOURCE_UNITS[resource])
    elif not jobs.has_attribute(name) and (default := jobs.get_knob("JOB_DEFAULT_" + name.upper())):
        texts = [default]
    else:
        return
    if numbers := parse_canonical_integers(texts):
        jobs.set_attribute_column(name, numbers)
    else:
        has_sizes = any(parse_size(text, 1) is not None for text in set(texts))
        cells = (map_column if has_sizes else parse_expression_texts)(
            lambda text: _parse_amount(key, name, text, _RESOURCE_UNITS[resource]), texts
        )
        jobs.set_attribute_column(name, cells)


def _strip_retry_amounts(text: str) -> str:
    """Return the first size in a request such as `1GB, 2GB`, or all of `text` if it is an expression."""
    first = text.partition(",")[0]
    return text if parse_size(first, 1) is None else first


def _parse_amount(key: str, name: str, text: str, base: int) -> Cell:
    if base and (size := parse_size(text, base)) is not None:
        return size
    if text.strip().lower() == "undefined":
        return None
    if text.lstrip().startswith("-") and parse_size(text.lstrip("- "), 1) is not None:
        raise SubmitRejectedError(f"{key} cannot be negative, but is {text}")
    cell = parse_expression_value(name, text)
    if isinstance(cell, str):
        raise SubmitRejectedError(f"{key} = {text} would match no slot: leave out the quotes")
    return cell


def _check_units(jobs: JobSubset, key: str, texts: list[str], base: int) -> None:
    strictness = jobs.context.settings.get_text("SUBMIT_REQUEST_MISSING_UNITS").lower() if base else ""
    unitless_text = (
        next((text for text in texts if literals.parse_real_literal(text) is not None), "")
        if strictness
        else ""
    )
    if not unitless_text:
        return
    verb = "must" if strictness == "error" else "should"
    if base == 1024:
        text = f"{key}={unitless_text} defaults to kilobytes, {verb} contain a units suffix (i.e K, M, or B)"
    else:
        text = (
            f"{key}={unitless_text} defaults to megabytes, but {verb} contain "
            "a units suffix (i.e K, M, G or T)"
        )
    if strictness == "error":
        raise SubmitError(f"\nERROR: {text}")
    jobs.context.add_warning(f"\nWARNING: {text}")


def set_gpu_properties(jobs: JobSubset) -> None:
    if not jobs.has_attribute("RequestGPUs"):
        return
    for key, name in (
        ("require_gpus", "RequireGPUs"),
        ("gpus_minimum_capability", "GPUsMinCapability"),
        ("gpus_maximum_capability", "GPUsMaxCapability"),
    ):
        if jobs.has_command(key, name.lower()):
            jobs.set_expression_column(name, jobs.get_text_column(key, name.lower()))
    if text := jobs.get_text("gpus_minimum_memory", "gpusminmemory"):
        jobs.set_attribute(
            "GPUsMinMemory", _parse_amount("gpus_minimum_memory", "GPUsMinMemory", text, 1024**2)
        )
    elif jobs.has_command("request_gpu_memory", "request_gpus_memory"):
        jobs.context.add_warning(
            "\nWARNING: request_gpu_memory is not a submit command, did you mean gpus_minimum_memory?"
        )
    if text := jobs.get_text("gpus_minimum_runtime", "gpusminruntime"):
        jobs.set_expression("GPUsMinRuntime", _encode_runtime_version(text))


def _encode_runtime_version(text: str) -> str:
    """Encode a version as an integer: 12.1 becomes 12010."""
    major, minor = map(literals.parse_integer_literal, (text + ".0").split(".")[:2])
    if major is None or minor is None or major > 1000 or minor > 99:
        return text
    return str(major * 1000 + minor * 10)


def set_gpu_requirements(jobs: JobSubset) -> None:
    if not jobs.has_attribute("RequestGPUs") or not any(
        jobs.has_attribute(name) for name, _, _ in _GPU_BOUNDS
    ):
        return
    user_expression = (
        compile_cell(jobs.get_attribute("RequireGPUs")) if jobs.has_attribute("RequireGPUs") else None
    )
    clauses = [parenthesize_operand(user_expression.text, "&&")] if user_expression else []
    for name, gpu_property, comparison in _GPU_BOUNDS:
        if jobs.has_attribute(name) and not (
            user_expression and gpu_property.lower() in user_expression.references
        ):
            clauses.append(f"{gpu_property} {comparison} {name}")
            jobs.cause = jobs.builder.causes.get("requiregpus") or jobs.builder.causes[name.lower()]
    if len(clauses) > bool(user_expression):
        jobs.set_expression("RequireGPUs", " && ".join(clauses))


def parenthesize_operand(text: str, operator: str) -> str:
    """Return the valid expression `text`, in parentheses if it needs them as an operand of `operator`, && or
    ||.
    """
    tree = compile_text(text).tree
    is_or = isinstance(tree, OperatorChain) and tree.operators[0] == "||"
    return f"({text})" if isinstance(tree, Conditional) or (is_or and operator == "&&") else text


def set_concurrency_limits(jobs: JobSubset) -> None:
    if jobs.has_command("concurrency_limits_expr"):
        if jobs.has_command("concurrency_limits"):
            raise SubmitError("concurrency_limits and concurrency_limits_expr can't be used together")
        jobs.set_expression_column("ConcurrencyLimits", jobs.get_text_column("concurrency_limits_expr"))
    elif jobs.has_command("concurrency_limits"):
        jobs.set_attribute_column(
            "ConcurrencyLimits", map_column(_normalize_limits, jobs.get_text_column("concurrency_limits"))
        )


def _normalize_limits(text: str) -> str:
    limits = sorted(literals.split_list(text.lower()))
    for limit in limits:
        if not all(map(str.isidentifier, limit.partition(":")[0].split(".", 1))):
            raise SubmitError(f"Invalid concurrency limit '{limit}'")
    return ",".join(limits)


def set_accounting_group(jobs: JobSubset) -> None:
    is_nice = jobs.get_boolean("nice_user", "niceuser")
    if is_nice:
        jobs.set_default("MaxJobRetirementTime", 0)
    user = _get_submitter_name(jobs, "accounting_group_user", "acctgroupuser")
    cause = jobs.cause
    group = _get_submitter_name(jobs, "accounting_group", "accountinggroup")
    if is_nice:
        nice_group = jobs.context.settings.get_text("NICE_USER_ACCOUNTING_GROUP_NAME")
        if group and group != nice_group:
            jobs.context.add_warning("nice_user conflicts with accounting_group. nice_user will be ignored")
        elif jobs.has_command("nice_user", "niceuser"):
            group = nice_group
    if not group and not user:
        return
    jobs.cause = jobs.cause or cause
    user = user or jobs.context.settings.get_text("USERNAME") or str(os.getuid())
    jobs.set_attribute("AcctGroupUser", user)
    jobs.set_attribute("AccountingGroup", f"{group}.{user}" if group else user)
    if group:
        jobs.set_attribute("AcctGroup", group)


def _get_submitter_name(jobs: JobSubset, *keys: str) -> str:
    name = jobs.get_text(*keys)
    if name and name.split() != [name]:
        raise SubmitError(f"Invalid {keys[0]}: {name}")
    return name

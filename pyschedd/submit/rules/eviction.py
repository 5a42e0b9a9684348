"""Rules for the transforms that change an evicted job: on_evict_checks and retry_request_*."""

from itertools import pairwise

from pyschedd.classad.cells import cell_to_text, is_attribute_name
from pyschedd.classad.expression import compile_cell
from pyschedd.common.constants import TRANSFORM_BODY_PREFIX, TRANSFORM_LINE_SEPARATOR
from pyschedd.settings import literals
from pyschedd.submit.ad_builder import JobSubset, parse_expression_value
from pyschedd.submit.errors import SubmitError, SubmitRejectedError
from pyschedd.submit.units import parse_size
from pyschedd_protocol.ad_frame import Cell

# resource -> bytes per unit, and the VacateReasonSubCode of a job that exceeds it
_RESOURCES = {"Memory": (1024**2, 102), "Disk": (1024, 104)}


def set_eviction_transforms(jobs: JobSubset) -> None:
    names = _set_custom_transforms(jobs)
    for resource in _RESOURCES:
        if _set_retry_transform(jobs, resource):
            names = [*dict.fromkeys([*(names or ()), f"Request{resource}"])]
    if names is not None:
        jobs.set_attribute("TransformOnEvict", " ".join(names))


def _set_custom_transforms(jobs: JobSubset) -> list[str] | None:
    """Set the bodies that on_evict_checks lists, and return their names, or None without that command."""
    if not (text := jobs.get_text("on_evict_checks", "transformonevict")):
        return None
    names = []
    for name in literals.split_list(text):
        attribute = TRANSFORM_BODY_PREFIX + name
        if not is_attribute_name(attribute):
            raise SubmitRejectedError(f"'{name}' in on_evict_checks cannot be the name of a transform")
        keys = (f"transform_body_{name.lower()}", attribute.lower())
        body, definition = jobs.get_text(*keys), jobs.select_command(*keys)
        if definition and ("$" in body or "$(my." in definition.raw.lower()):
            raise SubmitRejectedError(f"{definition.name} cannot use a job's macros: use EVALSET instead")
        lines = [line for line in map(str.strip, body.split("\n")) if line and not line.startswith("#")]
        if lines:
            jobs.set_attribute(attribute, TRANSFORM_LINE_SEPARATOR.join(lines))
            names.append(name)
        else:
            jobs.context.add_hint(f"on_evict_checks lists {name}, but transform_body_{name} is not defined")
    return names


def _set_retry_transform(jobs: JobSubset, resource: str) -> bool:
    """Set the transform that increases the request for `resource`. Return whether the jobs have one."""
    name, key = f"Request{resource}", f"retry_request_{resource.lower()}"
    base, subcode = _RESOURCES[resource]
    increase = jobs.get_text(f"{key}_increase")
    maximum = jobs.get_text(f"{key}_max")
    if sequence := _get_inline_sequence(jobs, name, base) or jobs.get_text(key):
        if increase:
            jobs.context.add_warning(f"\nWARNING: {key}_increase will be ignored because {key} was used")
        steps = _build_sequence_steps(jobs, name, _parse_sequence(key, sequence, base))
    elif maximum or increase:
        jobs.select_command(f"{key}_increase", f"{key}_max")
        amounts = _parse_sequence(f"{key}_max", maximum, base)
        steps = (
            [_build_increase_step(jobs, name, _parse_increase(name, increase, base), amounts)]
            if increase and len(amounts) < 2
            else _build_sequence_steps(jobs, name, amounts)
        )
    else:
        return False
    condition = jobs.context.settings.get_text(f"ON_EVICT_CHECK_{name}_REQUIREMENTS") or (
        f"(VacateReasonCode==21 || VacateReasonCode == 34) && VacateReasonSubCode == {subcode}"
    )
    body = TRANSFORM_LINE_SEPARATOR.join([f"REQUIREMENTS {condition}", *steps])
    jobs.set_attribute(TRANSFORM_BODY_PREFIX + name, body)
    return True


def _get_inline_sequence(jobs: JobSubset, name: str, base: int) -> str:
    """Return the amounts after the first in a request such as `request_memory = 1GB, 2GB`."""
    keys = (name.lower().replace("request", "request_"), name.lower())
    if not jobs.select_command(*keys) or "," not in "".join(texts := jobs.get_text_column(*keys)):
        return ""
    parts = [text.partition(",") for text in texts]
    return jobs.require_uniform(["" if parse_size(first, base) is None else rest for first, _, rest in parts])


def _parse_sequence(key: str, text: str, base: int) -> list[Cell]:
    """Parse increasing sizes in units of `base` bytes, of which the last may be an expression."""
    sizes: list[int] = []
    while (size := parse_size(text.partition(",")[0], base)) is not None:
        sizes.append(size)
        text = text.partition(",")[2]
    for previous, size in pairwise([0, *sizes]) if len(sizes) > 1 else ():
        if size <= previous:
            raise SubmitError(f"{key} must increase, but {size} is not greater than {previous}")
    if not text.strip():
        return [*sizes]
    last = parse_expression_value(key, text)
    if not isinstance(last, bytes):
        raise SubmitRejectedError(f"{key} must be a positive size or an expression, not {text.strip()}")
    return [*sizes, last]


def _parse_increase(name: str, text: str, base: int) -> Cell:
    """Return the expression for the next value of attribute `name`."""
    size = parse_size(text, base)
    cell = parse_expression_value(name, f"{name} + {size}" if size else text if size is None else "0")
    if name.lower() not in compile_cell(cell).references:
        raise SubmitError(f"The retry increase {text} must be a positive size or an expression of {name}")
    return cell


def _build_sequence_steps(jobs: JobSubset, name: str, amounts: list[Cell]) -> list[str]:
    if len(amounts) == 1:
        keyword = "EVALSET" if isinstance(amounts[0], bytes) else "SET"
        return [f"{keyword} {name} {cell_to_text(amounts[0])}"]
    sequence, index = f"Retry{name}", f"Retry{name}Index"
    jobs.set_expression(sequence, "{" + ",".join(map(cell_to_text, amounts)) + "}")
    return [
        f"EVALSET {name} {sequence}[{index}?:0]",
        f"EVALSET {index} MIN({{size({sequence})-1, ({index}?:0)+1}})",
    ]


def _build_increase_step(jobs: JobSubset, name: str, next_amount: Cell, maximum: list[Cell]) -> str:
    """Return the step that sets `name` to `next_amount`: repeatedly up to `maximum`, or once without it."""
    if maximum:
        jobs.set_attribute(f"Max{name}", maximum[0])
        jobs.set_attribute(f"Next{name}", next_amount)
        return f"EVALSET {name} MIN({{Next{name}, Max{name}}})"
    value = compile_cell(next_amount).evaluate({name.lower(): jobs.get_attribute(name)}, now=jobs.context.now)
    if not isinstance(value, int | float) or not 0 < value < 2**63:
        raise SubmitError(f"The retry increase {cell_to_text(next_amount)} must be a number at submit time")
    return f"SET {name} {int(value)}"

"""Output that condor_q's job analysis and slot analysis share."""

from collections.abc import Iterable, Sequence

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import compile_cell, evaluate_attribute
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.classad.syntax_tree import ListNode, Reference
from pyschedd.matchmaking.analysis import find_references
from pyschedd.matchmaking.analysis_steps import AnalysisStep
from pyschedd_protocol.ad_frame import Ad, Cell

_INDENT = 4
_MY_UNITS = {"RequestDisk": " (kb)", "RequestMemory": " (mb)"}
_TARGET_UNITS = {"Disk": " (kb)", "Memory": " (mb)"}


class AnalysisOptions:
    """The parsed analysis options of condor_q."""

    def __init__(self) -> None:
        self.width = 80
        self.is_better = False
        self.is_summary = False
        self.is_reverse = False
        self.is_verbose = False
        self.shows_pruned = False
        self.machine = ""  # set only if the slots were selected by name alone


def wrap_expression(cell: Cell, width: int, prefix: str = "") -> str:
    """Format `cell`, breaking lines longer than `width` after && or ||, and indenting by nesting depth.

    `prefix` is prepended and wrapped as part of the expression, as HTCondor does.
    """
    text = prefix + format_expression(compile_cell(cell).tree, NEW_SYNTAX)
    lines: list[str] = []
    start, margin, depth = 0, "", _INDENT
    last_break = None  # the index of the space after the last operator, and the depth there
    column = depth
    for index, character in enumerate(text):
        depth += {"(": 2, ")": -2}.get(character, 0)
        if column >= width and last_break:
            lines.append(margin + text[start : last_break[0]])
            start, margin, last_break = last_break[0] + 1, " " * last_break[1], None
            column = len(margin) + index - start
        if text[max(0, index - 2) : index] in ("&&", "||") and character == " ":
            last_break = index, depth
        column += 1
    return "\n".join([*lines, margin + text[start:]])


def format_numbered_steps(steps: Iterable[AnalysisStep]) -> str:
    return "".join(f"    {f'[{step.number}]':6} : {step.format_outline()}\n" for step in steps)


def format_condition_table(
    steps: Iterable[AnalysisStep], unit: str, has_drained: bool, analysis_options: AnalysisOptions
) -> str:
    """Format the table of reduced steps. `unit` is "Slot" or "Cluster"."""
    if has_drained:
        rows = [
            "         Slots      If    ",
            "Step   Matched   Drained  Condition",
            "----- --------- --------- ---------",
        ]
    else:
        rows = [f"       {unit:>5}s", "Step   Matched  Condition", "----- --------- ---------"]
    rows = ["   " + row for row in rows] if analysis_options.shows_pruned else rows
    for step in steps:
        if step.is_shown or analysis_options.shows_pruned:
            marker = "" if not analysis_options.shows_pruned else " * " if step.is_shown else "   "
            rows.append(
                f"{marker}{f'[{step.number}]':5} {_format_counts(step, has_drained)}  "
                f"{step.format_condition()}"
            )
    return "\n".join(rows) + "\n"


def _format_counts(step: AnalysisStep, has_drained: bool) -> str:
    if step.constant is None:
        return " ".join(f"{count:9}" for count in step.counts or [0] * (1 + has_drained))
    words = ("not now", "now") if step.is_time_dependent else ("never", "always")
    return f"{words[step.constant]:>9}"


def get_requirements_references(ad: Ad) -> tuple[list[str], list[str]]:
    my_names, target_names = find_references(compile_cell(ad.get("requirements")), ad)
    if "availablegpus" in (keys := set(map(str.lower, target_names))) and "gpus" not in keys:
        target_names = sorted([*target_names, "GPUs"], key=str.lower)
    return my_names, target_names


def format_my_attributes(ad: Ad, excluded_names: Sequence[str] = ()) -> str:
    names = [
        name
        for name in get_requirements_references(ad)[0]
        if name.lower() in ad.keys() - {"requirements", *excluded_names}
    ]
    return "".join(
        f"    {name} = {cell_to_text(ad.get(name.lower()))}{_MY_UNITS.get(name, '')}\n" for name in names
    )


def format_target_attributes(ad: Ad, target: Ad, heading: str, now: float) -> str:
    """Format the attributes of `target` that the Requirements of `ad` reference, or return "" if there are
    none.
    """

    def format_line(label: str, name: str) -> str:
        value = evaluate_attribute(name, target, ad, now=now)
        return f"    {label} = {format_expression(value)}{_TARGET_UNITS.get(name, '')}\n"

    lines = []
    for name in get_requirements_references(ad)[1]:
        if name.lower() in target:
            lines.append(format_line(f"TARGET.{name}", name))
            tree = compile_cell(target[name.lower()]).tree
            for item in tree.children if type(tree) is ListNode else ():
                if type(item) is Reference and item.key in target:
                    lines.append(format_line(f"   {item.name}", item.name))
    return f"\n{heading}:\n\n{''.join(lines)}" if lines else ""


def format_job_id(job: Ad, template: str = "{}.{}") -> str:
    return template.format(job.get("clusterid"), job.get("procid"))


def get_slot_name(slot: Ad) -> str:
    return str(slot.get("name"))

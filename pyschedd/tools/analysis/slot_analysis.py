"""condor_q -analyze -reverse: the match result of every job for each slot."""

from collections.abc import Iterator, Sequence

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.printer import format_expression
from pyschedd.matchmaking.analysis import build_drained_ad, is_attribute_true, lacks_free_resources
from pyschedd.matchmaking.analysis_steps import AnalysisSteps
from pyschedd.tools.analysis import common_format
from pyschedd.tools.analysis.common_format import AnalysisOptions
from pyschedd_protocol.ad_frame import Ad

type Autoclusters = Sequence[list[Ad]]  # the jobs of each autocluster

_EXPANDED_ATTRIBUTES = {"start": "START", "withinresourcelimits": "WithinResourceLimits"}


def _count_matches(slot: Ad, autoclusters: Autoclusters, now: float) -> tuple[int, int, int]:
    """Count the jobs that match both ways, that the slot's Requirements accept, and whose Requirements
    accept the slot.
    """
    mutual_count = slot_accepts_count = job_accepts_count = 0
    for jobs in autoclusters:
        slot_accepts, job_accepts = (
            is_attribute_true("requirements", slot, jobs[0], now),
            is_attribute_true("requirements", jobs[0], slot, now),
        )
        mutual_count += len(jobs) * (slot_accepts and job_accepts)
        slot_accepts_count += len(jobs) * slot_accepts
        job_accepts_count += len(jobs) * job_accepts
    return mutual_count, slot_accepts_count, job_accepts_count


def render_summary(autoclusters: Autoclusters, slots: Sequence[Ad], now: float) -> Iterator[str]:
    total = sum(map(len, autoclusters))
    if total:
        yield (
            f"Analyzing matches for {total} jobs\n"
            if total > 1
            else f"{common_format.format_job_id(autoclusters[0][0])}: Analyzing matches for 1 job\n"
        )
    width = max(
        16,
        *(max(len(common_format.get_slot_name(slot)), len(str(slot.get("machine"))) + 7) for slot in slots),
    )
    yield f"{'':{width}} Slot  Slot's Req    Job's Req     Both   \n"
    yield f"{'Name':{width}} Type  Matches Job Matches Slot    Match %\n"
    yield f"{'-' * min(width, 24):{width}} ---- ------------ ------------ ----------\n"
    for slot in slots:
        slot_type = "Dyn" if slot.get("dynamicslot") else "Part" if slot.get("partitionableslot") else "Stat"
        mutual_count, slot_accepts_count, job_accepts_count = _count_matches(slot, autoclusters, now)
        percent = 100 * mutual_count / (total or 1)
        yield (
            f"{common_format.get_slot_name(slot):{width}} {slot_type:4} "
            f"{slot_accepts_count:12} {job_accepts_count:12} {percent:10.2f}\n"
        )


def render_details(
    autoclusters: Autoclusters, slot: Ad, analysis_options: AnalysisOptions, now: float
) -> Iterator[str]:
    name, total = common_format.get_slot_name(slot), sum(map(len, autoclusters))
    samples = [jobs[0] for jobs in autoclusters]
    drained_slot = (
        build_drained_ad(slot) if any(lacks_free_resources(slot, job, now) for job in samples) else None
    )
    yield f"\n-- Slot: {name} : Analyzing matches for {total} Jobs in {len(autoclusters)} autoclusters\n"
    yield from _render_requirements(slot, drained_slot, samples, analysis_options, now)
    mutual_count, slot_accepts_count, job_accepts_count = _count_matches(slot, autoclusters, now)
    yield f"\n{name}: Run analysis summary of {total} jobs.\n"
    yield (
        f"{mutual_count:5} ({100 * mutual_count / (total or 1):.2f} %) "
        "match both slot and job requirements.\n"
    )
    yield f"{slot_accepts_count:5} match the requirements of this slot.\n"
    yield f"{job_accepts_count:5} have job requirements that match this slot.\n"
    if drained_slot:
        mutual_count, slot_accepts_count, job_accepts_count = _count_matches(drained_slot, autoclusters, now)
        yield f"{mutual_count:5} would match both slot and job requirments if the slot was drained.\n"
        yield f"{slot_accepts_count:5} would match the requirements of this slot when drained.\n"
        yield f"{job_accepts_count:5} would have job requirements that match this slot when drained\n"


def _render_requirements(
    slot: Ad, drained_slot: Ad | None, jobs: list[Ad], analysis_options: AnalysisOptions, now: float
) -> Iterator[str]:
    expression_text = common_format.wrap_expression(slot.get("requirements"), analysis_options.width)
    for key, name in _EXPANDED_ATTRIBUTES.items():
        if key in slot:
            expression_text = common_format.wrap_expression(
                slot[key], analysis_options.width, f"{expression_text}\n\n  {name} is\n    "
            )
    steps = AnalysisSteps(slot, _EXPANDED_ATTRIBUTES)
    yield (
        f"\nThe Requirements expression for this slot is\n\n    {expression_text}\n\n"
        f"{common_format.format_numbered_steps(steps)}\n"
    )
    yield (
        "This slot defines the following attributes:\n\n"
        f"{common_format.format_my_attributes(slot, list(_EXPANDED_ATTRIBUTES))}"
    )
    if drained_slot:
        yield "When drained, this slot has the following attributes:\n\n"
        for name in common_format.get_requirements_references(drained_slot)[0]:
            if name.lower() not in _EXPANDED_ATTRIBUTES:
                yield f"    {name} = {format_expression(evaluate_attribute(name, drained_slot, now=now))}\n"
    if len(jobs) == 1:
        yield common_format.format_target_attributes(
            slot, jobs[0], f"Job {common_format.format_job_id(jobs[0])} has the following attributes", now
        )
    steps.reduce_steps([jobs], now)
    yield "\nThe Requirements expression for this slot reduces to these conditions:\n\n"
    yield common_format.format_condition_table(steps, "Cluster", False, analysis_options)

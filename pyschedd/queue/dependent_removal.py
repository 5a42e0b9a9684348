"""OtherJobRemoveRequirements: removing a job also removes its dependents, such as a DAG's nodes."""

from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import ExpressionError
from pyschedd.queue.schema import Selection, Status, decode_job_key, get_status_mask
from pyschedd.queue.selection import Selector
from pyschedd_storage import masks
from pyschedd_storage.columns import Cell

_REQUIREMENTS = "otherjobremoverequirements"


class DependentRemovals:
    """The selectors that one removal has yet to process.

    Each is processed once, however many jobs have it.
    """

    def __init__(self) -> None:
        self.pending: list[tuple[Selector, str]] = []  # with the reason
        self._seen: set[tuple[Cell, Cell]] = set()

    def add_removed_jobs(self, selection: Selection) -> None:
        for block, mask in selection:
            if block.has_attribute(_REQUIREMENTS):
                with_requirements = masks.intersect_masks(
                    mask, block.get_column(_REQUIREMENTS).find_present_rows()
                )
                for row in masks.to_rows(
                    masks.subtract_mask(with_requirements, get_status_mask(block, (Status.REMOVED,)))
                ):
                    self._add_selector(
                        block.keys[row], block.get_cell("owner", row), block.get_cell(_REQUIREMENTS, row)
                    )

    def _add_selector(self, key: int, owner: Cell, cell: Cell) -> None:
        if (owner, cell) in self._seen:
            return
        self._seen.add((owner, cell))
        text = cell if isinstance(cell, str) else compile_cell(cell).text
        try:
            jobs = Selector(owners=[str(owner)], constraint=text)
        except ExpressionError:
            return  # An invalid expression selects no job, and must not block this job's removal.
        cluster, proc = decode_job_key(key)
        cause = f"<OtherJobRemoveRequirements = {text}> fired when job ({cluster}.{proc}) was removed"
        self.pending.append((jobs, f"removed because {cause}"))

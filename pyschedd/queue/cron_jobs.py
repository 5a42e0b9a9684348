"""Sets the DeferralTime of jobs with a cron schedule, each time that they become idle."""

from functools import lru_cache

from pyschedd.common.cron import CRON_ATTRIBUTES, CronSchedule
from pyschedd.common.errors import RefusedError, UsageError
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column

INVALID_TIME = b"error"  # The job is held for this DeferralTime. Only an edit or an import leads to it.
_UNSCHEDULED = (None,) * len(CRON_ATTRIBUTES)


def has_schedules(block: Block) -> bool:
    return not block.original_names.keys().isdisjoint(CRON_ATTRIBUTES)


def check_schedules(block: Block) -> None:
    """Raise RefusedError if a job in `block` has an invalid schedule."""
    for fields in dict.fromkeys(_read_fields(block)) if has_schedules(block) else ():
        try:
            CronSchedule(fields)
        except UsageError as error:
            raise RefusedError("invalid", str(error)) from None


def build_deferral_changes(block: Block, now: float) -> dict[str, Column]:
    """Return changes that defer each cron job in `block` to its first scheduled time after `now`."""
    if not has_schedules(block):
        return {}
    old_times = block.get_column("deferraltime").get_cells_at(range(block.size))
    times = [
        old_time if fields == _UNSCHEDULED else _compute_next_time(fields, int(now) // 60 * 60)
        for fields, old_time in zip(_read_fields(block), old_times, strict=True)
    ]
    return {"DeferralTime": columns.from_cells(times)}


def defer_jobs(block: Block, now: float) -> Block:
    """Return `block`, which is entering the queue at `now`, with its cron jobs deferred."""
    return block.with_changes(build_deferral_changes(block, now)) if has_schedules(block) else block


def _read_fields(block: Block) -> list[tuple[Cell, ...]]:
    field_columns = (block.get_column(name).get_cells_at(range(block.size)) for name in CRON_ATTRIBUTES)
    cells = ([None if cell == b"undefined" else cell for cell in column] for column in field_columns)
    return list(zip(*cells, strict=True))


@lru_cache(maxsize=2048)
def _compute_next_time(fields: tuple[Cell, ...], now: int) -> Cell:
    try:
        return CronSchedule(fields).compute_next_time(now)
    except UsageError:
        return INVALID_TIME

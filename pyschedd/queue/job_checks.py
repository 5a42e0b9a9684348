"""The checks of new jobs that need no daemon, so that a dry run refuses what a submission does."""

from pyschedd.common.errors import RefusedError
from pyschedd.queue import cron_jobs, unsupported, validation
from pyschedd.queue.flocking import FlockConfig
from pyschedd.queue.schema import Status
from pyschedd.queue.transforms import eviction
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import columns
from pyschedd_storage.block import Block


def check_block(block: Block, flock_config: FlockConfig) -> None:
    """Raise RefusedError if a job in `block` is invalid."""
    for status in block.get_column("jobstatus").get_values():
        if type(status) is not int or status not in (Status.IDLE, Status.HELD):
            raise RefusedError("invalid", f"a job is submitted with JobStatus 1 or 5, not {status!r}")
    cron_jobs.check_schedules(block)
    eviction.check_transforms(block)
    unsupported.check_supported(block, has_starters=flock_config.has_home_pool)
    flock_config.check_block(block)


def check_frame(frame: Frame, flock_config: FlockConfig) -> None:
    """Like `check_block`, for the unvalidated jobs of a client's `frame`."""
    validation.check_attribute_count(len(frame.common) + len(frame.columns))
    varying = {
        name: columns.from_cells(validation.validate_cells(name, cells))
        for name, cells in frame.columns.items()
    }
    attributes = {"JobStatus": Status.IDLE.value, **validation.validate_attributes(frame.common), **varying}
    check_block(Block.from_attributes(range(frame.size), attributes), flock_config)

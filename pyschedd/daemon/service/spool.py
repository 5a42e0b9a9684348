"""Removes the spool directories of jobs that have left the queue."""

import os

import trio

from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.schema import encode_job_key, get_cluster_key_range
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.names import EXECUTABLES_SUFFIX
from pyschedd.transfer.output_writer import RECORD_SUFFIX, remove_job_state


async def prune_spool_periodically(schedd: Schedd) -> None:
    """Remove the directories of jobs that have left the queue.

    A directory is removed only on the second scan, because the job's last event is written there after the
    job has left.
    """
    previously_unused: set[str] = set()
    while True:
        directories = await trio.to_thread.run_sync(JobSpool(schedd.settings).list_job_directories)
        unused = {
            directory for directory in directories if has_left_queue(schedd, os.path.basename(directory))
        }
        for directory in unused & previously_unused:
            await trio.to_thread.run_sync(remove_job_state, directory)
        previously_unused = unused
        await trio.sleep(max(0.1, schedd.settings.get_real("PYSCHEDD_JOB_SPOOL_INTERVAL")))


def has_left_queue(schedd: Schedd, name: str) -> bool:
    """Return whether the job, or the whole cluster, that owns the spool entry `name` has left the queue."""
    if (cluster := name.partition(".")[0]).isdecimal() and schedd.cluster_ids.is_spooling(int(cluster)):
        return False
    tables = schedd.writer.snapshot.tables.values()
    if (cluster := name.removesuffix(EXECUTABLES_SUFFIX)).isdecimal():
        return not any(any(table.iter_key_range(*get_cluster_key_range(int(cluster)))) for table in tables)
    cluster, _, proc = name.removesuffix(RECORD_SUFFIX).partition(".")
    if not (cluster.isdecimal() and proc.isdecimal()):
        return False
    key = encode_job_key(int(cluster), int(proc))
    return not any(table.find_row(key) for table in tables)

"""A matchmaker with a jobs table, which is updated as the dispatcher would update it."""

import pytest

from pyschedd.classad.cells import cell_from_text
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.queue.schema import RUN, Status, decode_job_key, encode_job_key
from pyschedd.settings.loader import from_text
from pyschedd_storage import columns, masks
from pyschedd_storage.block import MAX_BLOCK_ROWS, Block
from pyschedd_storage.table import Table

MACHINE_CONFIG = """
NUM_CPUS = 4
MEMORY = 4096
DISK = 1000000
NETWORK_HOSTNAME = host
UID_DOMAIN = domain
STARTD_DETECT_GPUS = false
"""
DEFAULT_REQUIREMENTS = (
    '(TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory)'
)


class MatchmakerHarness:
    def __init__(self, knobs="", **options):
        self.now = 1_000_000.0
        self.matchmaker = Matchmaker(self.build_settings(knobs), self.now, None, **options)
        self.jobs = Table()
        self.cluster_count = 0
        self.matches = {}
        self.rejected = []

    @staticmethod
    def build_settings(knobs=""):
        return from_text(MACHINE_CONFIG + knobs)

    def submit_jobs(self, count=1, requirements="", user="ada", **attributes):
        """Add a cluster of `count` jobs. An attribute may be a list, with a cell for each job."""
        self.cluster_count += 1
        ad = {
            "ClusterId": self.cluster_count,
            "ProcId": list(range(count)),
            "JobStatus": 1,
            "JobUniverse": 5,
            "JobPrio": 0,
            "User": f"{user}@domain",
            "EnteredCurrentStatus": int(self.now),
            "RequestCpus": 1,
            "RequestMemory": 128,
            "DiskUsage": 10,
            "RequestDisk": b"DiskUsage",
            "Requirements": cell_from_text(
                f"({requirements}) && {DEFAULT_REQUIREMENTS}" if requirements else DEFAULT_REQUIREMENTS
            ),
        } | attributes
        for start in range(0, count, MAX_BLOCK_ROWS):
            procs = range(start, min(count, start + MAX_BLOCK_ROWS))
            part = {
                n: columns.from_cells(c[start : procs.stop]) if type(c) is list else c for n, c in ad.items()
            }
            self.jobs.insert_block(
                Block.from_attributes([encode_job_key(self.cluster_count, proc) for proc in procs], part)
            )
        self.jobs.merge_small_blocks()

    def get_job_key(self, job):
        return encode_job_key(*map(int, job.split(".")))

    def get_job_ad(self, job):
        block, row = self.jobs.find_row(self.get_job_key(job))
        return block.get_row(row)

    def edit_job(self, job, **changes):
        block, row = self.jobs.find_row(self.get_job_key(job))
        self.jobs.replace_block(block, block.with_changes(changes, masks.from_rows([row], block.size)))

    def run_cycle(self, seconds=0):
        """Advance the clock by `seconds`, run one cycle, and return the ids of the jobs that started."""
        self.now += seconds
        result = self.matchmaker.match_jobs(self.jobs, self.now)
        for block, mask, reason in result.rejections:
            self.rejected += ["{}.{}".format(*decode_job_key(block.keys[row])) for row in masks.to_rows(mask)]
            self.jobs.replace_block(block, block.with_changes({"LastRejMatchReason": reason}, mask))
        started = {"{}.{}".format(*decode_job_key(match.key)): match for match in result.matches}
        for job, match in started.items():
            self.edit_job(job, **match.attributes, JobStatus=int(Status.RUNNING), **{RUN: match.key})
        self.matches |= started
        return list(started)

    def finish_jobs(self, *jobs):
        for job in jobs:
            block, row = self.jobs.find_row(self.get_job_key(job))
            others = masks.invert_mask(masks.from_rows([row], block.size))
            self.jobs.replace_block(block, block.select_rows(others) if block.size > 1 else None)
            self.matchmaker.release_claim(self.get_job_key(job), self.now)

    def evict_job(self, job):
        self.edit_job(job, JobStatus=1, **{RUN: None})
        self.matchmaker.release_claim(self.get_job_key(job), self.now)

    def run_all_jobs(self):
        """Run every job that can run, finishing the oldest each time. Return the ids in start order."""
        order, finished_count = self.run_cycle(), 0
        while finished_count < len(order):
            self.finish_jobs(order[finished_count])
            order += self.run_cycle()
            finished_count += 1
        return order

    def get_slot_values(self, *names):
        return [tuple(ad.get(name) for name in names) for ad in self.matchmaker.build_slot_ads(self.now)]


@pytest.fixture
def make_harness():
    return MatchmakerHarness

"""The queue on a real store, without a daemon. The test controls the time."""

import pytest

from pyschedd.queue import actions, admission, edits, late_materialization, run_progress, run_updates
from pyschedd.queue.access import Caller
from pyschedd.queue.config import QueueConfig
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.projection import Projection
from pyschedd.queue.schema import JOBS_TABLE, TABLES, encode_job_key
from pyschedd.queue.selection import Selector
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.loader import from_text
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch
from pyschedd_storage.store import Store

ADA = Caller("ada")


class QueueHarness:
    """`events` and `run_commands` collect the side effects of each commit."""

    def __init__(self, path, configuration=""):
        self.now = 1_000_000
        self.queue_config = QueueConfig(from_text(configuration))
        self.store = Store(str(path), TABLES)
        self.events, self.run_commands = [], []

    def reopen_store(self):
        self.store.close()
        self.store = Store(self.store.path, TABLES)

    def run_transaction(self, function, *arguments):
        txn = Transaction(self.store.create_pending_snapshot(), self.now)
        result = function(txn, *arguments)
        late_materialization.materialize_jobs(txn, list(txn.job_changes))
        self.store.commit(txn.draft, 1 << 40)
        for entry in txn.entries:
            self.events += [
                (entry.event.name, f"{job['ClusterId']}.{job['ProcId']}") for job in entry.jobs.iter_ads()
            ]
        self.run_commands += [command.action.name for command in txn.run_commands]
        return result

    def submit_jobs(self, size=1, caller=ADA, **attributes):
        """Submit `size` jobs and return the cluster id. A list in `attributes` is a column."""
        columns = {name: cells for name, cells in attributes.items() if isinstance(cells, list)}
        common = {"UserLog": "/log"} | {name: attributes[name] for name in attributes.keys() - columns.keys()}
        submission = admission.PendingSubmission(
            self.run_transaction(lambda txn: txn.allocate_ids("cluster")), caller, self.queue_config, self.now
        )
        list(submission.add_batch(Batch(Frame(size, common, columns), {}, [])))
        self.run_transaction(submission.add_to_queue)
        return submission.cluster

    def apply_action(self, action, *ids, caller=ADA, constraint=None):
        jobs = Selector(ids or None, constraint=constraint)
        result = self.run_transaction(actions.apply_action, caller, actions.parse_action(action), jobs)
        return {outcome.value: count for outcome, count in result.totals.items()}

    def edit_jobs(self, *ids, caller=ADA, constraint=None, **cells):
        request = edits.EditRequest(Selector(ids or None, constraint=constraint), cells)
        return self.run_transaction(edits.edit_jobs, caller, self.queue_config, request)

    def start_job(self, cluster=1, proc=0):
        self.run_transaction(run_updates.record_starts, {encode_job_key(cluster, proc): {}})
        self.run_transaction(run_progress.record_executions, {encode_job_key(cluster, proc): {}})

    def exit_job(self, code=0, cluster=1, proc=0):
        ended = {encode_job_key(cluster, proc): {"ExitBySignal": False, "ExitCode": code}}
        self.run_transaction(run_updates.record_exits, ended, self.queue_config.policy)

    def evict_job(self, cluster=1, proc=0):
        self.run_transaction(run_updates.record_evictions, {encode_job_key(cluster, proc): {}})

    def run_periodic_pass(self):
        resume_key = self.run_transaction(self.queue_config.policy.run_periodic_pass)
        while resume_key:
            resume_key = self.run_transaction(self.queue_config.policy.run_periodic_pass, resume_key)

    def query_jobs(self, *values, constraint=None):
        selection = Selector(constraint=constraint).select_jobs(
            self.store.snapshot.tables[JOBS_TABLE], self.now
        )
        projection = Projection(None, values, self.now)
        return _extract_rows([projection.build_frame(block, mask) for block, mask in selection], values)

    def query_history(self, *values, ids=None, limit=1 << 60, scan_limit=1 << 60, **options):
        search = HistorySearch(
            Selector(ids), Projection(None, values, self.now), self.now, limit, scan_limit, **options
        )
        return _extract_rows(
            filter(None, search.iter_frames(self.store, self.store.snapshot.archive)), values
        )

    def get_event_names(self):
        return [event for event, _ in self.events]


def _extract_rows(frames, values):
    rows = [row for frame in frames for row in zip(*map(frame.get_column, values), strict=True)]
    return rows if len(values) > 1 else [row[0] for row in rows]


@pytest.fixture(scope="session")
def open_queue(tmp_path_factory):
    return lambda configuration="": QueueHarness(tmp_path_factory.mktemp("queue") / "store", configuration)


@pytest.fixture
def queue(open_queue):
    queue = open_queue()
    yield queue
    queue.store.close()

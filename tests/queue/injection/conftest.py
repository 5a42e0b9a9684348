"""A queue without a daemon."""

import pytest

from pyschedd.classad.cells import cell_from_text
from pyschedd.queue.access import Caller
from pyschedd.queue.admission import PendingSubmission
from pyschedd.queue.config import QueueConfig
from pyschedd.queue.edits import EditRequest, edit_jobs
from pyschedd.queue.schema import TABLES
from pyschedd.queue.selection import Selector
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.loader import load
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch
from pyschedd_storage.store import Store


class QueueHarness:
    def __init__(self, store, config):
        self.config = config
        self.txn = Transaction(store.create_pending_snapshot(), 1000)

    def load_config(self, text):
        self.config.write_text(text)
        self.queue_config = QueueConfig(load({"CONDOR_CONFIG": str(self.config), "SECRET": "hush"}, "SCHEDD"))
        return self

    def submit_jobs(self, origins=(), clauses=(), **attributes):
        """Submit `attributes`, where a list has a cell for each job.

        Return the jobs, with lower-case names.
        """
        columns = {name: cells for name, cells in attributes.items() if isinstance(cells, list)}
        common = {name: cell for name, cell in attributes.items() if name not in columns}
        frame = Frame(max(map(len, columns.values()), default=1), common, columns)
        self.submission = PendingSubmission(
            self.txn.allocate_ids("cluster"), Caller("ada"), self.queue_config, self.txn.now
        )
        list(self.submission.add_batch(Batch(frame, dict(origins), list(clauses))))
        self.submission.add_to_queue(self.txn)
        return self.get_jobs()

    def get_jobs(self):
        rows = [block.get_row(row) for block in self.txn.jobs.blocks for row in range(block.size)]
        return [job for job in rows if job["clusterid"] == self.submission.cluster]

    def edit_attributes(self, constraint="true", **texts):
        self.txn.now += 1
        cells = {name: text and cell_from_text(text) for name, text in texts.items()}
        edit_jobs(
            self.txn, Caller("ada"), self.queue_config, EditRequest(Selector(constraint=constraint), cells)
        )
        return self.get_jobs()


@pytest.fixture
def queue(tmp_path):
    store = Store(str(tmp_path / "store"), TABLES)
    yield QueueHarness(store, tmp_path / "config").load_config("")
    store.close()

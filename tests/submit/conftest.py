import os

import pytest

from pyschedd.settings.loader import from_text
from pyschedd.submit.api import parse_submission


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def batches(work_directory):
    """A function that builds the batches of a description. A text description gets a default executable."""

    def build_batches(description, config="", environ=None, **options):
        if isinstance(description, str):
            description = "executable = /bin/true\n" + description
        environ = {"PATH": os.defpath} if environ is None else environ
        submission = parse_submission(
            description,
            settings=from_text(config, "TOOL"),
            environ=environ,
            directory=str(work_directory),
            **options,
        )
        clusters = enumerate(submission.build_clusters(), 7)
        return [batch for cluster_id, cluster in clusters for batch in cluster.iter_batches(cluster_id)]

    return build_batches


@pytest.fixture
def column(batches):
    """A function that returns one attribute of each job of a description."""

    def build_column(name, description, **options):
        return [cell for batch in batches(description, **options) for cell in batch.frame.get_column(name)]

    return build_column

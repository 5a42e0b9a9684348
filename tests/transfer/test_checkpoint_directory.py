"""Atomic replacement of a checkpoint directory."""

import itertools
import os
from pathlib import Path

import pytest

from pyschedd.transfer.checkpoint import CheckpointDirectory

OLD_FILES = {"state/a": "1", "state/obsolete": "1", "counter": "1", "unlisted/deep": "1"}
NEW_FILES = {"state/a": "2", "counter": "2"}
MERGED_FILES = NEW_FILES | {"unlisted/deep": "1"}


class SimulatedCrash(BaseException):
    pass


def write_files(directory, contents):
    for name, text in contents.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def read_checkpoint(checkpoint):
    if not (root := checkpoint.find_committed_path()):
        return None
    return {str(path.relative_to(root)): path.read_text() for path in Path(root).rglob("*") if path.is_file()}


def save_checkpoint(checkpoint, contents, merge=True):
    write_files(checkpoint.begin_staging(), contents)
    checkpoint.commit(merge=merge)


def crash_at_call(call_index, operation):
    """Runs `operation` until its file system call number `call_index`. Returns whether it got that far."""
    counter = itertools.count()

    def wrap_call(function):
        def call_or_crash(*arguments, **options):
            if next(counter) >= call_index:
                raise SimulatedCrash
            return function(*arguments, **options)

        return call_or_crash

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "link", "rename", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, wrap_call(getattr(os, name)))
        try:
            operation()
        except SimulatedCrash:
            return True
    return False


@pytest.mark.parametrize(("merge", "expected"), [(True, MERGED_FILES), (False, NEW_FILES)])
def test_a_crash_during_a_save_leaves_the_old_or_the_new_files(tmp_path, merge, expected):
    results = []
    for call_index in itertools.count():
        checkpoint = CheckpointDirectory(f"{tmp_path}/{call_index}/1.0")
        write_files(checkpoint.path, OLD_FILES)  # as version 0.1.0 stored them
        crashed = crash_at_call(call_index, lambda c=checkpoint: save_checkpoint(c, NEW_FILES, merge))
        results.append(read_checkpoint(checkpoint))
        save_checkpoint(checkpoint, NEW_FILES, merge)
        assert read_checkpoint(checkpoint) == expected
        assert os.listdir(tmp_path / str(call_index)) == ["1.0"]
        if not crashed:
            break
    assert [contents for contents, _ in itertools.groupby(results)] == [OLD_FILES, expected]


def test_a_crash_during_deletion_leaves_all_files_or_none(tmp_path):
    for call_index in itertools.count():
        checkpoint = CheckpointDirectory(f"{tmp_path}/{call_index}/1.0")
        write_files(checkpoint.path, OLD_FILES)
        if not crash_at_call(call_index, checkpoint.delete):
            break
        assert read_checkpoint(checkpoint) in (OLD_FILES, None)
    assert os.listdir(tmp_path / str(call_index)) == []


def test_files_are_synced_before_they_replace_the_old_ones(tmp_path, monkeypatch):
    checkpoint = CheckpointDirectory(f"{tmp_path}/1.0")
    write_files(checkpoint.path, OLD_FILES)
    synced = []

    def record_sync(descriptor):
        path = os.path.relpath(os.readlink(f"/proc/self/fd/{descriptor}"), tmp_path)
        synced.append((path, sorted(os.listdir(tmp_path))))

    monkeypatch.setattr(os, "fsync", record_sync)
    save_checkpoint(checkpoint, NEW_FILES, merge=False)
    staged = {path for path, entries in synced if entries == ["1.0", "1.0.partial"]}
    assert staged == {f"1.0.partial{name}" for name in ("", "/state", "/state/a", "/counter")}
    assert synced[-1] == (".", ["1.0", "1.0.old"])

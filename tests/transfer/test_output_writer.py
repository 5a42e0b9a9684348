"""Final outputs are atomic and durable, and a killed transfer leaves no file."""

import errno
import os

import pytest

from pyschedd.transfer.output_writer import RECORD_SUFFIX, OutputWriter, remove_job_state

FILE_MODE = 0o100644


@pytest.fixture
def synced_paths(monkeypatch):
    paths, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: paths.append(os.readlink(f"/proc/self/fd/{fd}")) or fsync(fd))
    return paths


@pytest.fixture
def without_unnamed_files(monkeypatch):
    """Makes O_TMPFILE fail as it does on NFS."""
    os_open = os.open

    def open_path(path, flags, *arguments, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return os_open(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_path)


def test_data_and_new_directory_entries_are_synced_once(tmp_path, synced_paths):
    (source := tmp_path / "source").write_text("data")
    writer = OutputWriter("1.0")
    writer.copy_file(str(source), f"{tmp_path}/new/result", FILE_MODE)
    writer.copy_file(os.devnull, f"{tmp_path}/new/empty", FILE_MODE)
    writer.sync()
    assert sorted(synced_paths) == [str(tmp_path), f"{tmp_path}/new", f"{tmp_path}/new/result"]


def test_a_transfer_without_files_syncs_nothing(synced_paths):
    OutputWriter("1.0").sync()
    assert synced_paths == []


@pytest.mark.parametrize("has_unnamed_files", [True, False])
@pytest.mark.parametrize(("is_committed", "expected_text"), [(True, "new"), (False, "old")])
def test_a_file_is_replaced_only_at_commit(request, tmp_path, has_unnamed_files, is_committed, expected_text):
    if not has_unnamed_files:
        request.getfixturevalue("without_unnamed_files")
    (target := tmp_path / "result").write_text("old")
    file = OutputWriter("1.0", f"{tmp_path}/1.0{RECORD_SUFFIX}").open_file(str(target), FILE_MODE)
    file.write(b"new")
    assert target.read_text() == "old"
    if is_committed:
        file.commit()
    file.close()
    assert (os.listdir(tmp_path), target.read_text()) == (["result"], expected_text)


def test_an_abandoned_named_file_is_removed_with_its_job(tmp_path, without_unnamed_files):
    record_path = f"{tmp_path}/1.0{RECORD_SUFFIX}"
    file = OutputWriter("1.0", record_path).open_file(f"{tmp_path}/work/result", FILE_MODE)
    assert os.listdir(tmp_path / "work") == [".condor_partial_1.0"]
    remove_job_state(record_path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "work"]
    file.close()

"""The text HISTORY file: its format, its rotation, and each job exactly once."""

import os
import re
import time
from contextlib import suppress

import pytest

from harness.polling import wait_until
from pyschedd.eventlog.history_file import FilePosition, HistoryFile, format_records
from pyschedd.settings.loader import from_text
from pyschedd.testing import Pool
from pyschedd_protocol.ad_frame import Frame

BANNER = re.compile(r"^\*\*\* Offset = (\d+) ClusterId = (\d+) ProcId = (\d+) Owner = .*\n", re.MULTILINE)


def read_job_ids(path):
    """Return the ids in the rotations of `path`, and then in `path`."""
    paths = [*sorted(path.parent.glob(f"{path.name}.*")), *path.parent.glob(path.name)]
    return [f"{cluster}.{proc}" for file in paths for _, cluster, proc in BANNER.findall(file.read_text())]


def is_last_record(path, job_id):
    with suppress(FileNotFoundError):  # The exporter may rotate `path` after it is listed.
        return read_job_ids(path)[-1:] == [job_id]
    return False


def make_records(count):
    return format_records(Frame(count, {"ClusterId": 1, "Owner": "ada"}, {"ProcId": list(range(count))}))


def open_history(path, knobs=""):
    file = HistoryFile(from_text(f"HISTORY = {path}\n{knobs}", "SCHEDD"))
    return file, file.recover_records(FilePosition(-1, 0), make_records(1))[1]


def test_a_crash_at_any_byte_of_an_append_leaves_each_record_once(tmp_path):
    path, records = tmp_path / "history", make_records(3)
    file, _ = open_history(path)
    _, start = file.append_records(records[:1])
    file.append_records(records[1:])
    expected = path.read_bytes()
    for size in range(start.size, len(expected) + 1, 3):
        os.truncate(path, size)
        count, _ = file.recover_records(start, records[1:])
        file.append_records(records[1 + count :])
        assert path.read_bytes() == expected
    banners = list(BANNER.finditer(expected.decode()))
    assert [int(banner[1]) for banner in banners] == [0, banners[0].start(), banners[1].start()]


def test_a_record_with_a_hole_from_a_power_cut_is_written_again(tmp_path):
    path, records = tmp_path / "history", make_records(3)
    file, _ = open_history(path)
    _, start = file.append_records(records[:1])
    file.append_records(records[1:])
    expected = path.read_bytes()
    path.write_bytes(expected[: start.size] + bytes(5) + expected[start.size + 5 :])
    count, _ = file.recover_records(start, records[1:])
    file.append_records(records[1 + count :])
    assert path.read_bytes() == expected


def test_a_value_cannot_forge_a_record():
    forged = 'x"\n*** Offset = 0 ClusterId = 9 ProcId = 0 Owner = "bo" CompletionDate = 1\r\nOwner = "bo'
    [record] = format_records(Frame(1, {"Args": forged}, {}))
    assert len(record.ad.splitlines()) == 1


def test_other_users_lose_access_to_an_existing_file(tmp_path):
    (path := tmp_path / "history").touch()
    path.chmod(0o664)
    open_history(path)
    assert path.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(
    ("knobs", "age_days", "is_rotated"),
    [
        ("ROTATE_HISTORY_DAILY = true", 2, True),
        ("ROTATE_HISTORY_DAILY = true", 0, False),
        ("ROTATE_HISTORY_MONTHLY = true", 2, False),
        ("ROTATE_HISTORY_MONTHLY = true", 20, True),
        ("MAX_HISTORY_LOG = 10", 0, True),
        ("MAX_HISTORY_LOG = 10\nENABLE_HISTORY_ROTATION = false", 0, False),
        ("", 400, False),
    ],
)
def test_rotation_knobs(tmp_path, knobs, age_days, is_rotated):
    path, now = tmp_path / "history", time.mktime((2026, 3, 15, 12, 0, 0, 0, 0, -1))
    file, _ = open_history(path, knobs)
    file.append_records(make_records(1))
    os.utime(path, (now, now - age_days * 86400))
    file.rotate_if_due(make_records(1)[0], now)
    assert sorted(os.listdir(tmp_path)) == ["history", *["history.20260315T120000"] * is_rotated]


def test_only_the_newest_rotations_are_kept(tmp_path):
    file, _ = open_history(tmp_path / "history", "MAX_HISTORY_LOG = 10\nMAX_HISTORY_ROTATIONS = 2")
    for record in make_records(5):
        file.rotate_if_due(record, 1_800_000_000)
        file.append_records([record])
    assert read_job_ids(tmp_path / "history") == ["1.2", "1.3", "1.4"]


def test_each_job_is_exported_once_across_errors_crashes_and_rotations(tmp_path):
    path, expected_ids = tmp_path / "spool" / "history", []

    def remove_jobs(count):
        cluster = pool.client.submit(
            f"executable = /bin/true\nenvironment = KEY=1\nhold = true\nqueue {count}"
        )
        pool.client.remove(cluster)
        expected_ids.extend(f"{cluster}.{proc}" for proc in range(count))

    with Pool({"MAX_HISTORY_LOG": 1_000_000, "MAX_HISTORY_ROTATIONS": 100}) as pool:
        remove_jobs(2)
        expected_ids.clear()  # They left the queue before HISTORY was set.
        pool.configure(HISTORY=path, HISTORY_CONTAINS_JOB_ENVIRONMENT=False)
        remove_jobs(3)
        path.parent.mkdir()
        pool.restart()
        remove_jobs(1100)
        wait_until(lambda: len(list(path.parent.iterdir())) > 1)
        pool.restart()
        # An attempt that does not end its job is in the store's history too.
        retried = pool.client.submit(
            "executable = /bin/false\nmax_retries = 1\nenvironment = KEY=1$$(OpSys)\nqueue"
        )
        assert pool.client.wait(retried, timeout=30)
        expected_ids.append(f"{retried}.0")
        wait_until(lambda: is_last_record(path, expected_ids[-1]))
    assert read_job_ids(path) == expected_ids
    assert max(file.stat().st_size for file in path.parent.iterdir()) < 1_001_000
    assert "KEY=1" not in path.read_text()
    classad = pytest.importorskip("classad2")
    last_ad = classad.parseOne(BANNER.split(path.read_text())[-5], classad.Parser.Old)
    assert (last_ad["ExitCode"], last_ad["NumJobStarts"]) == (1, 2)

"""LIMIT_DIRECTORY_ACCESS, with a real runner."""

import errno

import pytest

from pyschedd.common.constants import HoldCode
from pyschedd.execute.interface import EndReason

TRANSFER = {"ShouldTransferFiles": "YES", "TransferExecutable": False}


@pytest.fixture
def outside_path(harness):
    """A file in a directory whose name starts with that of the allowed one."""
    (directory := harness.root / "work2").mkdir()
    (directory / "file").write_text("old")
    (harness.work_directory / "link").symlink_to(directory / "file")
    (harness.work_directory / "tree").mkdir()
    (harness.work_directory / "tree/link").symlink_to(directory / "file")
    harness.load_config(f"SHADOW.LIMIT_DIRECTORY_ACCESS = /nonexistent, {harness.root}/*rk")
    return directory / "file"


async def test_files_inside_the_limit_and_the_spool_are_transferred(harness, outside_path):
    harness.write_file("in", "text")
    end = await harness.run_job("cat in", **TRANSFER, TransferInput="in", Err="/dev/null")
    assert (end.reason, harness.read_file("out")) == (EndReason.EXITED, "text")
    (spool := harness.root / "job-spool" / harness.work_directory.owner() / "1.0").mkdir(parents=True)
    end = await harness.run_job("echo spooled", **TRANSFER, Iwd=str(spool))
    assert (end.reason, (spool / "out").read_text()) == (EndReason.EXITED, "spooled\n")


@pytest.mark.parametrize(
    ("attributes", "expected_code"),
    [
        ({"TransferInput": "../work2/file"}, HoldCode.TRANSFER_INPUT),
        ({"TransferInput": "link"}, HoldCode.TRANSFER_INPUT),
        ({"TransferInput": "tree"}, HoldCode.TRANSFER_INPUT),
        ({"In": "link", "LimitDirectoryAccess": "/"}, HoldCode.TRANSFER_INPUT),
        ({"TransferOutputRemaps": "new=../work2/file"}, HoldCode.TRANSFER_OUTPUT),
        ({"Out": "link"}, HoldCode.TRANSFER_OUTPUT),
        ({"Out": "link", "StreamOut": True}, HoldCode.OPEN_OUTPUT),
        ({"In": "link", "StreamIn": True}, HoldCode.OPEN_INPUT),
    ],
)
async def test_a_file_outside_the_limit_holds_the_job(harness, outside_path, attributes, expected_code):
    end = await harness.run_job("echo new | tee new", **TRANSFER | attributes)
    assert (end.attributes["HoldReasonCode"], end.attributes["HoldReasonSubCode"]) == (
        expected_code,
        errno.EACCES,
    )
    assert "LIMIT_DIRECTORY_ACCESS" in end.attributes["HoldReason"]
    assert outside_path.read_text() == "old"


async def test_without_the_knob_a_job_may_limit_itself(harness, outside_path):
    harness.load_config("")
    assert (await harness.run_job("true", **TRANSFER, In="link")).reason is EndReason.EXITED
    end = await harness.run_job(
        "true", **TRANSFER, In="link", LimitDirectoryAccess=str(harness.work_directory)
    )
    assert end.attributes["HoldReasonCode"] == HoldCode.TRANSFER_INPUT

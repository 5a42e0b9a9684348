"""What a starter can access. These tests simulate the starter, and need no HTCondor."""

import errno
import os
import pwd
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trio

from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.errors import NoDaemonError, RefusedError, RunError
from pyschedd.execute.interface import EndReason, SuspensionReport
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.starter_options import read_options
from pyschedd.execute.remote import job_files
from pyschedd.execute.remote.remote_io import RemoteIoHandler
from pyschedd.execute.remote.remote_syscalls import RemoteSyscallHandler
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.cedar_client import CedarConnection
from pyschedd.network.file_stream import CedarFileTransfer
from pyschedd.settings.loader import from_text
from pyschedd.transfer.file_ops import CopyError
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.plan import TransferPlan
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.cedar.serialization import PLAINTEXT_ENCODING, Message
from pyschedd_protocol.native import ProtocolError

OWNER = pwd.getpwuid(os.getuid()).pw_name
OPEN, WRITE, EXIT, UPDATE = 66, 120, -65, -81
CREATE_FOR_WRITING = 0x101


@pytest.fixture
def settings(tmp_path):
    return from_text(f"LOCAL_DIR = {tmp_path}")


@pytest.fixture
def job(settings, tmp_path):
    (tmp_path / "work").mkdir()
    defaults = {"ClusterId": 1, "ProcId": 0, "Owner": OWNER, "Iwd": f"{tmp_path}/work", "Out": "out"}
    return lambda **overrides: JobAd(
        {"job": defaults | overrides, "slot": {}, "options": read_options(settings)}, 0
    )


def build_message(*values):
    return Message(PLAINTEXT_ENCODING.encode_values(*values), is_length_prefixed=False)


async def transfer_output_file(transfer, source, name, is_final=True, exit_code=None):
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    client_stream = await trio.open_tcp_stream(*listener.socket.getsockname())
    async with (
        listener,
        client_stream,
        await listener.accept() as server_stream,
        trio.open_nursery() as nursery,
    ):

        async def send_file():
            with suppress(RefusedError):
                await CedarFileTransfer(Channel(client_stream, 1 << 20), OWNER).send_files(
                    [(source, name, source.stat())], is_final
                )

        nursery.start_soon(send_file)
        channel = Channel(server_stream, 1 << 20)
        try:
            return await transfer.receive_outputs(channel, lambda: exit_code)
        except RunError as error:
            return error.attributes["HoldReasonCode"]
        finally:
            await channel.flush()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("result", ["work/result"]),
        ("_condor_stdout", ["work/out"]),
        ("subdirectory/inner", ["work/subdirectory/inner"]),
        ("unlisted", []),
        ("../result", []),
        ("subdirectory/../../result", []),
    ],
)
async def test_only_listed_outputs_are_written(job, settings, tmp_path, name, written):
    (source := tmp_path / "source").write_text("data")
    transfer = job_files.RemoteFileTransfer(
        TransferPlan(job(TransferOutput="result, subdirectory")), JobSpool(settings)
    )
    assert await transfer_output_file(transfer, source, name) == (None if written else 12)
    files = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(files) == ["source", *written]


async def test_an_output_replaces_its_predecessor_atomically(job, settings, tmp_path):
    (source := tmp_path / "source").write_text("new")
    transfer = job_files.RemoteFileTransfer(TransferPlan(job()), JobSpool(settings))
    (target := tmp_path / "work/result").write_text("old")
    with target.open() as reader:
        await transfer_output_file(transfer, source, "result")
        assert (reader.read(), target.read_text()) == ("old", "new")


async def test_the_path_of_a_core_file_is_recorded(job, settings, tmp_path):
    (source := tmp_path / "source").write_text("data")
    transfer = job_files.RemoteFileTransfer(TransferPlan(job(TransferOutput="")), JobSpool(settings))
    await transfer_output_file(transfer, source, "core.1.0")
    assert transfer.core_path == f"{tmp_path}/work/core.1.0"


async def test_the_files_of_an_evicted_run_are_inputs_of_the_next_run(job, settings, tmp_path):
    (source := tmp_path / "source").write_text("data")
    transfer = job_files.RemoteFileTransfer(TransferPlan(job()), JobSpool(settings))
    await transfer_output_file(transfer, source, "state", is_final=False)
    assert [name for _, name, _ in transfer.list_inputs()] == ["state"]
    assert not os.listdir(tmp_path / "work")
    await transfer_output_file(transfer, source, "result")
    assert transfer.list_checkpoint_names() == ["state"]  # A retry or on_exit_hold may follow.


@pytest.mark.parametrize(
    ("checkpoint_list", "exit_code", "expected_files"),
    [
        (None, 0, {"state": "new", "trace": "new"}),
        (None, -9, {"state": "old"}),
        (None, -15, {"state": "old"}),
        ("state", 85, {"state": "new", "trace": "new"}),
        ("state", -15, {"state": "old", "trace": "new"}),
        ("directory/", -15, {"state": "old"}),
    ],
)
async def test_an_eviction_replaces_only_files_that_cannot_be_torn(
    job, settings, tmp_path, checkpoint_list, exit_code, expected_files
):
    attributes = {"WhenToTransferOutput": "ON_EXIT_OR_EVICT", "SuccessCheckpointExitCode": 85}
    transfer = job_files.RemoteFileTransfer(
        TransferPlan(job(TransferCheckpoint=checkpoint_list, **attributes)), JobSpool(settings)
    )
    (source := tmp_path / "source").write_text("old")
    await transfer_output_file(transfer, source, "state", is_final=False)
    source.write_text("new")
    for name in ("state", "trace"):
        await transfer_output_file(transfer, source, name, is_final=False, exit_code=exit_code)
    assert {
        name: await trio.Path(path).read_text() for path, name, _ in transfer.list_inputs()
    } == expected_files
    assert not await trio.Path(transfer.checkpoint.staging_path).exists()


class TestDirectoryLimits:
    @pytest.fixture
    def settings(self, tmp_path):
        return from_text(f"LOCAL_DIR = {tmp_path}\nLIMIT_DIRECTORY_ACCESS = {tmp_path}/work")

    @pytest.fixture
    def outside_path(self, job, tmp_path):
        (path := tmp_path / "outside").write_text("old")
        (tmp_path / "work/link").symlink_to(path)
        return path

    @pytest.mark.parametrize("attributes", [{"TransferInput": "../outside"}, {"In": "link"}, {"Cmd": "link"}])
    def test_an_input_outside_the_limit_is_not_sent(self, job, settings, outside_path, attributes):
        with pytest.raises(CopyError, match="LIMIT_DIRECTORY_ACCESS"):
            job_files.RemoteFileTransfer(TransferPlan(job(**attributes)), JobSpool(settings)).list_inputs()

    @pytest.mark.parametrize(("name", "expected_code"), [("result", None), ("link", 12), ("remapped", 12)])
    async def test_outputs_stay_inside_the_limit(self, job, settings, outside_path, name, expected_code):
        (source := outside_path.with_name("source")).write_text("new")
        transfer = job_files.RemoteFileTransfer(
            TransferPlan(job(TransferOutputRemaps="remapped=../outside")), JobSpool(settings)
        )
        assert await transfer_output_file(transfer, source, name) == expected_code
        assert outside_path.read_text() == "old"

    async def test_a_stream_outside_the_limit_is_not_opened(self, job, outside_path):
        streams = RemoteIoHandler(job(StreamOut=True, Out="link"))
        call = build_message(CREATE_FOR_WRITING, 0o666, "link")
        assert await streams.handle_call(OPEN, call) == (-1, errno.EACCES)


async def test_only_streamed_files_are_opened(job, tmp_path):
    streams = RemoteIoHandler(job(StreamOut=True, Err="err"))
    for flags, name in ((CREATE_FOR_WRITING, "err"), (CREATE_FOR_WRITING, "../out"), (0, "out")):
        assert await streams.handle_call(OPEN, build_message(flags, 0o666, name)) == (-1, errno.EACCES)
    assert await streams.handle_call(WRITE, build_message(1, 1, b"x")) == (-1, errno.EBADF)
    (descriptor,) = await streams.handle_call(OPEN, build_message(CREATE_FOR_WRITING, 0o666, "out"))
    assert await streams.handle_call(WRITE, build_message(descriptor, 2, b"hi")) == (2,)
    streams.close()
    assert (tmp_path / "work" / "out").read_text() == "hi"


@pytest.mark.parametrize(
    ("status", "expected_attributes"),
    [
        (3 << 8, {"ExitBySignal": False, "ExitCode": 3, "ExitSignal": None}),
        (9, {"ExitBySignal": True, "ExitCode": None, "ExitSignal": 9, "JobCoreDumped": None}),
    ],
)
async def test_a_starter_sets_only_usage(job, status, expected_attributes):
    handler = RemoteSyscallHandler(1, job(), (), [].append, None)
    update = {"Owner": "other", "Iwd": "/", "DiskUsage": 5, "RemoteUserCpu": "text"}
    await handler.handle_call(None, build_message(EXIT, status, 100, ad_to_lines(update)))
    assert handler.usage == {"DiskUsage": 5, "DiskUsage_RAW": 5}
    assert handler.outcome == (EndReason.EXITED, expected_attributes)


@pytest.mark.parametrize(
    ("is_requested", "expected_states"), [(False, [True, False, True]), (True, [False, True])]
)
async def test_only_suspensions_initiated_by_the_machine_are_reported(job, is_requested, expected_states):
    reports = []
    handler = RemoteSyscallHandler(1, job(), (), reports.append, None)
    handler.is_suspension_requested = is_requested
    for state in ("Suspended", "Suspended", "Running", "Suspended", "Exited"):
        await handler.handle_call(
            SimpleNamespace(send=id), build_message(UPDATE, ad_to_lines({"JobState": state}))
        )
    assert [
        report.is_suspended for report in reports if isinstance(report, SuspensionReport)
    ] == expected_states


def test_a_claim_id_is_parsed_and_its_secret_is_not_in_errors():
    claim = Capability('<127.0.0.1:1?a=b>#17#2#[Encryption="YES";]abc123')
    assert (claim.name, claim.secret) == ("<127.0.0.1:1?a=b>#17#2", "abc123")
    with pytest.raises(ProtocolError) as error_info:
        Capability("<127.0.0.1:1>#17#2#abc123")
    assert "abc123" not in str(error_info.value)


def test_an_address_that_needs_ccb_is_refused():
    with pytest.raises(NoDaemonError, match="CCB"):
        CedarConnection(Address("<127.0.0.1:1?CCBID=127.0.0.1:2#7>"))

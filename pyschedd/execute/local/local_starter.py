"""The local starter: a fork of the runner that supervises one user's jobs, one at a time."""

import contextlib
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator

from pyschedd.common import shell_session
from pyschedd.common.constants import LOCAL, SCHEDULER, VANILLA, HoldCode
from pyschedd.common.errors import PyscheddError, RunError
from pyschedd.common.preload import preload_modules
from pyschedd.execute import dataflow
from pyschedd.execute.chirp.requests import requests_chirp
from pyschedd.execute.job_ad import JobAd, make_memory_limit_error
from pyschedd.execute.local import processes, spawn
from pyschedd.execute.local.chirp_server import ChirpServer
from pyschedd.execute.local.container import create_container
from pyschedd.execute.local.control_channel import ControlChannel, StopInterrupt
from pyschedd.execute.local.environment import build_job_environment
from pyschedd.execute.local.job_payload import decode_payload
from pyschedd.execute.local.message_socket import MessageSocket
from pyschedd.execute.local.orphan_cleanup import TOKEN_VARIABLE
from pyschedd.execute.local.proc_family import ProcFamily
from pyschedd.execute.local.sandbox import Sandbox
from pyschedd.execute.local.sandbox_manifest import write_manifest
from pyschedd.execute.local.scratch_directory import ScratchDirectory
from pyschedd.execute.local.shell_session import write_session_spec
from pyschedd.execute.local.switch_user import switch_to_owner
from pyschedd.transfer import checkpoint
from pyschedd.transfer.checkpoint import SaveMode
from pyschedd.transfer.local_transfer import LocalFileTransfer
from pyschedd_protocol.ad_frame import Cell

# A job that ends this soon has its start and its end reported together.
_SHORT_JOB_SECONDS = 0.03
_FIRST_SAMPLE_SECONDS = 0.1


def serve_jobs(connection: socket.socket, slot_directory: str, token: str) -> None:
    """Run jobs until the runner closes `connection`."""
    processes.become_subreaper()
    channel = ControlChannel(MessageSocket(connection))
    directories, scratch = None, ScratchDirectory(slot_directory)
    while start_command := channel.wait_for_start():
        job, ad_files = decode_payload(start_command["work"], time.time())
        attributes: dict[str, Cell] = {}
        try:
            if not directories:
                directories = switch_to_owner(job, slot_directory)
                spawn.prevent_descriptor_inheritance()
            sandbox = Sandbox(job, directories, scratch, ad_files)
            end_reason = JobSupervisor(job, sandbox, directories.home, channel, token).run_job(attributes)
        except Exception as error:  # an invalid ad fails only its own job
            end_reason = "failed"
            attributes = _to_run_error(job, error).attributes | attributes
        # Nothing may be left from one job for the next.
        is_reusable = directories is not None and not os.path.lexists(scratch.path)
        channel.send_report("ended", how=end_reason, attributes=attributes, reusable=is_reusable)


def _to_run_error(job: JobAd, error: Exception) -> RunError:
    if isinstance(error, RunError):
        return error
    if not isinstance(error, PyscheddError | OSError | ValueError):
        sys.excepthook(type(error), error, error.__traceback__)  # `traceback` is slow to import.
    return job.make_error(
        HoldCode.CREATE_PROCESS, getattr(error, "errno", 0), f"Failed to run the job: {error}"
    )


class JobSupervisor:
    def __init__(self, job: JobAd, sandbox: Sandbox, home: str, channel: ControlChannel, token: str) -> None:
        if job.universe not in (VANILLA, LOCAL, SCHEDULER):
            raise job.make_error(HoldCode.CREATE_PROCESS, 0, f"JobUniverse {job.universe!r} is not supported")
        self._job = job
        self._channel = channel
        self._sandbox = sandbox
        self._environment = build_job_environment(
            job, sandbox.scratch, spawn.get_working_directory(job, sandbox), home
        )
        self._environment[TOKEN_VARIABLE] = token
        self._container = create_container(job, sandbox)
        if job.ad.get("origcmd") and job.get("InteractiveJob", False):  # for the user to run in the shell
            job.set_input_files([*job.get_file_names("TransferInput"), job.get("OrigCmd", "")])
        if sandbox.transfer:
            sandbox.transfer.plugins.log_message = self._log_debug_message
        self._chirp_server: ChirpServer | None = None
        self._family = ProcFamily()
        self._start_time: float | None = None
        self._result_attributes: dict[str, Cell] = {}
        self._checkpoint_attributes: dict[str, Cell] = {}
        self._was_evicted = False  # A program that exits before a stop reaches it has finished by itself.

    def run_job(self, attributes: dict[str, Cell]) -> str:
        """Return the value of an `EndReason`, or raise.

        In both cases, add the results so far to `attributes`.
        """
        try:
            return self._run_lifecycle()
        except StopInterrupt:
            return "stopped"
        finally:
            self._family.kill_all()
            if self._chirp_server:
                self._chirp_server.close()
            attributes |= self._result_attributes | self._sandbox.get_transfer_statistics()
            usage, disk_kib = self._get_process_usage(), self._sandbox.scratch_directory.remove_files()
            if self._start_time is not None:
                attributes |= usage | self._sandbox.get_usage_attributes(disk_kib)

    def _run_lifecycle(self) -> str:
        if dataflow.should_skip_job(self._job):
            self._result_attributes |= dataflow.SKIPPED_ATTRIBUTES
            return "exited"
        if self._job.ad.get("skipifdataflow"):
            self._result_attributes["DataflowJobSkipped"] = False
        self._report_transfer("Input", "Start")
        with self._channel.allow_interruption():
            self._sandbox.prepare_files(self._environment)
        self._report_transfer("Input", "Finish")
        write_manifest(self._job, self._sandbox, "in", self._environment)
        if requests_chirp(self._job):
            self._chirp_server = ChirpServer(self._job, self._channel, self._sandbox.scratch)
        self._execute_program()
        while checkpoint.is_checkpoint_exit(self._job, self._family.exit_code):
            self._save_checkpoint()
            if self._channel.is_stopping:
                self._was_evicted = True
                break
            self._execute_program()
        if (
            self._job.universe == VANILLA
            and (memory := self._family.get_memory_attributes())["ResidentSetSize"]
        ):
            # For the log's image-size event, which would slow down jobs too short to be measured.
            self._channel.send_report("measured", attributes=memory)
        if self._was_evicted:
            if self._job.universe == VANILLA:
                self._result_attributes |= self._family.get_exit_attributes()
            self._save_after_eviction()
            return "stopped"
        write_manifest(self._job, self._sandbox, "out")
        self._handle_exit()
        return "exited"

    def _save_checkpoint(self) -> None:
        attributes = self._checkpoint_attributes
        if not isinstance(previous_number := attributes.get("CheckpointNumber"), int):
            previous_number = self._job.get("CheckpointNumber", -1)
        number = previous_number + 1
        if transfer := self._sandbox.transfer:
            try:
                with self._transferring_results(transfer):
                    number = transfer.save_checkpoint(number)
            except checkpoint.CheckpointUploadError as error:
                attributes |= error.build_attributes(self._job, attributes, time.time())
                self._channel.send_report("checkpointed", attributes=dict(attributes), failed=True)
                return
        attributes |= {"CheckpointNumber": number, "JobLastCheckpointTime": int(time.time())}
        self._channel.send_report("checkpointed", attributes=dict(attributes))

    def _save_after_eviction(self) -> None:
        job, transfer, exit_code = self._job, self._sandbox.transfer, self._family.exit_code
        mode = checkpoint.select_eviction_save_mode(job, exit_code)
        if mode is SaveMode.CHECKPOINT:  # whose saving has been attempted
            mode = checkpoint.select_output_save_mode(job, may_replace_checkpoint=False)
        if transfer and mode is not SaveMode.NOTHING:
            with self._transferring_results(transfer):
                if job.get("SpoolOnEvict", True):
                    transfer.save_outputs(exclude_checkpoint=mode is SaveMode.OUTPUT_EXCEPT_CHECKPOINT)
                else:
                    transfer.transfer_outputs(succeeded=not checkpoint.is_failure_exit(job, exit_code))

    @contextlib.contextmanager
    def _transferring_results(self, transfer: LocalFileTransfer) -> Iterator[None]:
        """Reports an output transfer, which a graceful stop lets complete."""
        channel = self._channel
        if channel.must_abort:
            raise StopInterrupt
        self._report_transfer("Output", "Start")
        try:
            with channel.allow_interruption(lambda: channel.must_abort or transfer.is_writing_fifo):
                yield
        finally:
            self._report_transfer("Output", "Finish")

    def _handle_exit(self) -> None:
        job, family = self._job, self._family
        if job.options["wrapper"] and (failure := self._sandbox.read_wrapper_failure()) is not None:
            raise job.make_error(
                HoldCode.CREATE_PROCESS, 0, f"The job wrapper failed to execute the job: {failure}"
            )
        code = family.exit_code
        self._result_attributes |= self._family.get_exit_attributes()
        if job.universe == SCHEDULER and code >= 0:
            self._result_attributes["ExitStatus"] = code
        core_name = (
            self._sandbox.rename_core_file(family.main_pid) if os.WCOREDUMP(family.wait_status) else None
        )
        if transfer := self._sandbox.transfer:
            succeeded = not checkpoint.is_failure_exit(job, code)
            with self._transferring_results(transfer):
                transfer.transfer_outputs(succeeded=succeeded, core_name=core_name)
        self._sandbox.sync_direct_outputs()
        if core_name:
            core_path = (
                transfer.plan.resolve_output_path(core_name)
                if transfer
                else job.resolve_submit_path(core_name)
            )
            self._result_attributes["JobCoreFileName"] = core_path

    def _log_debug_message(self, text: str) -> None:
        """Have the daemon append `text` to the slot's STARTER_LOG, if STARTER_DEBUG asks for it."""
        if (job := self._job).options["is_verbose"]:
            line = f"{time.strftime('%m/%d/%y %H:%M:%S')} ({job.id}) {' '.join(text.splitlines())}\n"
            slot_id = job.slot_name.partition("@")[0] if job.slot else ""
            self._channel.send_report("logged", slot=slot_id, text=line)

    def _report_transfer(self, direction: str, phase: str) -> None:
        if self._sandbox.transfer:
            self._result_attributes[f"JobCurrent{phase}Transfer{direction}Date"] = int(time.time())
            self._channel.send_report(
                "transferring", output=direction == "Output", finished=phase == "Finish"
            )

    def _execute_program(self) -> None:
        """Starts the program, and returns when all of its processes are gone."""
        streams: list[int] = []
        try:
            with self._channel.allow_interruption():
                self._sandbox.open_streams(streams, is_restart=self._start_time is not None)
            self._family.set_main_process(
                spawn.spawn_job(self._job, self._sandbox, self._environment, streams, self._container)
            )
        finally:
            for descriptor in streams:
                os.close(descriptor)
        if self._start_time is None:
            self._start_time = time.monotonic()
            self._channel.peek_handler = self._handle_peek
            attributes: dict[str, Cell] = {"JobCurrentStartExecutingDate": int(time.time())}
            if self._job.slot:
                attributes["CondorScratchDir"] = self._sandbox.scratch
            if self._container:
                attributes |= self._container.get_service_attributes()
            self._channel.send_report("started", attributes=attributes)
            if self._job.universe == SCHEDULER:  # The runner starts the next such job on this report.
                self._channel.connection.flush_messages()
        self._log_debug_message(f"Started the program, with pid {self._family.main_pid}")
        self._monitor_processes()
        self._family.kill_all()
        self._log_debug_message(f"The program ended with wait status {self._family.wait_status}")
        if self._was_evicted:
            return
        if self._container:
            self._container.check_started()
        if self._job.ad.get("interactivejob") is True and self._family.exit_code == -signal.SIGTERM:
            self._family.wait_status = 0  # The end of its shell is no failure, and must not cause a retry.

    def _handle_peek(self, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        if name == shell_session.PID_REQUEST_NAME:
            return 0, str(self._family.main_pid).encode()
        if name != shell_session.REQUEST_NAME:
            return self._sandbox.peek_file(name, offset, limit)
        self._sandbox.scratch_directory.prevent_reuse()
        path = write_session_spec(
            self._job, self._sandbox, self._container, self._environment, self._family.main_pid
        )
        return 0, os.fsencode(path)

    def _monitor_processes(self) -> None:
        channel, family, options = self._channel, self._family, self._job.options
        start_time = time.monotonic()
        next_sample_time = start_time + min(_FIRST_SAMPLE_SECONDS, options["sample_interval"])
        next_report_time = start_time + options["first_update"]
        signals_sent = 0
        channel.wait_for_event(min(_SHORT_JOB_SECONDS, options["sample_interval"]))
        while family.reap_children():
            self._was_evicted = channel.is_stopping
            if (now := time.monotonic()) >= channel.kill_deadline:
                return
            for signal_number in channel.signals[signals_sent:]:
                family.signal_main_process(signal_number)
                signals_sent += 1
            family.set_suspended(channel.is_suspended and not channel.is_stopping)
            if now >= min(next_sample_time, next_report_time):
                preload_modules()
                self._check_memory(family.sample_usage())
                next_sample_time = now + min(now - start_time, options["sample_interval"])
            if now >= next_report_time:
                disk_usage = self._sandbox.get_usage_attributes(
                    self._sandbox.scratch_directory.get_added_kib()
                )
                channel.send_report("measured", attributes=self._get_process_usage() | disk_usage)
                self._sandbox.refresh_credentials()
                next_report_time = now + options["update_interval"]
            channel.connection.flush_messages()
            channel.wait_for_event(
                min(next_sample_time, next_report_time, channel.kill_deadline) - time.monotonic()
            )

    def _check_memory(self, used_kib: int) -> None:
        job = self._job
        limit = job.slot.get("memory")
        if job.enforces_memory_limit() and isinstance(limit, int | float) and 0 < limit < used_kib / 1024:
            raise make_memory_limit_error(job.slot_name, int(limit), math.ceil(used_kib / 1024))

    def _get_process_usage(self) -> dict[str, Cell]:
        seconds = time.monotonic() - (self._start_time or 0)
        return self._family.get_usage_attributes(seconds) | self._checkpoint_attributes

"""Runs a job in a container: selects its image, and builds Apptainer's command line and environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from pyschedd.classad import job_arguments
from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.values import ExpressionError, is_true
from pyschedd.common.constants import VANILLA, HoldCode
from pyschedd.common.urls import get_url_scheme
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.sandbox import Sandbox
from pyschedd.settings.container_runtime import INSTALL_ADVICE
from pyschedd.settings.literals import split_list
from pyschedd_protocol.ad_frame import Cell

_WORK_DIRECTORY = ".condor_container"  # in the scratch directory: /tmp, the image cache and the runtime's log
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM_DIRECTORIES = ("/bin/", "/sbin/", "/usr/")
_RUNSCRIPT = "/.singularity.d/runscript"  # which `apptainer run` executes
# These would configure the runtime, or replace its libraries.
_RUNTIME_VARIABLE_PREFIXES = ("APPTAINER", "SINGULARITY", "LD_")
_MAX_LOG_CHARACTERS = 1000

# The runtime's exit codes are indistinguishable from the job's. So its messages go to a log, and a launcher
# in the container appends a marker to that log before it restores the job's standard error.
_START_MARKER = "pyschedd: the container has started"
_REDIRECT_SCRIPT = 'exec "$@" 3>&2 2>"$0"'
_LAUNCHER_SCRIPT = f"""
case $1 in */*) [ -x "$1" ] ;; *) command -v "$1" >/dev/null ;; esac ||
  {{ echo "it has no executable $1" >&2; exit 127; }}
echo "{_START_MARKER}" >&2
exec "$@" 2>&3 3>&-
"""


def has_image(job: JobAd) -> bool:
    return bool(job.ad.get("containerimage") or job.ad.get("dockerimage"))


def create_container(job: JobAd, sandbox: Sandbox) -> Container | None:
    """Return the container of `job`, or None if it runs on the host. Call it before the input transfer."""
    options = job.options["containers"]
    may_be_forced = options["is_forced"] and job.universe == VANILLA
    if not has_image(job) and not (may_be_forced and is_true(job.evaluate_knob(options["is_forced"]))):
        return None
    if options["runs_on_host"]:
        _skip_transfer(job, job.get("ContainerImageFullPath", ""))
        return None
    if not options["runtime"]:
        raise job.make_error(HoldCode.CREATE_PROCESS, 0, f"There is no container runtime: {INSTALL_ADVICE}")
    return Container(job, sandbox, _resolve_image(job, sandbox))


def _resolve_image(job: JobAd, sandbox: Sandbox) -> str:
    """Return the image as an absolute path, or as a URL that the runtime pulls."""
    configured_image = job.evaluate_knob(job.options["containers"]["image"])
    if isinstance(configured_image, str) and configured_image:
        image = configured_image
    elif docker_image := job.get("DockerImage", ""):
        return docker_image if "://" in docker_image else f"docker://{docker_image}"
    elif not (image := job.get("ContainerImage", "")):
        details = "The job must run in a container, but neither it nor SINGULARITY_IMAGE_EXPR names an image"
        raise job.make_error(HoldCode.CREATE_PROCESS, 0, details)
    if get_url_scheme(image):
        return image
    input_files, full_path = job.get_file_names("TransferInput"), job.get("ContainerImageFullPath", "")
    # Submission reduces ContainerImage to a base name. Spooling does the same to the input files.
    if image == os.path.basename(full_path.rstrip("/")) and (
        full_path in input_files or image not in input_files
    ):
        image = full_path
    source_path = job.resolve_submit_path(image.removeprefix("file://"))
    if os.path.isdir(source_path):
        _skip_transfer(job, image)  # A transfer would not preserve the directory's symbolic links.
    elif sandbox.transfer and image in input_files:
        return f"{sandbox.scratch}/{sandbox.transfer.plan.get_transfer_name(image)}"
    return source_path


def _skip_transfer(job: JobAd, image: str) -> None:
    job.set_input_files(name for name in job.get_file_names("TransferInput") if name != image)


class Container:
    """The container of one run, which mounts only the job's own files and the configured paths."""

    def __init__(self, job: JobAd, sandbox: Sandbox, image: str) -> None:
        self._job = job
        self._options = job.options["containers"]
        self._sandbox = sandbox
        self._image = image
        self._work_directory = f"{sandbox.scratch}/{_WORK_DIRECTORY}"
        self._log_path = f"{self._work_directory}/runtime.log"
        # Where the job sees its working directory
        self._target_directory = (
            self._options["target_directory"] or job.get("ContainerTargetDir", "") or sandbox.cwd
        )

    def build_job_command(self, executable: str, arguments: list[str]) -> list[str]:
        """Return the host command that runs `executable`, or the image's entry point if that is empty."""
        job = self._job
        for name in ("tmp", "var_tmp"):
            os.makedirs(f"{self._work_directory}/{name}", exist_ok=True)
        command = [self._resolve_executable(executable), *arguments] if executable else arguments
        # Docker passes the executable to the image's entry point.
        if not executable or (
            job.get("WantDocker", False) and not job.get("DockerOverrideEntrypoint", False)
        ):
            command = [_RUNSCRIPT, *command]
        if not self._options["uses_launcher"]:
            return [*self.build_exec_prefix(), *command]
        launcher = ["/bin/sh", "-c", _LAUNCHER_SCRIPT, "launcher"]
        return [
            "/bin/sh",
            "-c",
            _REDIRECT_SCRIPT,
            self._log_path,
            *self.build_exec_prefix(),
            *launcher,
            *command,
        ]

    def build_exec_prefix(self) -> list[str]:
        """Return the words that make the command after them run in the container."""
        job, options, sandbox = self._job, self._options, self._sandbox
        command = [options["runtime"], "--silent", "--nocolor", "exec", "--contain", "--ipc"]
        command += ["--cleanenv", "--no-eval", "--workdir", self._work_directory]
        scratch_target = self._to_container_path(sandbox.scratch)
        command += ["--home", f"{sandbox.scratch}:{scratch_target}", "--pwd", self._target_directory]
        # The container's /tmp is mounted after its home, and hides a scratch directory below /tmp.
        command += _format_mount(sandbox.scratch, scratch_target)
        if not sandbox.transfer:
            command += _format_mount(sandbox.cwd, self._target_directory)
            for path in self._list_external_files():
                command += _format_mount(path, path)
        binds = job.evaluate_knob(options["binds"])
        for bind in split_list(binds) if isinstance(binds, str) else ():
            if os.path.exists(bind.partition(":")[0]):
                command += ["--bind", bind]
        if options["uses_pid_namespace"]:
            command.append("--pid")
        if job.slot.get("assignedgpus"):
            command += ["--nv", "--rocm"] if options["adds_rocm"] else ["--nv"]
        if job.get("DockerNetworkType", "") == "none":
            command += ["--net", "--network", "none"]
        if not os.path.isdir(self._image) and not os.access("/dev/fuse", os.R_OK | os.W_OK):
            command.append("--unsquash")  # An unprivileged user can mount an image only with FUSE.
        return [*command, *self._get_extra_arguments(), self._image]

    def build_environment(self, job_environment: Mapping[str, str]) -> dict[str, str]:
        """Return the runtime's environment, from which it gives the job `job_environment`."""
        runtime = self._options["runtime"]
        prefix = "SINGULARITY" if os.path.realpath(runtime).endswith("/singularity") else "APPTAINER"
        variables = {
            name: value
            for name, value in job_environment.items()
            if not name.startswith(_RUNTIME_VARIABLE_PREFIXES) or name.startswith(f"{prefix}_DOCKER_")
        }
        variables |= {
            f"{prefix}ENV_{name}": self._to_container_path(value)
            for name, value in job_environment.items()
            if name != "HOME"  # which --home sets
        }
        return variables | {
            "PATH": f"{os.path.dirname(runtime)}:{_SYSTEM_PATH}",  # for the runtime's helper programs
            f"{prefix}_CACHEDIR": self._work_directory,
            f"{prefix}_TMPDIR": self._work_directory,
        }

    def get_service_attributes(self) -> dict[str, Cell]:
        """Return the host port of each service. It is the container's, because they share the network."""
        names = split_list(self._job.get("ContainerServiceNames", ""))
        return {f"{name}_HostPort": self._job.get(f"{name}_ContainerPort", 0) for name in names}

    def check_started(self) -> None:
        """Raise RunError if the runtime has exited without starting the job's executable."""
        try:
            log = Path(self._log_path).read_text(errors="replace")
        except OSError:  # There is no launcher, or the job has deleted the log.
            return
        if _START_MARKER not in log:
            cause = " ".join(log.split())[-_MAX_LOG_CHARACTERS:]
            details = f"Failed to start the job in the container image {self._image}: {cause}"
            raise self._job.make_error(HoldCode.CREATE_PROCESS, 0, details)

    def _resolve_executable(self, name: str) -> str:
        """Return the executable's path in the container. The image's PATH resolves a bare `name`."""
        path = os.path.join(self._sandbox.cwd, name)
        return self._to_container_path(path) if "/" in name or os.path.isfile(path) else name

    def _to_container_path(self, text: str) -> str:
        """Return `text` with a leading host path of the working directory replaced by its mount point."""
        cwd = self._sandbox.cwd
        return self._target_directory + text.removeprefix(cwd) if f"{text}/".startswith(f"{cwd}/") else text

    def _list_external_files(self) -> list[str]:
        """Return the inputs outside the initial directory, for a job that transfers no files."""
        job = self._job
        names = [*job.get_file_names("TransferInput"), job.get("X509UserProxy", "")]
        if job.get("TransferExecutable", True):
            names.append(job.get("Cmd", ""))
        paths = {os.path.normpath(job.resolve_submit_path(name)) for name in names} - {self._image}
        excluded_prefixes = (f"{os.path.normpath(self._sandbox.cwd)}/", *_SYSTEM_DIRECTORIES)
        return sorted(
            path for path in paths if os.path.exists(path) and not f"{path}/".startswith(excluded_prefixes)
        )

    def _get_extra_arguments(self) -> list[str]:
        text = self._options["extra_arguments"]
        try:
            value = self._job.evaluate_knob(cell_from_text(text)) if text else ""
        except ExpressionError:  # The knob holds plain arguments.
            value = None
        return job_arguments.split_v2_arguments(value if isinstance(value, str) else text)


def _format_mount(source: str, target: str) -> list[str]:
    """Return the option that mounts `source` at `target`. Unlike --bind, it allows commas and colons."""
    fields = ("type=bind", f"source={source}", f"destination={target}")
    return ["--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)]

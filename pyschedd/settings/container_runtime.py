"""The configured container runtime, and what it lets slots advertise. Nothing here runs the runtime."""

import shutil
from typing import TYPE_CHECKING, TypedDict

from pyschedd.classad.cells import cell_from_text
from pyschedd_protocol.ad_frame import Cell

if TYPE_CHECKING:
    from pyschedd.settings.settings import Settings

CAPABILITIES = ("HasContainer", "HasSingularity", "HasSIF", "HasSandboxImage", "HasDockerURL", "HasDocker")
INSTALL_ADVICE = "install Apptainer on the daemon's PATH, or set SINGULARITY to its path"


class ContainerOptions(TypedDict):
    """The keys are part of the protocol between daemon and runner, and must not be renamed."""

    runtime: str  # an absolute path, or "" if there is no runtime
    runs_on_host: bool
    is_forced: Cell
    image: Cell
    binds: Cell
    target_directory: str
    extra_arguments: str
    adds_rocm: bool
    uses_launcher: bool
    uses_pid_namespace: bool


def read_container_options(settings: Settings) -> ContainerOptions:
    """Raises ConfigError."""
    return ContainerOptions(
        runtime=_find_runtime(settings),
        runs_on_host=settings.get_boolean("PYSCHEDD_CONTAINERS_ON_HOST"),
        is_forced=settings.get_parsed("SINGULARITY_JOB", cell_from_text),
        image=settings.get_parsed("SINGULARITY_IMAGE_EXPR", cell_from_text),
        binds=settings.get_parsed("SINGULARITY_BIND_EXPR", cell_from_text),
        target_directory=settings.get_text("SINGULARITY_TARGET_DIR"),
        extra_arguments=settings.get_text("SINGULARITY_EXTRA_ARGUMENTS"),
        adds_rocm=settings.get_boolean("SINGULARITY_ADD_ROCM_FLAG"),
        uses_launcher=settings.get_boolean("SINGULARITY_USE_LAUNCHER"),
        uses_pid_namespace=_uses_pid_namespace(settings),
    )


def build_container_attributes(settings: Settings) -> dict[str, Cell]:
    """Return the slot attributes that container jobs require, or none if such jobs cannot run."""
    return dict.fromkeys(CAPABILITIES, True) if _offers_containers(settings) else {}


def build_submit_warnings(settings: Settings) -> dict[str, str]:
    """Return the warning for each lower-case job attribute that local slots will not act on."""
    warnings: dict[str, str] = {}
    if _get_executor_name(settings) != "local":
        return warnings
    if not _offers_containers(settings):
        text = f"Container jobs stay idle without a runtime: {INSTALL_ADVICE}, and run condor_reconfig."
        warnings |= dict.fromkeys(("wantcontainer", "wantdocker"), text)
    if not settings.get_parsed("SINGULARITY_JOB", cell_from_text):
        warnings["singularityimage"] = (
            "+SingularityImage starts no container, because SINGULARITY_JOB is false. Use container_image."
        )
    return warnings


def _uses_pid_namespace(settings: Settings) -> bool:
    name = "SINGULARITY_USE_PID_NAMESPACES"
    return settings.get_text(name).strip().lower() not in ("", "auto") and settings.get_boolean(name)


def _offers_containers(settings: Settings) -> bool:
    if _get_executor_name(settings) == "simulated":
        return bool(settings.get_text("SINGULARITY"))
    return settings.get_boolean("PYSCHEDD_CONTAINERS_ON_HOST") or bool(_find_runtime(settings))


def _get_executor_name(settings: Settings) -> str:
    return settings.get_text("PYSCHEDD_EXECUTOR").strip().lower()


def _find_runtime(settings: Settings) -> str:
    name = settings.get_text("SINGULARITY")
    return (name and shutil.which(name, path=settings.configuration.environ.get("PATH"))) or ""

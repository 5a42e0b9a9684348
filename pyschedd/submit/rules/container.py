"""Rules for the container and docker universes: the image, its transfer, and the slots that can run it."""

from collections.abc import Iterator

from pyschedd.settings import literals
from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitError

CONTAINER_UNIVERSES = ("container", "docker")
_CONTAINER_IMAGE_KEYS = ("container_image", "containerimage")
_DOCKER_IMAGE_KEYS = ("docker_image", "dockerimage")
_INVALID_PREFIXES = ("instance://", "library://", "shub://")
_REGISTRY_PREFIXES = ("docker://", "oras://")
_BUILT_IN_NETWORKS = ("host", "none", "nat")
_MAX_PORT = 65535
_IMAGE_CATALOG = "condor_container_image"  # the list of common files that has the image


def is_container_job(jobs: JobSubset) -> bool:
    """Return whether a command names an image. As in HTCondor, +WantDocker alone does not count."""
    return jobs.has_command(*_CONTAINER_IMAGE_KEYS) or jobs.has_command(*_DOCKER_IMAGE_KEYS)


def set_image(jobs: JobSubset, universe: str) -> None:
    """Set the image and its type. `universe` is the lower-case value of the universe command."""
    docker_image = file_checks.strip_quotes(jobs.get_text(*_DOCKER_IMAGE_KEYS))
    container_image = file_checks.strip_quotes(jobs.get_text(*_CONTAINER_IMAGE_KEYS))
    if universe == "docker" and container_image:
        raise SubmitError("docker universe does not allow use of container_image.")
    if docker_image and container_image:
        raise SubmitError("cannot declare both docker_image and container_image")
    if container_image.startswith(_INVALID_PREFIXES):
        raise SubmitError(f"'{container_image}' is not a valid container image")
    if container_image:
        jobs.set_attribute("ContainerImage", container_image)
        jobs.set_attribute(_get_image_attributes(container_image)[0], True)
    elif docker_image:
        jobs.select_command(*_DOCKER_IMAGE_KEYS)
        jobs.set_attribute("DockerImage", docker_image)
        if universe != "docker":
            jobs.set_attribute("WantDockerImage", True)
    elif universe in CONTAINER_UNIVERSES:
        jobs.select_command("universe", "jobuniverse")
        commands = "docker_image" if universe == "docker" else "container_image or docker_image"
        raise SubmitError(f"{universe} jobs require a {commands}")
    else:
        return
    jobs.set_attribute("WantDocker" if universe == "docker" else "WantContainer", True)
    _set_service_ports(jobs)


def _get_image_attributes(image: str) -> tuple[str, str]:
    """Return the job attribute that requests the type of `image`, and the slot attribute that offers it."""
    if image.startswith("docker:"):
        return "WantDockerImage", "HasDockerURL"
    return ("WantSIF", "HasSIF") if image.endswith(".sif") else ("WantSandboxImage", "HasSandboxImage")


def _set_service_ports(jobs: JobSubset) -> None:
    if names := jobs.get_text("container_service_names", "containerservicenames"):
        jobs.set_attribute("ContainerServiceNames", names)
    for name in literals.split_list(names):
        port = jobs.get_integer(f"{name.lower()}_container_port")
        if port is None or not 0 <= port <= _MAX_PORT:
            raise SubmitError(
                f"Requested container service '{name}' was not assigned a port, "
                "or the assigned port was not valid."
            )
        jobs.set_attribute(f"{name}_ContainerPort", port)


def set_image_transfer(jobs: JobSubset) -> None:
    """Add the image to the input files, unless the execution point can get it by itself."""
    if not (image := file_checks.strip_quotes(jobs.get_text(*_CONTAINER_IMAGE_KEYS))):
        return
    shared_prefixes = tuple(jobs.context.settings.get_list("CONTAINER_SHARED_FS"))
    if jobs.get_attribute("TransferContainer") is False or image.startswith(shared_prefixes):
        jobs.set_attribute("ContainerImageSource", "local")
    elif image.startswith(_REGISTRY_PREFIXES):
        jobs.set_attribute("ContainerImageSource", image.partition(":")[0])
    elif jobs.get_attribute("ShouldTransferFiles") == "NO":
        jobs.set_attribute("ContainerImageSource", "local")
    else:
        input_lists = jobs.get_attribute_column("TransferInput")
        if jobs.get_attribute("ContainerIsCommon") is True and not jobs.context.is_spooled:
            jobs.set_attribute_column("TransferInput", [names or "" for names in input_lists])
            jobs.set_attribute("_x_common_input_catalogs", _IMAGE_CATALOG)
            jobs.set_attribute(f"_x_catalog_{_IMAGE_CATALOG}", image)
        else:
            jobs.set_attribute_column(
                "TransferInput", [f"{names!s},{image}" if names else image for names in input_lists]
            )
        jobs.set_attribute("ContainerImage", image.removesuffix("/").rpartition("/")[2])
        jobs.set_attribute("ContainerImageFullPath", image)
        jobs.set_attribute("ContainerImageSource", image.partition(":")[0] if "://" in image else "cedar")


def generate_clauses(jobs: JobSubset) -> Iterator[tuple[str, str]]:
    """Yield each Requirements clause of a container job, with the command that caused it."""
    if jobs.get_attribute("WantContainer") is not True:
        yield "TARGET.HasDocker", "docker_image"
        if jobs.get_attribute("DockerNetworkType") not in (None, *_BUILT_IN_NETWORKS):
            yield "StringListMember(My.DockerNetworkType,TARGET.DockerNetworks)", "docker_network_type"
        return
    yield "TARGET.HasContainer", "container_image"
    if jobs.has_attribute("DockerImage"):
        yield "TARGET.HasDockerURL", "docker_image"
    elif isinstance(image := jobs.get_attribute("ContainerImage"), str):
        yield f"TARGET.{_get_image_attributes(image)[1]}", "container_image"

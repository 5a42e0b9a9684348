"""The knobs that a starter needs. They are sent with each job, so the runner reads no configuration."""

from typing import Any, TypedDict

from pyschedd.settings.container_runtime import ContainerOptions
from pyschedd.settings.transfer_plugins import PluginOptions
from pyschedd_protocol.ad_frame import Cell


class StarterOptions(TypedDict):
    """The keys are part of the protocol between daemon and runner, and must not be renamed.

    A new key needs an entry in `OPTION_DEFAULTS`.
    """

    execute: str
    spool: str
    config: str
    host: str
    environment: dict[str, str]
    thread_variables: str
    resource_variables: dict[str, str]  # by the resource's lower-case name
    sets_gpu_uuids: bool
    sets_home: bool
    wrapper: str
    renice: Cell
    scheduler_renice: Cell
    max_input: Cell
    max_output: Cell
    first_update: float
    update_interval: float
    sample_interval: float
    enforce_memory: bool
    most_tasks: int
    refuses_root: bool
    allowed_directories: list[str]
    job_spool: str
    plugins: PluginOptions
    bin: str
    oauth_directory: str
    disabled_chirp: list[str]  # of IO, UPDATES and DELAYED
    chirp_delayed_patterns: list[str]
    containers: ContainerOptions
    allows_shell: Cell
    is_verbose: bool  # whether the starter writes STARTER_LOG


# Between an upgrade and its restart, a daemon starts runners that have newer code. These values stand for the
# options that such a daemon does not send, and enable nothing that needs its support.
OPTION_DEFAULTS: dict[str, Any] = {
    "sets_gpu_uuids": False,
    "allowed_directories": [],
    "job_spool": "",
    "plugins": {
        "is_enabled": False,
        "allows_job_plugins": False,
        "by_scheme": {},
        "environment": {},
        "timeout": 0,
    },
    "bin": "",
    "oauth_directory": "",
    "disabled_chirp": ["IO", "UPDATES", "DELAYED"],
    "chirp_delayed_patterns": [],
    "containers": {"runtime": "", "runs_on_host": False, "is_forced": False},
    "allows_shell": False,
    "is_verbose": False,
}

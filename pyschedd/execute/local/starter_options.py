"""Reads `StarterOptions` from the configuration."""

import re

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.job_arguments import filter_environment, parse_environment
from pyschedd.execute.starter_options import StarterOptions
from pyschedd.settings.container_runtime import read_container_options
from pyschedd.settings.settings import Settings
from pyschedd.settings.transfer_plugins import read_plugin_options

_MIN_INTERVAL = 0.01
_VERBOSE_FLAG = re.compile(r"(?<![-\w])(D_FULLDEBUG|D_ALL|D_ALWAYS:2)\b", re.IGNORECASE)
_ASSIGNED_PREFIX = "environment_for_assigned"


def read_options(settings: Settings) -> StarterOptions:
    """Raises ConfigError."""
    resources = {name.lower().rpartition(".")[2] for name in settings.get_names()} | {
        f"{_ASSIGNED_PREFIX}gpus"
    }
    return StarterOptions(
        execute=settings.get_text("EXECUTE"),
        spool=settings.get_text("SPOOL"),
        config=settings.configuration.root_file,
        host=settings.get_text("FULL_HOSTNAME"),
        environment=_get_inherited_variables(settings)
        | (settings.get_parsed("STARTER_JOB_ENVIRONMENT", parse_environment) or {}),
        thread_variables=" ".join(settings.get_list("STARTER_NUM_THREADS_ENV_VARS")),
        resource_variables={
            name.removeprefix(_ASSIGNED_PREFIX): settings.get_text(name)
            for name in resources
            if name.startswith(_ASSIGNED_PREFIX)
        },
        sets_gpu_uuids=settings.get_boolean("AUTO_SET_NVIDIA_VISIBLE_DEVICES"),
        sets_home=settings.get_boolean("STARTER_SETS_HOME_ENV"),
        wrapper=settings.get_text("USER_JOB_WRAPPER"),
        renice=settings.get_parsed("JOB_RENICE_INCREMENT", cell_from_text),
        scheduler_renice=settings.get_parsed("SCHED_UNIV_RENICE_INCREMENT", cell_from_text),
        max_input=settings.get_parsed("MAX_TRANSFER_INPUT_MB", cell_from_text),
        max_output=settings.get_parsed("MAX_TRANSFER_OUTPUT_MB", cell_from_text),
        first_update=settings.get_real("STARTER_INITIAL_UPDATE_INTERVAL"),
        update_interval=max(settings.get_real("STARTER_UPDATE_INTERVAL"), _MIN_INTERVAL),
        sample_interval=max(settings.get_real("PYSCHEDD_SAMPLE_INTERVAL"), _MIN_INTERVAL),
        enforce_memory=settings.get_boolean("PYSCHEDD_ENFORCE_MEMORY"),
        most_tasks=max(settings.get_integer("PYSCHEDD_MAX_TASKS_PER_JOB"), 0),
        refuses_root=settings.get_boolean("PYSCHEDD_MANY_USERS"),
        allowed_directories=settings.get_list("LIMIT_DIRECTORY_ACCESS"),
        job_spool=settings.get_text("PYSCHEDD_JOB_SPOOL"),
        plugins=read_plugin_options(settings),
        oauth_directory=settings.get_text("SEC_CREDENTIAL_DIRECTORY_OAUTH"),
        bin=settings.get_text("BIN"),
        disabled_chirp=[
            name
            for name in ("IO", "UPDATES", "DELAYED")
            if not (settings.get_boolean("ENABLE_CHIRP") and settings.get_boolean(f"ENABLE_CHIRP_{name}"))
        ],
        chirp_delayed_patterns=settings.get_list("CHIRP_DELAYED_UPDATE_PREFIX"),
        containers=read_container_options(settings),
        allows_shell=settings.get_parsed("ENABLE_SSH_TO_JOB", cell_from_text),
        is_verbose=bool(_VERBOSE_FLAG.search(settings.get_text("STARTER_DEBUG"))),
    )


def _get_inherited_variables(settings: Settings) -> dict[str, str]:
    words = [word.lower() for word in settings.get_list("JOB_INHERITS_STARTER_ENVIRONMENT")]
    if words in ([], ["false"]):
        return {}
    patterns = ["*" if word == "true" else word for word in words]
    return filter_environment(settings.configuration.environ, patterns)

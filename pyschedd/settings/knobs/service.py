"""Knobs of the system service."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "PYSCHEDD_MANY_USERS",
        "boolean",
        "false",
        "Whether every account may use the pool, each with its own rights. Needs root; read at start.",
    ),
    Knob("PYSCHEDD_PRIVATE_JOB_ATTRS", "list", "", "Attributes that, like Environment, others do not see."),
    Knob("PYSCHEDD_MAX_CONNECTIONS_PER_USER", "integer", "256", "Maximum connections per ordinary user."),
    Knob(
        "PYSCHEDD_MAX_MEMORY_PER_USER",
        "integer",
        "2048",
        "MB of the daemon's memory for an ordinary user's jobs, and as many for their unfinished requests.",
    ),
    Knob("PYSCHEDD_MAX_TASKS_PER_JOB", "integer", "16384", "Maximum processes and threads per job cgroup."),
    Knob(
        "PYSCHEDD_RUNNER_SOCKET",
        "path",
        "",
        "Where systemd starts the runner on demand. The units set it. Default: the daemon starts the runner.",
    ),
]

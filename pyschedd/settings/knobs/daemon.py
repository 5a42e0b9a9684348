"""Knobs of the daemon: its name, permissions and job termination."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "SCHEDD_NAME", "text", "", "The schedd's name, to which @ and the host are added. Default: the host."
    ),
    Knob("SCHEDD_ATTRS", "list", "", "Knobs whose values are put in the schedd's ad."),
    Knob("SCHEDD_EXPRS", "list", "", "The older name of SCHEDD_ATTRS."),
    Knob("QUEUE_SUPER_USERS", "list", "root, condor", "Users who may change any job."),
    Knob(
        "PERSONAL_CONDOR_IS_SUPER_USER", "boolean", "true", "Whether the owner of a personal pool is one too."
    ),
    Knob("MaxVacateTime", "text", "10 * $(MINUTE)", "The default of MachineMaxVacateTime."),
    Knob(
        "MachineMaxVacateTime",
        "text",
        "$(MaxVacateTime)",
        "Maximum seconds between a job's soft signal and SIGKILL. Unless it is set, a job may ask for more.",
    ),
    Knob("GRACEFULLY_REMOVE_JOBS", "boolean", "true", "condor_rm sends the soft signal before SIGKILL."),
    Knob("SHUTDOWN_GRACEFUL_TIMEOUT", "real", "660", "Maximum seconds that shutdown waits for jobs."),
]

"""Knobs of container jobs, and of shells in running jobs."""

from pyschedd.settings.knob import Knob

# The job waits 3 minutes for a shell, and then for as long as that shell runs.
_INTERACTIVE_ARGUMENTS = (
    "\"-c 'sleep 180 && while test -d ${_CONDOR_SCRATCH_DIR}/.condor_ssh_to_job_1; do /bin/sleep 3; done'\""
)

KNOBS = [
    Knob(
        "SINGULARITY", "text", "apptainer", "The container runtime: a path, or a name on PATH. Empty: none."
    ),
    Knob(
        "SINGULARITY_JOB",
        "expression",
        "false",
        "Whether a vanilla job that requests no container runs in one. TARGET is the job.",
    ),
    Knob(
        "SINGULARITY_IMAGE_EXPR",
        "expression",
        "SingularityImage",
        "The image of a job that runs in a container. If it is undefined, the job's own is used.",
    ),
    Knob(
        "SINGULARITY_BIND_EXPR",
        "expression",
        "SingularityBind",
        "More paths to mount in a container, each as SOURCE[:TARGET[:ro]]. Missing sources are skipped.",
    ),
    Knob("SINGULARITY_TARGET_DIR", "text", "", "Overrides each job's container_target_dir."),
    Knob(
        "SINGULARITY_EXTRA_ARGUMENTS",
        "text",
        "",
        "More options for `apptainer exec`: arguments, or an expression that yields them.",
    ),
    Knob(
        "SINGULARITY_USE_PID_NAMESPACES",
        "text",
        "auto",
        "Whether a container has its own PID namespace: a boolean, or `auto`, which is false.",
    ),
    Knob("SINGULARITY_ADD_ROCM_FLAG", "boolean", "false", "Whether a job with GPUs also gets `--rocm`."),
    Knob(
        "SINGULARITY_USE_LAUNCHER",
        "boolean",
        "true",
        "Whether the image's /bin/sh starts the job, so that a failure of the runtime holds it.",
    ),
    Knob(
        "PYSCHEDD_CONTAINERS_ON_HOST",
        "boolean",
        "false",
        "For test pools: whether container jobs run as ordinary processes, without their images.",
    ),
    Knob("CONTAINER_SHARED_FS", "list", "/cvmfs", "Path prefixes of images that are never transferred."),
    Knob(
        "SUBMIT_CONTAINER_NEVER_XFER_ABSOLUTE_CMD",
        "boolean",
        "false",
        "Whether a container job's absolute executable is by default a path in its image.",
    ),
    Knob(
        "ENABLE_SSH_TO_JOB", "expression", "true", "Whether condor_ssh_to_job is allowed. TARGET is the job."
    ),
    Knob("INTERACTIVE_SUBMIT_FILE", "path", "", "The description for `condor_submit -i` without a file."),
    Knob("INTERACTIVE_SUBMIT_CMD_OVERRIDE", "text", "/bin/sh", "The executable of an interactive job."),
    Knob("INTERACTIVE_SUBMIT_ARGS_OVERRIDE", "text", _INTERACTIVE_ARGUMENTS, "Its arguments."),
]

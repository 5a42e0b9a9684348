"""Knobs of job execution."""

from pyschedd.settings.knob import Knob

THREAD_VARIABLES = (
    "CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS "
    "OMP_THREAD_LIMIT OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS "
    "TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS"
)

KNOBS = [
    Knob(
        "LIMIT_DIRECTORY_ACCESS",
        "list",
        "",
        "If set, files are transferred and streamed only in these directories.",
    ),
    Knob("ENABLE_CHIRP", "boolean", "true", "Whether jobs may use Chirp."),
    Knob("ENABLE_CHIRP_IO", "boolean", "true", "Whether jobs may use Chirp's file commands."),
    Knob(
        "ENABLE_CHIRP_UPDATES", "boolean", "true", "Whether jobs may use `set_job_attr` and `get_job_attr`."
    ),
    Knob("ENABLE_CHIRP_DELAYED", "boolean", "true", "Whether jobs may use `set_job_attr_delayed`."),
    Knob(
        "CHIRP_DELAYED_UPDATE_PREFIX", "list", "Chirp*", "The attributes that `set_job_attr_delayed` may set."
    ),
    Knob("CHIRP_DELAYED_UPDATE_MAX_ATTRS", "integer", "100", "How many such attributes a job may have."),
    Knob("CRED_MIN_TIME_LEFT", "integer", "120", "Seconds for which a submitted X.509 proxy must be valid."),
    Knob("STARTER_JOB_ENVIRONMENT", "text", "", "Variables that jobs get unless they set their own."),
    Knob(
        "JOB_INHERITS_STARTER_ENVIRONMENT",
        "list",
        "false",
        "Which of the daemon's variables jobs get: true, false, or patterns, with `!` before exceptions.",
    ),
    Knob("STARTER_NUM_THREADS_ENV_VARS", "list", THREAD_VARIABLES, "Variables set to the slot's Cpus."),
    Knob("STARTER_SETS_HOME_ENV", "boolean", "true", "Whether a job that sets no HOME gets its owner's."),
    Knob(
        "ENVIRONMENT_FOR_Assigned*",
        "text",
        "",
        "Variables that list a resource's assigned ids: NAME, or NAME=/pattern/replacement/.",
    ),
    Knob(
        "ENVIRONMENT_FOR_AssignedGPUs",
        "text",
        "GPU_DEVICE_ORDINAL=/(CUDA|OCL)//  CUDA_VISIBLE_DEVICES=/CUDA//",
        "Variables that list a job's GPUs.",
    ),
    Knob(
        "AUTO_SET_NVIDIA_VISIBLE_DEVICES",
        "boolean",
        "true",
        "Whether NVIDIA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES list a job's GPUs by full UUID.",
    ),
    Knob("USER_JOB_WRAPPER", "path", "", "A program that runs instead of each job, and gets its command."),
    Knob("JOB_RENICE_INCREMENT", "expression", "0", "Added to a job's niceness: 0 to 19."),
    Knob("SCHED_UNIV_RENICE_INCREMENT", "expression", "0", "The same, in the scheduler universe."),
    Knob("MAX_TRANSFER_INPUT_MB", "expression", "-1", "A job with more input is held. Negative: no limit."),
    Knob("MAX_TRANSFER_OUTPUT_MB", "expression", "-1", "A job with more output is held. Negative: no limit."),
    Knob("ENABLE_URL_TRANSFERS", "boolean", "true", "Whether slots transfer URLs other than file://."),
    Knob("FILETRANSFER_PLUGINS", "list", "", "Programs that transfer URLs. http and WebDAV are built in."),
    Knob("PROTECTED_URL_TRANSFER_MAPFILE", "path", "", "Maps input URLs to TransferInputFrom_QUEUE."),
    Knob("FILE_TRANSFER_STATS_LOG", "path", "$(LOG)/transfer_history", "Gets the results of local plug-ins."),
    Knob("STARTER_DEBUG", "text", "D_PID", "With D_FULLDEBUG, starters log programs and plug-ins."),
    Knob("STARTER_LOG", "path", "$(LOG)/StarterLog", "That log, to which the slot's name is appended."),
    Knob("MAX_FILE_TRANSFER_PLUGIN_LIFETIME", "integer", "72000", "Seconds until a plug-in is killed."),
    Knob(
        "STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS",
        "text",
        "false",
        "Unless false, transfer_plugins fails.",
    ),
    Knob(
        "SIGN_S3_URLS", "boolean", "true", "If false, s3:// and gs:// URLs are accepted, and go to a plug-in."
    ),
    Knob("STARTER_INITIAL_UPDATE_INTERVAL", "real", "8", "Seconds until a job's usage is first reported."),
    Knob("STARTER_UPDATE_INTERVAL", "real", "300", "Seconds between later reports of a job's usage."),
    Knob("PYSCHEDD_SAMPLE_INTERVAL", "real", "2", "Seconds between samples of a job's memory."),
    Knob("PYSCHEDD_ENFORCE_MEMORY", "boolean", "false", "Whether a job over its slot's Memory is held."),
    Knob(
        "MAX_CONCURRENT_UPLOADS",
        "integer",
        "100",
        "Simultaneous input transfers to other machines (not local slots); 0 is no limit.",
    ),
    Knob(
        "MAX_CONCURRENT_UPLOADS_PER_USER",
        "integer",
        "($(MAX_CONCURRENT_UPLOADS:0))/5",
        "A submitter with this many large input transfers in the queue gets no new slots; 0 is no limit.",
    ),
    Knob("SCHEDD_ENABLE_PER_USER_MATCH_LIMITS", "boolean", "true", "If false, that limit does not apply."),
    Knob(
        "MAX_CONCURRENT_DOWNLOADS",
        "integer",
        "100",
        "Simultaneous output transfers from other machines; 0 is no limit.",
    ),
    Knob(
        "BYTES_REQUIRED_TO_QUEUE_FOR_TRANSFER",
        "integer",
        "104857600",
        "Transfers up to this size are counted separately, so they never wait for larger ones.",
    ),
    Knob(
        "TRANSFER_QUEUE_USER_EXPR",
        "expression",
        'strcat("Owner_",Owner)',
        "Jobs for which this is the same string are one user of the transfer queues.",
    ),
    Knob("MAX_TRANSFER_QUEUE_AGE", "integer", "7200", "Seconds after which a transfer no longer counts."),
]

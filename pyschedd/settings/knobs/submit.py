"""Knobs that set job attributes at submission. The client reads them, not the daemon."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob("SUBMIT_ATTRS", "list", "", "Knobs that become attributes of every job. +NAME outranks commands."),
    Knob("SUBMIT_EXPRS", "list", "", "An older name for SUBMIT_ATTRS. Both count."),
    Knob("SYSTEM_SUBMIT_ATTRS", "list", "", "More names for SUBMIT_ATTRS, for templates to set."),
    Knob("APPEND_REQUIREMENTS", "expression", "", "Joined with && to every job's Requirements."),
    Knob("APPEND_REQ_VANILLA", "expression", "", "Replaces APPEND_REQUIREMENTS for vanilla jobs."),
    Knob("DEFAULT_RANK", "expression", "", "The Rank of a job that has none."),
    Knob("DEFAULT_RANK_VANILLA", "expression", "", "Replaces DEFAULT_RANK for vanilla jobs."),
    Knob("APPEND_RANK", "expression", "", "Added to every job's Rank."),
    Knob("APPEND_RANK_VANILLA", "expression", "", "Replaces APPEND_RANK for vanilla jobs."),
    Knob("DEFAULT_UNIVERSE", "text", "", "The universe of a job that names none. Unset, it is vanilla."),
    Knob("JOB_DEFAULT_REQUESTCPUS", "expression", "1", "request_cpus, for a job without it."),
    Knob("JOB_DEFAULT_REQUESTGPUS", "expression", "", "request_gpus, for a job without it."),
    Knob("JOB_DEFAULT_REQUESTMEMORY", "text", "128", "request_memory, for a job without it."),
    Knob(
        "JOB_DEFAULT_REQUESTDISK",
        "text",
        "MAX({1024, (TransferInputSizeMB+1) * 1.25}) * 1024",
        "request_disk, for a job without it.",
    ),
    Knob("JOB_DEFAULT_NOTIFICATION", "text", "", "notification, for a job without it. Unset, it is never."),
    Knob("JOB_DEFAULT_LEASE_DURATION", "expression", "2400", "JobLeaseDuration, for a vanilla job."),
    Knob(
        "DEFAULT_JOB_MAX_RETRIES",
        "integer",
        "2",
        "max_retries, where only retry_until or success_exit_code is set.",
    ),
    Knob("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES", "text", "", "should_transfer_files, for a job without it."),
    Knob(
        "SCHEDD_INTERVAL", "integer", "300", "With deferral_prep_time, how early a deferred job is matched."
    ),
    Knob("MAX_NEXT_JOB_START_DELAY", "integer", "600", "The limit of next_job_start_delay, or 0 for none."),
    Knob("ON_EVICT_CHECK_RequestMemory_REQUIREMENTS", "text", "", "When retry_request_memory applies."),
    Knob("ON_EVICT_CHECK_RequestDisk_REQUIREMENTS", "text", "", "When retry_request_disk applies."),
    Knob("SUBMIT_ALLOW_GETENV", "boolean", "true", "Whether a job may say getenv = true."),
    Knob("SUBMIT_REQUEST_MISSING_UNITS", "text", "", "warn or error, for a size that has no unit."),
    Knob(
        "SUBMIT_GENERATE_CUSTOM_RESOURCE_REQUIREMENTS",
        "boolean",
        "true",
        "Whether request_NAME adds a clause to Requirements.",
    ),
    Knob("SUBMIT_SKIP_FILECHECKS", "boolean", "true", "If false, submit opens inputs and creates outputs."),
    Knob("SUBMIT_MAX_PROCS_IN_CLUSTER", "integer", "0", "Maximum jobs in a cluster, or 0 for no limit."),
    Knob("SUBMIT_TEMPLATE_NAMES", "list", "", "The templates that `use template : NAME` may name."),
    Knob("SUBMIT_TEMPLATE_*", "text", "", "The submit commands of a template."),
    Knob(
        "WARN_ON_UNUSED_SUBMIT_FILE_MACROS", "boolean", "true", "Whether to warn of lines that nothing read."
    ),
    Knob(
        "ENABLE_DEPRECATION_WARNINGS", "boolean", "true", "Whether to warn of Memory or Disk in requirements."
    ),
    Knob(
        "EXTENDED_SUBMIT_COMMANDS",
        "text",
        "",
        "An ad of the site's own submit commands, each with a sample of the type of its attribute.",
    ),
]

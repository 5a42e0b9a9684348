"""Knobs of the job queue: limits, permissions, policy and history."""

from pyschedd.settings.knob import Knob

ROUNDED_ATTRIBUTES = ("DiskUsage", "ExecutableSize", "ImageSize")

KNOBS = [
    Knob("MAX_JOBS_PER_SUBMISSION", "integer", "10000000", "Maximum jobs in one cluster."),
    Knob("MAX_JOBS_PER_OWNER", "integer", "10000000", "Maximum jobs of one user in the queue."),
    Knob("MAX_JOBS_SUBMITTED", "integer", "2147483647", "Maximum jobs in the queue."),
    Knob("IMMUTABLE_JOB_ATTRS", "list", "", "Attributes that nobody may change after submission."),
    Knob("SYSTEM_IMMUTABLE_JOB_ATTRS", "list", "", "More of the same. A job's ids and owner always are."),
    Knob("PROTECTED_JOB_ATTRS", "list", "", "Attributes that only a queue super user may change."),
    Knob("SYSTEM_PROTECTED_JOB_ATTRS", "list", "", "More of the same."),
    Knob("SECURE_JOB_ATTRS", "list", "", "Attributes that only the schedd and its transforms may set."),
    Knob(
        "SYSTEM_SECURE_JOB_ATTRS",
        "list",
        "AuthTokenSubject AuthTokenIssuer AuthTokenGroups AuthTokenId AuthTokenScopes AuthTokenProject "
        "x509UserProxySubject x509UserProxyEmail x509UserProxyVOName x509UserProxyFirstFQAN "
        "x509UserProxyFQAN IsOCUHolder",
        "More of the same.",
    ),
    Knob(
        "IGNORE_ATTEMPTS_TO_SET_SECURE_JOB_ATTRS",
        "boolean",
        "true",
        "Whether a submission's secure attributes are dropped. If false, the submission is refused.",
    ),
    Knob("PERIODIC_EXPR_INTERVAL", "real", "60", "Seconds between passes of periodic policy; 0 for none."),
    *(
        knob
        for verb, effect in {
            "HOLD": "is held",
            "RELEASE": "is released, unless its owner held it",
            "REMOVE": "is removed",
            "VACATE": "is vacated",
        }.items()
        for knob in (
            Knob(f"SYSTEM_PERIODIC_{verb}", "expression", "", f"A job of which this is true {effect}."),
            Knob(
                f"SYSTEM_PERIODIC_{verb}_NAMES", "list", "", "Names of further such rules, which come first."
            ),
            Knob(
                f"SYSTEM_PERIODIC_{verb}_*",
                "expression",
                "",
                "A named rule, or with _REASON or _SUBCODE at the end, what a rule records.",
            ),
        )
    ),
    Knob(
        "SCHEDD_ROUND_ATTR_*",
        "text",
        "",
        "Rounds a submitted or edited attribute up: by so many digits, or by a percentage of its magnitude.",
    ),
    *(
        Knob(f"SCHEDD_ROUND_ATTR_{name}", "text", "25%", "The same. 0 turns it off.")
        for name in ROUNDED_ATTRIBUTES
    ),
    Knob("SYSTEM_MAX_RELEASES", "integer", "-1", "How often a job may be released, except by a super user."),
    Knob(
        "USE_JOBSETS", "boolean", "true", "Whether the jobs of one owner with one JobSetName form a job set."
    ),
    Knob(
        "MAX_HISTORY_LOG",
        "integer",
        "500000000",
        "The history may fill this many bytes for each rotation, and once more.",
    ),
    Knob("HISTORY", "path", "", "A text file to which each job that leaves the queue is appended too."),
    Knob("ENABLE_HISTORY_ROTATION", "boolean", "true", "Whether that file is rotated at MAX_HISTORY_LOG."),
    Knob("ROTATE_HISTORY_DAILY", "boolean", "false", "Whether it is also rotated each day."),
    Knob("ROTATE_HISTORY_MONTHLY", "boolean", "false", "Whether it is also rotated each month."),
    Knob("HISTORY_CONTAINS_JOB_ENVIRONMENT", "boolean", "true", "Whether it has Environment and Env."),
    Knob("MAX_HISTORY_ROTATIONS", "integer", "2", "See MAX_HISTORY_LOG. The oldest jobs are dropped first."),
    Knob("PER_JOB_HISTORY_DIR", "path", "", "A directory in which each such job's ad gets a file."),
    Knob("JOB_EPOCH_HISTORY", "path", "", "A text file to which each attempt to run a job is appended too."),
    Knob("MAX_EPOCH_HISTORY_LOG", "integer", "20971520", "The size in bytes at which that file is rotated."),
    Knob("MAX_EPOCH_HISTORY_ROTATIONS", "integer", "2", "How many rotated files are kept."),
    Knob("JOB_EPOCH_HISTORY_DIR", "path", "", "A directory in which each job gets a file of its attempts."),
]

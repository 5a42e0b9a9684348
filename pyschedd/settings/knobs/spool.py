"""Knobs of jobs whose files HTCondor's clients send to the schedd, and of stored checkpoints."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "SEC_CREDENTIAL_DIRECTORY_OAUTH",
        "path",
        "$(LOCAL_DIR)/oauth-tokens",
        "The directory of users' OAuth tokens. Each owner must be able to access it.",
    ),
    Knob(
        "PYSCHEDD_JOB_SPOOL",
        "path",
        "$(LOCAL_DIR)/job-spool",
        "The directory of spooled jobs' files. Each owner must be able to access it.",
    ),
    Knob(
        "PYSCHEDD_JOB_SPOOL_INTERVAL",
        "real",
        "60",
        "Seconds between scans for the files of jobs that have left the queue.",
    ),
    Knob(
        "CHECKPOINT_DESTINATION_MAPFILE",
        "path",
        "$(LOCAL_DIR)/checkpoint-destination-mapfile",
        "The file that maps URL prefixes to the plug-ins that delete checkpoints.",
    ),
    Knob(
        "DEFAULT_NUM_EXTRA_CHECKPOINTS", "integer", "1", "Checkpoints kept at a destination before the last."
    ),
    Knob("CHECKPOINT_CLEANUP_TIMEOUT", "integer", "20", "Seconds for a clean-up plug-in to delete one file."),
    Knob(
        "SCHEDD_CHECKPOINT_CLEANUP_TIMEOUT", "integer", "300", "Seconds for one user's clean-ups in a scan."
    ),
    Knob("PREEN_CHECKPOINT_CLEANUP_TIMEOUT", "integer", "300", "The same limit for `condor_preen`."),
    Knob("MAX_CHECKPOINT_CLEANUP_PROCS", "integer", "100", "Users whose clean-ups run at a time."),
]

"""Knobs of DAGs. A DAG's CONFIG file may set them too."""

from pyschedd.settings.knob import Knob

DEFAULT_ON_EXIT_REMOVE = "(ExitSignal =?= 11 || (ExitCode =!= UNDEFINED && ExitCode >=0 && ExitCode <= 2))"

KNOBS = [
    Knob("DAGMAN_CONFIG_FILE", "path", "", "Configuration that DAGMan reads last."),
    Knob(
        "DAGMAN_USE_DIRECT_SUBMIT", "boolean", "true", "If false, nodes have condor_submit's JobSubmitMethod."
    ),
    Knob("DAGMAN_MAX_JOBS_SUBMITTED", "integer", "0", "Maximum nodes in the queue at once; 0 for no limit."),
    Knob("DAGMAN_MAX_JOBS_IDLE", "integer", "1000", "No node is submitted while this many jobs wait."),
    Knob("DAGMAN_MAX_PRE_SCRIPTS", "integer", "20", "Maximum concurrent PRE scripts."),
    Knob("DAGMAN_MAX_POST_SCRIPTS", "integer", "20", "Maximum concurrent POST scripts."),
    Knob("DAGMAN_MAX_HOLD_SCRIPTS", "integer", "20", "Maximum concurrent HOLD scripts."),
    Knob("DAGMAN_MAX_JOB_HOLDS", "integer", "100", "A node with this many held jobs is removed."),
    Knob("DAGMAN_MAX_SUBMIT_ATTEMPTS", "integer", "6", "Attempts to submit a node to a full queue."),
    Knob("DAGMAN_SUBMIT_DELAY", "integer", "0", "Seconds between one node's submission and the next."),
    Knob("DAGMAN_SUBMIT_DEPTH_FIRST", "boolean", "false", "The node that became ready last goes first."),
    Knob("DAGMAN_RETRY_NODE_FIRST", "boolean", "false", "A retry goes before other ready nodes."),
    Knob("DAGMAN_DEFAULT_PRIORITY", "integer", "0", "Added to each node's priority, without -priority."),
    Knob("DAGMAN_ALWAYS_RUN_POST", "boolean", "false", "A POST script runs even if the PRE script failed."),
    Knob("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE", "boolean", "true", "A failed job ends its node's other jobs."),
    Knob("DAGMAN_NODE_JOB_FAILURE_TOLERANCE", "integer", "0", "How many of a node's jobs may fail."),
    Knob("DAGMAN_PUT_FAILED_JOBS_ON_HOLD", "boolean", "false", "A failed node is submitted again, held."),
    Knob("DAGMAN_REMOVE_NODE_JOBS", "boolean", "true", "A removed DAGMan also removes its nodes itself."),
    Knob("DAGMAN_REMOVE_JOBS_AFTER_LIMIT_CHANGE", "boolean", "false", "Lowering MaxJobs requeues nodes."),
    Knob("DAGMAN_INHERIT_ATTRS", "list", "", "Attributes of DAGMan's job that are copied to node jobs."),
    Knob("DAGMAN_INHERIT_ATTRS_PREFIX", "text", "", "A prefix for the names of those copies."),
    Knob("DAGMAN_RECORD_MACHINE_ATTRS", "list", "", "Slot attributes that node jobs record and log."),
    Knob("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS", "boolean", "false", "Node names may contain a plus."),
    Knob("DAGMAN_PROHIBIT_MULTI_JOBS", "boolean", "false", "A node of several jobs fails."),
    Knob("DAGMAN_DEFAULT_APPEND_VARS", "boolean", "false", "VARS override the submit description."),
    Knob("DAGMAN_SUPPRESS_JOB_LOGS", "boolean", "false", "Nodes write no event logs of their own."),
    Knob("DAGMAN_SUPPRESS_NOTIFICATION", "boolean", "false", "Nodes send no mail."),
    Knob("DAGMAN_NODE_RECORD_INFO", "list", "", "With Retry, retried jobs get DAGManNodeRetry."),
    Knob("DAGMAN_MUNGE_NODE_NAMES", "boolean", "true", "With several DAG files, names begin 0., 1., ..."),
    Knob("DAGMAN_GENERATE_SUBDAG_SUBMITS", "boolean", "true", "DAGMan writes each sub-DAG's .condor.sub."),
    Knob("DAGMAN_AUTO_RESCUE", "boolean", "true", "A DAG resumes from its newest rescue file."),
    Knob("DAGMAN_MAX_RESCUE_NUM", "integer", "100", "The highest number of a rescue file; 0 writes none."),
    Knob("DAGMAN_RESET_RETRIES_UPON_RESCUE", "boolean", "true", "A rescued node has all its retries again."),
    Knob(
        "DAGMAN_DEFAULT_NODE_LOG",
        "text",
        "@(DAG_DIR)/@(DAG_FILE).nodes.log",
        "The event log of all nodes. It may also use @(CLUSTER), @(OWNER) and @(NODE_NAME).",
    ),
    Knob("PYSCHEDD_DAG_LOG_TIMEOUT", "real", "20", "Seconds for which writes to the nodes log may fail."),
    Knob("DAGMAN_INSERT_SUB_FILE", "path", "", "Submit commands for DAGMan's own job."),
    Knob("DAGMAN_MANAGER_JOB_APPEND_GETENV", "text", "", "More variables for DAGMan's job, or true for all."),
    Knob("DAGMAN_ON_EXIT_REMOVE", "expression", DEFAULT_ON_EXIT_REMOVE, "When DAGMan is not started again."),
]

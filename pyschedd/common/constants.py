"""HTCondor's codes for a job's universe, status and hold reason. Importing enum would slow commands."""

# JobUniverse
VANILLA, SCHEDULER, LOCAL = 5, 7, 12
SLOTLESS_UNIVERSES = (SCHEDULER, LOCAL)  # These jobs run on the daemon's host.

# JobStatus. The queue has these as `Status`.
IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING_OUTPUT, SUSPENDED = range(1, 8)
ACTIVE = (RUNNING, TRANSFERRING_OUTPUT, SUSPENDED)


class HoldCode:
    """The values of HoldReasonCode."""

    USER_REQUEST = 1
    JOB_POLICY = 3
    MISSING_CREDENTIAL = 4
    POLICY_UNDEFINED = 5
    CREATE_PROCESS = 6
    OPEN_OUTPUT = 7
    OPEN_INPUT = 8
    OPEN_OUTPUT_STREAM = 9
    OPEN_INPUT_STREAM = 10
    TRANSFER_OUTPUT = 12
    TRANSFER_INPUT = 13
    INITIAL_DIRECTORY = 14
    SUBMITTED_ON_HOLD = 15
    SPOOLING_INPUT = 16
    MISSED_DEFERRAL = 20
    HELD_BY_SLOT = 21
    SWITCH_USER = 23
    SYSTEM_POLICY = 26
    INPUT_TOO_BIG = 32
    OUTPUT_TOO_BIG = 33
    OUT_OF_RESOURCES = 34
    FAILED_TO_CHECKPOINT = 36
    JOB_DURATION = 46
    EXECUTE_DURATION = 47


SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}  # the units of a time on a command line
# The attributes of a DAGMan job that publish its limits, and through which users change them
DAG_LIMIT_ATTRIBUTES = (
    "DAGMan_MaxJobs",
    "DAGMan_MaxIdle",
    "DAGMan_MaxPreScripts",
    "DAGMan_MaxPostScripts",
    "DAGMan_MaxHoldScripts",
    "DAGMan_MaxSubmitsPerInterval",
)


# The attributes that TransformOnEvict lists have this prefix, and this separator between their statements.
TRANSFORM_BODY_PREFIX = "TransformBody_"
TRANSFORM_LINE_SEPARATOR = "\x1e"
MEMORY_RETRY_ATTRIBUTE = "TransformBody_RequestMemory"

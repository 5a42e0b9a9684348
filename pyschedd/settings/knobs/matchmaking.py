"""Knobs of slots, matchmaking and fair share."""

from pyschedd.settings.knob import Knob

_PRE_JOB_RANK = "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"
_POST_JOB_RANK = (
    "(RemoteOwner =?= UNDEFINED) * "
    "(ifthenElse(isUndefined(KFlops), 1000, Kflops) - SlotID - 1.0e10*(Offline=?=True))"
)

_MACHINE = [
    Knob("NUM_CPUS", "integer", "$(DETECTED_CPUS_LIMIT)", "Cores for jobs. Unset, a cgroup's quota caps it."),
    Knob("MAX_NUM_CPUS", "integer", "0", "Caps NUM_CPUS, unless it is 0."),
    Knob("MEMORY", "integer", "$(DETECTED_MEMORY)", "MiB for jobs. Unset, a cgroup's limit caps it."),
    Knob("RESERVED_MEMORY", "integer", "0", "MiB of MEMORY that jobs do not get."),
    Knob("DISK", "integer", "", "KiB for jobs, in place of the free space in EXECUTE."),
    Knob("RESERVED_DISK", "integer", "0", "MiB of the free space that jobs do not get."),
    Knob("MACHINE_RESOURCE_NAMES", "list", "", "If set, the only custom resources that count."),
    Knob("MACHINE_RESOURCE_*", "text", "", "A custom resource: how many there are, or the name of each."),
    Knob("MACHINE_RESOURCE_INVENTORY_*", "text", "", "A command that prints Detected<name> and the like."),
    Knob("OFFLINE_MACHINE_RESOURCE_*", "list", "", "Named resources that no job gets."),
    Knob("STARTD_DETECT_GPUS", "text", "-properties", "Empty or false: do not ask nvidia-smi for GPUs."),
]

_SLOTS = [
    Knob("NUM_SLOTS", "integer", "", "Splits the machine evenly, unless NUM_SLOTS_TYPE_* is set."),
    Knob("NUM_SLOTS_TYPE_*", "integer", "", "How many slots of the type with this number there are."),
    Knob("SLOT_TYPE_*", "text", "", "Each such slot's share: `1/4`, or `cpus=2, memory=25%, disk=auto`."),
    Knob("SLOT_TYPE_*_PARTITIONABLE", "boolean", "", "Whether each job takes only what it requests."),
    Knob("SLOT_TYPE_0_PARTITIONABLE", "boolean", "true", "The same, for slots that have no type."),
    Knob("STARTD_NAME", "text", "", "What follows `slot1@` in slots' names, in place of the host's name."),
    Knob("STARTD_RESOURCE_PREFIX", "text", "slot", "What slots' names start with."),
    Knob("STARTD_ATTRS", "list", "", "Knobs that become attributes of every slot."),
    Knob("STARTD_EXPRS", "list", "", "An older name for STARTD_ATTRS."),
    Knob("SYSTEM_STARTD_ATTRS", "list", "COLLECTOR_HOST_STRING DedicatedScheduler", "More STARTD_ATTRS."),
    Knob("STARTD_JOB_ATTRS", "list", "", "Attributes of a running job that its slot's ad shows."),
    Knob(
        "SLOT*_STARTD_ATTRS", "list", "", "More STARTD_ATTRS, for one slot (SLOT2_) or type (SLOT_TYPE_1_)."
    ),
    Knob("SLOT*_START", "expression", "", "START for one slot or type. Any slot attribute can be set so."),
    Knob("DEFAULT_DRAINING_START_EXPR", "expression", "", "START during a graceful drain, if set."),
    Knob("START", "expression", "True", "Which jobs a slot accepts."),
    Knob("RANK", "expression", "0.0", "A slot's preference for a job. The highest-ranking slot is used."),
    Knob("SLOT_WEIGHT", "expression", "Cpus", "What a slot counts for in its user's usage."),
    Knob("MODIFY_REQUEST_EXPR_REQUESTCPUS", "expression", "quantize(RequestCpus,{1})", "Cores given."),
    Knob("MODIFY_REQUEST_EXPR_REQUESTMEMORY", "expression", "quantize(RequestMemory,{128})", "MiB given."),
    Knob("MODIFY_REQUEST_EXPR_REQUESTDISK", "expression", "quantize(RequestDisk,{1024})", "KiB given."),
]

_SLOT_POLICY = [
    Knob("WANT_SUSPEND", "expression", "False", "Whether SUSPEND, not PREEMPT, applies to a running job."),
    Knob("SUSPEND", "expression", "False", "When a slot suspends its job."),
    Knob("CONTINUE", "expression", "True", "When a slot resumes a job that it suspended."),
    Knob("PREEMPT", "expression", "False", "When a slot evicts its job."),
    Knob("MAXJOBRETIREMENTTIME", "expression", "0", "Seconds that a job may run before PREEMPT evicts it."),
    Knob("WANT_HOLD", "expression", "false", "Whether a job that PREEMPT evicts is held."),
    Knob("WANT_HOLD_REASON", "expression", "", "The HoldReason for WANT_HOLD."),
    Knob("WANT_HOLD_SUBCODE", "expression", "", "The HoldReasonSubCode for WANT_HOLD."),
    Knob("POLLING_INTERVAL", "integer", "5", "Seconds between checks of SUSPEND, CONTINUE and PREEMPT."),
]

_MATCHING = [
    Knob("NEGOTIATOR_PRE_JOB_RANK", "expression", _PRE_JOB_RANK, "Orders slots, ahead of the job's Rank."),
    Knob("NEGOTIATOR_POST_JOB_RANK", "expression", _POST_JOB_RANK, "Orders slots that Rank leaves tied."),
    Knob("MAX_JOBS_RUNNING", "integer", "10000", "Maximum jobs that run in slots at once."),
    Knob("START_LOCAL_UNIVERSE", "expression", "TotalLocalJobsRunning < 200", "When a local job starts."),
    Knob(
        "START_SCHEDULER_UNIVERSE",
        "expression",
        "TotalSchedulerJobsRunning < 500",
        "When a job of the scheduler universe starts.",
    ),
    Knob("MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER", "integer", "200", "Caps each submitter's running DAGs."),
    Knob(
        "SCHEDULER_UNIVERSE_COOL_DOWN_DURATION",
        "integer",
        "300",
        "Seconds before a scheduler universe job that exited with an error may start again.",
    ),
    Knob("CONCURRENCY_LIMIT_DEFAULT", "real", "2308032", "A concurrency limit with no NAME_LIMIT knob."),
    Knob("CONCURRENCY_LIMIT_DEFAULT_*", "real", "", "The same, for limits named `SET.something`."),
    Knob("*_LIMIT", "real", "", "How much of the concurrency limit with this name may be in use."),
    Knob("SYSTEM_JOB_MACHINE_ATTRS", "list", "Cpus,SlotWeight", "Slot attributes kept as MachineAttr*."),
    Knob("SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH", "integer", "1", "For how many runs they are kept."),
    Knob(
        "PYSCHEDD_REMATCH_INTERVAL",
        "real",
        "1",
        "Seconds between match attempts for jobs whose Requirements, or START, depend on the time.",
    ),
]

_FAIR_SHARE = [
    Knob("PRIORITY_HALFLIFE", "real", "86400", "Seconds in which past usage loses half its weight."),
    Knob("DEFAULT_PRIO_FACTOR", "real", "1000", "The priority factor of a user who was given none."),
    Knob("NICE_USER_PRIO_FACTOR", "real", "1e10", "The priority factor of jobs with nice_user."),
    Knob("NICE_USER_ACCOUNTING_GROUP_NAME", "text", "nice-user", "The group of jobs with nice_user."),
    Knob("GROUP_PRIO_FACTOR_*", "real", "", "The default priority factor of an accounting group's users."),
    Knob("GROUP_QUOTA_*", "text", "", "Refused: groups have no quotas here."),
]

KNOBS = [*_MACHINE, *_SLOTS, *_SLOT_POLICY, *_MATCHING, *_FAIR_SHARE]

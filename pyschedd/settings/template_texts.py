"""The text of each `use CATEGORY : name` template. $(1), $(2) and so on are arguments: see `templates`."""

# These concern daemons and features that pyschedd lacks. They load, and do nothing.
_NO_OP_TEMPLATES = {
    "EXPERIMENTAL": "CollectorNode HAD HADFixedPort HADReplication HADSharedPort",
    "FEATURE": """
        ADSTASH ChildCollector CommonCloudAttributesAWS CommonCloudAttributesGoogle ContinuousCronHook
        DefaultCheckpointDestination GANGLIA GPUsMonitor HPC_ANNEX JobsHaveInstanceIDs KRB LIBRARIAN
        Monitor OAUTH OneShotCronHook PelicanCache PelicanRetryPolicy PeriodicCronHook POLICY_EXPR_FRAGMENTS
        POLICY_HOURS_TO_START REMOTE_CONFIG REMOTE_RUNTIME_CONFIG ScheddCronContinuous ScheddCronOneShot
        ScheddCronPeriodic StartdCronContinuous StartdCronOneShot StartdCronPeriodic
        TESTINGMODE_POLICY_VALUES UWCS_DESKTOP_POLICY_VALUES
    """,
    "POLICY": "OnlyRegisteredCheckpointDestinations STARTD_PUBLISH_CpusUsage",
}

_RUNTIME = """
    MAX_JOB_RUNTIME = $(1:24*3600)
    RUNTIME_EXCEEDS = time() - TARGET.JobCurrentStartDate > ($(MAX_JOB_RUNTIME))"""
# What follows PREEMPT_IF_ or HOLD_IF_ -> the macro with the condition, its definition, subcode and reason
_LIMITS = {
    "RUNTIME_EXCEEDS": (
        "RUNTIME_EXCEEDS",
        _RUNTIME,
        103,
        "runtime exceeded maximum ($(MAX_JOB_RUNTIME) seconds)",
    ),
    "CPUS_EXCEEDED": (
        "CPU_EXCEEDED",
        "CPU_EXCEEDED = TARGET.CpusUsage > MY.Cpus + 0.8",
        101,
        "CPU usage exceeded request_cpus",
    ),
    "MEMORY_EXCEEDED": (
        "MEMORY_EXCEEDED",
        "MEMORY_EXCEEDED = TARGET.MemoryUsage > MY.Memory",
        102,
        "memory usage exceeded request_memory",
    ),
    "DISK_EXCEEDED": (
        "DISK_EXCEEDED",
        "DISK_EXCEEDED = TARGET.DiskUsage > MY.Disk",
        104,
        "disk usage exceeded allocated disk",
    ),
}


def _build_limit_policies() -> dict[str, str]:
    texts = {}
    for limit, (macro, definition, subcode, reason) in _LIMITS.items():
        texts[f"POLICY:PREEMPT_IF_{limit}"] = f"{definition}\nuse POLICY : PREEMPT_IF({macro})"
        texts[f"POLICY:HOLD_IF_{limit}"] = f"""{definition}
            HOLD_REASON_{macro} = {reason}
            use POLICY : WANT_HOLD_IF({macro}, $(HOLD_SUBCODE_{macro}:{subcode}), $(HOLD_REASON_{macro}))"""
    return texts


def _build_argument_check(count: int, usage: str) -> str:
    return f"if ! $({count}?)\nerror : expected {usage}\nendif"


_SECURITY_TEXTS = {
    "SECURITY:WITH_AUTHENTICATION": """
        SEC_DEFAULT_AUTHENTICATION = required
        SEC_DEFAULT_INTEGRITY = required
    """,
    "SECURITY:STRONG": """
        use SECURITY : WITH_AUTHENTICATION
        SEC_DEFAULT_ENCRYPTION = required
    """,
    "SECURITY:FIPS": """
        use SECURITY : STRONG
        SEC_DEFAULT_CRYPTO_METHODS = AES,3DES
    """,
    **{
        f"SECURITY:recommended_v{version}_0": f"""
            use SECURITY : STRONG
            SECURITY_MODEL = {version}.0
            SEC_READ_AUTHENTICATION = OPTIONAL
            {optional_knobs}
            ALLOW_READ = *
            ALLOW_WRITE = *
            ALLOW_DAEMON = $(1:condor)@* {pool_user}
            ALLOW_NEGOTIATOR = $(1:condor)@* {pool_user}
            ALLOW_ADMINISTRATOR = $(1:condor)@* {pool_user} $(2:root@*) $(3+)
        """
        for version, pool_user, optional_knobs in (
            (9, "condor_pool@*", "SEC_READ_ENCRYPTION = OPTIONAL\nSEC_READ_INTEGRITY = OPTIONAL"),
            (24, "condor@password", "SEC_CLIENT_AUTHENTICATION = OPTIONAL"),
        )
    },
    "SECURITY:recommended": "use SECURITY : recommended_v24_0($(1+))",
    "SECURITY:get_htcondor_idtokens": """
        use SECURITY : recommended
        TRUST_DOMAIN = $(CONDOR_HOST)
    """,
    "SECURITY:USER_BASED": """
        if $(CondorIsAdmin)
        use SECURITY : recommended
        else
        use SECURITY : recommended($(USERNAME))
        ALLOW_WRITE = $(USERNAME)@$(UID_DOMAIN)
        endif
    """,
    "SECURITY:HOST_BASED": """
        LEGACY_ALLOW_SEMANTICS = true
        ALLOW_READ = *
        ALLOW_WRITE = $(FULL_HOSTNAME) $(IPV4_ADDRESS) $(IPV6_ADDRESS)
        ALLOW_DAEMON = $(FULL_HOSTNAME) $(IPV4_ADDRESS) $(IPV6_ADDRESS)
        ALLOW_NEGOTIATOR = $(CONDOR_HOST)
        ALLOW_ADMINISTRATOR = $(CONDOR_HOST)
        ALLOW_READ_COLLECTOR = $(ALLOW_READ) $(FLOCK_FROM)
        ALLOW_WRITE_COLLECTOR = $(ALLOW_WRITE) $(FLOCK_FROM)
    """,
}

_TEXTS = {
    "ROLE:Personal": """
        CONDOR_HOST=127.0.0.1
        COLLECTOR_HOST=$(CONDOR_HOST):0
        DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD
        RunBenchmarks=0
    """,
    "ROLE:Submit": "DAEMON_LIST=$(DAEMON_LIST) SCHEDD",
    "ROLE:Execute": "DAEMON_LIST=$(DAEMON_LIST) STARTD",
    "ROLE:CentralManager": "DAEMON_LIST=$(DAEMON_LIST) COLLECTOR NEGOTIATOR",
    "ROLE:get_htcondor_submit": "use SECURITY : get_htcondor_idtokens\nuse ROLE : Submit",
    "ROLE:get_htcondor_execute": "use SECURITY : get_htcondor_idtokens\nuse ROLE : Execute",
    "ROLE:get_htcondor_central_manager": "use SECURITY : get_htcondor_idtokens\nuse ROLE : CentralManager",
    **_SECURITY_TEXTS,
    "FEATURE:PartitionableSlot": """
        SLOT_TYPE_$(1:1) = $(2+:100%)
        SLOT_TYPE_$(1:1)_PARTITIONABLE = true
        NUM_SLOTS_TYPE_$(1:1) = 1
    """,
    "FEATURE:StaticSlots": """
        SLOT_TYPE_$(1:1) = $(3+)
        SLOT_TYPE_$(1:1)_PARTITIONABLE = false
        NUM_SLOTS_TYPE_$(1:1) = $(2:$(NUM_CPUS))
    """,
    "FEATURE:GPUs": "STARTD_DETECT_GPUS = $(1) -properties",
    "FEATURE:ScheddUsermapFile": f"""
        {_build_argument_check(2, "ScheddUsermapFile(map_name, map_file)")}
        CLASSAD_USER_MAPFILE_$(1) = $(2)
        SCHEDD_CLASSAD_USER_MAP_NAMES += $(1)
    """,
    "FEATURE:SetJobAttrFromUsermap": f"""
        {_build_argument_check(3, "SetJobAttrFromUsermap(attribute, from_attribute, map_name [, map_file])")}
        if $(4?)
        use FEATURE : ScheddUsermapFile($(3), $(4))
        endif
        JOB_TRANSFORM_Set$(1) = EVALSET $(1) userMap("$(3)", $(2), $(1))
        JOB_TRANSFORM_NAMES += Set$(1)
        SUBMIT_REQUIREMENT_Require$(1) = !isUndefined($(1))
        SUBMIT_REQUIREMENT_Require$(1)_REASON = strcat("Submit requirement Require$(1) not met - ", \
            "Could not map '", $(2) ?: "undefined", "' to a $(1)")
        SUBMIT_REQUIREMENT_NAMES += Require$(1)
    """,
    "FEATURE:AssignProjectName": f"""
        {_build_argument_check(1, "AssignProjectName(map_name [, map_file])")}
        use FEATURE : SetJobAttrFromUsermap(ProjectName, Owner, $(0))
    """,
    "FEATURE:AssignAccountingGroup": f"""
        {_build_argument_check(1, "AssignAccountingGroup(map_file [, check_request])")}
        use FEATURE : ScheddUsermapFile(AssignAccountingGroup, $(1))
        JOB_TRANSFORM_AssignAccountingGroup @=end
        COPY AcctGroup RequestedAcctGroup
        COPY Owner AcctGroupUser
        EVALSET AcctGroup userMap("AssignAccountingGroup", Owner, AcctGroup)
        EVALSET AccountingGroup join(".", AcctGroup, Owner)
        @end
        JOB_TRANSFORM_NAMES += AssignAccountingGroup
        IMMUTABLE_JOB_ATTRS += AcctGroup AcctGroupUser AccountingGroup
        if $(2:true)
        SUBMIT_REQUIREMENT_CheckRequestedGroup = \
            isUndefined(RequestedAcctGroup) || RequestedAcctGroup == AcctGroup
        SUBMIT_REQUIREMENT_CheckRequestedGroup_REASON = \
            strcat("Permission denied setting accounting_group to ", RequestedAcctGroup)
        SUBMIT_REQUIREMENT_NAMES += CheckRequestedGroup
        endif
        SUBMIT_REQUIREMENT_AssignAccountingGroup = !isUndefined(AcctGroup)
        SUBMIT_REQUIREMENT_AssignAccountingGroup_REASON = strcat("Submit requirement AssignAccountingGroup \
            not met - Could not map '", Owner, "' to an accounting group ", RequestedAcctGroup ?: "")
        SUBMIT_REQUIREMENT_NAMES += AssignAccountingGroup
    """,
    "POLICY:ALWAYS_RUN_JOBS": """
        START = True
        WANT_SUSPEND = False
        SUSPEND = False
        CONTINUE = True
        PREEMPT = False
        MAXJOBRETIREMENTTIME = 2147483647
    """,
    "POLICY:PREEMPT_IF": f"""
        {_build_argument_check(1, "PREEMPT_IF(name_of_condition)")}
        PREEMPT = ($($(1))) =?= true || ($(PREEMPT:false))
        WANT_SUSPEND = ($($(1))) =!= true && ($(WANT_SUSPEND:false))
        MAXJOBRETIREMENTTIME = ($($(1))) =?= true ? -1 : ($(MAXJOBRETIREMENTTIME:0))
    """,
    "POLICY:WANT_HOLD_IF": f"""
        {_build_argument_check(3, "WANT_HOLD_IF(name_of_condition, subcode, reason)")}
        use POLICY : PREEMPT_IF($(1))
        WANT_HOLD = ($($(1))) =?= true || ($(WANT_HOLD:false))
        WANT_HOLD_SUBCODE = ($($(1))) =?= true ? $(2) : ($(WANT_HOLD_SUBCODE:undefined))
        WANT_HOLD_REASON = ($($(1))) =?= true ? "$(3+)" : ($(WANT_HOLD_REASON:undefined))
    """,
    "POLICY:LIMIT_JOB_RUNTIMES": f"""{_RUNTIME}
        PREEMPT = $(RUNTIME_EXCEEDS)
        MAXJOBRETIREMENTTIME = $(MAX_JOB_RUNTIME) + 120
    """,
    **_build_limit_policies(),
    # Ignoring these would run jobs on a desktop that is in use.
    **{
        f"POLICY:{name}": f"error : use POLICY:{name} is not supported; set START and PREEMPT yourself"
        for name in ("DESKTOP", "DESKTOP_HOURS", "DESKTOP_IDLE", "UWCS_DESKTOP")
    },
}

TEMPLATES = {
    f"{category}:{name}": "" for category, names in _NO_OP_TEMPLATES.items() for name in names.split()
} | {
    label: "\n".join(" ".join(line.split()) for line in text.strip().splitlines())
    for label, text in _TEXTS.items()
}

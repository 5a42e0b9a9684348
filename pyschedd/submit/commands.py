"""HTCondor's submit commands, and how each is handled here. Any other name is only a macro.

A row is `names[=Attribute:type]`, with a command's aliases after a slash. A command with an attribute only
sets that attribute, whose name is also an alias. The other commands have their own rules.
"""

SUPPORTED_COMMANDS = """
    universe/JobUniverse executable/Cmd shell transfer_executable copy_to_spool/CopyToSpool
    arguments/Args arguments2
    environment/env environment2 getenv/get_env initialdir/Iwd/initial_dir/job_iwd
    input/stdin output/stdout error/stderr transfer_input transfer_output transfer_error
    stream_input stream_output stream_error should_transfer_files when_to_transfer_output
    transfer_input_files transfer_output_files transfer_output_remaps skip_filechecks
    preserve_relative_paths=PreserveRelativePaths:boolean
    checkpoint_exit_code=SuccessCheckpointExitCode:integer transfer_checkpoint_files=TransferCheckpoint:text
    request_cpus request_memory request_disk request_gpus require_gpus image_size disk_usage
    gpus_minimum_capability gpus_maximum_capability gpus_minimum_memory gpus_minimum_runtime
    requirements rank/preferences concurrency_limits concurrency_limits_expr
    jobset/jobset.name=JobSetName:name
    accounting_group accounting_group_user nice_user priority/prio=JobPrio:integer
    hold max_materialize max_idle/materialize_max_idle=JobMaterializeMaxIdle:integer
    deferral_time deferral_window deferral_prep_time
    cron_minute cron_hour cron_day_of_month cron_month cron_day_of_week cron_window cron_prep_time
    retry_request_memory retry_request_memory_max retry_request_memory_increase on_evict_checks
    retry_request_disk retry_request_disk_max retry_request_disk_increase
    next_job_start_delay=NextJobStartDelay:expression skip_if_dataflow=SkipIfDataflow:boolean
    stack_size=StackSize:expression remote_initialdir=RemoteIwd:text
    manifest=ManifestDesired:boolean manifest_dir=ManifestDir:text
    ulog_execute_attrs=UserLogExecuteEventAttrs:text
    max_retries retry_until success_exit_code on_exit_remove on_exit_hold=OnExitHold:expression
    on_exit_hold_reason=OnExitHoldReason:expression on_exit_hold_subcode=OnExitHoldSubCode:expression
    periodic_hold=PeriodicHold:expression periodic_hold_reason=PeriodicHoldReason:expression
    periodic_hold_subcode=PeriodicHoldSubCode:expression periodic_release=PeriodicRelease:expression
    periodic_remove=PeriodicRemove:expression periodic_vacate=PeriodicVacate:expression
    allowed_job_duration=AllowedJobDuration:expression
    allowed_execute_duration=AllowedExecuteDuration:expression leave_in_queue=LeaveJobInQueue:expression
    kill_sig remove_kill_sig hold_kill_sig kill_sig_timeout=KillSigTimeout:integer
    job_max_vacate_time=JobMaxVacateTime:expression want_graceful_removal=WantGracefulRemoval:expression
    max_job_retirement_time=MaxJobRetirementTime:expression
    noop_job=IsNoopJob:expression noop_job_exit_code=NoopJobExitCode:expression
    noop_job_exit_signal=NoopJobExitSignal:expression
    notification notify_user=NotifyUser:text email_attributes=EmailAttributes:list
    log=UserLog:log dagman_log=DAGManNodesLog:log log_xml=UserLogUseXML:boolean
    submit_event_notes=SubmitEventNotes:text submit_event_user_notes=SubmitEventUserNotes:text
    dag_node_name=DAGNodeName:text dagman_job_id=DAGManJobId:integer
    batch_name=JobBatchName:name batch_id=JobBatchId:name description=JobDescription:text
    core_size=CoreSize:integer
    output_directory=OutputDirectory:path output_destination=OutputDestination:url
    checkpoint_destination=CheckpointDestination:text transfer_plugins=TransferPlugins:text
    max_transfer_input_mb=MaxTransferInputMB:expression max_transfer_output_mb=MaxTransferOutputMB:expression
    erase_output_and_error_on_restart=EraseOutputAndErrorOnRestart:boolean
    job_ad_information_attrs=JobAdInformationAttrs:text job_machine_attrs=JobMachineAttrs:text
    job_machine_attrs_history_length=JobMachineAttrsHistoryLength:integer
    container_image docker_image transfer_container=TransferContainer:boolean
    container_target_dir=ContainerTargetDir:name container_service_names
    container_is_common=ContainerIsCommon:boolean
    docker_network_type=DockerNetworkType:text docker_override_entrypoint=DockerOverrideEntrypoint:boolean
    want_io_proxy=WantIOProxy:boolean use_oauth_services/UseOAuthServices
    x509userproxy use_x509userproxy use_scitokens/use_scitoken scitokens_file/ScitokensFile
    min_condor_version=MinCondorVersion:text max_condor_version=MaxCondorVersion:text
"""

# These change nothing about a job on one machine. Those with an attribute still set it.
NO_EFFECT_COMMANDS = """
    allow_arguments_v1 allow_environment_v1 machine_count node_count rendezvousdir
    memory_usage exit_requirements require_common_files restrict_to_annex
    project_name=ProjectName:text run_as_owner=RunAsOwner:boolean
    load_profile=LoadProfile:boolean keep_claim_idle=KeepClaimIdle:expression
    job_lease_duration=JobLeaseDuration:expression
    submit_event_notes_attrs=SubmitEventNotesAttrs:text
    buffer_size=BufferSize:expression buffer_block_size=BufferBlockSize:expression
    buffer_files=BufferFiles:expression file_remaps=FileRemaps:expression fetch_files=FetchFiles:text
    compress_files=CompressFiles:text append_files=AppendFiles:text local_files=LocalFiles:text
    encrypt_input_files=EncryptInputFiles:text dont_encrypt_input_files=DontEncryptInputFiles:text
    encrypt_output_files=EncryptOutputFiles:text dont_encrypt_output_files=DontEncryptOutputFiles:text
    jar_files=JarFiles:text
    parallel_script_shadow=ParallelScriptShadow:text parallel_script_starter=ParallelScriptStarter:text
    docker_pull_policy=DockerPullPolicy:text
    arc_* azure_* batch_extra_submit_args batch_project batch_queue batch_runtime cloud_label_*
    batch_cpu_count batch_cpus_per_node batch_node_count batch_whole_nodes
    ec2_* gce_* vm_* xen_*
"""

# These have no effect either. HTCondor reads them for every job, so it never warns that they are unused.
ALWAYS_USED_COMMANDS = """
    interactive_executable interactive_args
    java_vm_args java_vm_arguments java_vm_arguments2
"""

# reason -> commands that are rejected, unless the value is empty, false, or a 0 that disables them
UNSUPPORTED_COMMANDS = {
    "use $TMPDIR, or a container, which has its own /tmp": "mount_under_scratch",
    "jobs run only in this pool; use universe = vanilla": """
        grid_resource remote_grid_resource remote_universe annex_name""",
    "there are no parallel jobs; use request_cpus for one job with several cores": "WantParallelScheduling",
    "use x509userproxy or use_oauth_services, or list the credential in transfer_input_files": """
        send_credential delegate_job_gsi_credentials_lifetime docker_send_credentials
        aws_access_key_id_file aws_secret_access_key_file aws_region s3_access_key_id_file
        s3_secret_access_key_file gs_access_key_id_file gs_secret_access_key_file""",
    "list a URL in transfer_input_files": "public_input_files",
    "there is no tool daemon; start the tool from a wrapper script, or use condor_ssh_to_job": """
        tool_daemon_cmd tool_daemon_args tool_daemon_arguments tool_daemon_arguments2 tool_daemon_input
        tool_daemon_output tool_daemon_error suspend_job_at_exec""",
    "use transfer_input_files": "transfer_common_input/common_input_files/CommonInputFiles",
    "use output_directory": "organized_output organized_output_directory organized_output_pattern",
    "use job_machine_attrs = Name": "match_list_length/LastMatchListLength",
    "use gpus_minimum_runtime": "cuda_version",
    "put EXECUTE on an encrypted file system": "encrypt_execute_directory",
    "run the program with sg(1)": "primary_unix_group",
    "use `pyschedd why`, or read the daemon's log": "starter_debug starter_log",
    "remove the line, since jobs share the machine's network": "want_job_networking",
}


class SubmitCommand:
    """A submit command. `keys` are its lower-case aliases, of which the first defined one is used."""

    __slots__ = ("attribute", "keys", "type", "unsupported_reason")

    def __init__(self, row: str, unsupported_reason: str = "") -> None:
        names, _, target = row.partition("=")
        self.attribute, _, self.type = target.partition(":")
        self.keys = (f"{names}/{self.attribute}" if target else names).lower().split("/")
        self.unsupported_reason = unsupported_reason


_SIMPLE_COMMANDS = [
    SubmitCommand(row) for row in (SUPPORTED_COMMANDS + NO_EFFECT_COMMANDS).split() if "=" in row
]
_REJECTED_COMMANDS = [
    SubmitCommand(row, reason) for reason, rows in UNSUPPORTED_COMMANDS.items() for row in rows.split()
]
# The commands that need no rule of their own
COMMANDS_BY_KEY = {key: command for command in _SIMPLE_COMMANDS + _REJECTED_COMMANDS for key in command.keys}

# The attributes that each command sets, shown as differences from a job with no commands.
ad() { printf 'executable = prog\n%b\n' "$1" >job.sub; condor_submit -dry-run ads job.sub >/dev/null && sed -E 's/Arch == "[^"]*"/Arch == "ARCH"/' ads; }
printf '#!/bin/sh\n' >prog
ad queue >plain
head -c 3000000 /dev/zero >big
while IFS= read -r commands; do
  echo "--- $commands"
  ad "$commands\nqueue" | grep -vxFf plain | grep -vE '^(QDate|EnteredCurrentStatus)='
done <<'END'
universe = local\noutput = o
universe = scheduler\nremove_kill_sig = sigusr1
env = A=1;B=2 3
environment = |B=1;2|A=3
executable = python\ntransfer_executable = false
stdout = o\nstderr = o\nstdin = big\nstream_error = true\ntransfer_output = false
transfer_input_files = big , prog,,absent\ntransfer_output_files = ""\ntransfer_output_remaps = "a = b/c"
should_transfer_files = true\nwhen_to_transfer_output = on_success
when_to_transfer_output = ON_EXIT_OR_EVICT\npreserve_relative_paths = true
requirements = TARGET.HasFileTransfer && OpSysAndVer == "x"\nrank = Memory
request_memory = 1\nrequest_disk = 0GB\nrequest_cpus = MY.Other\nrequest_gpus = 0
request_memory = undefined\nrequest_disk = undefined
request_gpus = 2\nrequire_gpus = a || b\ngpus_minimum_memory = 2G\ngpus_minimum_runtime = 12.1
request_foo = 2\nrequest_Bar = "x"\n+RequestBaz = 1+1
deferral_time = time() + 60\ndeferral_window = 10
max_retries = 3\nretry_until = a ? b : c\non_exit_remove = x && y
success_exit_code = 3\nretry_until = 13
periodic_remove = time()-QDate>5\non_exit_hold = ExitCode!=0\nallowed_job_duration = 60*2\nleave_in_queue = true
kill_sig = 15\nhold_kill_sig = SIGUSR1\njob_max_vacate_time = 5
nice_user = true\nconcurrency_limits = B:2, a
accounting_group = a.b\naccounting_group_user = u\nprio = -3
notification = Error\nnotify_user = ada\nemail_attributes = a b, c\nbatch_name = "x y"
noop_job = true\ndagman_log = d.log\ndag_node_name = A\nsubmit_event_notes = DAG Node: A
JobBatchName = abc\nJobPrio = 4\nRequestCpus = 3\nArgs = 1 2\nUserLog = x.log
END
ad 'shell = echo a > "b"\nqueue' 2>&1 | grep -E '^(Cmd|Arguments|TransferExecutable|WARNING)'

# EVENT_LOG has the events of jobs that have no log, and a job's events name its custom resources.
# knob: EVENT_LOG=$(LOG)/EventLog
# knob: MACHINE_RESOURCE_Seats=2
log=$(condor_config_val EVENT_LOG)
printf 'executable = /bin/true\nrequest_seats = 1\nqueue\n' | condor_submit -terse
await in_history 1.0
printf 'executable = /bin/true\nhold = true\nlog = own.log\nqueue\n' | condor_submit -terse
condor_rm 2
await grep -q '^009' "$log"
events "$log"
grep '^009' "$log"
grep -E '^\s+Seats' "$log"
events own.log

# -userlog pieces jobs together from an event log.
printf 'executable = /bin/false\nlog = job.log\nrequirements = $(Process) == 0\nqueue 4\n' | condor_submit -terse
condor_hold 1.2 -reason waiting -subcode 4
condor_rm 1.3
await in_history 1.0
await in_history 1.3
await grep -q '^005' job.log
attributes=(JobStatus LastJobStatus ExitCode ExitBySignal NumJobStarts HoldReason HoldReasonSubCode RemoveReason Cmd)
show condor_q -userlog job.log -af:j "${attributes[@]}"
show condor_history -userlog job.log -af:j "${attributes[@]}"
show condor_history -userlog job.log 1.0 -af ExitCode
show condor_q -userlog job.log | tr -s ' ' | sed 's/ @ .*//'
show condor_q -userlog job.log -nobatch 1.1 1.2 | tr -s ' ' | sed 's/ @ .*//'

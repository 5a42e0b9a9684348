# knob: NUM_CPUS=12
# knob: PERIODIC_EXPR_INTERVAL=1
# Runs that a policy or a user stops, in each universe: their events, and how they are said to have ended.
printf '#!/bin/sh\ntrap "exit 7" TERM\ntouch ready$1\nsleep 60 & wait\n' >prog; chmod +x prog
n=0
job() { n=$((n + 1)); printf '%s\n' "log = $n.log" executable=prog "arguments = $n" should_transfer_files=no "$@" queue | condor_submit >/dev/null; }
for universe in vanilla local scheduler; do
  job universe=$universe 'periodic_hold = JobStatus == 2 && IsReady =?= true'
  job universe=$universe 'periodic_remove = JobStatus == 2 && IsReady =?= true'
  job universe=$universe
  job universe=$universe
done
for job in $(seq $n); do await test -e ready$job; await grep -q ^001 $job.log; done
condor_qedit -constraint true IsReady true >/dev/null
condor_hold 3 7 11 >/dev/null
condor_rm 4 8 12 >/dev/null
for job in $(seq $n); do await grep -qE '^(009|012)' $job.log; done
for job in 2 4 6 8 10 12; do await in_history $job; done
shown='JobStatus ExitCode ExitBySignal ExitStatus NumJobStarts NumShadowStarts NumJobCompletions'
{ condor_q -af:j $shown; condor_history -af:j $shown; } | sort -n
for job in $(seq $n); do echo $job: $(events $job.log | cut -c1-3); done

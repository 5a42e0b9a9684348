# knob: NUM_CPUS=12
# What the log says, and what is counted, when a job cannot start or its files cannot be moved.
printf '#!/bin/sh\n' >plain; cp plain prog; chmod +x prog; echo in >in.txt
n=0
job() { n=$((n + 1)); printf '%s\n' "log = $n.log" executable=prog "$@" queue | condor_submit -disable >/dev/null; }
job executable=plain
job should_transfer_files=yes transfer_input_files=missing
job should_transfer_files=yes transfer_output_files=missing
job should_transfer_files=no input=missing
job should_transfer_files=no output=missing/out
job universe=local executable=plain
job universe=scheduler executable=plain
job universe=local input=missing
for job in $(seq $n); do await grep -q ^012 $job.log; await has_status $job 5; done
condor_q -af:j HoldReasonCode HoldReasonSubCode NumJobStarts NumJobCompletions ExitCode
for job in $(seq $n); do echo $job: $(events $job.log | cut -c1-3 | grep -v 040); done
sed -n '/^021/,/^\.\.\./p' 1.log | sed -E 's/slot[^ :]*/SLOT/'

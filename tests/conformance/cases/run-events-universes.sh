# What is counted of a job that exits, in each universe.
printf '#!/bin/sh\nexit 3\n' >prog; chmod +x prog
for command in universe=vanilla universe=local universe=scheduler; do
  printf '%s\n' executable=prog log=job.log $command queue | condor_submit >/dev/null
done
for job in 1 2 3; do await in_history $job; done
await condor_wait -wait 0 job.log
condor_history -af:j ExitCode ExitBySignal ExitStatus NumJobStarts NumShadowStarts JobRunCount NumJobCompletions | sort -n
grep -o 'return value.*' job.log | sort

# condor_suspend skips jobs of the local and scheduler universes.
for universe in local scheduler; do
    printf '%s\n' "universe = $universe" 'executable = /bin/sleep' 'arguments = 100' queue | condor_submit -terse
done
both_run() { [[ $(condor_q -constraint 'JobStatus == 2' -af ProcId | wc -l) == 2 ]]; }
await both_run
condor_suspend 1 2>&1; echo "exit $?"
condor_suspend -all 2>&1; echo "exit $?"
condor_suspend 2.0 2>&1; echo "exit $?"
# A suspension would take effect before this later job has run.
printf '%s\n' 'universe = local' 'executable = /bin/true' queue | condor_submit >/dev/null
await in_history 3.0
condor_q -af:j JobStatus

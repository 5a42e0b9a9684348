# Actions on an empty queue, on mixtures of ids, users and constraints, and with -totals.
show condor_rm -all
show condor_hold 1
show condor_release somebody
show condor_rm 1.0
printf 'executable = /bin/true\nrequirements = false\nqueue 3\n' >job.sub
for _ in 1 2 3; do condor_submit -terse job.sub; done
counted() { condor_status -schedd -af 'TotalJobAds == 9' | grep true; }
await counted
show condor_hold 01.01 2
show condor_hold 0.0 3.0
show condor_hold 1.2.3
show condor_hold -totals 1
show condor_release 3.1 2 "$USER" -constraint 'ProcId == 0' -constraint true
show condor_release -tot 1
show condor_release -tot 1
show condor_hold -all -c 'ProcId == 2'
show condor_rm -forcex -all
show condor_vacate_job -fast -all
show condor_vacate_job -f 1.0
show condor_suspend 1
show condor_continue "$USER"
show condor_rm -constraint false
show condor_rm -r 'not needed' 1.0 9.0 1.1
condor_rm -all 1 2>/dev/null || echo refused
condor_rm 2>/dev/null || echo refused
condor_rm -constraint '' 2>/dev/null || echo refused
condor_rm -constraint 'ProcId ==' 2>/dev/null || echo refused
await in_history 1.1
condor_history 1.1 -af RemoveReason
condor_q -constraint 'JobStatus != 3' -af:j JobStatus
show condor_reschedule
show condor_reconfig
show condor_reconfig -schedd

# Totals as an ad, -submitter and -global, views of factories, and the knobs that set condor_q's defaults.
q() { show condor_q "$@" | tr -s ' '; }
show condor_q -global
printf 'executable = /bin/true\nrequirements = false\nrequest_memory = 64\nqueue 2\n' | condor_submit -terse
printf 'executable = /bin/true\nrequirements = false\nrequest_memory = 32\nmax_idle = 2\nqueue 7\n' | condor_submit -terse
await has_status 2.1 1
condor_hold 1.0 -subcode 7
q
show condor_q -totals -af Jobs Idle Held AllusersJobs
show condor_q -hold:1/7 -af:j HoldReasonSubCode
show condor_q -hold:3 -af:j HoldReasonSubCode
show condor_q -factory -af ClusterId JobMaterializeNextProcId JobsIdle
condor_q -autocluster -af RequestMemory JobCount | sort
show condor_q 1.1 -af 'ServerTime - QDate < 100'
condor_q 1.1 -long | grep -c '^ServerTime = '
_CONDOR_CONDOR_Q_DASH_BATCH_IS_DEFAULT=false q 2
_CONDOR_CONDOR_Q_SHOW_OLD_SUMMARY=true q -totals
await condor_q -submitter "$USER"
q -submitter "$USER" -hold
show condor_q -submitter nobody_here

# A job that was not held by condor_hold can be held again, and then has the user's reason.
printf 'executable = /bin/true\nrequirements = false\nhold = true\nqueue 2\n' | condor_submit -terse
condor_q -af:j HoldReasonCode
show condor_hold 1.0
show condor_hold 1.0
condor_q -af:j JobStatus HoldReasonCode HoldReason

# User records: a disabled user cannot submit.
printf 'executable = /bin/true\nhold = true\nqueue 2\n' >job.sub
condor_submit -terse job.sub
show condor_qusers -add bob
show condor_qusers -disable bob -reason 'on leave'
show condor_qusers bob -edit 'Department="Math"'
show condor_qusers bob -af User Enabled DisableReason Department NumJobs
show condor_qusers -constraint 'Enabled == 0' -af User
show condor_qusers -enable nobody
show condor_qusers -remove bob
show condor_qusers -disable $USER -reason 'over quota'
condor_submit job.sub 2>&1 | grep -o 'User .* is disabled : .*'
show condor_qusers -enable $USER

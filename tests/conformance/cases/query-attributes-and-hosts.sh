# -attributes takes one word, so jobs may follow it. A job that takes no slot runs on the schedd's machine.
printf 'executable = /bin/true\nhold = true\nqueue 3\n' | condor_submit -terse
show condor_q -long -attributes ProcId,JobStatus 1.1
show condor_q -attributes ProcId -json 1.0 1.2
condor_rm 1
await in_history 1.2
show condor_history -long -attributes ProcId 1.2
for universe in local scheduler; do
  condor_submit -terse universe=$universe executable=/bin/sleep arguments=100 -queue 1
done
await has_status 2 2
await has_status 3 2
condor_q -run | awk '/^ +[0-9]/ { print $1, NF }'

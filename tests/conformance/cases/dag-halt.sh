# A halt file lets running nodes finish, and starts no others.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf '#!/bin/sh\necho $1 >>order; touch top.dag.halt; sleep 2\n' >prog
chmod +x prog
printf 'universe = local\nexecutable = prog\narguments = $(JOB)\nqueue\n' >node.sub
printf 'JOB a node.sub\nJOB b node.sub\n' >nodes.dag
printf 'INCLUDE nodes.dag\nPARENT a CHILD b\n' >top.dag
touch top.dag.halt
condor_submit_dag top.dag >/dev/null
await in_history 1.0
cat order
condor_history 1.0 -af ExitCode DAG_Status DAG_NodesDone
grep -vE '^(#|$)' top.dag.rescue001

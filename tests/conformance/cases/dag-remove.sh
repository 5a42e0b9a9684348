# A DAG that is held resumes on release, and removing a DAG removes its nodes.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf '#!/bin/sh\necho $1 >>order; until [ -e $1.go ]; do sleep 0.1; done\n' >prog
chmod +x prog
printf 'universe = local\nexecutable = prog\narguments = $(JOB)\nqueue\n' >node.sub
printf 'JOB %s node.sub\n' a b c >chain.dag
printf 'PARENT a CHILD b\nPARENT b CHILD c\n' >>chain.dag
condor_submit_dag chain.dag >/dev/null
await grep a order
await has_status 2.0 2
condor_q -dag -nobatch | awk '/^ +[0-9]/ { print $1, $2, $6 }'
show condor_hold 1
await grep '^012' chain.dag.dagman.log
condor_q -af ClusterId JobStatus
touch a.go
await in_history 2.0
show condor_release 1
await grep b order
show condor_rm 1
await queue_is_empty
cat order
condor_history -af ClusterId DAGNodeName JobStatus | sort
grep -vE '^(#|$)' chain.dag.rescue001
ls chain.dag.lock 2>/dev/null

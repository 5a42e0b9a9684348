# condor_q shows a DAG as one batch, sub-DAGs included, and removal reaches their nodes.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
# knob: DAGMAN_QUEUE_UPDATE_INTERVAL=1
printf 'universe = local\nexecutable = /bin/sleep\narguments = $(seconds:100)\nqueue\n' >node.sub
printf 'JOB deep node.sub\n' >inner.dag
printf 'JOB a node.sub\nVARS a seconds="0"\nSUBDAG EXTERNAL S inner.dag\nJOB z node.sub\n' >top.dag
printf 'PARENT a CHILD S\nPARENT S CHILD z\n' >>top.dag
condor_submit_dag top.dag >/dev/null
await has_status 4.0 2
counted() { [[ $(condor_q -constraint 'DAG_NodesQueued == 1' -af DAG_NodesDone | xargs) == '1 0' ]]; }
await counted
condor_q | grep -v '^Total for' | tr -s ' '
condor_q -dag -nobatch | awk '/^ +[0-9]/ { print $1, $2, $6 }'
condor_rm 1
await queue_is_empty
condor_history -af ClusterId DAGNodeName DAGManJobId JobStatus DAG_Status | sort
ls *.rescue*

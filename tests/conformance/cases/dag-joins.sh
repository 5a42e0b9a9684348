# A line with several parents and several children adds a node that joins them.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf 'universe = local\nexecutable = /bin/$(program:true)\nqueue\n' >node.sub
printf 'JOB %s node.sub\n' w x y z | tee part.dag >top.dag
echo 'PARENT w x CHILD y z' >>part.dag
cat >>top.dag <<'EOF'
SPLICE P part.dag
PARENT P CHILD w x
PARENT w x CHILD y z
VARS z program="false"
EOF
condor_submit_dag top.dag >/dev/null
await in_history 1.0
condor_history 1.0 -af DAG_NodesTotal DAG_NodesDone
condor_history -constraint 'DAGManJobId == 1' -af DAGNodeName DAGParentNodeNames | LC_ALL=C sort
grep -vE '^(#|$)' top.dag.rescue001 | LC_ALL=C sort

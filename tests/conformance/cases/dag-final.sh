# ABORT-DAG-ON stops a DAG, and the FINAL node has the last word.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf '#!/bin/sh\necho "$@" >>said.$1; [ $2 = slow ] && exec sleep 60; exit $2\n' >prog
chmod +x prog
printf 'universe = local\nexecutable = prog\narguments = $(JOB) $(code) $(DAG_STATUS) $(FAILED_COUNT)\nqueue\n' >node.sub
cat >abort.dag <<'EOF'
JOB a node.sub
JOB b node.sub
VARS a code="7"
ABORT-DAG-ON a 7 RETURN 2
PARENT a CHILD b
EOF
cat >saved.dag <<'EOF'
JOB c node.sub
FINAL d node.sub
VARS c code="1"
VARS d code="0"
EOF
cat >lost.dag <<'EOF'
JOB e node.sub
FINAL f node.sub
VARS e code="0"
VARS f code="6"
EOF
cat >early.dag <<'EOF'
JOB g node.sub
JOB h node.sub
VARS g code="5"
ABORT-DAG-ON g 5 RETURN 0
PARENT g CHILD h
EOF
for name in abort saved lost early; do condor_submit_dag -batch-name $name $name.dag >/dev/null; done
await queue_is_empty
cat said.*
condor_history -constraint 'JobUniverse == 7' -af JobBatchName ExitCode DAG_Status DAG_NodesTotal DAG_NodesDone DAG_NodesFailed | sort
ls *.rescue*

# A node of several jobs fails with its first, and one that cannot be submitted fails too.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf '#!/bin/sh\n[ $1 = 1 ] && exit 3; exec sleep 20\n' >prog
printf '#!/bin/sh\necho "$@" >said.$1; exit 1\n' >say
chmod +x prog say
printf 'universe = local\nexecutable = prog\narguments = $(Process)\nqueue 3\n' >three.sub
printf 'universe = local\nexecutable = /bin/true\nqueue 2\n' >two.sub
cat >one.dag <<'EOF'
JOB three three.sub
SCRIPT POST three say $JOB $RETURN $JOB_COUNT $JOB_ABORT_COUNT
JOB missing missing.sub
SCRIPT POST missing say $JOB $RETURN
EOF
printf 'JOB two two.sub\n' >two.dag
echo 'DAGMAN_MAX_SUBMIT_ATTEMPTS = 1' >config
condor_submit_dag -config config one.dag two.dag >/dev/null
await in_history 1.0
cat said.*
condor_history 1.0 -af ExitCode DAG_NodesDone DAG_NodesFailed
condor_history -constraint 'DAGManJobId == 1' -af DAGNodeName ProcId JobStatus | sort
grep -v '^# Created' one.dag*rescue001
ls *rescue*

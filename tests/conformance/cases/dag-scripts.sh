# PRE and POST scripts decide a node's result, and receive it as arguments.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf '#!/bin/sh\ncode=$1; shift; echo "$@" >>said.$2; exit $code\n' >say
printf '#!/bin/sh\n[ -e once ] && exit 0; touch once; exit 9\n' >later
printf '#!/bin/sh\n[ $1 = kill ] && kill -9 $$; exit $1\n' >prog
chmod +x say later prog
printf 'universe = local\nexecutable = prog\narguments = $(code)\nqueue\n' >node.sub
cat >s.dag <<'EOF'
JOB mended node.sub
VARS mended code="3"
SCRIPT PRE mended say 0 pre $JOB $RETRY $MAX_RETRIES $NODE_COUNT $DAGID
SCRIPT POST mended say 0 post $NODE $RETURN $PRE_SCRIPT_RETURN $SUCCESS $JOB_COUNT $EXIT_CODES $EXIT_CODE_COUNTS x$JOB
JOB spoilt node.sub
VARS spoilt code="0"
SCRIPT POST spoilt say 5 post $JOB $RETURN $PRE_SCRIPT_RETURN $RETRY $MAX_RETRIES $SUCCESS
RETRY spoilt 1
JOB killed node.sub
VARS killed code="kill"
SCRIPT POST killed say 0 post $JOB $RETURN
RETRY killed 2
JOB skipped node.sub
SCRIPT PRE skipped say 7 pre $JOB
SCRIPT POST skipped say 0 post $JOB
PRE_SKIP skipped 7
JOB stopped node.sub
SCRIPT PRE stopped say 4 pre $JOB $RETRY
SCRIPT POST stopped say 0 post $JOB
RETRY stopped 3 UNLESS-EXIT 4
JOB deferred node.sub NOOP
SCRIPT DEFER 9 1 PRE deferred later
SCRIPT POST deferred say 0 post $JOB $RETURN
JOB futile node.sub
PARENT spoilt CHILD futile
EOF
condor_submit_dag s.dag >/dev/null
await in_history 1.0
cat said.*
condor_history 1.0 -af:l ExitCode DAG_Status DAG_NodesTotal DAG_NodesDone DAG_NodesFailed DAG_NodesFutile
condor_history -constraint 'DAGManJobId == 1' -af DAGNodeName | sort
grep -v '^# Created' s.dag.rescue001

# -usedagdir, and the environment that scripts get.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
mkdir -p one
printf '#!/bin/sh\necho "$PWD $ONE $TWO $THREE ${FOUR-unset}" >said\n' >one/say
chmod +x one/say
printf 'universe = local\nexecutable = /bin/true\nqueue 2\n' >one/node.sub
cat >one/x.dag <<'EOF'
JOB a node.sub
SCRIPT PRE a say
ENV SET TWO=2
ENV GET THREE
EOF
ONE=1 THREE=3 FOUR=4 condor_submit_dag -usedagdir -include_env ONE one/x.dag >/dev/null
await in_history 1.0
cat one/said
condor_history -af ClusterId ProcId ExitCode Iwd JobBatchName | sort
ls one

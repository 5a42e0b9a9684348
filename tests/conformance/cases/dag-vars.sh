# VARS come before the description unless they say APPEND, and a backslash escapes what follows it.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
cat >node.sub <<'EOF'
universe = local
executable = /bin/true
who = file
name = $(name)
+Who = "$(who)"
description = $(name)
queue
EOF
cat >v.dag <<'EOF'
JOB a node.sub
JOB b node.sub
JOB c:1 node.sub
VARS ALL_NODES name="all-$(JOB)"
VARS a who="vars" name="x\\y\z \"q\" 'r'"
VARS b APPEND who = "vars" +Extra="\"text\""
VARS c:1 My.Extra="$(RETRY) + 1"
PARENT a b CHILD c:1
EOF
condor_submit_dag v.dag >/dev/null
await in_history 1.0
condor_history -constraint 'DAGManJobId == 1' -af:, DAGNodeName Who JobDescription Extra DAGParentNodeNames DAGManNodesLog JobSubmitMethod | sort

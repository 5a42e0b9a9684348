# Splices, sub-DAGs and inline descriptions.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
mkdir part sub
cat >part/part.dag <<'EOF'
SUBMIT-DESCRIPTION shared {
  universe = local
  executable = /bin/true
  arguments = $(word)
}
JOB x shared
JOB y shared
VARS ALL_NODES word="in-$(JOB)"
EOF
printf 'universe = local\nexecutable = /bin/true\narguments = $(word)\nwho = file\n+Who = "$(who)"\nqueue\n' | tee node.sub >sub/node.sub
printf 'JOB inner node.sub\nPRIORITY inner 2\n' >sub/inner.dag
cat >top.dag <<'EOF'
JOB last node.sub
JOB first {
  universe = local
  executable = /bin/true
}
SPLICE P part.dag DIR part
SUBDAG EXTERNAL S inner.dag DIR sub
PRIORITY S 10
PARENT first CHILD P
parent P child S last
SET_JOB_ATTR Mine = 42
EOF
condor_submit_dag -priority 100 top.dag >/dev/null
await in_history 1.0
condor_history 1.0 -af ExitCode DAG_NodesTotal Mine JobPrio
condor_history -constraint 'JobUniverse != 7' -af DAGNodeName Args Iwd JobPrio JobBatchName JobBatchId | LC_ALL=C sort
condor_history -constraint 'DAGNodeName == "S"' -af DAGManJobId ExitCode JobBatchName
ls sub

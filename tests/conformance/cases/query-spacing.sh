# The exact widths of each view, with DAGs, long names and big numbers. A dot stands for a blank, and d for +.
# only: own
export TZ=UTC
job() {
  printf '%s\n' 'Owner = "ada"' 'QDate = 1700000000' 'JobUniverse = 5' 'Cmd = "/bin/prog"' 'JobPrio = 0' \
    'ServerTime = 1700100000' 'RemoteUserCpu = 7.5' 'RemoteWallClockTime = 60.0' 'ImageSize = 2048' \
    'RequestCpus = 1' 'RequestMemory = 128' 'TotalSubmitProcs = 5' 'EnteredCurrentStatus = 1700003600' \
    "ClusterId = $1" "ProcId = $2" "JobStatus = $3" "${@:4}"
  echo "*** Offset = 0 ClusterId = $1 ProcId = $2 Owner = \"ada\" CompletionDate = 0"
}
running=('ShadowBday = 1700000100' 'RemoteHost = "slot1@host"')
{
  job 1 0 2 "${running[@]}" 'MemoryUsage = 2000' 'Args = "-n 1"'
  job 1 1 7 "${running[@]}" "Arguments = \"'a b' and more words than a terminal has room for\""
  job 1 2 6 "${running[@]}" 'TransferringOutput = true' 'BytesSent = 5.0' 'BytesRecvd = 1.0' 'NumJobStarts = 1'
  job 1 3 4 'CompletionDate = 1700050000' 'JobDescription = "described"'
  job 2 0 2 "${running[@]}" 'JobUniverse = 7' 'DAG_NodesTotal = 9' 'DAG_NodesDone = 4'
  job 3 0 5 'JobBatchName = "größe"' 'HoldReason = "why not"' 'HoldReasonCode = 1' 'HoldReasonSubCode = 0'
  job 4 0 1 'DAGManJobId = 2' 'DAGNodeName = "first"' 'JobPrio = -12345' 'LastRemoteWallClockTime = 61.0'
  job 5 4 5 'JobBatchName = "größe"' 'HoldReason = "on request"' 'HoldReasonCode = 15'
  job 6 0 3 'DAGManJobId = 2' 'DAGNodeName = "second"'
  job 7 1 1 'JobMaterializeNextProcId = 2'
} >small
{
  cat small
  job 1234567 123456 1 'Owner = "somebody_with_a_long_name"' 'TotalSubmitProcs = 2000000' \
    'JobBatchName = "a batch name that is much too long to fit"'
} >big
dots() { echo "\$ $*"; "$@" | sed '/^--/d; /^$/d; s/suspended *$/suspended/; y/ +/.d/'; }
for view in -batch -nobatch '-nobatch -cputime' '-nobatch -cumulative-time' -run -idle -hold -hold-codes -io \
  '-dag -nobatch' '2' '1.0' '-af:jh Owner RemoteUserCpu MemoryUsage'; do
  dots condor_q -jobads small $view
done
for view in -batch -nobatch -wide:80 -wide:110 '-nobatch -wide:90' '-af:jh, JobStatus'; do
  dots condor_q -jobads big $view
done
dots condor_history -file big
dots condor_history -file small -wide:90 -forwards -limit 2
dots condor_history -file big -af:jh JobStatus Args -scanlimit 3

# A tour of the queue. Run it in a pool: pyschedd run --set NUM_CPUS=4 -- bash examples/demo.sh
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
TIMEFORMAT='  (%R seconds)'

say() { printf '\n=== %s\n' "$*"; }
show() { printf '\n$ %s\n' "$*"; "$@"; }

say 'Real jobs run.'
cat >hello.sub <<'SUBMIT'
executable = /bin/echo
arguments  = hello from $(city)
output     = $(city).out
log        = hello.log
queue city in (Lima Oslo Pune)
SUBMIT
show condor_submit hello.sub
show condor_wait hello.log
show cat Lima.out Oslo.out Pune.out

say 'Others are held, released and suspended.'
printf 'executable = /bin/sleep\narguments = 600\nlog = sleep.log\nqueue 3\n' >sleep.sub
show condor_submit sleep.sub
until [[ $(grep -c '^001' sleep.log) == 3 ]]; do sleep 0.05; done
show condor_hold 2.0 -reason 'waiting for data'
show condor_suspend 2.1
show condor_q -nobatch
show condor_release 2.0
show condor_continue 2.1
show condor_rm 2

say 'A job that cannot run says why.'
printf 'executable = /bin/true\nrequest_memory = 900 TB\nqueue\n' >huge.sub
show condor_submit huge.sub
show pyschedd why 3.0

say '100,000 jobs are queued and removed, with every event in their log.'
cat >sweep.sub <<'SUBMIT'
executable   = /bin/true
arguments    = --seed $(Process)
requirements = false
log          = sweep.log
queue 100000
SUBMIT
time show condor_submit -terse sweep.sub
time show condor_q 4
time show condor_rm 4
show grep -c 'Job was aborted' sweep.log
show condor_history 4 -limit 3

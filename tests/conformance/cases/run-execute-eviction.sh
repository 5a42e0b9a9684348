# A vacated job gets its own kill signal; with ON_EXIT_OR_EVICT its next run finds the files it left.
cat >prog <<'EOF2'
#!/bin/sh
[ -e state ] && { echo "resumed from $(cat state)"; exit; }
echo first run
trap 'echo 7 >state; exit 1' USR1
sleep 100 &
touch $1/up
wait
EOF2
chmod +x prog
cat >job.sub <<EOF2
executable = prog
arguments = $PWD
output = out
log = job.log
kill_sig = SIGUSR1
should_transfer_files = yes
when_to_transfer_output = ON_EXIT_OR_EVICT
queue
EOF2
condor_submit -terse job.sub
await test -e up
await grep '^001 ' job.log
show condor_vacate_job 1.0
await grep "^004 " job.log
rematched() { condor_reschedule; in_history 1.0; }
await rematched
condor_history -af:l ExitCode NumShadowStarts
cat out

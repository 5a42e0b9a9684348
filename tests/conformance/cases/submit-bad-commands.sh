# The message for each bad value, and the warnings for doubtful ones.
while IFS= read -r commands; do
  printf 'executable = /bin/true\nhold = true\n%b\n' "$commands" >job.sub
  echo "--- $commands"
  condor_submit -terse job.sub 2>&1 >/dev/null
  echo "[exit $?]"
done <<'END'
arguments = "a" b
arguments = "a
environment = "A=1 B"
hold = yes
max_retries = x
initialdir = absent
kill_sig = usr1
notification = sometimes
concurrency_limits = a-b
accounting_group = a b
deferral_time = -5
deferral_time = 5\nuniverse = scheduler
requirements = Requirements && a
+A = hello world
should_transfer_files = maybe
should_transfer_files = no\ntransfer_input_files = a
should_transfer_files = no\nwhen_to_transfer_output = ON_EXIT
queue 1 +
queue -1
queue from absent
queue a from (\nx
if foo bar\nqueue
JOB A a.sub
request_cpu = 2\nmachine_count = 1\nqueue a,b from (\nx y\n)
requirements = Disk > 1\njob_lease_duration = 5
END

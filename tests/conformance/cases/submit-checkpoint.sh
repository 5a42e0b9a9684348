# A job that exits with checkpoint_exit_code is started again, on a slot that says it can do so.
cat >work.sh <<'END'
#!/bin/sh
[ -e state ] || { echo saved >state; exit 85; }
cat state
END
chmod +x work.sh
cat >job.sub <<'END'
executable = work.sh
should_transfer_files = YES
checkpoint_exit_code = 85
output = out
queue
END
condor_submit -dry-run - job.sub | grep 'Checkpoint' | sed 's/.*RequestMemory)//' | sort
show condor_submit job.sub
await in_history 1
show condor_history 1 -af ExitCode
show cat out
condor_status -af HasSelfCheckpointTransfers | sort -u

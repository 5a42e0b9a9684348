# Spooled jobs run on copies of their inputs, and keep their output until it is fetched.
mkdir -p data/deep loose results
echo one >first; echo two >data/deep/second; echo three >loose/third; echo four >stdin
cat >work.sh <<'END'
#!/bin/sh
cat first data/deep/second third - >joined
echo "out $1"; echo "err $1" >&2
END
chmod +x work.sh
cat >job.sub <<'END'
executable = work.sh
arguments = $(Process)
should_transfer_files = YES
transfer_input_files = first, data, loose/
input = stdin
transfer_output_files = joined
transfer_output_remaps = "joined = results/joined.$(Process)"
output = results/out.$(Process)
error = err.$(Process)
log = results/log.$(Process)
queue 2
END
condor_submit -spool -dry-run ads job.sub >/dev/null 2>&1
grep -E '^(Out|Err|JobStatus|HoldReason|HoldReasonCode|TransferInput|TransferOutputRemaps|LeaveJobInQueue)=' ads | sort
show condor_submit -spool -append 'hold = true' -dry-run ads job.sub
show condor_submit -spool job.sub
rm -r first data loose stdin work.sh
await has_status 1 4
show ls results
show condor_q 1 -af 'SUBMIT_Iwd != Iwd' Cmd In UserLog TransferInput ReleaseReason 'StageInFinish >= StageInStart'
show condor_transfer_data 1.0
show ls results
show condor_transfer_data -constraint 'ProcId == 1'
show condor_q -af JobStatus "StageOutFinish >= StageOutStart"
show cat results/joined.0 results/joined.1 results/out.0 results/out.1 err.0 err.1
events results/log.1 | grep -E '^00[015]'
show ls
show condor_transfer_data 9
show condor_transfer_data -all
show condor_rm 1
await queue_is_empty

# A listed checkpoint file that does not exist holds the job.
printf '#!/bin/sh\n[ -e state ] && exec sleep 60\ntouch state\nexit 85\n' >prog
chmod +x prog
condor_submit -terse <<END
executable = prog
should_transfer_files = yes
checkpoint_exit_code = 85
transfer_checkpoint_files = state, missing
queue
END
await has_status 1.0 5
condor_q -af HoldReasonCode HoldReasonSubCode CheckpointNumber
condor_q -af 'regexp("Starter failed to upload checkpoint", HoldReason)' NumHoldsByReason

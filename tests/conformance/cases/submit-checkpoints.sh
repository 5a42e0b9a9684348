# A program that exits with checkpoint_exit_code is started again where it left off.
printf '#!/bin/sh\necho ran\n[ -e state ] || { touch state; exit 85; }\n' > run.sh
chmod +x run.sh
condor_submit -terse <<'END'
executable = run.sh
output = out
should_transfer_files = yes
checkpoint_exit_code = 85
transfer_checkpoint_files = state
queue
END
await in_history 1.0
condor_history -af:l SuccessCheckpointExitCode WantFTOnCheckpoint TransferCheckpoint ExitCode
cat out

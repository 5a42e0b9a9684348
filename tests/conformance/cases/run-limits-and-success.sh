# A job's stack is as big as allowed, and ON_SUCCESS without success_exit_code returns files whatever the exit.
printf '#!/bin/sh\n[ "$(ulimit -s)" = "$(ulimit -Hs)" ] && echo "the whole stack" >result\nexit 1\n' >prog
chmod +x prog
condor_submit -terse <<'SUB'
executable = prog
should_transfer_files = yes
when_to_transfer_output = on_success
queue
SUB
await in_history 1.0
cat result

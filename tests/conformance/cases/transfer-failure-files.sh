# A failed run returns FailureFiles and its standard streams. Remaps are applied to their own results.
printf '#!/bin/sh\necho text\ntouch result debug\nexit 3\n' >prog
chmod +x prog
condor_submit -terse <<END
executable = prog
should_transfer_files = yes
success_exit_code = 0
max_retries = 0
output = out
transfer_output_files = result
transfer_output_remaps = "debug = second; second = third"
+FailureFiles = "debug"
queue
END
await in_history 1
ls

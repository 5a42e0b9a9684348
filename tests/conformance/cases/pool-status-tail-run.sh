# condor_tail reads a running job's streams, and condor_run relays a command's output and status.
printf '#!/bin/sh\necho one; echo two; echo oops >&2; exec sleep 100\n' >job
chmod +x job
printf 'executable = job\noutput = out\nerror = err\nshould_transfer_files = yes\nqueue\n' | condor_submit -terse
await has_status 1.0 2
complains() { timeout 5 condor_tail -stderr 1.0 | grep oops; }
await complains
show condor_tail 1.0
show condor_tail -stderr 1
show condor_tail -maxbytes 4 1.0
show condor_tail 9.0
mkdir here && cd here && echo data >file
GREETING=hello show condor_run -a request_memory=64 'cat file; echo $GREETING >&2; exit 3'
ls -A

# Nothing is kept free for a big job at the head of the order: smaller ones pass it while it does not fit.
submit() { printf 'executable = /bin/sleep\narguments = 100\nqueue\n' | condor_submit -terse "$@"; }
submit request_cpus=2
await has_status 1 2
submit request_cpus=4 priority=10
submit request_cpus=1
await has_status 3 2
condor_q -af:j JobStatus
condor_rm 1 3
await has_status 2 2
condor_q 2 -af:j CpusProvisioned

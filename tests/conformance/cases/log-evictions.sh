# What an eviction event says after condor_vacate_job, and when policy runs a job again.
submit() { printf 'log = log.$(Cluster)\n%b\nqueue\n' "$1" | condor_submit -terse; }
evictions() { sed -n '/^004/,/^\.\.\./p' "$1" | grep -vE 'Usr |Bytes|  : |Resources'; }
submit 'executable = /bin/sleep\narguments = 100\nrequirements = NumJobStarts == 0'
submit 'executable = /bin/false\nmax_retries = 1'
await grep -q '^001' log.1
condor_vacate_job 1.0
await grep -q '^004' log.1
await in_history 2.0
await grep -q '^005' log.2
evictions log.1 | head -3
evictions log.2

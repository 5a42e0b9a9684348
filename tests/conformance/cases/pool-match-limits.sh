# Concurrency limits hold jobs back though cores are free, and jobs behind them go ahead.
# knob: DATABASE_LIMIT=3
# knob: CONCURRENCY_LIMIT_DEFAULT_LICENCE=1
submit() { printf 'executable = /bin/sleep\narguments = 100\nqueue $(n:1)\n' | condor_submit -terse "$@"; }
submit concurrency_limits=Database:2 n=2
submit concurrency_limits=licence.solver n=2
submit
await has_status 3 2
await has_status 1.0 2
await has_status 2.0 2
condor_q -af:j JobStatus
condor_rm 1.0
await has_status 1.1 2
condor_q 1.1 -af JobStatus

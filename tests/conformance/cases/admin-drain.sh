# A drain evicts the running job, and lasts until it is cancelled.
printf 'executable = /bin/sleep\narguments = 300\nlog = job.log\nqueue\n' >job.sub
condor_submit -terse job.sub
await grep -q '^001' job.log
machine=$(condor_status -af Machine | head -n 1)
drain() { show condor_drain "$@" | sed "s/$machine/MACHINE/g"; }
is_drained() { [[ $(condor_status -af State Activity) == 'Drained Idle' ]]; }
is_undrained() { [[ $(condor_status -af Draining | sort -u) == undefined ]]; }
drain
drain -check false $machine
drain -verbose -reason 'new disk' $machine
drain $machine
await is_drained
await has_status 1.0 1
condor_status -af Draining DrainReason DrainingRequestId
drain -cancel -request-id 9 $machine
drain -cancel -request-id 1 $machine
await is_undrained
show condor_vacate -fast
condor_rm -all >/dev/null

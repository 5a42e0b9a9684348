# The first line that each command prints about a command line that it cannot understand, and its status.
first() { echo "\$ $*"; "$@" 2>err >/dev/null; echo "[exit $?] $(head -1 err)"; }
for tool in q history rm hold status qedit config_val reconfig; do first condor_$tool -bogus; done
for tool in q history rm release status userprio; do first condor_$tool -constraint; done
first condor_rm
show condor_submit -append
show condor_hold 1 -reason

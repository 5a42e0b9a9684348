# Run with: pyschedd run --set PYSCHEDD_EXECUTOR=simulated --set PYSCHEDD_CLOCK=manual -- sh any_runner.sh
set -e

echo 'PYSCHEDD_SIMULATE_all = [Duration = 3600]' >> "$CONDOR_CONFIG"
condor_reconfig

condor_submit executable=/bin/true -queue 2
pyschedd fault hold 1.0 --code 34 --reason 'out of memory'
pyschedd fault advance 1h

test "$(condor_q -af HoldReasonCode)" = 34
test "$(condor_history -af ProcId ExitCode)" = '1 0'
echo ok

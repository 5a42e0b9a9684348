# $$() is filled in from the slot, and a job is held if it cannot be.
printf '#!/bin/sh\necho "$@"\n' >prog
chmod +x prog
cat >job.sub <<'EOF'
executable = prog
arguments = $$(OpSys) $$(Cpus) $$(Absent:other) $$([TARGET.Memory * 2 + MY.Extra]) $$(DOLLARDOLLAR)
request_memory = 200
job_machine_attrs = SlotID
output = out
+Extra = 1
queue
EOF
condor_submit -terse job.sub
await in_history 1
cat out
condor_history 1 -af:rn Args MATCH_OpSys MATCH_Cpus MATCH_Absent MATCH_EXP_Args MachineAttrSlotID0 MachineAttrCpus0 MemoryProvisioned NumJobMatches
printf 'executable = prog\narguments = $$(Absent)\nqueue\n' | condor_submit -terse
await has_status 2 5
condor_q 2 -af HoldReasonCode HoldReason

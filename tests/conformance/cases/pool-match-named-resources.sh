# Each job is assigned named devices of its own.
# knob: MACHINE_RESOURCE_Lamps=red green blue
slots_are() { [[ $(condor_status -af Activity | xargs) == "$1" ]]; }
slots() { condor_status -af:r Lamps TotalSlotLamps TotalLamps DetectedLamps AssignedLamps AvailableLamps; }
submit() { printf 'executable = /bin/sleep\narguments = 100\nqueue\n' | condor_submit -terse "$@"; }
slots
submit request_lamps=2
await slots_are 'Idle Busy'
submit request_lamps=2
submit
await slots_are 'Idle Busy Busy'
slots
has_provisions() { [[ $(condor_q 3 -af CpusProvisioned) != undefined ]]; }
await has_provisions
condor_q -af:j JobStatus LampsProvisioned AssignedLamps

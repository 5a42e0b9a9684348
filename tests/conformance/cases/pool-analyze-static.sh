# Summaries of the analysis, with several static slots.
# knob: NUM_SLOTS_TYPE_1=2
# knob: SLOT_TYPE_1=cpus=1, memory=500
# knob: NUM_SLOTS_TYPE_2=1
# knob: SLOT_TYPE_2=cpus=2
# knob: SLOT_TYPE_2_START=TARGET.Member =?= true
analyze() {
  show condor_q "$@" | sed -E 's/(Arch ==? )"[^"]*"/\1"ARCH"/; s/(slot[0-9_]+@)[^ :,]*/\1HOST/g
    s/^( *(TARGET\.)?Disk = )[0-9.]+/\1N/; /^(Last (failed|successful)|No successful|Reason for last)/d'
}
submit() { printf 'executable = /bin/sleep\narguments = 100\nrequest_memory = 128\nrequest_disk = 100\nqueue $(n:1)\n' | condor_submit -terse "$@"; }
slots_are() { [[ $(condor_status -af Activity | xargs) == "$1" ]]; }
await slots_are 'Idle Idle Idle'
submit 'requirements = SlotID == 1' n=3
await slots_are 'Busy Idle Idle'
submit request_cpus=2 n=2
rejected() { condor_q 2.0 -af LastRejMatchReason | grep 'no match'; }
await rejected
submit hold=true n=2
table() { analyze "$@" | sed -E '/^-- /!s/([ -])\1+/\1/g'; }
table -analyze:summary
table -analyze:reverse | LC_ALL=C sort
table -analyze:reverse,summary 2.0 -mconstraint 'SlotID == 3'
analyze -analyze 1.1
analyze -better-analyze 2.0
analyze -better-analyze 2.0 -mconstraint 'SlotID == 3'

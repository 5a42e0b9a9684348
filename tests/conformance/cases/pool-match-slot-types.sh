# Slot types share out the machine, and a job gets the whole of the smallest static slot that suits it.
# knob: MACHINE_RESOURCE_Cogs=8
# knob: NUM_SLOTS_TYPE_1=1
# knob: SLOT_TYPE_1=c=2, mem=25%, cogs=3
# knob: NUM_SLOTS_TYPE_2=1
# knob: SLOT_TYPE_2=1/4
# knob: NUM_SLOTS_TYPE_3=1
# knob: SLOT_TYPE_3=auto
# knob: SLOT_TYPE_3_PARTITIONABLE=true
# knob: STARTD_ATTRS=Colour
# knob: Colour="red"
# knob: SLOT2_Colour="blue"
# knob: SLOT_TYPE_3_START=false
slots_are() { [[ $(condor_status -af Activity | xargs) == "$1" ]]; }
await slots_are 'Idle Idle Idle'
condor_status -af SlotID SlotTypeID SlotType Cpus Memory Cogs TotalSlotCogs TotalCogs DetectedCogs Colour Start MachineResources
condor_status -af:r Requirements WithinResourceLimits | uniq
printf 'executable = /bin/sleep\narguments = 100\nqueue\n' | condor_submit -terse
await slots_are 'Idle Busy Idle'
has_provisions() { [[ $(condor_q -af CpusProvisioned) != undefined ]]; }
await has_provisions
condor_q -af 'splitSlotName(RemoteHost)[0]' RemoteSlotID CpusProvisioned MemoryProvisioned CogsProvisioned

# NUM_SLOTS divides the machine evenly.
# knob: NUM_SLOTS=3
slots_are() { [[ $(condor_status -af Activity | xargs) == "$1" ]]; }
await slots_are 'Idle Idle Idle'
condor_status -af SlotID SlotTypeID SlotType Cpus Memory TotalSlots

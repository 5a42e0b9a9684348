# condor_status's tables, to the column, from a file of slot ads.
slot() { # slot NAME MACHINE STATE ACTIVITY CPUS MEMORY [LINE]...
  printf '%s\n' 'MyType = "Machine"' "Name = \"$1@$2\"" "Machine = \"$2\"" "State = \"$3\"" "Activity = \"$4\"" \
    "Cpus = $5" "Memory = $6" 'Disk = 5000' 'Arch = "X86_64"' 'OpSys = "LINUX"' 'OpSysAndVer = "Debian12"' \
    'OpSysShortName = "Debian"' 'OpSysMajorVer = 12' 'Mips = 100' 'KFlops = 2000' 'LoadAvg = 0.5' \
    'CondorLoadAvg = 0.25' 'TotalLoadAvg = 1.0' 'TotalCpus = 4.0' 'MyCurrentTime = 100000' \
    'LastHeardFrom = 100000' 'EnteredCurrentActivity = 9000' "${@:7}" ''
}
user=('RemoteUser = "ada@example.org"' 'ClientMachine = "a.example.org"')
{
  slot slot1_10 a.example.org Claimed Busy 1 512 'DynamicSlot = true' "${user[@]}"
  slot slot1_2 a.example.org Claimed Suspended 2 2048 'DynamicSlot = true' "${user[@]}"
  slot slot1 a.example.org Unclaimed Idle 1 13824 'PartitionableSlot = true' 'SlotType = "Partitionable"' \
    'NumDynamicSlots = 2' 'TotalSlotCpus = 4' 'TotalSlotMemory = 16384' 'RecentJobStarts = 4' \
    'ChildState = {"Claimed", "Claimed"}' 'ChildActivity = {"Busy", "Suspended"}' 'ChildMemory = {512, 2048}'
} >slots
{ cat slots; slot slot1 a-machine-with-quite-a-long-name.example.org Owner Idle 4 100; } >more
# The durations are masked when outputs are compared, so their plus signs are taken out.
status() { echo "\$ condor_status $*"; condor_status "$@" | tr + p; }
for view in '' -wide -total -compact -avail -claimed -server '-sort Memory' '-constraint Cpus>5' \
  '-af:h Name Cpus' '-json -attributes Name,Cpus' '-xml -attributes Cpus' '-long:new -attributes Cpus' \
  '-long -attributes Name,Cpus' '-format %s, Name -format %d\n Memory' '-compact -af Name'; do
  status -ads slots $view
done
status -ads more

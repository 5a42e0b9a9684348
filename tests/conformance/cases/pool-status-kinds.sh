# condor_status on static slots and on slots with GPUs, to the column, from a file of slot ads.
slot() { # slot NAME MACHINE STATE ACTIVITY [LINE]...
  printf '%s\n' 'MyType = "Machine"' "Name = \"$1@$2\"" "Machine = \"$2\"" "State = \"$3\"" "Activity = \"$4\"" \
    'SlotType = "Static"' 'Cpus = 2' 'Memory = 2048' 'TotalSlotCpus = 2' 'TotalSlotMemory = 2048' 'Arch = "X86_64"' \
    'OpSys = "LINUX"' 'OpSysAndVer = "Debian12"' 'OpSysShortName = "Debian"' 'OpSysMajorVer = 12' 'TotalMemory = 6144' \
    'TotalLoadAvg = 1.5' 'TotalCpus = 6.0' 'RecentJobStarts = 2' "${@:5}" ''
}
gpu=('GPUs = 1' 'TotalGPUs = 2' 'TotalSlotGPUs = 1' 'GPUs_GlobalMemoryMb = 16384' 'GPUs_DeviceName = "Model 9"' 'AssignedGPUs = "GPU-1"')
{
  slot slot1 a.example.org Claimed Busy 'RemoteUser = "ada@example.org"'
  slot slot2 a.example.org Unclaimed Idle
  slot slot3 a.example.org Unclaimed Idle
  slot slot1 b.example.org Claimed Busy 'RemoteUser = "ada@example.org"' "${gpu[@]}"
  slot slot2 b.example.org Unclaimed Idle "${gpu[@]}"
} >slots
for view in -compact '-compact -af Name State' '-compact -total' '-compact -avail' -gpus; do
  show condor_status -ads slots $view
done

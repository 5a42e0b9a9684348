# Analysis tells a job that must wait for the machine to drain from one that is too big for it.
analyze() {
  show condor_q "$@" | sed -E 's/(Arch ==? )"[^"]*"/\1"ARCH"/; s/(slot[0-9_]+@)[^ :,]*/\1HOST/g
    s/^( *(TARGET\.|TotalSlot)?Disk = )[0-9.]+/\1N/; /^(Last (failed|successful)|No successful|Reason for last)/d'
}
submit() { printf 'executable = /bin/sleep\narguments = 100\nrequest_memory = 128\nrequest_disk = 100\nqueue\n' | condor_submit -terse "$@"; }
slots_are() { [[ $(condor_status -af Activity Cpus | xargs) == "$1" ]]; }
submit request_cpus=3
await slots_are 'Idle 1 Busy 3'
submit request_cpus=2
submit request_cpus=5
analyze -analyze 1
analyze -analyze 2
analyze -better-analyze 2
analyze -analyze 3
analyze -reverse-analyze 2
analyze -analyze 2 -verbose 2>&1 | grep ' slots '

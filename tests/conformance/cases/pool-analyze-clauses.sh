# condor_q -better-analyze numbers a job's conditions, and leaves out those that make no difference.
analyze() {
  show condor_q "$@" | sed -E 's/(Arch ==? )"[^"]*"/\1"ARCH"/; s/(slot[0-9_]+@)[^ :,]*/\1HOST/g
    s/^( *(TARGET\.)?Disk = )[0-9.]+/\1N/; /^(Last (failed|successful)|No successful|Reason for last)/d'
}
submit() { printf 'executable = /bin/true\nrequest_memory = 100\nrequest_disk = 100\nqueue\n' | condor_submit -terse "$@"; }
submit 'requirements = false'
submit 'requirements = (Cpus > 100 || Building =?= "east") && !(HasVM || Limit > 3) && !HasFileTransfer' -a '+Limit = Base + 1' -a '+Base = 1'
submit 'requirements = Wanted && (time() < 5 || regexp("^x", Name)) && (Cpus > 2 ? Cpus > 9 : false)' -a '+Wanted = true'
submit 'requirements = (Wanted || Cpus > 1) && !(Cpus == 4) && (Cpus + 1 > (Cpus < 3))' -a '+Wanted = true'
submit hold=true
submit universe=local requirements=false
analyze -analyze 1
for job in 2 3 4 5; do analyze -better-analyze $job; done
analyze -analyze 5
analyze -better-analyze:noprune 2
analyze -analyze 6
analyze -analyze 99
analyze -analyze 1 -machine nowhere

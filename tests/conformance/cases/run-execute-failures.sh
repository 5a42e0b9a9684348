# A job that cannot be started, or whose input cannot be sent, is held with a code that says why.
printf 'echo no interpreter\n' >bare
printf '#!/no/such\n' >odd
printf '#!/bin/sh\n' >plain
chmod +x bare odd
mkdir folder gone
ln -s folder link
touch in listed
submit() { printf '%s\n' 'executable = /bin/true' 'hold = true' "$@" queue | condor_submit -terse; }
submit 'executable = bare'
submit 'executable = odd'
submit 'executable = plain'
submit 'input = in'
submit 'output = gone/out'
submit 'initialdir = gone'
submit 'should_transfer_files = yes' 'transfer_input_files = listed'
submit 'should_transfer_files = yes' 'transfer_input_files = link'
rm -r in listed gone
condor_release -all
all_failed() { [[ $(condor_q -constraint 'JobStatus == 5 && HoldReasonCode != 15' -af ProcId | wc -l) == 8 ]]; }
await all_failed
condor_q -af:j HoldReasonCode HoldReasonSubCode
condor_q 2 3 4 5 6 7 8 -af HoldReason | sed -E 's/^Error from [^ ]*: //; s/ at access point.*Details//'

# The schedd rounds sizes up, and keeps what was sent in NAME_RAW. A run does not lower DiskUsage.
# knob: SCHEDD_ROUND_ATTR_Weight=2
printf '#!/bin/sh\n' >prog
chmod +x prog
for kib in 0 12 42 1000 6000; do head -c ${kib}K /dev/zero >in.$kib; done
condor_submit -terse <<'SUB'
executable = prog
transfer_input_files = in.$(Item)
image_size = 10M
+Weight = 1$(Item)
hold = true
queue in 0 12 42 1000 6000
SUB
condor_q -af:j DiskUsage DiskUsage_RAW ImageSize ImageSize_RAW ExecutableSize ExecutableSize_RAW Weight Weight_RAW
condor_qedit 1.0 DiskUsage 43
condor_q 1.0 -af DiskUsage DiskUsage_RAW
condor_release 1.3
await in_history 1.3
condor_history 1.3 -af DiskUsage DiskUsage_RAW

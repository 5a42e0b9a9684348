# The other spellings of should_transfer_files and when_to_transfer_output.
try() {
  echo "$1"
  printf 'executable = /bin/true\n%s\nqueue\n' "$1" >job.sub
  condor_submit -terse -dry-run - job.sub 2>&1 | grep -E '^(ShouldTransferFiles|WhenToTransferOutput|WARNING)' | sort
}
for word in always Never AUTO; do try "should_transfer_files = $word"; done
for word in always true yes never false no OnExit onsuccess; do try "when_to_transfer_output = $word"; done
try 'output_destination = results'

# Faults in directives and macros, and odd but lawful descriptions.
try() {
  printf 'executable = /bin/true\nhold = true\n%b\n' "$1" >job.sub
  echo "--- $1"
  show condor_submit job.sub "${@:2}"
}
try 'error : stop here\nqueue'
try 'include : absent\nqueue'
try 'arguments = $INT(word)\nqueue'
try 'when_to_transfer_output = never\nqueue'
try 'should_transfer_files = yes\nwhen_to_transfer_output = never\nqueue'
try 'should_transfer_files = no\nwhen_to_transfer_output = never\nqueue'
try 'should_transfer_files = if_needed\nwhen_to_transfer_output = on_exit_or_evict\nqueue'
condor_q -af:j Args ShouldTransferFiles WhenToTransferOutput

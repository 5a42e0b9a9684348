# URLs and a job's own plug-ins add clauses to Requirements.
touch plugin
try() {
  echo "--- $*"
  printf '%s\n' 'executable = /bin/true' "$@" queue >job.sub
  condor_submit -dry-run job.ad job.sub >/dev/null
  grep -E '^(Transfer(Input|Plugins|OutputRemaps)|OutputDestination|CheckpointDestination|In|Out) ?=' job.ad | sort
  grep -E '^Requirements ?=' job.ad | sed 's/.*RequestMemory)//'
}
try 'transfer_input_files = osdf:///a/b, plugin, https://example.org/c?d=e, token+https://example.org/f'
try 'should_transfer_files = yes' 'transfer_input_files = file:///etc/passwd' 'output_destination = davs://example.org/x'
try 'should_transfer_files = yes' 'transfer_output_remaps = "a = pelican://example.org/a?b=c; d = e"'
try 'should_transfer_files = yes' 'transfer_plugins = tar,zip=plugin' 'transfer_input_files = tar://a, http://example.org/b'
try 'should_transfer_files = yes' 'transfer_input_files = http://example.org/b' 'requirements = HasFileTransferPluginMethods =!= ""'
try 'should_transfer_files = yes' 'checkpoint_destination = https://example.org/saved' 'output = https://example.org/out'

# A site's own submit commands set attributes of the type of their samples, and +Owner is refused.
cat >>"$CONDOR_CONFIG" <<'CONFIG'
EXTENDED_SUBMIT_COMMANDS @=end
  Project = "name"
  LongJob = true
  Weight = -1
  Sites = "a,b"
  Data = "filename"
  Ignored = undefined
  Banned = error
@end
CONFIG
condor_reconfig >/dev/null
await condor_config_val -schedd EXTENDED_SUBMIT_COMMANDS
try() { printf 'executable = /bin/true\nhold = true\n%b\nqueue\n' "$1" >job.sub; show condor_submit -terse job.sub; }
try 'project = red one\nlongjob = false\nweight = 2 * 3\nsites = x y, z\ndata = d.txt\nignored = 1'
condor_q -af:lrn Project LongJob Weight Sites Data Ignored
try 'banned = 1'
try '+Owner = "somebody"'

# Preserved paths, remapped directories, changed inputs, an empty output list and a shared output file.
cat >prog <<'EOF2'
#!/bin/sh
find . -type f ! -name '.*' ! -name '_condor_*' | LC_ALL=C sort
echo complaint >&2
mkdir -p d/e f
touch new d/b d/e/c f/g
[ ! -e changed ] || echo more >>changed
EOF2
chmod +x prog
submit() {
  mkdir -p $1/in/deep
  touch $1/in/{same,changed,deep/x}
  printf '%s\n' 'executable = prog' 'should_transfer_files = yes' 'output = out' 'error = out' \
    "initialdir = $1" "${@:2}" queue | condor_submit -terse
}
submit 1 'transfer_input_files = in/'
submit 2 'transfer_input_files = in/deep/x' 'transfer_output_files = d/e/c, f' 'preserve_relative_paths = true'
submit 3 'transfer_output_files = ""'
submit 4 'transfer_output_files = new, d' 'transfer_output_remaps = "new = made/up/n; d = z"'
submit 5 'transfer_output_files = d/, f/g' 'transfer_output_remaps = "b = b2; f/g = not-used"'
submit 6 'transfer_input_files = in/deep/' 'transfer_output_files = d/e/' 'preserve_relative_paths = true'
submit 7 'transfer_output_files = new' 'transfer_output_remaps = "new = in/deep/"'
submit 8 'transfer_input_files = ./' 'transfer_output_files = ./new' 'output = logs/out' 'error = logs/err'
settled() { [[ -z $(condor_q -constraint 'JobStatus != 5' -af ProcId) ]]; }
await settled
condor_q -af:j HoldReasonCode HoldReasonSubCode
for job in 1 2 3 4 5 6 7 8; do
  echo "$job had:" $(cat $(find $job -name out))
  echo "$job left:" $(cd $job; find . -type f ! -name same ! -name x ! -path ./in/changed | LC_ALL=C sort)
done

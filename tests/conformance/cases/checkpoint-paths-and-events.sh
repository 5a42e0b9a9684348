# A checkpoint is a file transfer without remaps: it has events, and files lose their directories.
cat >prog <<'END'
#!/bin/sh
if [ -e $1/started ]; then find . -name '*.ckpt' | sort >$1/found; exit 0; fi
[ -e a ] && { touch $1/started; exec sleep 60; }
mkdir -p a b/inner c
touch a/file.ckpt b/inner/contents.ckpt c/directory.ckpt
exit 85
END
chmod +x prog
condor_submit -terse <<END
executable = prog
arguments = $PWD
should_transfer_files = yes
checkpoint_exit_code = 85
transfer_checkpoint_files = a/file.ckpt, b/, c
transfer_output_files = ""
log = job.log
queue
END
await test -e started
condor_vacate_job 1.0
await in_history 1
cat found
condor_history -af CheckpointNumber 'TransferOutFinished > 0' NumJobStarts
grep -o '[A-Za-z]* transferring .*' job.log | head -6

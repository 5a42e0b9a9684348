# Where condor_history stops, and how it writes whole ads.
printf 'executable = /bin/true\nrequirements = false\nqueue 2\n' >job.sub
for _ in 1 2; do condor_submit -terse job.sub; done
for job in 1.0 1.1 2.0 2.1; do condor_rm $job; await in_history $job; done
show condor_history -since 1.1 -af:j JobStatus
show condor_history -since 1 -af:j JobStatus
show condor_history -since 'ProcId == 0' -af:j JobStatus
show condor_history -scanlimit 3 -constraint 'ProcId == 0' -af:j JobStatus
show condor_history -limit 0 -af:jh Cmd JobStatus
show condor_history 1.0 2.1 -format '%d.' ClusterId -format '%d\n' ProcId
for form in -long -json -jsonl -xml; do
  show condor_history 1 $form -attributes ProcId,Cmd
  show condor_history 9 $form
done

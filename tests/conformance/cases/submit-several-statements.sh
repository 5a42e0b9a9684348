# Several queue statements share a cluster until the executable changes; items may be commands.
cat >job.sub <<'END'
executable = /bin/true
hold = true
arguments = first $(Process)
queue 2
queue arguments, output from (
  second, $(Cluster).$(Process).out
)
executable = /bin/false
output = last.out
arguments = $(a) $(b) $(Row)
queue from table rows.csv
END
printf 'a,b\n1 2, 3\n4,5\n' >rows.csv
show condor_submit job.sub
condor_q -af:j, Cmd Args Out
show condor_submit -single-cluster -terse job.sub
show condor_submit -maxjobs 2 job.sub
seq 2 | show condor_submit executable=/bin/true hold=true 'arguments=n$(Item)' -queue from -
condor_q -constraint 'ClusterId > 2' -af Args

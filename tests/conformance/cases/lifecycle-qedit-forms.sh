# Every way to name jobs and edits for condor_qedit, which changes all of them or none.
printf 'executable = /bin/true\nrequirements = false\nqueue 2\n' >job.sub
for _ in 1 2; do condor_submit -terse job.sub; done
show condor_qedit 1.0 2 b -ProcId A 1 C=-3
show condor_qedit "$USER" D '"x y"'
show condor_qedit -owner "$USER" -jobids 1.1,2.0 -constraint 'ProcId == 1' E true
printf 'F = 1.5\nG = "g"\n' >edits
show condor_qedit 2.1 -edits edits
echo '{"H": [1, 2]}' | show condor_qedit 2.1 -edits:json -
show condor_qedit -dry-run 1 A 7
show condor_qedit 1.0 9.0 A 8
show condor_qedit 9 A 9
show condor_qedit somebody A 10
show condor_qedit -const false -owner x -jobids 1.0,1.1,2.1,3 A 11
show condor_qedit 1.0 +A 12
show condor_qedit 1.0 A ''
show condor_qedit 1.0 A 13 Owner '"x"'
condor_q -af:jr A b C D E F G H

# What each command says of a schedd that does not exist.
name=nobody@nowhere.localdomain
show condor_q -name $name
show condor_rm -name $name 1
show condor_hold -name $name 1
show condor_qedit -name $name 1 A 1
show condor_prio -n $name +1 1
show condor_history -name $name -af ClusterId
printf 'executable = /bin/true\nqueue\n' >job.sub
show condor_submit -name $name job.sub

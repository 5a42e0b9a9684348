# What condor_submit_dag writes, and will not overwrite.
# knob: DAGMAN_USE_STRICT=0
# knob: DAGMAN_USER_LOG_SCAN_INTERVAL=1
printf 'JOB a node.sub\nENV GET ONE TWO\nENV SET x=1;y=2\nSET_JOB_ATTR Mine = 1\n' | tee a.dag >b.dag
brief() { grep -vE '^(executable|environment|copy_to_spool|#)' $1 | sed -E 's, -CsdVersion [^$]*\$[^$]*\$,,; s, -dagman [^ ]*,,'; }
show condor_submit_dag -no_submit -maxjobs 2 -MaxIdle 3 -maxpre 4 -maxpost 5 -batch-name 'x y' -priority 7 \
  -usedagdir -append 'foo=1' -include_env FOO,BAR -insert_env 'a=1;b=2 3' -notification never a.dag
brief a.dag.condor.sub
show condor_submit_dag -no_submit a.dag
condor_submit_dag -no_submit -update_submit a.dag >/dev/null
grep -o -- '-Max[A-Za-z]* [0-9]*' a.dag.condor.sub
touch a.dag.rescue001 a.dag.rescue002
show condor_submit_dag -no_submit -dorescuefrom 3 a.dag
condor_submit_dag -no_submit a.dag | grep rescue
condor_submit_dag -no_submit -f a.dag >/dev/null
ls
condor_submit_dag -no_submit -f -autorescue 0 -suppress_notification -AlwaysRunPost a.dag b.dag >/dev/null
brief a.dag.condor.sub | grep ^arguments
show condor_submit_dag missing.dag

# The commands that read only files.
# HTCondor 25.7 exits with 1 after a successful transform, against its manual, so that status is not shown.
printf 'Memory = 500\nName = "a"\nOldErr = 1\n\nMemory = 4000\nName = "b"\n' >ads
printf 'REQUIREMENTS Memory < 1000\nfactor = 3\nEVALSET Half Memory / 2\nSET Limit Memory * $(factor)\nRENAME Name Label\nDELETE /Err$/\n' >rules
condor_transform_ads -rules rules ads
condor_transform_ads -rules rules -in ads -out:json -
show condor_transform_ads -rules rules
submit='000 (001.000.000) 2026-01-01 10:00:00 Job submitted from host: <127.0.0.1:1>\n    DAG Node: A\n...\n'
hold='012 (001.000.000) 2026-01-01 10:00:01 Job was held.\n\twhy\n\tCode 1 Subcode 2\n...\n'
abort='009 (001.000.000) 2026-01-01 10:00:02 Job was aborted.\n\twhy\n...\n'
printf "$submit$hold" >start.log
printf "$abort" >end.log
printf "$submit$abort$abort" >twice.log
show condor_check_userlogs end.log start.log
show condor_check_userlogs start.log
show condor_check_userlogs end.log
show condor_check_userlogs twice.log
show condor_evicted_files list 1.0
show condor_evicted_files 1.0 2.0
show condor_evicted_files dir x

# condor_wait on logs that are already written.
export TZ=EST5
cat >job.log <<'LOG'
000 (007.000.000) 2024-03-05 10:00:00 Job submitted from host: <127.0.0.1:9618>
    first note
    second note
...
000 (007.001.000) 2024-03-05 10:00:00 Job submitted from host: <127.0.0.1:9618>
...
000 (1008.000.000) 2024-03-05 10:00:01 Job submitted from host: <127.0.0.1:9618>
...
040 (007.000.000) 2024-03-05 10:00:02 Started transferring input files
	Transferring to host: <127.0.0.1:9619>
...
001 (007.000.000) 2024-03-05 10:00:02 Job executing on host: <127.0.0.1:9619>
	SlotName: slot1_1@node
	Cpus = 1
	Disk = 2048
	Memory = 128
...
006 (007.000.000) 2024-03-05 10:00:03 Image size of job updated: 125
	5  -  MemoryUsage of job (MB)
	4692  -  ResidentSetSize of job (KB)
...
005 (007.000.000) 2024-03-05 10:00:04 Job terminated.
	(1) Normal termination (return value 3)
		Usr 0 00:01:02, Sys 0 00:00:03  -  Run Remote Usage
		Usr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage
		Usr 1 00:01:02, Sys 0 00:00:03  -  Total Remote Usage
		Usr 0 00:00:00, Sys 0 00:00:00  -  Total Local Usage
	12  -  Run Bytes Sent By Job
	125640  -  Run Bytes Received By Job
	12  -  Total Bytes Sent By Job
	125640  -  Total Bytes Received By Job
	Partitionable Resources :    Usage  Request Allocated 
	   Cpus                 :     0.25        1         1 
	   Disk (KB)            :   136        1000      2048 
	   Memory (MB)          :     5         128       128 
	   TimeExecute (s)      :     2                       

	Job terminated of its own accord at 2024-03-05T15:00:04Z with exit-code 3.
...
012 (1008.000.000) 2024-03-05 10:00:05 Job was held.
	via condor_hold (by user someone)
	Code 1 Subcode 0
...
009 (007.001.000) 2024-03-05 10:00:06 Job was aborted.
	a "reason" with <marks> & more
...
LOG
: >empty.log
show condor_wait job.log 7
show condor_wait -status job.log 7.0
show condor_wait -status -num 1 job.log
show condor_wait -num 2 -log job.log -1
show condor_wait -wait 1 job.log
show condor_wait -wait 0 job.log
show condor_wait job.log 99
show condor_wait -event-id 12 -status job.log 1008
show condor_wait empty.log
show condor_wait missing.log
show condor_wait job.log seven
show condor_wait -echo job.log 7
show condor_wait -all -echo:ISO_DATE,UTC,SUB_SECOND job.log 1008.0.0
condor_wait -allevents -echo:JSON job.log >json.log
condor_wait -allevents -echo:XML job.log >xml.log
cat json.log xml.log
show condor_wait -status json.log 7
show condor_wait -echo:ISO_DATE xml.log 7
sed 's/$/\r/' job.log >crlf.log
show condor_wait -status crlf.log 7
head -c -20 job.log >cut.log
show condor_wait -wait 1 cut.log 7.1

"""`pyschedd bench`: verified workloads, timed on pyschedd and on any other schedd."""

"""`pyschedd report`: what became of a set of jobs, from the same queries as condor_q and condor_history."""

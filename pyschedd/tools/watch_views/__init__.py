"""The job counts of condor_watch_q, and their display."""

"""The built-in views of condor_q, and the sources of jobs that it and condor_history list."""

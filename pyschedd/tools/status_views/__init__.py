"""The views of condor_status and condor_userprio, and the queries for their ads."""

"""The schedd's commands on jobs."""

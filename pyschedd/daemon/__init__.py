"""The schedd daemon, which runs on trio."""

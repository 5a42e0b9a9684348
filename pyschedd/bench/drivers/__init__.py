"""Drivers for a schedd: its commands, `pyschedd.Client`, and HTCondor's bindings."""

"""CEDAR, HTCondor's wire protocol, without the I/O."""

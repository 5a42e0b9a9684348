"""The front end for CEDAR, the wire protocol of HTCondor's own commands and bindings."""

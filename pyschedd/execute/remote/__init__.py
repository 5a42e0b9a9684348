"""Running jobs on the execute nodes of an HTCondor pool. Imported only if PYSCHEDD_EXECUTOR = pool."""

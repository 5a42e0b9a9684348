"""Maintenance of a pool's store: backups, integrity checks, and import from HTCondor."""

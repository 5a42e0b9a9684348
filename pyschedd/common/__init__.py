"""Errors, HTCondor's constants, pool paths, privileges and threads, which every other package may use."""

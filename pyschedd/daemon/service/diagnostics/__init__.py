"""Builds the results of `pyschedd why`. docs/guides/why.md describes their fields."""

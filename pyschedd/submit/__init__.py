"""The submit language: from a description to batches of job ads. Start at `api`."""

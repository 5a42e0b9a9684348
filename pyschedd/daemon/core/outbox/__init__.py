"""Delivers committed outbox entries to event logs and mail, exactly once."""

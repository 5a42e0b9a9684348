"""The writer, the dispatcher and the outbox relay."""

"""Which of a job's files are transferred, and how they are copied and checkpointed."""

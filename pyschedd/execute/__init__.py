"""Job execution: the executor interface and its implementations."""

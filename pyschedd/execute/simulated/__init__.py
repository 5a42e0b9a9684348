"""The executor for simulated jobs."""

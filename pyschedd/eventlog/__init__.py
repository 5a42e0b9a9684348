"""The job event log and email notifications."""

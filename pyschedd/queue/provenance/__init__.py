"""The origin of each attribute of a job, recorded in hidden columns as the job changes."""

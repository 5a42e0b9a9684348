"""JOB_TRANSFORM_*: programs, parsed once, that rewrite blocks of new jobs."""

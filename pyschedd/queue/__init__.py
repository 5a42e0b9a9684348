"""The job queue: job state transitions and their effects.

It reads no clock; its only I/O is loading configuration.
"""

"""Codecs for the daemon's wire protocols. This package does no I/O."""

"""The executor for processes on this machine."""

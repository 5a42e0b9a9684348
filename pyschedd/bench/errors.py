"""Benchmark errors."""

from pyschedd.common.errors import PyscheddError


class BenchError(PyscheddError):
    """A schedd rejected a request, did not respond, or returned a wrong result."""

"""The Python client API: `operations` defines the requests, and two thin clients do the I/O."""

from pyschedd.client.blocking import Client

__all__ = ["Client"]

"""HTCondor's job queue daemon, reimplemented in Python."""

# Every command and every run of pytest imports this package, and most need none of these.
__lazy_modules__ = [
    "pyschedd.client.asynchronous",
    "pyschedd.client.blocking",
    "pyschedd.client.conversion",
    "pyschedd.client.operations",
    "pyschedd.common.errors",
    "pyschedd.common.version",
]

from pyschedd.client.asynchronous import AsyncClient
from pyschedd.client.blocking import Client
from pyschedd.client.conversion import Expr
from pyschedd.client.operations import Submitted
from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError
from pyschedd.common.version import VERSION as __version__

__all__ = [
    "AsyncClient",
    "Client",
    "Expr",
    "NoDaemonError",
    "PyscheddError",
    "RefusedError",
    "Submitted",
    "__version__",
]

"""The standard streams and environment that a command inherits, and corrections to Python's handling of
them.
"""

import os
import sys

from pyschedd.tools import terminal

# What Python sets LC_CTYPE to when it starts in the C locale
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")


def initialize_stdio() -> None:
    _reopen_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        # HTCondor treats file names and arguments as bytes, so they pass through unchanged in any locale.
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    terminal.install_filters()
    if os.environ.get("LC_CTYPE") in _COERCED_LOCALES:
        _restore_locale()


def print_hint(text: str) -> None:
    """Print `text` to standard error if it is a terminal.

    Programs parse HTCondor's messages, so they get no extra text.
    """
    if sys.stderr.isatty():
        sys.stdout.flush()
        print(text, file=sys.stderr)


def _reopen_closed_streams() -> None:
    """Open /dev/null for each closed standard stream, so that the daemon's socket cannot reuse its
    descriptor.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _restore_locale() -> None:
    """Undo Python's coercion of LC_CTYPE, so that `getenv` gives jobs the user's environment."""
    try:
        with open("/proc/self/environ", "rb") as file:
            _, separator, rest = (b"\0" + file.read()).partition(b"\0LC_CTYPE=")
    except OSError:
        return
    if separator:
        os.environb[b"LC_CTYPE"] = rest.partition(b"\0")[0]
    else:
        del os.environ["LC_CTYPE"]


def flush_or_drop_output() -> None:
    """Flush standard output, or discard it if it cannot be written, so that Python reports no error
    at exit.
    """
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

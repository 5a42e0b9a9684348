"""Converts termination signals to KeyboardInterrupt, so that cleanup code runs."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def raise_on_signal() -> AbstractContextManager[None]:
    def raise_interrupt() -> None:
        raise KeyboardInterrupt

    return _install_signal_handler(raise_interrupt)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer termination signals until the block ends, so that a second Ctrl-C cannot interrupt cleanup."""
    received: list[bool] = []
    with _install_signal_handler(lambda: received.append(True)):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def _install_signal_handler(callback: Callable[[], None]) -> Iterator[None]:
    # Ignored signals, as under nohup, stay ignored.
    signal_numbers = [
        signal_number
        for signal_number in _TERMINATION_SIGNALS
        if signal.getsignal(signal_number) != signal.SIG_IGN
    ]
    previous_handlers = [
        signal.signal(signal_number, lambda *_: callback()) for signal_number in signal_numbers
    ]
    try:
        yield
    finally:
        for signal_number, handler in zip(signal_numbers, previous_handlers, strict=True):
            signal.signal(signal_number, handler)

"""A local starter's control channel: it receives the runner's commands, and waits for more."""

import contextlib
import math
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator

from pyschedd.execute.local.message_socket import Message, MessageSocket

# The runner sends this after a stop, to interrupt a starter that is blocked on a file.
INTERRUPT_SIGNAL = signal.SIGUSR1

# How long a transfer of results may outlast the grace period. The runner waits 2 seconds longer.
_TRANSFER_EXTRA_SECONDS = 8

PeekHandler = Callable[[str, int, int], tuple[int, bytes]]


class StopInterrupt(BaseException):
    """Raised in `ControlChannel.allow_interruption`. Like KeyboardInterrupt, it is not an Exception."""


class ControlChannel:
    """The commands in effect for the current run.

    Losing the runner counts as a command to kill immediately.
    """

    def __init__(self, connection: MessageSocket) -> None:
        self.connection = connection
        self._start_command: Message | None = None
        self._should_interrupt: Callable[[], bool] | None = None
        self._reset_state(None)
        self._thread_reports: deque[Message] = deque()
        self._wakeup_fd, self._wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(INTERRUPT_SIGNAL, lambda *_: self._check_interrupt())
        self._poll = select.poll()
        self._poll.register(self._wakeup_fd, select.POLLIN)
        self._poll.register(connection.socket, select.POLLIN)

    def _reset_state(self, run: int | None) -> None:
        self.run = run
        self.is_suspended = False
        self.signals: list[int] = []  # requested by `stop` commands
        self.kill_deadline = math.inf
        self.peek_handler: PeekHandler | None = None
        self.chirp_reply_handler: Callable[[Message], None] | None = None

    @property
    def is_stopping(self) -> bool:
        return self.kill_deadline < math.inf

    @property
    def must_abort(self) -> bool:
        """Whether the run must end even if that discards a transfer of its results."""
        return (
            signal.SIGKILL in self.signals or time.monotonic() > self.kill_deadline + _TRANSFER_EXTRA_SECONDS
        )

    def wait_for_start(self) -> Message | None:
        """Wait for a start command. Return None if the runner has closed the connection."""
        self._reset_state(None)
        self._start_command = None
        while self._start_command is None and self.connection.is_open:
            self.connection.flush_messages()
            self.wait_for_event(None)
        return self._start_command

    def send_report(self, op: str, **details: object) -> None:
        self.connection.enqueue_message({"op": op, "run": self.run, **details})

    def send_report_from_thread(self, op: str, **details: object) -> None:
        """Like `send_report`, for other threads. The main thread takes the report in `wait_for_event`."""
        self._thread_reports.append({"op": op, "run": self.run, **details})
        with contextlib.suppress(BlockingIOError):
            os.write(self._wakeup_writer, b"\0")

    def wait_for_event(self, seconds: float | None) -> None:
        """Wait until a command arrives, a child changes state, or `seconds` elapse."""
        for descriptor, _ in self._poll.poll(None if seconds is None else max(seconds, 0) * 1000):
            if descriptor == self._wakeup_fd:
                os.read(descriptor, 4096)
                while self._thread_reports:
                    self.connection.enqueue_message(self._thread_reports.popleft())
            else:
                self.process_commands()

    def process_commands(self) -> None:
        for command in self.connection.receive_messages():
            op = command["op"]
            if op == "start":
                self._reset_state(command["run"])
                self._start_command = command
            elif op == "peek":
                self.connection.enqueue_message(
                    {"op": "peeked", "ticket": command["ticket"], **self._handle_peek(command)}
                )
            elif command["run"] != self.run:
                continue
            elif op == "chirp_reply":
                if self.chirp_reply_handler:
                    self.chirp_reply_handler(command)
            elif op == "stop":
                self.kill_deadline = min(self.kill_deadline, time.monotonic() + command["grace"])
                self.signals += {command["signal"]} - set(self.signals)
            else:
                self.is_suspended = op == "suspend"
        if not self.connection.is_open:
            self.kill_deadline = 0

    def _handle_peek(self, command: Message) -> Message:
        if self.peek_handler is None or command["run"] != self.run:
            return {"error": "the job is not running"}
        try:
            offset, data = self.peek_handler(command["name"], command["offset"], command["limit"])
        except (OSError, ValueError) as error:
            return {"error": f"cannot read {command['name']}: {getattr(error, 'strerror', error)}"}
        return {"offset": offset, "data": data}

    @contextlib.contextmanager
    def allow_interruption(self, should_interrupt: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Wrap file I/O that may block.

        After a stop, raise StopInterrupt in it once `should_interrupt()` is true.
        """
        self.connection.flush_messages()
        try:
            self._should_interrupt = should_interrupt
            self._check_interrupt()
            yield
        finally:
            self._should_interrupt = None

    def _check_interrupt(self) -> None:
        if should_interrupt := self._should_interrupt:
            self._should_interrupt = None
            self.process_commands()
            if self.is_stopping and should_interrupt():
                raise StopInterrupt
            self._should_interrupt = should_interrupt

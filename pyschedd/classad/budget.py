"""Per-request limits on the CPU time of expression evaluation and on the size of the results.

Exceeding a limit rejects the request. It never changes a value, since that would select the wrong jobs.
"""

from _contextvars import ContextVar
from _thread import _local
from collections.abc import Callable, Sequence
from time import monotonic, thread_time
from typing import Any

from pyschedd.classad.values import ERROR, ComputedList, Record, Value
from pyschedd.common.errors import RefusedError

MAX_RESULT_CHARACTERS = 128 << 20
UNCOUNTED_CHARACTERS = 256  # per value, so that no queue is too long to list
_ITEM_SIZE = 8

# An operation is a node of a syntax tree, or a list item or 8 characters that a function takes or returns.
MAX_OPERATIONS = 2_000_000
MAX_MATCH_SECONDS = 2  # of CPU time for all pattern matches of one evaluation; backtracking cannot be counted
_MATCHES_PER_CHECK = 8

_current_budget: ContextVar[EvaluationBudget | PolicyBudget | None] = ContextVar("budget", default=None)
get_current_budget = _current_budget.get


class BudgetExceededError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__("too-costly", message)


class OperationLimitError(BudgetExceededError):
    """One evaluation has exceeded MAX_OPERATIONS or MAX_MATCH_SECONDS."""


class BatchTimeoutError(Exception):
    """An evaluation of many rows has outlasted its time slice. The caller retries them one at a time."""


class EvaluationBudget:
    """A context manager that limits a task's evaluations, including those that it runs in a thread.

    A waiting request re-evaluates the queue repeatedly, so the budget is reset for each new `now`.
    """

    __slots__ = (
        "_deadline",
        "_max_seconds",
        "_next_check_time",
        "_now",
        "_remaining_characters",
        "_remaining_seconds",
        "_token",
    )

    def __init__(self, seconds: float) -> None:
        self._max_seconds = self._remaining_seconds = seconds
        self._now = self._deadline = self._next_check_time = 0.0
        self._remaining_characters = MAX_RESULT_CHARACTERS

    def __enter__(self) -> None:
        self._token = _current_budget.set(self)

    def __exit__(self, *_: object) -> None:
        _current_budget.reset(self._token)

    def evaluate_and_charge(self, now: float, evaluate: Callable[..., Value], *arguments: Any) -> Value:
        value = self.run_timed(now, evaluate, *arguments)
        self.charge_characters(compute_charged_size(value))
        return value

    def charge_characters(self, characters: int) -> None:
        self._remaining_characters -= characters
        if self._remaining_characters < 0:
            raise BudgetExceededError(
                "the values of the request's expressions total more than "
                f"{MAX_RESULT_CHARACTERS:,} characters; "
                "shorten them, or name fewer jobs"
            )

    def run_timed[T](self, now: float, evaluate: Callable[..., T], *arguments: Any) -> T:
        if self._deadline:  # nested in an evaluation that is already timed
            self.check_deadline()
            return evaluate(*arguments)
        if now != self._now:
            self._now, self._remaining_seconds, self._remaining_characters = (
                now,
                self._max_seconds,
                MAX_RESULT_CHARACTERS,
            )
        self._deadline, self._next_check_time = (
            thread_time() + self._remaining_seconds,
            monotonic() + self._remaining_seconds,
        )
        try:
            self.check_deadline()
            return evaluate(*arguments)
        finally:
            self._remaining_seconds, self._deadline = self._deadline - thread_time(), 0.0

    def check_deadline(self) -> None:
        # The CPU clock is slow to read, and cannot advance faster than the monotonic clock.
        if monotonic() < self._next_check_time or not self._deadline:
            return
        remaining_seconds = self._deadline - thread_time()
        if remaining_seconds <= 0:
            raise BudgetExceededError(
                f"the request's expressions need more than {self._max_seconds:g} s of CPU time "
                "(PYSCHEDD_MAX_EVALUATION_TIME); simplify them, or name fewer jobs"
            )
        self._next_check_time = monotonic() + remaining_seconds


class PolicyBudget:
    """Within this context, an evaluation that exceeds a limit raises BudgetExceededError, not `error`.

    An evaluation of many rows at once raises BatchTimeoutError when `is_expired` returns true.
    """

    __slots__ = ("_is_expired", "_is_in_batch", "_token")

    def __init__(self, is_expired: Callable[[], bool] = lambda: False) -> None:
        self._is_expired = is_expired
        self._is_in_batch = False

    def __enter__(self) -> None:
        self._token = _current_budget.set(self)

    def __exit__(self, *_: object) -> None:
        _current_budget.reset(self._token)

    def charge_characters(self, characters: int) -> None:
        """Policy reads only booleans and numbers, so long values are no reason to hold a job."""

    def run_timed[T](self, now: float, evaluate: Callable[..., T], *arguments: Any) -> T:
        self._is_in_batch = True
        try:
            return evaluate(*arguments)
        finally:
            self._is_in_batch = False

    def check_deadline(self) -> None:
        if self._is_in_batch and self._is_expired():
            raise BatchTimeoutError


class _Counter:
    """What the evaluation that a thread is running may still do."""

    __slots__ = ("is_active", "match_count", "match_deadline", "remaining")

    def __init__(self) -> None:
        self.is_active = False
        self.remaining = 0
        self.match_deadline = 0.0
        self.match_count = 0


class _ThreadState(_local):
    def __init__(self) -> None:
        self.counter = _Counter()


thread_state = _ThreadState()


def limit_operations[T](node_count: int, evaluate: Callable[[Any], T], argument: object) -> T:
    """Call `evaluate(argument)`, having counted `node_count` operations. Raises OperationLimitError.

    Nested calls share the outermost call's limit. A request's `EvaluationBudget` replaces the limit.
    """
    counter = thread_state.counter
    if counter.is_active:
        count_operations(node_count)
        return evaluate(argument)
    if type(get_current_budget()) is EvaluationBudget:
        return evaluate(argument)
    counter.is_active, counter.remaining, counter.match_count = True, MAX_OPERATIONS - node_count, 0
    try:
        return evaluate(argument)
    finally:
        counter.is_active = False


def evaluate_within_limit(node_count: int, evaluate: Callable[[Any], Value], argument: object) -> Value:
    """Like `limit_operations`, but past the limit the value is error, unless a `PolicyBudget` applies."""
    try:
        return limit_operations(node_count, evaluate, argument)
    except OperationLimitError:
        if get_current_budget():
            raise
        return ERROR


def count_operations(count: int) -> None:
    counter = thread_state.counter
    counter.remaining -= count
    if counter.remaining < 0 and counter.is_active:
        raise OperationLimitError(f"an evaluation needs more than {MAX_OPERATIONS:,} operations")


def count_characters(count: int) -> None:
    count_operations(count // _ITEM_SIZE)
    check_budget()


def count_match() -> None:
    """Call this before each pattern match. The CPU clock is slow to read, so most calls skip it."""
    counter = thread_state.counter
    counter.match_count += 1
    if counter.match_count % _MATCHES_PER_CHECK or not counter.is_active:
        return
    if counter.match_count == _MATCHES_PER_CHECK:
        counter.match_deadline = thread_time() + MAX_MATCH_SECONDS
    elif thread_time() > counter.match_deadline:
        raise OperationLimitError(f"an evaluation's pattern matches need more than {MAX_MATCH_SECONDS} s")


def call_counted(function: Callable[..., Value], arguments: Sequence[Value]) -> Value:
    """Call a built-in `function`, counting its string and list `arguments` and result as operations."""
    result = function(*arguments)
    size = len(result) if type(result) is str else _ITEM_SIZE * len(result) if isinstance(result, list) else 0
    for value in arguments:
        if type(value) is str:
            size += len(value)
        elif isinstance(value, list):
            size += _ITEM_SIZE * len(value)
    if size > UNCOUNTED_CHARACTERS:  # Less costs no more than the call itself.
        count_operations(size // _ITEM_SIZE)
    return result


def estimate_size(value: object) -> int:
    """Return the approximate number of characters in a value or cell."""
    if isinstance(value, str | bytes):
        return len(value)
    if type(value) is ComputedList:
        return value.size + _ITEM_SIZE * len(value)
    if isinstance(value, list):
        return sum(map(estimate_size, value)) + _ITEM_SIZE * len(value)
    if type(value) is Record:
        return sum(map(len, value.cells)) + sum(map(estimate_size, value.cells.values()))
    return 0


def compute_charged_size(value: Value) -> int:
    return max(0, estimate_size(value) - UNCOUNTED_CHARACTERS)


def check_budget() -> None:
    """Raise BudgetExceededError if the current budget is exhausted. Call it between slow steps."""
    if budget := get_current_budget():
        budget.check_deadline()

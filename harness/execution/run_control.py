"""The limits of a run: its budget, its time limit, and requests to pause or stop."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from harness.dataset.journal import Paused, StopReason
from harness.dataset.runs import RunWriter
from harness.options import BudgetLimit

POLL_SECONDS = 0.1
GRACE_SECONDS = 0.5
"""How long running work may continue past a limit."""


class StopRun(BaseException):
    """Ends a run from within, whatever exceptions the running strategy handles."""

    def __init__(self, stop_reason: StopReason = "time limit") -> None:
        self.stop_reason = stop_reason


class DeadlinePassed(StopRun):
    """Interrupts a strategy at the end of a time budget."""

    def __init__(self) -> None:
        super().__init__("budget spent")


class Budget:
    """What a run may still spend: simulations, or seconds of wall time outside pauses."""

    def __init__(self, limit: BudgetLimit, journal: RunWriter) -> None:
        self._journal = journal
        self.is_timed = isinstance(limit, timedelta)
        """Whether the run's own limit is a time."""
        self._max_simulations = sys.maxsize if isinstance(limit, timedelta) else limit
        self._deadline = limit.total_seconds() if isinstance(limit, timedelta) else math.inf
        self.run_deadline = self._deadline
        """On the clock ``elapsed_seconds``. ``restrict_to`` does not change it."""
        self.reserved_count = 0
        """For running simulations, and for the refutations that may follow them."""

    @property
    def remaining_count(self) -> int:
        """The simulations that may still start: a huge number until a time is spent, then 0."""
        count = self._max_simulations - self._journal.state.simulations - self.reserved_count
        return count if self.remaining_seconds > 0 else min(count, 0)

    @property
    def remaining_seconds(self) -> float:
        """Negative past the deadline, and infinite without one."""
        return self._deadline - self.elapsed_seconds

    @property
    def elapsed_seconds(self) -> float:
        state = self._journal.state
        return (state.seconds if state.paused else self._journal.seconds) - state.paused_seconds

    def get_share(self, fraction: float) -> BudgetLimit:
        """Return ``fraction`` of what remains, in the run's unit. A count is rounded up."""
        if self.is_timed:
            return timedelta(seconds=fraction * max(0.0, self.remaining_seconds))
        return math.ceil(fraction * max(0, self.remaining_count))

    @contextmanager
    def restrict_to(self, limit: BudgetLimit | None) -> Iterator[None]:
        """Within the block, at most ``limit`` more is spent. None adds no restriction."""
        previous = self._max_simulations, self._deadline
        if isinstance(limit, timedelta):
            self._deadline = min(self._deadline, self.elapsed_seconds + limit.total_seconds())
        elif limit is not None:
            count = self._journal.state.simulations + self.reserved_count + limit
            self._max_simulations = min(self._max_simulations, count)
        try:
            yield
        finally:
            self._max_simulations, self._deadline = previous


class RunControl:
    def __init__(self, journal: RunWriter, time_limit: float | None) -> None:
        self._journal = journal
        self.time_limit = time_limit

    def check_stop(self) -> None:
        """Block while the run is paused. Raises ``StopRun`` if it is to end now."""
        journal = self._journal
        while True:
            if journal.is_requested("stop"):
                raise StopRun("stopped")
            if self.time_limit is not None and journal.seconds > self.time_limit:
                raise StopRun("time limit")
            if (paused := journal.is_requested("pause")) != journal.state.paused:
                journal.write(Paused(paused=paused))
            if not paused:
                return
            time.sleep(POLL_SECONDS)

    def call_at_time_limit(
        self, callback: Callable[[], object], grace_seconds: float = 0.0
    ) -> AbstractContextManager[None]:
        """From another thread, call ``callback`` each second that the block runs past the limit."""
        limit = (self.time_limit or math.inf) + grace_seconds
        return _call_when_expired(lambda: limit - self._journal.seconds, callback)

    @contextmanager
    def interrupt_at_limits(self, budget: Budget) -> Iterator[None]:
        """Raise ``StopRun`` in the block at the time limit, as Ctrl-C raises ``KeyboardInterrupt``.

        At the end of a time ``budget``, raise ``DeadlinePassed``.
        """
        thread_id = ctypes.c_ulong(threading.get_ident())

        def create_raiser(error_type: type[StopRun]) -> Callable[[], object]:
            raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
            return lambda: raise_in_thread(thread_id, ctypes.py_object(error_type))

        # The grace lets code that calls check_stop regularly end at a point of its own choice.
        with (
            self.call_at_time_limit(create_raiser(StopRun), GRACE_SECONDS),
            _call_when_expired(
                lambda: budget.remaining_seconds + GRACE_SECONDS, create_raiser(DeadlinePassed)
            ),
        ):
            yield


@contextmanager
def _call_when_expired(
    get_remaining_seconds: Callable[[], float], callback: Callable[[], object]
) -> Iterator[None]:
    if get_remaining_seconds() == math.inf:
        yield
        return
    finished = threading.Event()

    def wait_and_call() -> None:
        delay = get_remaining_seconds()
        while not finished.wait(min(delay, threading.TIMEOUT_MAX)):
            if (delay := get_remaining_seconds()) <= 0:  # A pause postpones a deadline.
                callback()
                delay = 1.0

    watchdog = threading.Thread(target=wait_and_call, daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        finished.set()
        watchdog.join()

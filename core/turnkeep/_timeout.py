"""Makes all the waits of one call share `timeout=`.

Only waiting for the store counts: locks, connections, answers, and the pauses between attempts.
Time in a model or in the caller's own code does not. Outside a call, as in a background job or
an erasure, each wait has the whole timeout to itself.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from turnkeep._errors import UnavailableError


class _Stopwatch:
    """Runs while any of a call's threads is waiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waits = 0
        self._read_at = 0.0
        self.waited = 0.0
        self.in_call = False

    def add_waits(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            if self._waits:
                self.waited += now - self._read_at
            self._waits, self._read_at = self._waits + change, now


_NO_CALL = _Stopwatch()
_stopwatch = ContextVar("turnkeep_stopwatch", default=_NO_CALL)


@contextmanager
def one_call() -> Iterator[None]:
    """Count the block as one call, or as part of the call that it is in."""
    if _stopwatch.get().in_call:
        yield
        return
    _stopwatch.set(stopwatch := _Stopwatch())
    stopwatch.in_call = True
    try:
        yield
    finally:
        # Unlike resetting the variable, this also reaches the contexts that were copied meanwhile.
        stopwatch.in_call = False


def time_left(timeout: float) -> float:
    """Return how long the current call may still wait."""
    stopwatch = _stopwatch.get()
    return max(0.0, timeout - stopwatch.waited) if stopwatch.in_call else timeout


@contextmanager
def waiting(timeout: float, *, extra: float = 0.0) -> Iterator[float]:
    """Count the block as a wait, and yield the seconds that it may take.

    `extra` is time that the caller asked to wait on top of the timeout, such as for jobs.
    """
    if not (stopwatch := _stopwatch.get()).in_call:
        yield timeout + extra
        return
    stopwatch.add_waits(1)
    stopwatch.waited -= extra
    try:
        yield time_left(timeout)
    finally:
        stopwatch.add_waits(-1)


def acquire(
    lock: "threading.Lock | threading.RLock | threading.Semaphore", timeout: float, what: object
) -> None:
    """Take a lock within the call's time, or raise `UnavailableError` that names `what`."""
    if not lock.acquire(blocking=False):
        with waiting(timeout) as seconds:
            if not lock.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
                raise UnavailableError(f"{what} stayed locked for {timeout:g} seconds")

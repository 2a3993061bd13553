"""Finds a service's rate limit from its 429s, and keeps this process's requests under it."""

import threading
import time

_FIRST_INTERVAL, _MAX_INTERVAL = 0.05, 2.0
_RECOVERY = 0.98
_NEGLIGIBLE = 0.005


class Pacer:
    """Spaces the requests of all threads. It delays nothing until the service has refused one.

    The interval doubles at each refusal, and shrinks a little with each request that gets through.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._interval = 0.0
        self._next_start = 0.0
        self._slowed_at = 0.0

    def wait(self, deadline: float) -> float | None:
        """Wait for a turn, and return when it was booked; None if it would be after `deadline`."""
        with self._lock:
            now = time.monotonic()
            if self._next_start > max(now, deadline):
                return None
            start = max(now, self._next_start)
            self._next_start = start + self._interval
        if start > now:
            time.sleep(start - now)
        return now

    def refused(self, booked_at: float) -> None:
        with self._lock:
            # Requests that were booked at the old pace say nothing about the new one.
            if booked_at >= self._slowed_at:
                self._interval = min(max(2 * self._interval, _FIRST_INTERVAL), _MAX_INTERVAL)
                self._slowed_at = time.monotonic()

    def accepted(self) -> None:
        with self._lock:
            self._interval *= _RECOVERY if self._interval > _NEGLIGIBLE else 0

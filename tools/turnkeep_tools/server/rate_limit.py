"""Limits how fast each API key may call, so that one caller cannot crowd out the others."""

import time


class RateLimit:
    """A token bucket for each key, which holds one second's requests. Use it on the event loop."""

    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self._capacity = max(per_second, 1)
        self._buckets: dict[str, tuple[float, float]] = {}
        """The tokens that each key had left, and when."""

    def admit(self, key_id: str) -> float:
        """Count a request and return 0, or return the seconds until there is room for it."""
        now = time.monotonic()
        tokens, then = self._buckets.get(key_id, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - then) * self.per_second)
        if tokens < 1:
            return (1 - tokens) / self.per_second
        self._buckets[key_id] = tokens - 1, now
        return 0

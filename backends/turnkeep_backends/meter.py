"""Counts calls as a metered service does."""

import threading

from turnkeep import _telemetry
from turnkeep._process import ProcessAware
from turnkeep._types import Usage


class Meter(ProcessAware):
    """The thread-safe counters behind `Keep.usage`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._adds = self._retrievals = 0
        self.watch_process()

    @property
    def usage(self) -> Usage:
        return Usage(self._adds, self._retrievals)

    def count(self, *, adds: int = 0, retrievals: int = 0) -> None:
        with self._lock:
            self._adds += adds
            self._retrievals += retrievals
        _telemetry.count_usage(adds, retrievals)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()

"""What recent runs have recalled, so that an agent's later steps do not ask the store again."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from cachetools import TTLCache

from turnkeep._process import ProcessAware

T = TypeVar("T")

_CAPACITY = 1024
# Bounds how long a run that is under way can go on using a fact that another process forgot.
_LIFETIME = 600.0


class Recalls(ProcessAware):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()
        self.watch_process()

    def get(self, key: Hashable, recall: Callable[[], T], *, fresh: bool = False) -> T:
        """Return what is cached under `key`, unless `fresh`; or else cache `recall()`."""
        # If `clear` runs during the recall, the result lands in the cache that it discarded.
        cache = self._cache
        with self._lock:
            found = None if fresh else cache.get(key)
        if found is None:
            found = recall()
            with self._lock:
                cache[key] = found
        return cast(T, found)

    def clear(self) -> None:
        self._cache: TTLCache[Hashable, Any] = TTLCache(_CAPACITY, _LIFETIME)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()

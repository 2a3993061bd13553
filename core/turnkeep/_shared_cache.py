"""A bounded cache which any thread may call and which must survive a fork."""

import threading
from typing import Generic, TypeVar

from cachetools import Cache, LRUCache, TTLCache

from turnkeep._process import ProcessAware

K = TypeVar("K")
V = TypeVar("V")


class SharedCache(ProcessAware, Generic[K, V]):
    """Keeps the `size` most recently used entries, each for at most `ttl` seconds if that is given.

    In the child of a fork it starts empty.
    """

    def __init__(self, size: int, *, ttl: float | None = None) -> None:
        self._size, self._ttl = size, ttl
        self.after_fork_in_child()
        self.watch_process()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        size, ttl = self._size, self._ttl
        with self._lock:
            self._entries: Cache[K, V] = LRUCache(size) if ttl is None else TTLCache(size, ttl)

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._entries[key] = value

    def setdefault(self, key: K, value: V) -> V:
        with self._lock:
            return self._entries.setdefault(key, value)

    def pop(self, key: K) -> V | None:
        with self._lock:
            return self._entries.pop(key, None)

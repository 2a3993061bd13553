"""A bounded cache for an adapter, which any thread may call and which must survive a fork."""

import threading
from typing import Generic, TypeVar

from cachetools import LRUCache

from turnkeep._process import ProcessAware

K = TypeVar("K")
V = TypeVar("V")


class SharedCache(ProcessAware, Generic[K, V]):
    """Keeps the `size` most recently used entries. In the child of a fork it starts empty."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.after_fork_in_child()
        self.watch_process()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[K, V] = LRUCache(self._size)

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

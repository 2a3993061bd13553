"""Keeps the most recently searched indexes, within a number of bytes."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from turnkeep._process import ProcessAware
from turnkeep._timeout import acquire

MAX_BYTES = 256 * 2**20
_ENTRY_BYTES = 2048


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


V = TypeVar("V", bound=Sized)


@dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    charged: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


class IndexCache(ProcessAware, Generic[V]):
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.after_fork_in_child()
        self.watch_process()

    @contextmanager
    def use(self, key: Hashable, create: Callable[[], V]) -> Iterator[V]:
        """Lend the key's value to one thread at a time. Other keys are not held up.

        The value is weighed when it comes back, and must be whole even if the block raised.
        """
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = _Entry(create())
            self._entries.move_to_end(key)
        # The holder may be waiting for the store, so this wait counts towards the call's timeout.
        acquire(entry.lock, math.inf, "The index")
        try:
            yield entry.value
        finally:
            self._weigh(key, entry)
            entry.lock.release()

    def drop(self, matching: Callable[[Hashable], bool] | None = None) -> None:
        """Forget the values whose keys match, or all."""
        with self._lock:
            for key in [key for key in self._entries if matching is None or matching(key)]:
                self.nbytes -= self._entries.pop(key).charged

    def _weigh(self, key: Hashable, entry: _Entry[V]) -> None:
        size = entry.value.nbytes + _ENTRY_BYTES
        with self._lock:
            if self._entries.get(key) is not entry:
                return
            self.nbytes += size - entry.charged
            entry.charged = size
            if size > self.max_bytes:
                self._entries.move_to_end(key, last=False)
            while self.nbytes > self.max_bytes:
                self.nbytes -= self._entries.popitem(last=False)[1].charged

    def after_fork_in_child(self) -> None:
        # Another thread may have been halfway through changing a value.
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry[V]] = OrderedDict()
        self.nbytes = 0

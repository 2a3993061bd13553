"""What this process remembers of one user's records between calls."""

import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Generic, TypeVar

from cachetools import FIFOCache
from crewai.memory.types import MemoryRecord

from turnkeep import Item, User
from turnkeep_crewai._compat import current_run
from turnkeep_crewai._records import RECORDS, SOURCE, Summary, Value, from_item

T = TypeVar("T")
Scope = tuple[str, ...]

MAX_AGE = 30.0
"""How long the reads of one crew or flow run may share a request to a remote store."""

# Apart from the records, so that a touch cannot undo another process's update or delete.
TOUCHES = ("touches",)

_NOW = 1e-9
_FIRST_PAGE, _LARGEST_PAGE = 8, 2048
_REMEMBERED_RUNS = 64


class NamespaceCache(Generic[T]):
    """An incrementally refreshed cache of `summarise(value)` for each item in a namespace."""

    def __init__(self, user: User, namespace: Scope, summarise: Callable[[Value], T]) -> None:
        self._list = partial(user.state.list, namespace, source=SOURCE, max_age=MAX_AGE)
        self._summarise = summarise
        self._updated_at: dict[str, datetime] = {}
        self._first_seen: dict[str, float] = {}
        """Of recent items. Another process's write may yet appear in the listing after them."""
        self.values: dict[str, T] = {}

    def read_changes(self) -> None:
        """Read pages, newest first, down to an item that is unchanged. Deletions are not seen."""
        now, size, offset = time.monotonic(), _FIRST_PAGE, 0
        changed: dict[str, tuple[datetime, T]] = {}
        read: set[str] = set()
        while True:
            page = self._list(limit=size, offset=offset)
            # Pages overlap by one item, so a delete that has shifted them shows.
            if offset and not (page and page[0].key in read):
                offset = 0
                continue
            read.update(item.key for item in page)
            fresh = [item for item in page if self._updated_at.get(item.key) != item.updated_at]
            changed |= {item.key: (item.updated_at, self._summarise(item.value)) for item in fresh}
            if len(page) < size or not (
                page[-1].key in changed or page[-1].key in self._first_seen
            ):
                break
            size, offset = min(4 * size, _LARGEST_PAGE), offset + size - 1
        self._first_seen = {key: at for key, at in self._first_seen.items() if now - at < MAX_AGE}
        if self._updated_at:
            self._first_seen |= dict.fromkeys(changed, now)
        for key, (updated_at, value) in changed.items():
            self._put(key, updated_at, value)

    def refresh(self) -> None:
        """Read the changes. If the store then holds another number of items, read them all."""
        self.read_changes()
        if self.values and len(self._list(limit=2, offset=len(self.values) - 1)) != 1:
            self.evict(list(self.values))
            self._first_seen = {}
            self.read_changes()

    def evict(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._updated_at.pop(key, None)
            self.values.pop(key, None)

    def _put(self, key: str, updated_at: datetime, value: T) -> None:
        self._updated_at[key], self.values[key] = updated_at, value


class ScopeIndex(NamespaceCache[Summary]):
    """The records' summaries, indexed by each scope that holds them."""

    def __init__(self, user: User) -> None:
        super().__init__(user, RECORDS, Summary.of)
        self._by_scope: dict[Scope, dict[str, Summary]] = {}

    def within(self, scope: Scope) -> dict[str, Summary]:
        return self._by_scope.get(scope, {})

    def evict(self, keys: Sequence[str]) -> None:
        for key in self.values.keys() & keys:
            for scope in _prefixes(self.values[key].scope):
                del self._by_scope[scope][key]
                if not self._by_scope[scope]:
                    del self._by_scope[scope]
        super().evict(keys)

    def _put(self, key: str, updated_at: datetime, value: Summary) -> None:
        self.evict([key])
        super()._put(key, updated_at, value)
        for scope in _prefixes(value.scope):
            self._by_scope.setdefault(scope, {})[key] = value


def _prefixes(scope: Scope) -> list[Scope]:
    return [scope[:depth] for depth in range(len(scope) + 1)]


class RecordCache:
    """The scopes of a user's records and when each was last recalled. It is thread-safe."""

    def __init__(self, user: User) -> None:
        self.user = user
        self.list_items = partial(user.state.list, RECORDS, source=SOURCE, max_age=MAX_AGE)
        """Lists the records' items, as of the last `revalidate` or later."""
        self._lock = threading.Lock()
        self._runs: FIFOCache[str, None] = FIFOCache(_REMEMBERED_RUNS)
        self._index = ScopeIndex(user)
        self._touches = NamespaceCache(user, TOUCHES, lambda v: datetime.fromisoformat(v["at"]))
        # Where writes are metered, a touch is not worth one, and stays in this process.
        self._local_touches: dict[str, datetime] | None = {} if user.keep.batch else None

    def revalidate(self, *, force: bool = False) -> None:
        """Ask a remote store what is new: once in a run, and on every call outside one."""
        run = None if force else current_run()
        with self._lock:
            if run not in self._runs:
                self.user.state.list(TOUCHES, source=SOURCE, limit=0, max_age=_NOW)
                if run is not None:
                    self._runs[run] = None

    def summaries(self, scope: Scope) -> dict[str, Summary]:
        """Return the summary of each record in a scope or under it, by key."""
        self.revalidate()
        with self._lock:
            self._index.refresh()
            return self._index.within(scope).copy()

    def keys_if_few(self, scope: Scope, limit: int) -> list[str] | None:
        """Return a scope's keys, if that is fewer records than a search would read to fill a page.

        They may include records that another process has deleted.
        """
        with self._lock:
            # A scope that was large is not worth a read to learn whether it still is.
            if not scope or not self._is_few(scope, limit):
                return None
            self._index.read_changes()
            return list(self._index.within(scope)) if self._is_few(scope, limit) else None

    def _is_few(self, scope: Scope, limit: int) -> bool:
        # Down a ranking of them all, one record in `total / count` is in the scope.
        return len(self._index.within(scope)) ** 2 <= limit * len(self._index.values)

    def records(self, items: list[Item]) -> list[MemoryRecord]:
        """Return the items as records, each with the time of its last touch."""
        if not items:
            return []
        with self._lock:
            if (touches := self._local_touches) is None:
                self._touches.read_changes()
                touches = self._touches.values
            times = [touches.get(item.key) for item in items]
        return list(map(from_item, items, times))

    def touch(self, keys: list[str]) -> None:
        """Note that these records were recalled just now."""
        now = datetime.now(UTC)
        if self._local_touches is not None:
            with self._lock:
                self._local_touches |= dict.fromkeys(keys, now)
            return
        touch = {"namespace": TOUCHES, "source": SOURCE, "index": False}
        self.user.state.put_many(
            touch | {"key": key, "value": {"at": now.isoformat()}} for key in keys
        )

    def delete(self, keys: list[str] | None) -> int:
        """Delete these records, or with None all of them, and return how many there were."""
        deleted = self.user.state.delete(RECORDS, keys, source=SOURCE)
        self.user.state.delete(TOUCHES, keys, source=SOURCE)
        with self._lock:
            for cache in self._index, self._touches:
                cache.evict(list(cache.values) if keys is None else keys)
            if touches := self._local_touches:
                for key in list(touches) if keys is None else keys:
                    touches.pop(key, None)
        return len(deleted.ids)

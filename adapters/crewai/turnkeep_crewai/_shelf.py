"""One user's records, with what this process remembers of them between calls."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Generic, TypeVar

from crewai.execution import get_execution_uuid
from crewai.memory.types import MemoryRecord

from turnkeep import Item, User
from turnkeep_crewai._records import RECORDS, Summary, Value, from_item
from turnkeep_crewai._user import SOURCE

T = TypeVar("T")

MAX_AGE = 30.0
"""How long the reads of one crew or flow run may share a request to a remote store."""

# Apart from the records, so that a touch cannot undo another process's update or delete.
TOUCHES = ("touches",)

_NOW = 1e-9
_FIRST_PAGE, _LARGEST_PAGE = 8, 2048
_REMEMBERED_RUNS = 64


class Digest(Generic[T]):
    """A little of every item in a namespace, kept current by reading only what is newer."""

    def __init__(self, user: User, namespace: tuple[str, ...], read: Callable[[Value], T]) -> None:
        self._user = user
        self._namespace = namespace
        self._read = read
        self._stamps: dict[str, datetime] = {}
        self._recent: dict[str, float] = {}
        """When these were first seen. Another's write may yet turn up behind one of them."""
        self.values: dict[str, T] = {}

    def _page(self, limit: int, offset: int = 0) -> list[Item]:
        return self._user.state.list(
            self._namespace, source=SOURCE, limit=limit, offset=offset, max_age=MAX_AGE
        )

    def catch_up(self) -> None:
        """Take in what was written since the last call, but not what others have deleted."""
        now, size, offset = time.monotonic(), _FIRST_PAGE, 0
        changed: dict[str, tuple[datetime, T]] = {}
        read: set[str] = set()
        while True:
            page = self._page(size, offset)
            # Pages overlap by one item, so a delete that has shifted them shows.
            if offset and not (page and page[0].key in read):
                offset = 0
                continue
            read.update(item.key for item in page)
            fresh = [item for item in page if self._stamps.get(item.key) != item.updated_at]
            changed |= {item.key: (item.updated_at, self._read(item.value)) for item in fresh}
            if len(page) < size or not (page[-1].key in changed or page[-1].key in self._recent):
                break
            size, offset = min(4 * size, _LARGEST_PAGE), offset + size - 1
        self._recent = {key: seen for key, seen in self._recent.items() if now - seen < MAX_AGE}
        if self._stamps:
            self._recent |= dict.fromkeys(changed, now)
        for key, (stamp, value) in changed.items():
            self._put(key, stamp, value)

    def _put(self, key: str, stamp: datetime, value: T) -> None:
        self._stamps[key], self.values[key] = stamp, value

    def refresh(self) -> None:
        """Catch up, and start again if the store then holds another number of items."""
        self.catch_up()
        if self.values and len(self._page(2, len(self.values) - 1)) != 1:
            self.drop(list(self.values))
            self._recent = {}
            self.catch_up()

    def drop(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._stamps.pop(key, None)
            self.values.pop(key, None)


class Summaries(Digest[Summary]):
    """The records' summaries, filed under each scope that holds them."""

    def __init__(self, user: User) -> None:
        super().__init__(user, RECORDS, Summary.of)
        self._filed: dict[tuple[str, ...], dict[str, Summary]] = {}

    def within(self, scope: tuple[str, ...]) -> dict[str, Summary]:
        return self._filed.get(scope, {})

    def _put(self, key: str, stamp: datetime, value: Summary) -> None:
        self.drop([key])
        super()._put(key, stamp, value)
        for scope in _prefixes(value.scope):
            self._filed.setdefault(scope, {})[key] = value

    def drop(self, keys: Sequence[str]) -> None:
        for key in self.values.keys() & keys:
            for scope in _prefixes(self.values[key].scope):
                del self._filed[scope][key]
                if not self._filed[scope]:
                    del self._filed[scope]
        super().drop(keys)


def _prefixes(scope: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [scope[:depth] for depth in range(len(scope) + 1)]


class Shelf:
    def __init__(self, user: User) -> None:
        self.user = user
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._runs: list[str] = []
        self._summaries = Summaries(user)
        self._touches = Digest(user, TOUCHES, lambda value: datetime.fromisoformat(value["at"]))
        self._held_touches: dict[str, datetime] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether it came through a fork, in which its lock may have been held."""
        return self._process != os.getpid()

    def look(self, *, again: bool = False) -> None:
        """Let the reads that follow see all that was stored before this run, or this call."""
        run = None if again else get_execution_uuid()
        with self._lock:
            if run not in self._runs:
                self.user.state.list(TOUCHES, source=SOURCE, limit=0, max_age=_NOW)
                if run is not None:
                    self._runs = [run, *self._runs[: _REMEMBERED_RUNS - 1]]

    def summaries(self, prefix: tuple[str, ...]) -> dict[str, Summary]:
        """Return the summary of each record in a scope or under it, by key."""
        self.look()
        with self._lock:
            self._summaries.refresh()
            return self._summaries.within(prefix).copy()

    def keys_if_few(self, prefix: tuple[str, ...], limit: int) -> list[str] | None:
        """Return a scope's keys, if that is fewer records than a search would read to fill a page.

        They may include records that another process has deleted.
        """
        with self._lock:
            # A scope that was large is not worth a read to learn whether it still is.
            if not prefix or not self._is_few(prefix, limit):
                return None
            self._summaries.catch_up()
            return list(self._summaries.within(prefix)) if self._is_few(prefix, limit) else None

    def _is_few(self, prefix: tuple[str, ...], limit: int) -> bool:
        # Down a ranking of them all, one record in `total / count` is in the scope.
        return len(self._summaries.within(prefix)) ** 2 <= limit * len(self._summaries.values)

    def records(self, items: list[Item]) -> list[MemoryRecord]:
        if not items:
            return []
        with self._lock:
            touches = self._held_touches
            if not self.user.keep.batch:
                self._touches.catch_up()
                touches = self._touches.values
            times = [touches.get(item.key) for item in items]
        return list(map(from_item, items, times))

    def touch(self, keys: list[str]) -> None:
        now = datetime.now(UTC)
        if self.user.keep.batch:
            with self._lock:
                self._held_touches |= dict.fromkeys(keys, now)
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
            for digest in self._summaries, self._touches:
                digest.drop(list(digest.values) if keys is None else keys)
            for key in list(self._held_touches) if keys is None else keys:
                self._held_touches.pop(key, None)
        return len(deleted.ids)

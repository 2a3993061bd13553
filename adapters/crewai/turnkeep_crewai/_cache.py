"""What this process remembers of one user's records between calls."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

from cachetools import FIFOCache
from crewai.memory.types import MemoryRecord

from turnkeep import Item, User
from turnkeep_crewai._compat import current_run
from turnkeep_crewai._embedder import maker_of
from turnkeep_crewai._records import RECORDS, SOURCE, RecordSummary, from_item
from turnkeep_crewai._reembedding import adopt

Scope = tuple[str, ...]

MAX_AGE = 30.0
"""How long the reads of one crew or flow run may share a request to a remote store."""

# Apart from the records, so that a touch cannot undo another process's update or delete.
TOUCHES = ("touches",)

_NOW = 1e-9
_FIRST_PAGE, _LARGEST_PAGE = 8, 2048
_REMEMBERED_RUNS = 64


class ScopeIndex:
    """An incrementally refreshed cache of one summary for each record, indexed by scope."""

    def __init__(self, list_items: Callable[..., list[Item]]) -> None:
        self._list = list_items
        self._by_scope: dict[Scope, dict[str, RecordSummary]] = {}
        self._updated_at: dict[str, datetime] = {}
        self._recent: dict[str, float] = {}
        """When each was first seen. Another process's write may yet be listed after one of them."""

    def within(self, scope: Scope) -> dict[str, RecordSummary]:
        """Return the summaries in a scope or under it, by key."""
        return self._by_scope.get(scope, {})

    def read_changes(self) -> None:
        """Read pages, newest first, down to an item that is unchanged. Deletions are not seen."""
        now, size, offset = time.monotonic(), _FIRST_PAGE, 0
        changed: dict[str, tuple[datetime, RecordSummary]] = {}
        read: set[str] = set()
        while True:
            page = self._list(limit=size, offset=offset)
            # Pages overlap by one item, so a delete that has shifted them shows.
            if offset and not (page and page[0].key in read):
                offset = 0
                continue
            read.update(item.key for item in page)
            fresh = [item for item in page if self._updated_at.get(item.key) != item.updated_at]
            changed |= {item.key: (item.updated_at, RecordSummary.of(item.value)) for item in fresh}
            if len(page) < size or not (page[-1].key in changed or page[-1].key in self._recent):
                break
            size, offset = min(4 * size, _LARGEST_PAGE), offset + size - 1
        self._recent = {key: at for key, at in self._recent.items() if now - at < MAX_AGE}
        if self._updated_at:
            self._recent |= dict.fromkeys(changed, now)
        self.evict(changed)
        for key, (updated_at, summary) in changed.items():
            self._updated_at[key] = updated_at
            for scope in _prefixes(summary.scope):
                self._by_scope.setdefault(scope, {})[key] = summary

    def refresh(self) -> None:
        """Read the changes. If the store then holds another number of items, read them all."""
        self.read_changes()
        count = len(self._updated_at)
        if count and len(self._list(limit=2, offset=count - 1)) != 1:
            self._by_scope, self._updated_at, self._recent = {}, {}, {}
            self.read_changes()

    def evict(self, keys: Iterable[str]) -> None:
        for key in self._updated_at.keys() & keys:
            del self._updated_at[key]
            for scope in _prefixes(self._by_scope[()][key].scope):
                del self._by_scope[scope][key]
                if not self._by_scope[scope]:
                    del self._by_scope[scope]


def _prefixes(scope: Scope) -> list[Scope]:
    return [scope[:depth] for depth in range(len(scope) + 1)]


class ScopeCache:
    """The scopes of a user's records and when each was last recalled. It is thread-safe."""

    def __init__(self, user: User) -> None:
        self.user = user
        self.list_items = partial(user.state.list, RECORDS, source=SOURCE, max_age=MAX_AGE)
        """Lists the records' items, as of the last `revalidate` or later."""
        self._lock = threading.Lock()
        self._runs: FIFOCache[str, None] = FIFOCache(_REMEMBERED_RUNS)
        self._model: str | None = None
        self._index = ScopeIndex(self.list_items)
        # Where writes are metered, a touch is not worth one, and stays in this process.
        self._stores_touches = not user.keep.batch
        self._unstored_touches: dict[str, datetime] = {}

    def revalidate(self, *, force: bool = False) -> None:
        """Ask a remote store what is new: once in a run, and on every call outside one."""
        run = None if force else current_run()
        with self._lock:
            if run not in self._runs:
                self.user.state.list(TOUCHES, source=SOURCE, limit=0, max_age=_NOW)
                if run is not None:
                    self._runs[run] = None

    def match_model(self, vector: Sequence[float]) -> None:
        """Embed the records again if `vector` is known to come from another model than theirs."""
        if (embedder := maker_of(vector)) and embedder.name != self._model:
            self.revalidate()
            with self._lock:
                if embedder.name != self._model:
                    adopt(self.user, embedder, MAX_AGE)
                    self._model = embedder.name

    def summaries(self, scope: Scope) -> dict[str, RecordSummary]:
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
        return len(self._index.within(scope)) ** 2 <= limit * len(self._index.within(()))

    def records(self, items: list[Item]) -> list[MemoryRecord]:
        """Return the items as records, each with the time of its last touch."""
        touches = self._unstored_touches
        if items and self._stores_touches:
            keys = [item.key for item in items]
            found = self.user.state.list(
                TOUCHES, source=SOURCE, keys=keys, limit=None, max_age=MAX_AGE
            )
            touches = {touch.key: datetime.fromisoformat(touch.value["at"]) for touch in found}
        return [from_item(item, touches.get(item.key)) for item in items]

    def touch(self, keys: list[str]) -> None:
        """Note that these records were recalled just now."""
        now, touch = datetime.now(UTC), {"namespace": TOUCHES, "source": SOURCE, "index": False}
        if self._stores_touches:
            value = {"at": now.isoformat()}
            self.user.state.put_many(touch | {"key": key, "value": value} for key in keys)
        else:
            self._unstored_touches |= dict.fromkeys(keys, now)

    def delete(self, keys: list[str] | None) -> int:
        """Delete these records, or with None all of them, and return how many there were."""
        deleted = self.user.state.delete(RECORDS, keys, source=SOURCE)
        self.user.state.delete(TOUCHES, keys, source=SOURCE)
        with self._lock:
            self._index.evict(self._index.within(()) if keys is None else keys)
        for key in list(self._unstored_touches) if keys is None else keys:
            self._unstored_touches.pop(key, None)
        return len(deleted.ids)

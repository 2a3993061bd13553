"""An incrementally refreshed cache of one user's items of one source."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from turnkeep import _json
from turnkeep._backend import ItemQuery, Metric, Namespace
from turnkeep._types import Item, Vectors
from turnkeep_backends.packed.envelopes import size
from turnkeep_backends.packed.items import Touches, expiry
from turnkeep_backends.packed.store import MAX_PAGE, Page
from turnkeep_memory.search.nearest import VectorIndex

Place = tuple[Namespace, str]

# How many items a warm read asks for, beyond this handle's own writes.
_WINDOW = 16
_ENTRY_BYTES, _JSON_COPIES = 1000, 3


@dataclass(slots=True, repr=False)
class _Entry:
    item: Item
    ttl: float | None
    """From the envelope of a packed item. A row has `expires_at` instead."""
    nbytes: int
    is_listed: bool
    """False for a write of ours that no listing has shown: earlier writes may be unseen."""


class ItemCache:
    """The caller serialises calls."""

    def __init__(self) -> None:
        self.checked_at = -math.inf
        self.is_loaded = False
        self.touches: Touches = {}
        self._entries: dict[Place, _Entry] = {}
        """Oldest first."""
        self._vectors: defaultdict[int, VectorIndex[Place]] = defaultdict(VectorIndex)
        self._entry_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._entry_bytes + sum(index.nbytes for index in self._vectors.values())

    @property
    def expiring(self) -> list[Item]:
        return [entry.item for entry in self._entries.values() if entry.ttl is not None]

    def refresh(
        self,
        pages: Callable[[int], Iterable[Page[Item]]],
        restore: Callable[[Item], tuple[Item | None, float | None]],
    ) -> None:
        """Read newest first, until what is left unread must be what is already here.

        `restore` turns a listed item into the item to cache, if any, and its packed TTL.
        """
        # Another process may have renewed these, which does not move them up the list.
        for place in [place for place, entry in self._entries.items() if has_expired(entry.item)]:
            self.remove(place)
        own = sum(not entry.is_listed for entry in self._entries.values())
        listed: dict[Place, Item] = {}
        older: list[Place] = []
        total = None
        for page in pages(_WINDOW + own if self.is_loaded else MAX_PAGE):
            total = page.total if total is None else total
            listed |= {_place(row): row for row in page.rows}
            last = page.rows[-1] if page.rows else None
            if last and self._holds(last) and self._entries[_place(last)].is_listed:
                places = list(self._entries)
                older = [p for p in places[: places.index(_place(last))] if p not in listed]
                if len(listed) + len(older) == total:
                    break
            older = []
        changed = [(row, restore(row)) for row in listed.values() if not self._holds(row)]
        for place in self._entries.keys() - listed.keys() - set(older):
            self.remove(place)
        for row, (item, ttl) in reversed(changed):
            self.remove(_place(row))
            if item is not None:
                self._add(item, ttl)
        for place in reversed(listed):
            if entry := self._entries.pop(place, None):
                entry.is_listed = True
                self._entries[place] = entry
        self.is_loaded = True

    def _holds(self, row: Item) -> bool:
        entry = self._entries.get(_place(row))
        return entry is not None and _version(entry.item) == _version(row)

    def wrote(self, item: Item, ttl: float | None) -> None:
        """Cache an item that this handle has put, unless a later put is cached already."""
        entry = self._entries.get(_place(item))
        is_behind = entry is not None and entry.item.updated_at > item.updated_at
        if self.is_loaded and not is_behind and (item.created or not self._holds(item)):
            self.remove(_place(item))
            self._add(replace(detached(item), created=False), ttl)

    def _add(self, item: Item, ttl: float | None) -> None:
        nbytes = _ENTRY_BYTES + _JSON_COPIES * size(item.value) + len(item.text or "")
        if item.vectors is not None:
            nbytes += item.vectors.nbytes
            self._vectors[item.vectors.shape[1]].put(_place(item), item.vectors)
        self._entries[_place(item)] = _Entry(item, ttl, nbytes, is_listed=False)
        self._entry_bytes += nbytes

    def remove(self, place: Place) -> None:
        if entry := self._entries.pop(place, None):
            self._entry_bytes -= entry.nbytes
            if entry.item.vectors is not None:
                self._vectors[entry.item.vectors.shape[1]].remove(place)

    def deleted(self, namespace: Namespace, keys: Iterable[str] | None) -> None:
        for key in [k for ns, k in self._entries if ns == namespace] if keys is None else keys:
            self.remove((namespace, key))

    def is_fresh(self, max_age: float) -> bool:
        return time.monotonic() - self.checked_at < max_age

    def items(self, prefix: Namespace) -> Iterator[Item]:
        """Yield the unexpired items under a prefix, newest first. They are not copies."""
        for place in reversed(self._entries):
            if item := self._live(place, prefix):
                yield item

    def nearest(
        self, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> Iterator[tuple[Item, float]]:
        if query.keys is not None:
            few: VectorIndex[Place] = VectorIndex()
            items = {}
            for place in (place for place in self._entries if place[1] in query.keys):
                if (live := self._live(place, query.prefix)) and live.vectors is not None:
                    items[place] = live
                    few.put(place, live.vectors)
            yield from ((items[place], score) for place, score in few.nearest(vector, metric))
            return
        if any(index.nbytes for width, index in self._vectors.items() if width != len(vector)):
            for item in self.items(query.prefix):
                if item.vectors is not None and item.vectors.shape[1] != len(vector):
                    # This raises the error for vectors of another length.
                    self._vectors[item.vectors.shape[1]].nearest(vector, metric)
        for place, score in self._vectors.get(len(vector), VectorIndex()).nearest(vector, metric):
            if found := self._live(place, query.prefix):
                yield found, score

    def _live(self, place: Place, prefix: Namespace) -> Item | None:
        if place[0][: len(prefix)] != prefix:
            return None
        entry = self._entries[place]
        item = entry.item
        if entry.ttl is not None:
            item = replace(item, expires_at=expiry(item, entry.ttl, self.touches))
        return None if has_expired(item) else item


def has_expired(item: Item) -> bool:
    return item.expires_at is not None and item.expires_at <= datetime.now(UTC)


def _version(item: Item) -> tuple[object, ...]:
    return item.id, item.updated_at, item.expires_at


def detached(item: Item) -> Item:
    """Return a copy that shares nothing that can be changed."""
    vectors = None if item.vectors is None else item.vectors.copy()
    return replace(item, value=_json.decode(_json.encode(item.value)), vectors=vectors)


def _place(item: Item) -> Place:
    return item.namespace, item.key

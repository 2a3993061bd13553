"""The reads of state that run in this process: filters, and those that the item cache answers."""

import builtins
import itertools
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from turnkeep._backend import ItemQuery, Metric, Namespace, Owner
from turnkeep._errors import TurnkeepError
from turnkeep._types import Hit, Item, Vectors
from turnkeep_backends.packed.item_cache import ItemCache, detached
from turnkeep_backends.packed.store import MAX_PAGE, Page, paginate
from turnkeep_memory.search.cache import IndexCache

T = TypeVar("T")

OVERFETCH = 10
"""A filtered read asks for this many times what it needs, before it pages on."""


class CachedState(ABC):
    """`list`, `nearest` and `namespaces` of a `StateStore`, on a store that only lists pages."""

    def __init__(self) -> None:
        self.caches: IndexCache[ItemCache] = IndexCache()

    @abstractmethod
    def _page(self, owner: Owner, query: ItemQuery, limit: int, offset: int) -> Page[Item]:
        """Return items under the query's prefix as the store has them, newest first."""

    @abstractmethod
    def _selected(self, owner: Owner, rows: Sequence[Item], query: ItemQuery) -> Iterator[Item]:
        """Yield those of a page's items that the query selects, as they were put."""

    @abstractmethod
    def _refresh(self, owner: Owner, source: str, cache: ItemCache) -> None: ...

    @abstractmethod
    def _namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        """Ask the store, not the cache."""

    def list(self, owner: Owner, query: ItemQuery) -> builtins.list[Item]:
        if query.max_age:
            with self._cache(owner, query) as cache:
                passing = (item for item in cache.items(query.prefix) if passes(item, query))
                return [detached(item) for item in take(passing, query)]
        needed = MAX_PAGE if query.limit is None else query.offset + query.limit
        pages = self._pages(owner, query)(needed * OVERFETCH if query.where else needed)
        return take((i for page in pages for i in self._selected(owner, page.rows, query)), query)

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> builtins.list[Hit[Item]]:
        with self._cache(owner, query) as cache:
            passing = (hit for hit in cache.nearest(vector, metric, query) if passes(hit[0], query))
            return [Hit(detached(item), score) for item, score in take(passing, query)]

    def namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        if not query.max_age:
            return self._namespaces(owner, query)
        with self._cache(owner, query) as cache:
            return builtins.list({item.namespace for item in cache.items(query.prefix)})

    def _pages(self, owner: Owner, query: ItemQuery) -> Callable[[int], Iterator[Page[Item]]]:
        """Return a function from the size of the first page to all the pages."""
        return partial(paginate, partial(self._page, owner, query))

    @contextmanager
    def _cache(self, owner: Owner, query: ItemQuery) -> Iterator[ItemCache]:
        with self.caches.use((owner, query.source), ItemCache) as cache:
            if not cache.is_fresh(query.max_age):
                asked_at = time.monotonic()
                self._refresh(owner, query.source, cache)
                cache.checked_at = asked_at
            yield cache

    @contextmanager
    def _changing(self, owner: Owner, *sources: str) -> Iterator[None]:
        """Wrap a write, which may have taken effect even if it fails."""
        try:
            yield
        except TurnkeepError:
            for source in sources:
                self._invalidate(owner, source)
            raise

    def _invalidate(self, owner: Owner, source: str) -> None:
        with self.caches.use((owner, source), ItemCache) as cache:
            cache.checked_at = -math.inf


def passes(item: Item, query: ItemQuery) -> bool:
    if query.keys is not None and item.key not in query.keys:
        return False
    return query.where is None or bool(query.where(item.value))


def take(values: Iterable[T], query: ItemQuery) -> list[T]:
    """Apply the query's offset and limit, reading no more of `values` than that needs."""
    stop = None if query.limit is None else min(query.offset + query.limit, sys.maxsize)
    return list(itertools.islice(values, query.offset, stop))

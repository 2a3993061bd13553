"""State over the documented routes. Filters, TTLs and own vectors are applied here."""

import builtins
import functools
import itertools
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from turnkeep._backend import ItemQuery, Metric, Namespace, NewItem, Owner, Wait
from turnkeep._errors import TurnkeepError
from turnkeep._types import Deleted, Hit, Item, Vectors
from turnkeep_backends.http.api import MAX_HITS, MAX_PAGE, Api
from turnkeep_backends.http.catalog import Catalog
from turnkeep_backends.http.items import Items, address, expiry, searched_text, ttl_of
from turnkeep_backends.http.mirror import Mirror, detached
from turnkeep_backends.http.ranking import similar
from turnkeep_backends.http.sealing import envelope, preview
from turnkeep_memory.search.cache import IndexCache
from turnkeep_memory.search.embedder import Embedding

T = TypeVar("T")

# A filtered read asks for this many times what it needs, before it pages on.
_FILTER_ALLOWANCE = 10


class RemoteState:
    def __init__(self, api: Api, catalog: Catalog, embedding: Embedding) -> None:
        self._api = api
        self._catalog = catalog
        self._embedding = embedding
        self._items = Items(api, catalog)
        self.mirrors: IndexCache[Mirror] = IndexCache()

    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]:
        return [self._put(owner, item) for item in items]

    def _put(self, owner: Owner, new: NewItem) -> Item:
        with self._changing(owner, new.source):
            stored = self._items.put(owner, new)
            touches, created = {}, stored.created
            if new.ttl is not None and not created:
                created = bool(self.expired(owner, [stored]))
                touches = {address(stored): self._items.touch(owner, stored)}
        item = replace(stored, value=new.value, text=new.text, vectors=new.vectors)
        with self.mirrors.use((owner, new.source), Mirror) as mirror:
            mirror.wrote(item, new.ttl)
            mirror.touches = {**mirror.touches, **touches} if touches else mirror.touches
        return replace(item, expires_at=expiry(item, new.ttl, touches), created=created)

    @contextmanager
    def _changing(self, owner: Owner, source: str) -> Iterator[None]:
        """Wrap a write, which may have taken effect even if it fails."""
        try:
            yield
        except TurnkeepError:
            self._doubt(owner, source)
            raise

    def _doubt(self, owner: Owner, source: str) -> None:
        with self.mirrors.use((owner, source), Mirror) as mirror:
            mirror.checked_at = -math.inf

    def _dated(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        """Return items, still as they are on the wire, with `expires_at` filled in."""
        touches = self._items.touches(owner, [row for row in rows if ttl_of(row) is not None])
        return [
            row
            if (ttl := ttl_of(row)) is None
            else replace(row, expires_at=expiry(row, ttl, touches))
            for row in rows
        ]

    def expired(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        return [row for row in self._dated(owner, rows) if not _is_live(row)]

    def _live(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        return [row for row in self._dated(owner, rows) if _is_live(row)]

    def _selected(self, owner: Owner, rows: Sequence[Item], query: ItemQuery) -> Iterator[Item]:
        for row in self._live(owner, rows):
            if (item := self._items.restore(owner, row)) and _passes(item, query):
                yield item

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None:
        row = self._api.get(owner, source, namespace, key)
        return next(self._selected(owner, [row] if row else [], ItemQuery(source=source)), None)

    def list(self, owner: Owner, query: ItemQuery) -> builtins.list[Item]:
        if query.max_age:
            with self._mirror(owner, query) as mirror:
                passing = (item for item in mirror.items(query.prefix) if _passes(item, query))
                return [detached(item) for item in _cut(passing, query)]
        needed = MAX_PAGE if query.limit is None else query.offset + query.limit
        first = needed * _FILTER_ALLOWANCE if query.where else needed
        pages = self._api.pages(owner, query.source, query.prefix, first)
        return _cut((i for page in pages for i in self._selected(owner, page.rows, query)), query)

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        if not text.strip():
            return []
        return _cut(self._ranked(owner, text, query), query)

    def _ranked(self, owner: Owner, text: str, query: ItemQuery) -> Iterator[Hit[Item]]:
        """Yield the service's best hits and, only if more are read, the rest as ranked here."""
        hits = self._api.search(owner, query.source, query.prefix, preview(text), MAX_HITS)
        scores = {hit.item.id: hit.score for hit in hits}
        for item in self._selected(owner, [hit.item for hit in hits], query):
            yield Hit(item, scores.get(item.id, 0))
        if len(hits) < MAX_HITS:
            return
        rows = [r for r in self._api.items(owner, query.source, query.prefix) if r.id not in scores]
        embeds = {row.id: envelope(row.value).get("index", True) for row in rows}
        rest = builtins.list(self._selected(owner, rows, query))
        texts = [(searched_text(item), embeds.get(item.id, True)) for item in rest]
        for i, score in similar(self._embedding, text, texts):
            yield Hit(rest[i], min(score, hits[-1].score))

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> builtins.list[Hit[Item]]:
        with self._mirror(owner, query) as mirror:
            passing = (
                hit for hit in mirror.nearest(vector, metric, query) if _passes(hit[0], query)
            )
            return [Hit(detached(item), score) for item, score in _cut(passing, query)]

    def namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        if query.max_age:
            with self._mirror(owner, query) as mirror:
                return builtins.list({item.namespace for item in mirror.items(query.prefix)})
        if not self._catalog.has_expiring(owner, query.source):
            return self._api.namespaces(owner, query.source, query.prefix)
        rows = self._api.items(owner, query.source, query.prefix)
        return builtins.list({row.namespace for row in self._live(owner, rows)})

    @contextmanager
    def _mirror(self, owner: Owner, query: ItemQuery) -> Iterator[Mirror]:
        with self.mirrors.use((owner, query.source), Mirror) as mirror:
            if not mirror.is_fresh(query.max_age):
                asked_at = time.monotonic()
                mirror.refresh(
                    functools.partial(self._api.pages, owner, query.source, ()),
                    functools.partial(self._items.restore, owner),
                )
                mirror.touches = self._items.touches(owner, mirror.expiring)
                mirror.checked_at = asked_at
            yield mirror

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        found = filter(None, (self._api.get(owner, source, namespace, key) for key in keys))
        if expiring := self._live(owner, [row for row in found if ttl_of(row) is not None]):
            try:
                for row in expiring:
                    self._items.touch(owner, row)
            finally:
                self._doubt(owner, source)

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        with self._changing(owner, source):
            deleted = self._api.delete(owner, source, namespace, keys, facts=delete_derived_facts)
        with self.mirrors.use((owner, source), Mirror) as mirror:
            mirror.deleted(namespace, keys)
        deleted.fact_ids.extend(
            self._items.tidy(owner, source, namespace, keys, delete_derived_facts)
        )
        self._items.delete_touches(owner, source, namespace, keys)
        return deleted


def _is_live(row: Item) -> bool:
    return row.expires_at is None or row.expires_at > datetime.now(UTC)


def _passes(item: Item, query: ItemQuery) -> bool:
    if query.keys is not None and item.key not in query.keys:
        return False
    return query.where is None or bool(query.where(item.value))


def _cut(values: Iterable[T], query: ItemQuery) -> list[T]:
    stop = None if query.limit is None else min(query.offset + query.limit, sys.maxsize)
    return list(itertools.islice(values, query.offset, stop))

"""State in the packed form. Filters, TTLs and the caller's own vectors are applied here."""

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnkeep._backend import ItemQuery, Namespace, NewItem, Owner, Wait
from turnkeep._types import Deleted, Hit, Item
from turnkeep_backends.packed.cached_state import CachedState, passes, take
from turnkeep_backends.packed.envelopes import envelope, preview
from turnkeep_backends.packed.item_cache import ItemCache, has_expired
from turnkeep_backends.packed.items import PackedItems, address, expiry, searched_text, ttl_of
from turnkeep_backends.packed.ranking import similar
from turnkeep_backends.packed.registry import Registry
from turnkeep_backends.packed.store import MAX_HITS, Page, PlainStore
from turnkeep_memory.search.embedder import Embedding


class PackedState(CachedState):
    def __init__(self, store: PlainStore, registry: Registry, embedding: Embedding) -> None:
        super().__init__()
        self._store = store
        self._registry = registry
        self._embedding = embedding
        self.items = PackedItems(store, registry)

    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]:
        return [self._put(owner, item) for item in items]

    def _put(self, owner: Owner, new: NewItem) -> Item:
        with self._changing(owner, new.source):
            stored = self.items.put(owner, new)
            touches, created = {}, stored.created
            if new.ttl is not None and not created:
                created = bool(self.expired(owner, [stored]))
                touches = {address(stored): self.items.touch(owner, stored)}
        item = replace(stored, value=new.value, text=new.text, vectors=new.vectors)
        with self.caches.use((owner, new.source), ItemCache) as cache:
            cache.wrote(item, new.ttl)
            cache.touches = {**cache.touches, **touches} if touches else cache.touches
        return replace(item, expires_at=expiry(item, new.ttl, touches), created=created)

    def with_expiry(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        """Return items, still in their envelopes, with `expires_at` filled in."""
        touches = self.items.touches(owner, [row for row in rows if ttl_of(row) is not None])
        return [
            row
            if (ttl := ttl_of(row)) is None
            else replace(row, expires_at=expiry(row, ttl, touches))
            for row in rows
        ]

    def expired(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        return [row for row in self.with_expiry(owner, rows) if has_expired(row)]

    def _live(self, owner: Owner, rows: Sequence[Item]) -> builtins.list[Item]:
        return [row for row in self.with_expiry(owner, rows) if not has_expired(row)]

    def _selected(self, owner: Owner, rows: Sequence[Item], query: ItemQuery) -> Iterator[Item]:
        for row in self._live(owner, rows):
            if (item := self.items.restore(owner, row)) and passes(item, query):
                yield item

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None:
        row = self._store.get(owner, source, namespace, key)
        return next(self._selected(owner, [row] if row else [], ItemQuery(source=source)), None)

    def _page(self, owner: Owner, query: ItemQuery, limit: int, offset: int) -> Page[Item]:
        return self._store.page(owner, query.source, query.prefix, limit, offset)

    def _refresh(self, owner: Owner, source: str, cache: ItemCache) -> None:
        cache.refresh(
            self._pages(owner, ItemQuery(source=source)),
            lambda row: (self.items.restore(owner, row), ttl_of(row)),
        )
        cache.touches = self.items.touches(owner, cache.expiring)

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        if not text.strip():
            return []
        return take(self._ranked(owner, text, query), query)

    def _ranked(self, owner: Owner, text: str, query: ItemQuery) -> Iterator[Hit[Item]]:
        """Yield the service's best hits and, only if more are read, the rest as ranked here."""
        hits = self._store.search(owner, query.source, query.prefix, preview(text))
        scores = {hit.item.id: hit.score for hit in hits}
        for item in self._selected(owner, [hit.item for hit in hits], query):
            yield Hit(item, scores.get(item.id, 0))
        if len(hits) < MAX_HITS:
            return
        rows = [
            r for r in self._store.items(owner, query.source, query.prefix) if r.id not in scores
        ]
        embeds = {row.id: envelope(row.value).get("index", True) for row in rows}
        rest = builtins.list(self._selected(owner, rows, query))
        texts = [(searched_text(item), embeds.get(item.id, True)) for item in rest]
        for i, score in similar(self._embedding, text, texts):
            yield Hit(rest[i], min(score, hits[-1].score))

    def _namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        if not self._registry.has_expiring(owner, query.source):
            return self._store.namespaces(owner, query.source, query.prefix)
        rows = self._store.items(owner, query.source, query.prefix)
        return builtins.list({row.namespace for row in self._live(owner, rows)})

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        found = filter(None, (self._store.get(owner, source, namespace, key) for key in keys))
        if expiring := self._live(owner, [row for row in found if ttl_of(row) is not None]):
            try:
                for row in expiring:
                    self.items.touch(owner, row)
            finally:
                self._invalidate(owner, source)

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        with self._changing(owner, source):
            deleted = self._store.delete(owner, source, namespace, keys, facts=delete_derived_facts)
        with self.caches.use((owner, source), ItemCache) as cache:
            cache.deleted(namespace, keys)
        deleted.fact_ids.extend(
            self.items.delete_dependents(owner, source, namespace, keys, delete_derived_facts)
        )
        self.items.delete_touches(owner, source, namespace, keys)
        return deleted

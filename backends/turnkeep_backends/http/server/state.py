"""State on `turnkeep serve`. A filter is a Python function, so it is applied here."""

import builtins
from collections.abc import Iterator, Sequence
from typing import Any

from turnkeep import _check
from turnkeep._backend import ItemQuery, Namespace, NewItem, Owner, Wait
from turnkeep._types import Deleted, Hit, Item
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api, waiting
from turnkeep_backends.packed.cached_state import OVERFETCH, CachedState, passes, take
from turnkeep_backends.packed.item_cache import ItemCache
from turnkeep_backends.packed.store import Page
from turnkeep_backends.wire import parsing


class ServerState(CachedState):
    def __init__(self, api: Api) -> None:
        super().__init__()
        self._api = api

    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]:
        self._api.tenants.add(owner.tenant)
        with self._changing(owner, *{item.source for item in items}):
            reply = self._api.call("state/put", owner, items=[*map(wire.write_item, items)])
        stored = []
        with parsing("The reply to a put"):
            for new, row in zip(items, reply.body["items"], strict=True):
                # After a lost reply, the server says that it already had the value.
                created = row["created"] or reply.repeated
                stored.append(wire.read(Item, wire.to_json(new) | row | {"created": created}))
        self._api.meter.count(adds=sum(item.created for item in stored))
        for item in stored:
            with self.caches.use((owner, item.source), ItemCache) as cache:
                cache.wrote(item, None)
        return stored

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None:
        body = self._api.read("state/get", owner, source=source, namespace=namespace, key=key)
        with parsing("An item"):
            return wire.read_item(body["item"]) if body["item"] else None

    def _page(self, owner: Owner, query: ItemQuery, limit: int, offset: int) -> Page[Item]:
        keys = None if query.keys is None else sorted(query.keys)
        body = self._api.read(
            "state/list", owner, **_where(query), keys=keys, limit=limit, offset=offset
        )
        with parsing("A list of items"):
            return Page([wire.read_item(row) for row in body["items"]], body["total"])

    def _selected(self, owner: Owner, rows: Sequence[Item], query: ItemQuery) -> Iterator[Item]:
        return (row for row in rows if passes(row, query))

    def _refresh(self, owner: Owner, source: str, cache: ItemCache) -> None:
        cache.refresh(self._pages(owner, ItemQuery(source=source)), lambda row: (row, None))

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        if not text.strip():
            return []
        asked = query.offset + (_check.MAX_INTEGER if query.limit is None else query.limit)
        while True:
            asked = min(asked * (OVERFETCH if query.where else 1), _check.MAX_INTEGER)
            fields = _where(query) | waiting(wait)
            body = self._api.read("state/search", owner, query=text, limit=asked, **fields)
            with parsing("A list of items"):
                hits = [Hit(wire.read_item(row["item"]), row["score"]) for row in body["hits"]]
            found = take((hit for hit in hits if passes(hit.item, query)), query)
            if len(hits) < asked or len(found) == query.limit:
                return found

    def _namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        body = self._api.read("state/namespaces", owner, **_where(query))
        with parsing("A list of namespaces"):
            return [tuple(namespace) for namespace in body["namespaces"]]

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        try:
            self._api.call("state/touch", owner, source=source, namespace=namespace, keys=keys)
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
            reply = self._api.call(
                "state/delete",
                owner,
                source=source,
                namespace=namespace,
                keys=keys,
                delete_derived_facts=delete_derived_facts,
            )
        with self.caches.use((owner, source), ItemCache) as cache:
            cache.deleted(namespace, keys)
        with parsing("The reply to a delete"):
            return wire.read(Deleted, reply.body)


def _where(query: ItemQuery) -> dict[str, Any]:
    return {"source": query.source, "prefix": query.prefix}

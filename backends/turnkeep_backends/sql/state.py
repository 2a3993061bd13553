"""State on SQL."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from turnkeep import _check, _json
from turnkeep._backend import ItemQuery, Metric, Namespace, NewItem, Owner, Wait
from turnkeep._chunks import batched
from turnkeep._types import Deleted, Hit, Item, Vectors
from turnkeep_backends.packed.store import Page
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.items import (
    ITEM_COLUMNS,
    UNEXPIRED,
    load_items,
    pack_namespace,
    pack_vectors,
    read_item,
    under_prefix,
    unpack_namespace,
    with_keys,
)
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables

_IN_NAMESPACE = "user_id = ? AND source = ? AND namespace = ?"
_FILTERED_AT_ONCE = 200


class SqlState:
    def __init__(self, tables: Tables, search: Search, removal: Removal) -> None:
        self._tables = tables
        self._db = tables.db
        self._codec = tables.codec
        self._search = search
        self._removal = removal

    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]:
        return [item for item, _ in self.put_reporting(owner, items)]

    def put_reporting(
        self, owner: Owner, items: Sequence[NewItem]
    ) -> builtins.list[tuple[Item, builtins.list[str]]]:
        """Like `put`, and return with each item the ids of the facts that it replaced."""
        with self._db.write() as tx:
            for name in {item.belongs_to for item in items if item.belongs_to}:
                users.wait_for(tx, Owner(owner.tenant, name))
            user = users.lock(tx, owner, steps=len(items))
            results = [
                self._put(tx, owner.tenant, user.id, version, item)
                for version, item in enumerate(items, user.version - len(items) + 1)
            ]
        self._tables.meter.count(adds=sum(item.created for item, _ in results))
        return results

    def _put(
        self, tx: Tx, tenant: str, user_id: int, version: int, new: NewItem
    ) -> tuple[Item, builtins.list[str]]:
        now, codec = clock.now(), self._codec
        ttl = None if new.ttl is None else round(new.ttl * clock.SECOND)
        expires_at = None if ttl is None else now + ttl
        owner_id = users.lock(tx, Owner(tenant, new.belongs_to)).id if new.belongs_to else None
        address = user_id, new.source, pack_namespace(new.namespace), new.key
        created_at, fact_ids = now, []

        if row := tx.one(
            f"SELECT owner_id, indexed, ttl, expires_at, {ITEM_COLUMNS} FROM items"
            f" WHERE {_IN_NAMESPACE} AND key = ?",
            *address,
        ):
            old_owner_id, was_indexed, old_ttl, old_expiry, row_id = row[:5]
            old = read_item(codec, row[4:])
            if old_expiry is None or old_expiry > now:
                created_at = clock.to_micros(old.created_at)
                same_terms = (old_owner_id, was_indexed, old_ttl) == (owner_id, new.index, ttl)
                if same_terms and new.has_content_of(old):
                    tx.query("UPDATE items SET expires_at = ? WHERE id = ?", expires_at, row_id)
                    return replace(old, expires_at=clock.from_micros(expires_at)), []
            tx.query("DELETE FROM item_vectors WHERE item_id = ?", row_id)
            if new.replace_derived_facts:
                fact_ids = self._removal.facts_of(tx, old_owner_id or user_id, [old.id])

        columns: dict[str, Any] = {
            "version": version,
            "owner_id": owner_id,
            "indexed": int(new.index),
            "created_at": created_at,
            "updated_at": now,
            "ttl": ttl,
            "expires_at": expires_at,
            "value": codec.pack_json(new.value),
            "text": None if new.text is None else codec.pack_text(new.text),
            "metadata": codec.pack_json(new.metadata),
            "dimensions": None if new.vectors is None else new.vectors.shape[1],
            "vectors": None if new.vectors is None else pack_vectors(codec, new.vectors),
        }
        row_id = tx.value(
            f"INSERT INTO items (user_id, source, namespace, key, {', '.join(columns)})"
            f" VALUES (?, ?, ?, ?{', ?' * len(columns)})"
            " ON CONFLICT (user_id, source, namespace, key) DO UPDATE SET"
            f" {', '.join(f'{name} = excluded.{name}' for name in columns)} RETURNING id",
            *address,
            *columns.values(),
        )
        item = Item(
            id=ids.item_id(row_id),
            namespace=new.namespace,
            key=new.key,
            source=new.source,
            value=new.value,
            text=new.text,
            vectors=new.vectors,
            created_at=clock.from_micros(created_at),
            updated_at=clock.from_micros(now),
            expires_at=clock.from_micros(expires_at),
            created=True,
        )
        if new.index and new.vectors is None:
            self._tables.jobs.index(tx, user_id, [item.id], None)
        if new.extract:
            self._tables.jobs.extract(
                tx,
                owner_id or user_id,
                item.id,
                "\n".join(_json.strings(new.value)) if new.text is None else new.text,
                occurred_at=clock.from_micros(now),
                source=new.source,
                session_id=None,
                metadata=new.metadata,
            )
        return item, fact_ids

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None:
        self._tables.meter.count(retrievals=1)
        row = self._db.one(
            f"SELECT {ITEM_COLUMNS} FROM items WHERE user_id = {users.ID}"
            f" AND source = ? AND namespace = ? AND key = ? AND {UNEXPIRED}",
            *owner,
            source,
            pack_namespace(namespace),
            key,
            clock.now(),
        )
        return None if row is None else read_item(self._codec, row)

    def _select(self, columns: str, owner: Owner, query: ItemQuery, rest: str = "") -> Any:
        with self._db.snapshot() as tx:
            if (user := users.find(tx, owner)) is None:
                return []
            where, params = under_prefix(user.id, query)
            sql = f"SELECT {columns} FROM items WHERE {where} AND {UNEXPIRED} {rest}"
            return tx.query(sql, *params, clock.now())

    def list(self, owner: Owner, query: ItemQuery) -> builtins.list[Item]:
        self._tables.meter.count(retrievals=1)
        limit = _check.MAX_INTEGER if query.limit is None else query.limit
        # "+ 0" keeps the planner from walking all of the user's items to find a prefix's few.
        order = "ORDER BY version + 0 DESC" if query.prefix else "ORDER BY version DESC"
        if query.keys is None and query.where is None:
            with self._db.snapshot() as tx:
                page = f"{order} LIMIT {limit:d} OFFSET {query.offset:d}"
                rows = self._select("id", owner, query, page)
                return load_items(tx, self._codec, [row_id for (row_id,) in rows])
        # The caller's filter runs outside any transaction.
        with users.reading(self._db, owner) as user:
            if user is None:
                return []
            if query.keys is None:
                row_ids = [row_id for (row_id,) in self._select("id", owner, query, order)]
            else:
                with self._db.snapshot() as tx:
                    row_ids = with_keys(tx, user.id, query)
            matches = (
                item
                for batch in batched(row_ids, _FILTERED_AT_ONCE)
                for item in load_items(self._db, self._codec, batch)
                if query.where is None or query.where(item.value)
            )
            return builtins.list(islice(islice(matches, query.offset, None), limit))

    def page(self, owner: Owner, query: ItemQuery) -> Page[Item]:
        """Like `list`, with the number of items under the query's prefix."""
        with self._db.snapshot():
            items = self.list(owner, query)
            if len(items) != query.limit and (items or not query.offset):
                return Page(items, query.offset + len(items))
            return Page(items, sum(count for (count,) in self._select("count(*)", owner, query)))

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        self._tables.meter.count(retrievals=1)
        return self._search.items(owner, text, query, wait)

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> builtins.list[Hit[Item]]:
        self._tables.meter.count(retrievals=1)
        return self._search.nearest(owner, vector, metric, query)

    def namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        self._tables.meter.count(retrievals=1)
        return [unpack_namespace(ns) for (ns,) in self._select("DISTINCT namespace", owner, query)]

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        with self._db.write() as tx:
            if user := users.lock_existing(tx, owner):
                now = clock.now()
                tx.query_in(
                    "UPDATE items SET expires_at = ? + ttl"
                    f" WHERE expires_at > ? AND {_IN_NAMESPACE} AND key IN (...)",
                    now,
                    now,
                    user.id,
                    source,
                    pack_namespace(namespace),
                    values=keys,
                )

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return Deleted()
            sql = f"DELETE FROM items WHERE {_IN_NAMESPACE}{{}} RETURNING id, owner_id"
            params = user.id, source, pack_namespace(namespace)
            if keys is None:
                rows = tx.query(sql.format(""), *params)
            else:
                rows = tx.query_in(sql.format(" AND key IN (...)"), *params, values=keys)
            return self._removal.after_items(tx, user.id, rows, delete_derived_facts)

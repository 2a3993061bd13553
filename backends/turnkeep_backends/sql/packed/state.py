"""State in rows, with the items that are in the packed form."""

import builtins
from collections.abc import Sequence
from dataclasses import replace

from turnkeep._backend import ItemQuery, Metric, Namespace, NewItem, Owner, Wait
from turnkeep._types import Deleted, Hit, Item, Vectors
from turnkeep_backends.packed.envelopes import has_envelope
from turnkeep_backends.sql.packed.data import PackedData
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.state import SqlState
from turnkeep_backends.sql.tables import Tables


class EitherState(SqlState):
    """Puts store rows. A source that may hold packed items is read by their code."""

    def __init__(
        self, tables: Tables, search: Search, removal: Removal, packed: PackedData
    ) -> None:
        super().__init__(tables, search, removal)
        self._packed = packed

    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]:
        if any(has_envelope(i.value) and self._packed.has_state(owner, i.source) for i in items):
            # In such a source, a value that looks like an envelope has to go inside one.
            with self._packed.transaction(owner):
                return self._packed.state.put(owner, items)
        stored = super().put(owner, items)
        replaced = [
            new
            for new, item in zip(items, stored, strict=True)
            if item.created and item.created_at != item.updated_at
        ]
        packed = {s for s in {new.source for new in replaced} if self._packed.has_state(owner, s)}
        for new in replaced:
            if new.source in packed:
                self._packed.state.items.delete_dependents(
                    owner, new.source, new.namespace, [new.key], new.replace_derived_facts
                )
        return stored

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None:
        item = super().get(owner, source, namespace, key)
        if item and has_envelope(item.value) and self._packed.has_state(owner, source):
            return self._packed.state.get(owner, source, namespace, key)
        return item

    def list(self, owner: Owner, query: ItemQuery) -> builtins.list[Item]:
        if self._packed.has_state(owner, query.source):
            return self._packed.state.list(owner, _fresh(query))
        return super().list(owner, query)

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        if self._packed.has_state(owner, query.source):
            return self._packed.state.search(owner, text, query, wait)
        return super().search(owner, text, query, wait)

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> builtins.list[Hit[Item]]:
        if self._packed.has_state(owner, query.source):
            return self._packed.state.nearest(owner, vector, metric, _fresh(query))
        return super().nearest(owner, vector, metric, query)

    def namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        if self._packed.has_state(owner, query.source):
            return self._packed.state.namespaces(owner, _fresh(query))
        return super().namespaces(owner, query)

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        super().touch(owner, source, namespace, keys)
        if self._packed.has_state(owner, source):
            self._packed.state.touch(owner, source, namespace, keys)

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        if self._packed.has_state(owner, source):
            return self._packed.state.delete(owner, source, namespace, keys, delete_derived_facts)
        return super().delete(owner, source, namespace, keys, delete_derived_facts)


def _fresh(query: ItemQuery) -> ItemQuery:
    """Puts go past the packed form's cache, so it must be refreshed for every read."""
    return replace(query, max_age=0)

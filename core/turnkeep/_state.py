"""Namespaced key/value records, of one user or of a whole tenant."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._backend import SHARED_USER, ItemQuery, Metric, NewItem, StateStore, Wait
from turnkeep._calls import store_calls
from turnkeep._errors import ValidationError
from turnkeep._filters import Filter, compile_filter
from turnkeep._scope import Scope
from turnkeep._types import Deleted, Hit, Item


@store_calls
class State:
    """A put replaces, and an identical put changes nothing. Items never appear as memories.

    Prefixes match by whole segments, and each `source` has its own items. An item past its TTL
    is gone at once. Over HTTP a read with `max_age` may be answered from a copy that is up to
    that many seconds old; it always includes this `Keep`'s own writes.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def _store(self) -> StateStore:
        return self._scope.backend.state

    @_check.checks_flags
    def put(
        self,
        namespace: Sequence[str],
        key: str,
        value: Mapping[str, Any],
        *,
        source: str = "api",
        text: str | None = None,
        index: bool = True,
        vectors: ArrayLike | None = None,
        extract: bool = False,
        replace_derived_facts: bool = False,
        metadata: Mapping[str, Any] | None = None,
        ttl: _check.Duration | None = None,
        owner: str | None = None,
    ) -> Item:
        """Store a JSON object under a key, for `ttl` seconds or for good.

        `search` ranks `text`, by default the value's JSON, which is embedded unless `index` is
        false or you give `vectors` of your own for `nearest`. `extract` draws facts from the
        text, and `replace_derived_facts` drops those of the value that is replaced. In tenant-wide
        state, `owner` names the user who gets the facts and whose erasure removes the item.
        """
        item = {
            "namespace": namespace,
            "key": key,
            "value": value,
            "source": source,
            "text": text,
            "index": index,
            "vectors": vectors,
            "extract": extract,
            "replace_derived_facts": replace_derived_facts,
            "metadata": metadata,
            "ttl": ttl,
            "owner": owner,
        }
        return self.put_many([item])[0]

    def put_many(self, items: Iterable[Mapping[str, Any]]) -> builtins.list[Item]:
        """Store several items, each a dict of `put`'s arguments. If one is invalid, none is stored.

        On SQL they are one transaction.
        """
        checked = [self._read_item(item) for item in _check.many(items, "items")]
        stored = self._store.put(self._scope.owner, checked) if checked else []
        if any(item.replace_derived_facts for item in checked):
            self._scope.recalls.clear()
        return stored

    def get(self, namespace: Sequence[str], key: str, *, source: str = "api") -> Item | None:
        """Return the item under a key, or None."""
        return self._store.get(
            self._scope.owner,
            _check.label(source, "source"),
            _check.namespace(namespace),
            _check.name(key, "key"),
        )

    def list(
        self,
        prefix: Sequence[str] | None = None,
        *,
        source: str = "api",
        keys: Iterable[str] | None = None,
        filter: Filter | None = None,
        limit: int | None = 100,
        offset: int = 0,
        max_age: float = 0,
    ) -> builtins.list[Item]:
        """Return the items under a prefix, last written first.

        `filter` is a dict of fields and conditions, or a function of the value. It applies
        before `limit` and `offset`. With `keys`, no item of another key is read.
        """
        selection = _select(prefix, source, filter, limit, offset, max_age, keys)
        return self._store.list(self._scope.owner, selection)

    def search(
        self,
        query: str,
        prefix: Sequence[str] | None = None,
        *,
        source: str = "api",
        filter: Filter | None = None,
        limit: int = 10,
        offset: int = 0,
        wait: float = 2.0,
    ) -> builtins.list[Hit[Item]]:
        """Rank the items under a prefix, by cosine where they are embedded and else by words.

        Waits up to `wait` seconds for new items to be embedded.
        """
        return self._store.search(
            self._scope.owner,
            _check.query(query),
            _select(prefix, source, filter, _check.count(limit, "limit"), offset),
            Wait(_check.seconds(wait, "wait")),
        )

    def nearest(
        self,
        vector: ArrayLike,
        prefix: Sequence[str] | None = None,
        *,
        source: str = "api",
        metric: Metric = "cosine",
        keys: Iterable[str] | None = None,
        filter: Filter | None = None,
        limit: int = 10,
        offset: int = 0,
        max_age: float = 0,
    ) -> builtins.list[Hit[Item]]:
        """Rank the items that were put with `vectors` by their closest one, exactly.

        With `metric="l2"` the score is `1 / (1 + squared distance)`. `keys` ranks only those
        items, which is faster than a `filter` that few items pass.
        """
        if metric not in ("cosine", "l2"):
            raise ValidationError("metric must be 'cosine' or 'l2'")
        return self._store.nearest(
            self._scope.owner,
            _check.vectors(vector, "vector", 1),
            metric,
            _select(prefix, source, filter, _check.count(limit, "limit"), offset, max_age, keys),
        )

    def namespaces(
        self,
        prefix: Sequence[str] | None = None,
        *,
        source: str = "api",
        max_depth: int | None = None,
        limit: int | None = 100,
        offset: int = 0,
        max_age: float = 0,
    ) -> builtins.list[tuple[str, ...]]:
        """Return the namespaces that hold an item, sorted, each cut to `max_depth` segments."""
        depth = None if max_depth is None else _check.count(max_depth, "max_depth")
        limit, offset = _check.limit(limit), _check.count(offset, "offset")
        found = self._store.namespaces(self._scope.owner, _select(prefix, source, max_age=max_age))
        return sorted({namespace[:depth] for namespace in found})[offset:][:limit]

    def touch(self, namespace: Sequence[str], keys: Iterable[str], *, source: str = "api") -> None:
        """Start the TTL of these items again, changing nothing else."""
        self._store.touch(
            self._scope.owner,
            _check.label(source, "source"),
            _check.namespace(namespace),
            _check.names(keys, "keys"),
        )

    @_check.checks_flags
    def delete(
        self,
        namespace: Sequence[str],
        keys: Iterable[str] | None = None,
        *,
        source: str = "api",
        delete_derived_facts: bool = False,
    ) -> Deleted:
        """Delete keys from one namespace: all of them if `keys` is None, and none if it is []."""
        deleted = self._store.delete(
            self._scope.owner,
            _check.label(source, "source"),
            _check.namespace(namespace),
            None if keys is None else _check.names(keys, "keys"),
            delete_derived_facts,
        )
        if delete_derived_facts:
            self._scope.recalls.clear()
        return deleted

    aput = async_twin(put)
    aput_many = async_twin(put_many)
    aget = async_twin(get)
    alist = async_twin(list)
    asearch = async_twin(search)
    anearest = async_twin(nearest)
    anamespaces = async_twin(namespaces)
    atouch = async_twin(touch)
    adelete = async_twin(delete)

    def _read_item(self, item: object) -> NewItem:
        if not isinstance(item, Mapping):
            raise ValidationError(f"An item must be a dict, not {type(item).__name__}")
        rest = dict(item)
        text, vectors, ttl, owner = (rest.pop(k, None) for k in ("text", "vectors", "ttl", "owner"))
        new = NewItem(
            namespace=_check.namespace(rest.pop("namespace", None)),
            key=_check.name(rest.pop("key", None), "key"),
            value=_check.json_object(rest.pop("value", None), "value"),
            source=_check.label(rest.pop("source", "api"), "source"),
            text=None if text is None else _check.text(text, "text"),
            index=_check.flag(rest.pop("index", True), "index"),
            vectors=None if vectors is None else _check.vectors(vectors, "vectors", 2),
            extract=_check.flag(rest.pop("extract", False), "extract"),
            replace_derived_facts=_check.flag(
                rest.pop("replace_derived_facts", False), "replace_derived_facts"
            ),
            metadata=_check.metadata(rest.pop("metadata", None)),
            ttl=None if ttl is None else _check.seconds(ttl, "ttl"),
            belongs_to=None if owner is None else _check.name(owner, "owner"),
        )
        if rest:
            raise ValidationError(f"An item has the unknown field {next(iter(rest))!r:.40}")
        tenant_wide = self._scope.user == SHARED_USER
        if owner is not None and not tenant_wide:
            raise ValidationError("owner is for keep.state; a user's items are already theirs")
        if new.extract and tenant_wide and owner is None:
            raise ValidationError("extract=True on keep.state needs an owner to give the facts to")
        return new


def _select(
    prefix: Sequence[str] | None,
    source: str,
    filter: Filter | None = None,
    limit: int | None = None,
    offset: int = 0,
    max_age: float = 0,
    keys: Iterable[str] | None = None,
) -> ItemQuery:
    return ItemQuery(
        source=_check.label(source, "source"),
        prefix=_check.prefix(prefix),
        where=compile_filter(filter),
        limit=_check.limit(limit),
        offset=_check.count(offset, "offset"),
        max_age=_check.seconds(max_age, "max_age"),
        keys=None if keys is None else frozenset(_check.names(keys, "keys")),
    )

"""The long-term store."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, Self

from langgraph.store import base
from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from turnkeep import Item, Keep, ValidationError, async_twin
from turnkeep.kit import check_keep, resolve_user_id
from turnkeep_langgraph._batches import Batch, Vector, as_json
from turnkeep_langgraph._owner import UserId

SOURCE = "langgraph-store"
# State has no empty key, so that one is stored behind this mark, and so is any that starts with it.
_ESCAPE = "\x01"


class TurnkeepStore(BaseStore):
    """A store, sync and async, in the tenant's state.

    The reads of a batch see the store as it was before the batch, and of its puts to one key the
    last stands. If one of its values is invalid, nothing is written.

    Args:
        keep: Where to store. The store never closes it.
        index: LangGraph's config for semantic search. With none, or with only its `fields`, the
            embedder of `keep` is used.
        ttl: LangGraph's config for expiry, in minutes. An expired item is gone at once, and
            `Keep.sweep` frees its space.
        user_of: A function from a namespace to the user whose erasure removes its items, or None.
    """

    supports_ttl = True

    def __init__(
        self,
        keep: Keep,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        user_of: Callable[[tuple[str, ...]], UserId | None] | None = None,
    ) -> None:
        if user_of is not None and not callable(user_of):
            raise ValidationError("user_of must be a function from a namespace to a user or None")
        self.keep = check_keep(keep)
        self.index_config = index
        self.ttl_config = ttl
        embed = (index or {}).get("embed")
        self.embeddings = None if embed is None else base.ensure_embeddings(embed)
        self._user_of = user_of

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch = Batch(ops, self.index_config)
        if model := self.embeddings:
            documents = model.embed_documents(batch.documents) if batch.documents else []
            batch.embedded(documents, [model.embed_query(query) for query in batch.queries])
        return self._run(batch)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch = Batch(ops, self.index_config)
        if model := self.embeddings:
            documents = await model.aembed_documents(batch.documents) if batch.documents else []
            batch.embedded(documents, await asyncio.gather(*map(model.aembed_query, batch.queries)))
        return await async_twin(self._run)(batch)

    def _run(self, batch: Batch) -> list[Result]:
        results = [self._read(op, batch) for op in batch.ops]
        self.keep.state.put_many(
            self._new_item(op, texts, batch.document_vectors) for op, texts in batch.puts
        )
        for namespace, keys in _by_namespace(
            (op.namespace, _stored_key(op.key)) for op in batch.deletes if op.namespace
        ):
            self.keep.state.delete(namespace, keys, source=SOURCE)
        return results

    def _read(self, op: Op, batch: Batch) -> Result:
        if isinstance(op, GetOp):
            return self._get(op)
        if isinstance(op, SearchOp):
            return self._search(op, batch.query_vectors.get(op.query or ""))
        return self._namespaces(op) if isinstance(op, ListNamespacesOp) else None

    def _get(self, op: GetOp) -> base.Item | None:
        key = _stored_key(op.key)
        item = self.keep.state.get(op.namespace, key, source=SOURCE) if op.namespace else None
        if item and op.refresh_ttl:
            self._refresh([item])
        return base.Item(**_fields(item)) if item else None

    def _search(self, op: SearchOp, vector: Vector | None) -> list[SearchItem]:
        state, prefix = self.keep.state, op.namespace_prefix
        scope: dict[str, Any] = {"source": SOURCE, "filter": as_json(op.filter, "filter")}
        found: list[tuple[Item, float | None]]
        if op.query and op.limit > 0 <= op.offset:
            scope["limit"] = end = op.offset + op.limit
            if vector is None:
                hits = state.search(op.query, prefix, **scope)
            else:
                hits = state.nearest(vector, prefix, **scope)
            found = [(hit.item, hit.score) for hit in hits]
            if len(found) < end:
                # As in InMemoryStore, the items that have no score fill the page.
                ranked = {_address(hit.item) for hit in hits}
                rest = state.list(prefix, **scope)
                found += [(item, None) for item in rest if _address(item) not in ranked]
            found = found[op.offset : end]
        else:
            page = state.list(prefix, limit=op.limit, offset=op.offset, **scope)
            found = [(item, None) for item in page]
        if op.refresh_ttl:
            self._refresh([item for item, _ in found])
        return [SearchItem(**_fields(item), score=score) for item, score in found]

    def _refresh(self, items: Sequence[Item]) -> None:
        for namespace, keys in _by_namespace(_address(item) for item in items if item.expires_at):
            self.keep.state.touch(namespace, keys, source=SOURCE)

    def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        if any(condition.match_type not in ("prefix", "suffix") for condition in conditions):
            raise ValidationError("match_type must be 'prefix' or 'suffix'")
        if min(op.limit, op.offset, op.max_depth or 0) < 0:
            raise ValidationError("limit, offset and max_depth must not be negative")
        path = next((c.path for c in conditions if c.match_type == "prefix"), ())
        prefix = list(takewhile(lambda label: label != "*", path))
        matching = {
            namespace[: op.max_depth]
            for namespace in self.keep.state.namespaces(prefix, source=SOURCE, limit=None)
            if all(_matches(condition, namespace) for condition in conditions)
        }
        return sorted(matching)[op.offset : op.offset + op.limit]

    def _new_item(
        self, op: PutOp, texts: list[str] | None, vectors: dict[str, Vector]
    ) -> dict[str, Any]:
        return {
            "source": SOURCE,
            "namespace": op.namespace,
            "key": _stored_key(op.key),
            "value": op.value,
            "ttl": None if op.ttl is None else 60 * op.ttl,
            "owner": self._owner(tuple(op.namespace)),
            **self._search_fields(texts, vectors),
        }

    def _search_fields(self, texts: list[str] | None, vectors: dict[str, Vector]) -> dict[str, Any]:
        if self.embeddings:
            return {"index": False, "vectors": [vectors[t] for t in texts or ()] or None}
        return {} if texts is None else {"index": bool(texts), "text": "\n".join(texts)}

    def _owner(self, namespace: tuple[str, ...]) -> str | None:
        try:
            return resolve_user_id(self.keep, self._user_of, namespace)
        except (LookupError, TypeError, ValueError) as error:
            raise ValidationError(
                f"user_of failed on the namespace {namespace!r} ({error}). It is given every "
                "namespace that is written to, and returns None for one that is no user's."
            ) from error

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"TurnkeepStore({self.keep!r})"


def _stored_key(key: object) -> str:
    text = str(key)
    return _ESCAPE + text if text[:1] in ("", _ESCAPE) else text


def key_of(item: Item) -> str:
    return item.key.removeprefix(_ESCAPE)


def _address(item: Item) -> tuple[tuple[str, ...], str]:
    return item.namespace, item.key


def _fields(item: Item) -> dict[str, Any]:
    return {
        "namespace": item.namespace,
        "key": key_of(item),
        "value": item.value,
        "created_at": item.created_at,
        "updated_at": item.updated_at,
    }


def _by_namespace(
    addresses: Iterable[tuple[tuple[str, ...], str]],
) -> Iterable[tuple[tuple[str, ...], list[str]]]:
    keys = defaultdict(list)
    for namespace, key in addresses:
        keys[tuple(namespace)].append(key)
    return keys.items()


def _matches(condition: MatchCondition, namespace: tuple[str, ...]) -> bool:
    path, spare = condition.path, len(namespace) - len(condition.path)
    labels = namespace if condition.match_type == "prefix" else namespace[spare:]
    return spare >= 0 and all(p in ("*", label) for p, label in zip(path, labels, strict=False))

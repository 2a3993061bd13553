"""CrewAI's `StorageBackend` on a user's state."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, Self

from crewai.memory.storage.backend import EmbeddingDimensionMismatchError
from crewai.memory.types import MemoryRecord, ScopeInfo

from turnkeep import ValidationError, async_twin
from turnkeep.kit import UserOption, check_user, resolve_user
from turnkeep_crewai._cache import MAX_AGE, ScopeCache
from turnkeep_crewai._records import (
    RECORDS,
    SOURCE,
    RecordSummary,
    key_of,
    matching,
    segments,
    to_item,
)

logger = logging.getLogger("turnkeep")

_CACHED_USERS = 128


class TurnkeepStorage:
    """Storage for `Memory(storage=...)` that holds the records of one user, whatever their scope.

    `user` is a `User`, or a function with no arguments that returns the current one. Scopes match
    by whole segments, search is exact, and times come back as naive UTC.
    """

    def __init__(self, user: UserOption) -> None:
        self._user = check_user(user)
        # By process too, because a cache that came through a fork may have its lock held.
        self._caches = lru_cache(_CACHED_USERS)(lambda user, process: ScopeCache(user))

    def _cache(self) -> ScopeCache:
        return self._caches(resolve_user(self._user), os.getpid())

    def save(self, records: list[MemoryRecord]) -> None:
        """Store records, replacing any with the same id. If one is invalid, none is stored."""
        try:
            cache, records = self._cache(), _checked(records)
            if vectors := [record.embedding for record in records if record.embedding]:
                cache.match_model(vectors[-1])
                _check_widths(cache, [len(vector) for vector in vectors])
            cache.user.state.put_many(map(to_item, records))
        except Exception as error:
            # CrewAI saves in the background, where a failure becomes only an event.
            logger.error("Memory records could not be saved: %s", type(error).__name__)
            raise

    def update(self, record: MemoryRecord) -> None:
        """Replace the record with this id, or add it."""
        self.save([record])

    def search(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        """Return the nearest records that pass the filters, scored `1 / (1 + squared distance)`."""
        cache = self._cache()
        cache.match_model(query_embedding)
        cache.revalidate()
        test = matching(scope_prefix, categories, metadata_filter)
        try:
            hits = cache.user.state.nearest(
                query_embedding,
                RECORDS,
                source=SOURCE,
                metric="l2",
                keys=cache.keys_if_few(segments(scope_prefix), limit),
                filter=test,
                limit=limit,
                max_age=MAX_AGE,
            )
        except ValidationError:
            _check_widths(cache, [len(query_embedding)])
            raise
        hits = [hit for hit in hits if hit.score >= min_score]
        records = cache.records([hit.item for hit in hits])
        return [(record, hit.score) for record, hit in zip(records, hits, strict=True)]

    def get_record(self, record_id: str) -> MemoryRecord | None:
        """Return the record with this id, or None."""
        cache = self._cache()
        item = cache.user.state.get(RECORDS, key_of(record_id), source=SOURCE)
        return None if item is None else cache.records([item])[0]

    def list_records(
        self, scope_prefix: str | None = None, limit: int = 200, offset: int = 0
    ) -> list[MemoryRecord]:
        """Return a page of the records in a scope, newest first."""
        if limit <= 0 or offset < 0:
            return []
        cache = self._cache()
        found = cache.summaries(segments(scope_prefix))
        newest = sorted(found, key=lambda key: (found[key].created_at, key), reverse=True)
        places = {key: i for i, key in enumerate(newest[offset : offset + limit])}
        items = cache.list_items(keys=list(places), limit=None)
        return cache.records(sorted(items, key=lambda item: places[item.key]))

    def get_scope_info(self, scope: str) -> ScopeInfo:
        """Describe a scope together with all that is under it."""
        found = self._summaries(scope)
        return ScopeInfo(
            path=scope.rstrip("/") or "/",
            record_count=len(found),
            categories=sorted({category for one in found for category in one.categories}),
            oldest_record=min((one.created_at for one in found), default=None),
            newest_record=max((one.created_at for one in found), default=None),
            child_scopes=_children(scope, found),
        )

    def list_scopes(self, parent: str = "/") -> list[str]:
        """Return the scopes directly under `parent`, sorted."""
        return _children(parent, self._summaries(parent))

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        """Return how many records in a scope have each category."""
        return dict(Counter(c for one in self._summaries(scope_prefix) for c in one.categories))

    def count(self, scope_prefix: str | None = None) -> int:
        """Return how many records are in a scope or under it."""
        return len(self._summaries(scope_prefix))

    def touch_records(self, record_ids: list[str]) -> None:
        """Set `last_accessed` to now. A `Keep` that batches does not spend a write on it."""
        self._cache().touch([key_of(record_id) for record_id in record_ids])

    def delete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        """Delete the records that meet every condition, and return how many.

        With no condition that is all of this user's. An empty list of ids or categories is none.
        """
        test = matching(scope_prefix, categories, metadata_filter, record_ids, older_than)
        if categories is not None and not categories:
            return 0
        cache = self._cache()
        if matching(scope_prefix, categories, metadata_filter, None, older_than) is None:
            return cache.delete(None if record_ids is None else list(map(key_of, record_ids)))
        cache.revalidate(force=True)
        return cache.delete([item.key for item in cache.list_items(filter=test, limit=None)])

    def reset(self, scope_prefix: str | None = None) -> None:
        """Delete the records in a scope and under it, or all of this user's."""
        self.delete(scope_prefix)

    def close(self) -> None:
        """Drop what is cached. The `Keep` stays open, and the storage can still be used."""
        self._caches.cache_clear()

    asave = async_twin(save)
    aupdate = async_twin(update)
    asearch = async_twin(search)
    aget_record = async_twin(get_record)
    alist_records = async_twin(list_records)
    aget_scope_info = async_twin(get_scope_info)
    alist_scopes = async_twin(list_scopes)
    alist_categories = async_twin(list_categories)
    acount = async_twin(count)
    atouch_records = async_twin(touch_records)
    adelete = async_twin(delete)
    areset = async_twin(reset)

    def _summaries(self, scope: str | None) -> list[RecordSummary]:
        return list(self._cache().summaries(segments(scope)).values())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return "TurnkeepStorage()"


def _checked(records: Iterable[MemoryRecord]) -> list[MemoryRecord]:
    records = list(records)
    if not all(isinstance(record, MemoryRecord) for record in records):
        raise ValidationError("records must be a list of MemoryRecord")
    return records


def _check_widths(cache: ScopeCache, widths: list[int]) -> None:
    """Raise unless these vector lengths agree with each other and with what is stored."""
    cache.revalidate()
    newest = cache.list_items(limit=1)
    if newest and newest[0].vectors is None:
        newest = cache.list_items(filter={"embedded": True}, limit=1)
    stored = next((item.vectors.shape[1] for item in newest if item.vectors is not None), widths[0])
    for width in widths:
        if width != stored:
            raise EmbeddingDimensionMismatchError(stored, width) from None


def _children(parent: str, found: Iterable[RecordSummary]) -> list[str]:
    depth = len(segments(parent))
    paths = {one.scope[: depth + 1] for one in found if len(one.scope) > depth}
    return sorted("/" + "/".join(path) for path in paths)

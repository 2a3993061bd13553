"""Search over turns and items on SQL: the ranker's indexes, checked against the store."""

from __future__ import annotations

import sys
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any

from turnkeep._backend import ItemQuery, Metric, Owner, Wait
from turnkeep._errors import ValidationError
from turnkeep._types import Hit, Item, Turn, Vectors
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.items import UNEXPIRED, load_items, with_keys
from turnkeep_backends.sql.queue import Apply, Job
from turnkeep_backends.sql.search.corpora import Corpus, ItemCorpus, OwnVectors, TurnCorpus, X
from turnkeep_backends.sql.search.indexing import embed_jobs, request
from turnkeep_backends.sql.search.mirror import Mirror, reread
from turnkeep_backends.sql.search.summaries import session_summary
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn
from turnkeep_backends.sql.user_cache import UserCache
from turnkeep_backends.sql.users import UserRow
from turnkeep_memory.search.matches import Matches, Query
from turnkeep_memory.search.nearest import VectorIndex
from turnkeep_memory.search.turns import rank_turns, turn_query

_REQUEST_AGAIN_SECONDS = 60
_FIRST_FILTERED, _FILTERED_AT_ONCE = 16, 256


class Search:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._db = tables.db
        self._cache: UserCache[Mirror[Any]] = UserCache()

    def turns(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> list[Hit[Turn]]:
        with users.reading(self._db, owner) as user:
            if user is None or not limit or not query.strip():
                return []
            vector = self._tables.embedding.query(query)
            matches = self.match_turns(user, query, vector, session_id, wait)
            best = dict(islice(rank_turns(matches), limit))
            found = self._db.query_in(f"{SELECT_TURNS} WHERE t.id IN (...)", values=list(best))
            turns = {row[0]: read_turn(self._tables.codec, row) for row in found}
            return [Hit(turns[row_id], score) for row_id, score in best.items() if row_id in turns]

    def match_turns(
        self, user: UserRow, query: str, vector: Vectors | None, session_id: str | None, wait: Wait
    ) -> Matches[int]:
        """Compare a query with a user's turns, or one session's, for `rank_turns`."""
        corpus = TurnCorpus(self._tables, user.id, _width(vector), session_id)
        return self._match(user, corpus, turn_query(query, vector), wait)

    def items(self, owner: Owner, text: str, query: ItemQuery, wait: Wait) -> list[Hit[Item]]:
        with users.reading(self._db, owner) as user:
            if user is None or query.limit == 0 or not text.strip():
                return []
            vector = self._tables.embedding.query(text)
            corpus = ItemCorpus(self._tables, user.id, _width(vector), query)
            matches = self._match(user, corpus, Query(text, vector), wait)
            return self._page(matches.ranked(matches.similarity()), query)

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> list[Hit[Item]]:
        with users.reading(self._db, owner) as user:
            return self._nearest(user, vector, metric, query) if user else []

    def _nearest(
        self, user: UserRow, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> list[Hit[Item]]:
        corpus = OwnVectors(self._tables, user.id, query)

        def rank(index: VectorIndex[int]) -> Iterator[tuple[int, float]]:
            try:
                return index.nearest(vector, metric)
            except ValidationError:
                # An expired vector of another length is no reason to refuse.
                for row_id in corpus.expired():
                    index.remove(row_id)
                return index.nearest(vector, metric)

        if query.keys is not None:
            few = corpus.new_index()
            corpus.load(few, with_keys(self._db, user.id, query))
            return self._page(rank(few), query)
        with self._mirror(user, corpus) as mirror:
            chunks = []
            for index in mirror.indexes(user):
                if mirror.fits:
                    return self._page(rank(index), query)
                chunks.append(list(rank(index)))
        ranked = sorted(chain.from_iterable(reversed(chunks)), key=lambda hit: -hit[1])
        return self._page(iter(ranked), query)

    def summary(self, owner: Owner, session_id: str) -> str:
        with users.reading(self._db, owner) as user:
            return session_summary(self._tables, user, session_id) if user else ""

    def index(self, jobs: Sequence[Job]) -> Apply:
        return embed_jobs(self._tables, jobs)

    def drop_caches(self, user_ids: Container[int]) -> None:
        self._cache.drop(user_ids)
        self._tables.embedding.drop_cache()

    def _mirror(self, user: UserRow, corpus: Corpus[X]) -> AbstractContextManager[Mirror[X]]:
        # Not all of it, so that one large corpus does not push out every other.
        budget = self._cache.max_bytes * 7 // 8
        return self._cache.use(user.key, corpus.key, lambda: Mirror(self._db, corpus, budget))

    def _match(
        self, user: UserRow, corpus: TurnCorpus | ItemCorpus, query: Query, wait: Wait
    ) -> Matches[int]:
        """Compare the query with the corpus, giving rows that lack an embedding time to get one."""
        with self._mirror(user, corpus) as mirror:
            matches = Matches.join(index.match(query) for index in mirror.indexes(user))
            if not mirror.lacking:
                return matches
            lacking, now = [], time.monotonic()
            if mirror.requested_at is None or now - mirror.requested_at > _REQUEST_AGAIN_SECONDS:
                lacking, mirror.requested_at = sorted(mirror.lacking, reverse=True), now
        request(self._tables, corpus, lacking)
        self._tables.settle(user.id, "index", wait)
        if not wait.seconds or (latest := reread(self._db, user)) == user:
            return matches
        with self._mirror(user, corpus) as mirror:
            return Matches.join(index.match(query) for index in mirror.indexes(latest))

    def _page(self, ranked: Iterator[tuple[int, float]], query: ItemQuery) -> list[Hit[Item]]:
        """Read down the ranking until the page is full of unexpired items that pass the filter."""
        limit = sys.maxsize if query.limit is None else query.limit
        passing = islice(self._passing(ranked, query), query.offset, None)
        # A plain first page is nearly always the head of the ranking, which saves a query.
        candidates = passing if query.where or query.offset else ranked
        hits: list[Hit[Item]] = []
        while batch := dict(islice(candidates, limit - len(hits))):
            scores = {ids.item_id(row_id): score for row_id, score in batch.items()}
            items = load_items(self._db, self._tables.codec, list(batch))
            # An item may have been overwritten since its value passed.
            passed = (item for item in items if query.where is None or query.where(item.value))
            hits += [Hit(item, scores[item.id]) for item in passed]
            candidates = passing
        return hits

    def _passing(
        self, ranked: Iterator[tuple[int, float]], query: ItemQuery
    ) -> Iterator[tuple[int, float]]:
        where, size = query.where, _FIRST_FILTERED
        sql = f"SELECT id, {'value' if where else '0'} FROM items WHERE {UNEXPIRED} AND id IN (...)"
        while batch := dict(islice(ranked, size)):
            rows = self._db.query_in(sql, clock.now(), values=list(batch))
            values = {row[0]: row[1] for row in rows}
            for row_id, score in batch.items():
                if row_id in values and (
                    where is None or where(self._tables.codec.unpack_json(values[row_id]))
                ):
                    yield row_id, score
            size = min(2 * size, _FILTERED_AT_ONCE)


def _width(vector: Vectors | None) -> int | None:
    return None if vector is None else len(vector)

"""The reads of the memory store: lists, searches and briefs, over a user's cached ledger."""

from __future__ import annotations

import builtins
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from heapq import nlargest

from turnkeep._backend import BriefRequest, Owner, Wait
from turnkeep._brief import Brief, Line
from turnkeep._types import Category, Fact, Hit, Relation
from turnkeep_backends.sql import users
from turnkeep_backends.sql.memory.forming import embed
from turnkeep_backends.sql.memory.quoting import Quoting
from turnkeep_backends.sql.memory.rows import Rows
from turnkeep_backends.sql.memory.utterances import Utterances
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.recall.briefing import brief, candidates
from turnkeep_memory.recall.ledger import Ledger
from turnkeep_memory.recall.lines import fact_line, restore_fact_line
from turnkeep_memory.recall.ranking import FITS, Ranked, rank
from turnkeep_memory.search.embedder import QueryVector

_EMBEDDED_BY_A_READ = 256
_SPARE_HITS = 200
"""So many more facts than were asked for are weighed, since feedback may lift any of them."""


class MemoryReads:
    def __init__(self, tables: Tables, search: Search) -> None:
        self._tables = tables
        self._db = tables.db
        self.rows = Rows(tables)
        self.utterances = Utterances(tables)
        self._quoting = Quoting(tables, search, self.utterances)

    def list(
        self, owner: Owner, limit: int | None, offset: int, as_of: datetime | None, wait: Wait
    ) -> builtins.list[Fact]:
        self._settled(owner, wait)
        with self.rows.reading(owner) as ledger:
            held = [version for version in ledger.timeline.versions if version.holds(as_of)]
            return [ledger.fact(version) for version in held[::-1][offset:][:limit]]

    def total(self, owner: Owner) -> int:
        """Return how many facts are current. This does not count as a retrieval."""
        with self.rows.reading(owner) as ledger:
            return sum(version.until is None for version in ledger.timeline.versions)

    def get(self, owner: Owner, fact_id: str) -> Fact | None:
        with self._retrieving(owner) as ledger:
            return ledger.fact(version) if (version := ledger.find(fact_id)) else None

    def versions(self, owner: Owner, fact_id: str) -> builtins.list[Fact]:
        with self._retrieving(owner) as ledger:
            version = ledger.find(fact_id)
            return [ledger.fact(each) for each in version.lineage()] if version else []

    def relations(self, owner: Owner, fact_id: str) -> builtins.list[Relation]:
        with self._retrieving(owner) as ledger:
            links = version.links if (version := ledger.find(fact_id)) else {}
            return [
                Relation(kind=verdict.kind, other=ledger.fact(other), reason=verdict.reason)
                for other, verdict in links.items()
            ]

    def search(
        self, owner: Owner, query: str, limit: int, as_of: datetime | None, wait: Wait
    ) -> builtins.list[Hit[Fact]]:
        user = self._settled(owner, wait)
        with self._ranking(user, query, as_of, limit + _SPARE_HITS) as (ledger, ranked):
            return [Hit(ledger.fact(entry.version), entry.score) for entry in ranked[:limit]]

    def recall(self, owner: Owner, query: str, as_of: datetime | None, wait: Wait) -> Fact | None:
        user = self._settled(owner, wait)
        with self._ranking(user, query, as_of, _SPARE_HITS) as (ledger, ranked):
            return next((ledger.fact(e.version) for e in ranked if e.relevance >= FITS), None)

    def context(
        self, owner: Owner, query: str, tokens: int, as_of: datetime | None, wait: Wait
    ) -> str:
        return self.briefing(owner, query, tokens, as_of, wait)[0]

    def briefing(
        self,
        owner: Owner,
        query: str,
        tokens: int,
        as_of: datetime | None,
        wait: Wait,
        *,
        limit: int | None = None,
        categories: Collection[Category] | None = None,
    ) -> tuple[str, builtins.list[Hit[Fact]]]:
        """Return the text of `context` and the facts in it, of which there are at most `limit`."""
        request = BriefRequest(query=query, tokens=tokens, as_of=as_of, quotes=False)
        user = self._settled(owner, wait)
        with self._ranking(user, query, as_of, candidates(tokens)) as (ledger, ranked):
            told = brief(
                ledger, ranked, [], QueryVector(), request, limit=limit, categories=categories
            )
            scores = {entry.version.id: entry.score for entry in ranked}
            return told.text, [Hit(fact, scores.get(fact.id, 0)) for fact in told.facts[:limit]]

    def brief(self, owner: Owner, request: BriefRequest, wait: Wait) -> Brief:
        deadline = time.monotonic() + wait.seconds
        user, sentences, vector = self._settled(owner, wait), [], None
        if user and request.quotes and self._quoting.has_any(user):
            vector = self._tables.embedding.query_vector(request.query)
            left = replace(wait, seconds=max(0, deadline - time.monotonic()))
            sentences = self._quoting.rank(user, request, vector, left)
        count = candidates(request.tokens)
        with self._ranking(user, request.query, request.as_of, count, vector) as (ledger, ranked):
            told = brief(ledger, ranked, sentences, vector or QueryVector(), request)
        # Quotes and facts are read at two moments, which a deletion must not come between.
        if user and vector is not None and users.has_lost_rows(self._db, user):
            return self.brief(owner, request, Wait(0))
        return told

    def lines(self, owner: Owner, refs: Sequence[str]) -> builtins.list[Line]:
        with self._retrieving(owner) as ledger:
            facts = [*filter(None, (restore_fact_line(ref, ledger.find_by_text) for ref in refs))]
            successors = [ledger.successor(fact) for line in facts for fact in line.facts]
            facts += [fact_line([mention]) for mention in successors if mention]
        return [*facts, *self._quoting.lines(owner, refs)]

    def _settled(self, owner: Owner, wait: Wait) -> users.UserRow | None:
        """Count a retrieval, wait for the user's jobs, and return the user if there is one."""
        self._tables.meter.count(retrievals=1)
        if user := users.find(self._db, owner):
            self._tables.settle(user.id, "extract", wait)
        return user

    def _retrieving(self, owner: Owner) -> AbstractContextManager[Ledger]:
        """Count a retrieval that waits for no job, and lend the ledger."""
        self._tables.meter.count(retrievals=1)
        return self.rows.reading(owner)

    @contextmanager
    def _ranking(
        self,
        user: users.UserRow | None,
        query: str,
        as_of: datetime | None,
        count: int,
        vector: QueryVector | None = None,
    ) -> Iterator[tuple[Ledger, builtins.list[Ranked]]]:
        with self.rows.reading(user.key.owner) if user else nullcontext(Ledger()) as ledger:
            newest = nlargest(_EMBEDDED_BY_A_READ, ledger.unembedded)
            stale = {row_id: ledger.wordings[row_id].text for row_id in newest}
            empty = not ledger.wordings
        if empty or user is None:
            yield Ledger(), []
            return
        vector = vector or self._tables.embedding.query_vector(query)
        if vector.vector is not None and (
            vectors := embed(self._tables.embedding, [*stale.values()])
        ):
            with self._db.write() as tx:
                if users.lock_again(tx, user):
                    self.rows.set_vectors(tx, user.id, dict(zip(stale, vectors, strict=True)))
        with self.rows.reading(user.key.owner) as ledger:
            yield ledger, rank(ledger, query, vector, as_of, count)

"""The memory store: each call of the back end, as transactions over a user's ledger."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from heapq import nlargest
from typing import Any

from turnkeep._backend import AGENT_SOURCE, BriefRequest, Owner, Wait
from turnkeep._brief import Brief, Line
from turnkeep._models import Verdict
from turnkeep._types import Category, Fact, Hit, Relation
from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory.forgetting import Forgetting
from turnkeep_backends.sql.memory.forming import Forming, embed
from turnkeep_backends.sql.memory.marks import Marks
from turnkeep_backends.sql.memory.quoting import Quoting
from turnkeep_backends.sql.memory.rows import Rows
from turnkeep_backends.sql.memory.tombstones import Tombstones, forgotten
from turnkeep_backends.sql.memory.utterances import Utterances
from turnkeep_backends.sql.queue import Apply, Job
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.extraction import rules
from turnkeep_memory.extraction.dates import resolve_dates
from turnkeep_memory.recall.briefing import brief, candidates
from turnkeep_memory.recall.ledger import Ledger, NewSaying, Wording
from turnkeep_memory.recall.lines import fact_line, restore_fact_line
from turnkeep_memory.recall.ranking import FITS, Ranked, rank
from turnkeep_memory.recall.timeline import Details, Version
from turnkeep_memory.search.embedder import QueryVector

_REPLAY_WINDOW = 30 * 86_400 * clock.SECOND
_EMBEDDED_BY_A_READ = 256
_MOST_VOTES = 5
_EXAMPLE_USER = "example_user"
"""The name that OpenAI's convention gives to the user in a few-shot example."""
_CORRECTED = Verdict("replaces", "It was given as a correction of the earlier statement.")
_SPARE_HITS = 200
"""So many more facts than were asked for are weighed, since feedback may lift any of them."""


class SqlMemory:
    """The `MemoryStore`. Methods that take a transaction expect the user to be locked in it."""

    def __init__(self, tables: Tables, search: Search) -> None:
        self._tables = tables
        self._db = tables.db
        self._rows = Rows(tables)
        self._stones = Tombstones(tables.codec)
        self._forming = Forming(tables, self._rows, self._stones)
        self._utterances = Utterances(tables)
        self._quoting = Quoting(tables, search, self._utterances)
        self.marks = Marks(tables, self._rows)
        self.forgetting = Forgetting(
            tables, self._rows, self._stones, self._utterances, self._quoting
        )

    def list(
        self, owner: Owner, limit: int | None, offset: int, as_of: datetime | None, wait: Wait
    ) -> builtins.list[Fact]:
        with self._reading(self._settled(owner, wait)) as ledger:
            held = [version for version in ledger.timeline.versions if version.holds(as_of)]
            return [ledger.fact(version) for version in held[::-1][offset:][:limit]]

    def total(self, owner: Owner) -> int:
        """Return how many facts are current. This does not count as a retrieval."""
        with self._reading(users.find(self._db, owner)) as ledger:
            return sum(version.until is None for version in ledger.timeline.versions)

    def get(self, owner: Owner, fact_id: str) -> Fact | None:
        with self._reading(self._settled(owner)) as ledger:
            return ledger.fact(version) if (version := ledger.find(fact_id)) else None

    def versions(self, owner: Owner, fact_id: str) -> builtins.list[Fact]:
        with self._reading(self._settled(owner)) as ledger:
            version = ledger.find(fact_id)
            return [ledger.fact(each) for each in version.lineage()] if version else []

    def relations(self, owner: Owner, fact_id: str) -> builtins.list[Relation]:
        with self._reading(self._settled(owner)) as ledger:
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
        if user and vector is not None:
            users.ensure_current(self._db, user)
            # Quotes and facts are read at two moments, which a deletion must not come between.
            if users.has_lost_rows(self._db, user):
                return self.brief(owner, request, Wait(0))
        return told

    def lines(self, owner: Owner, refs: Sequence[str]) -> builtins.list[Line]:
        self._tables.meter.count(retrievals=1)
        with self._db.snapshot() as tx, self._reading(user := users.find(tx, owner)) as ledger:
            facts = [*filter(None, (restore_fact_line(ref, ledger.find_by_text) for ref in refs))]
            successors = [ledger.successor(fact) for line in facts for fact in line.facts]
            facts += [fact_line([mention]) for mention in successors if mention]
            return [*facts, *(self._quoting.lines(user, refs) if user else ())]

    def add(
        self,
        owner: Owner,
        text: str,
        category: Category | None,
        occurred_at: datetime | None,
        metadata: dict[str, Any] | None,
        *,
        source: str = "api",
        session_id: str | None = None,
        tags: Sequence[str] = (),
        importance: float | None = None,
        pay: Callable[[], None] = lambda: None,
    ) -> Fact | None:
        """`pay` is called once, in the write's transaction if there is one, and may refuse it."""
        details = Details(
            category=category or _category(text),
            session_id=session_id,
            source=source,
            metadata=metadata or {},
            tags=[*tags],
            importance=importance,
        )
        return self._add(owner, text, details, pay, occurred_at=occurred_at)

    def correct(
        self, owner: Owner, fact_id: str, text: str, *, pay: Callable[[], None] = lambda: None
    ) -> Fact | None:
        return self._add(owner, text, Details(source="api"), pay, replaces=fact_id)

    def save(
        self,
        owner: Owner,
        text: str,
        session_id: str | None,
        replaces: str | None,
        speaker: str | None,
        *,
        pay: Callable[[], None] = lambda: None,
    ) -> Fact | None:
        details = Details(category=_category(text), session_id=session_id, source=AGENT_SOURCE)
        return self._add(
            owner, text, details, pay, replaces=replaces, speaker=speaker, obeys_switches=True
        )

    def _add(
        self,
        owner: Owner,
        text: str,
        details: Details,
        pay: Callable[[], None],
        *,
        occurred_at: datetime | None = None,
        replaces: str | None = None,
        speaker: str | None = None,
        obeys_switches: bool = False,
    ) -> Fact | None:
        """Store one saying, which takes the place and the marks of the fact that it `replaces`."""
        tables, text = self._tables, text.strip()
        tables.meter.count(adds=1)

        def is_muted(db: Reader, user_id: int) -> bool:
            return obeys_switches and self.marks.is_muted(db, user_id, details.session_id)

        known = users.find(self._db, owner)
        said_at = occurred_at or clock.from_micros(clock.now())
        draft = NewSaying(
            wording=Wording.of(resolve_dates(text, said_at)),
            said_at=said_at,
            speaker=owner.other(speaker),
            details=details,
        )
        if (
            tables.policy.excludes(text, tables.embedding.embedder)
            or (known and is_muted(self._db, known.id))
            or (replaces and not self._inherit(draft, known, replaces))
        ):
            pay()
            return None
        store = self._forming.prepare(known and known.id, [draft])
        with self._db.write() as tx:
            user_id = users.lock(tx, owner).id
            pay()
            if is_muted(tx, user_id):
                return None
            earlier: set[int] = set()
            if replaces:
                with self._rows.ledger(tx, user_id) as ledger:
                    if (old := ledger.current(replaces)) is None:
                        return None
                    earlier = {saying.wording for saying in old.sayings}
            (number,) = store(tx, user_id)
            with self._rows.ledger(tx, user_id) as ledger:
                fact = ledger.fact(ledger.timeline.by_number[number])
                later = ledger.sayings[number].wording
            if earlier and later not in earlier:
                self._rows.overrule(tx, user_id, earlier, later, _CORRECTED)
                with self._rows.ledger(tx, user_id) as ledger:
                    fact = ledger.fact(ledger.timeline.by_number[number])
            return fact

    def _inherit(self, draft: NewSaying, user: users.UserRow | None, fact_id: str) -> bool:
        """Make a draft the next version of a fact. Return False if there is no such fact."""
        with self._reading(user) as ledger:
            if (old := ledger.current(fact_id)) is None:
                return False
            inherited = {**old.marks, "votes": 0, "metadata": ledger.fact(old).metadata}
            draft.details = replace(draft.details, category=old.category, **inherited)
            draft.said_at = max(draft.said_at, old.sayings[-1].said_at)
            draft.speaker = old.speaker
            return True

    def set_paused(self, owner: Owner, paused: bool) -> None:
        with self._db.write() as tx:
            user_id = users.lock(tx, owner).id
            tx.query("UPDATE users SET paused = ? WHERE id = ?", int(paused), user_id)

    def ingest(
        self,
        owner: Owner,
        text: str,
        *,
        source: str,
        session_id: str | None,
        occurred_at: datetime | None,
        metadata: dict[str, Any] | None,
        replay_key: str | None,
    ) -> bool:
        """Queue the extraction of words that history does not keep.

        Return False, and queue nothing, if `replay_key` was seen in the last 30 days.
        """
        tables, now = self._tables, clock.now()
        tables.meter.count(adds=1)
        with self._db.write() as tx:
            user_id = users.lock(tx, owner).id
            expired = "DELETE FROM ingested WHERE user_id = ? AND created_at < ?"
            tx.query(expired, user_id, now - _REPLAY_WINDOW)
            if replay_key is not None and not tx.query(
                "INSERT INTO ingested (user_id, digest, created_at) VALUES (?, ?, ?)"
                " ON CONFLICT DO NOTHING RETURNING 1",
                user_id,
                tables.codec.digest(replay_key),
                now,
            ):
                return False
            tables.jobs.extract(
                tx,
                user_id,
                None,
                text,
                occurred_at=occurred_at or clock.from_micros(now),
                source=source,
                session_id=session_id,
                metadata=metadata,
            )
        return True

    def feedback(
        self, owner: Owner, fact_id: str, helpful: bool | None, favourite: bool | None
    ) -> Fact | None:
        def changes(version: Version) -> dict[str, Any]:
            votes = version.votes + (0 if helpful is None else 1 if helpful else -1)
            return {"votes": max(-_MOST_VOTES, min(_MOST_VOTES, votes)), "favourite": favourite}

        return self._change(owner, fact_id, changes)

    def update(
        self,
        owner: Owner,
        fact_id: str,
        *,
        tags: Sequence[str] | None = None,
        importance: float | None = None,
        metadata: dict[str, Any] | None = None,
        source: str | None = None,
    ) -> Fact | None:
        """Replace the fields that are given. Return None if there is no such fact."""
        changes = {
            "tags": None if tags is None else [*tags],
            "importance": importance,
            "metadata": metadata,
            "source": source,
        }
        return self._change(owner, fact_id, lambda _: changes)

    def forget(self, owner: Owner, fact_id: str) -> builtins.list[str]:
        return self.forget_many(owner, [fact_id])

    def forget_many(self, owner: Owner, fact_ids: Iterable[str]) -> builtins.list[str]:
        """Forget facts and their versions in one write, and return the ids removed."""
        return self.forgetting.forget(owner, [*fact_ids])

    def form(self, jobs: Sequence[Job]) -> Apply:
        """Handle a batch of one user's "extract" jobs. A request to forget is a batch of one."""
        user_id, forget = jobs[0].user_id, self.forgetting.prepare_request(jobs[0])
        muted = self.marks.muted_among(self._db, jobs)
        jobs = [job for job in jobs if job not in muted and job.words.speaker != _EXAMPLE_USER]
        turns = self._quoting.prepare(jobs)
        drafts = [*self._forming.extract(jobs, turns)]
        store = self._forming.prepare(user_id, drafts)

        def apply(tx: Tx) -> None:
            forget(tx)
            self.marks.set_muted(tx, muted)
            self._utterances.insert(tx, user_id, turns)
            kept = self._forming.unforgotten(tx, user_id, drafts)
            self._utterances.delete_sources(tx, user_id, forgotten(drafts, kept))
            store(tx, user_id)
            # On PostgreSQL, a commit that waited for a switch's lock has not seen the switch.
            if any(self.marks.is_muted(tx, user_id, name) for name in {j.session_id for j in jobs}):
                self.marks.derive(tx, user_id)

        return apply

    def count(self, tx: Tx, user_id: int) -> int:
        """Return how many facts the user has, earlier versions included."""
        with self._rows.ledger(tx, user_id) as ledger:
            return len(ledger.timeline.versions)

    def drop_caches(self, user_ids: Container[int]) -> None:
        self._rows.drop(user_ids)

    def dump(self, db: Reader, user_id: int) -> Iterator[dict[str, Any]]:
        """Yield a user's memory as JSON entries. Read from a snapshot to get one moment."""
        # Building its validators is too slow to do at every start.
        from turnkeep_backends.sql.memory import transfer

        return transfer.dump(self._rows, self._stones, self._utterances, db, user_id)

    def load(
        self,
        tx: Tx,
        user_id: int,
        entries: Iterable[Mapping[str, Any]],
        source_id_map: Mapping[str, str],
    ) -> int:
        """Add all the entries of one user's dump, and return how many sayings were not yet held.

        `source_id_map` gives the ids here of the turns and items that the entries cite.
        """
        from turnkeep_backends.sql.memory import transfer

        added = transfer.load(
            self._rows, self._stones, self._utterances, tx, user_id, entries, source_id_map
        )
        if added:
            self.marks.derive(tx, user_id)
        return added

    def _settled(self, owner: Owner, wait: Wait | None = None) -> users.UserRow | None:
        """Count a retrieval, wait for the user's jobs, and return the user if there is one."""
        self._tables.meter.count(retrievals=1)
        if (user := users.find(self._db, owner)) and wait:
            self._tables.settle(user.id, "extract", wait)
        return user

    @contextmanager
    def _reading(self, user: users.UserRow | None) -> Iterator[Ledger]:
        with self._db.snapshot() as tx:
            if user and not users.is_current(tx, user):
                user = users.find(tx, user.key.owner)
            with self._rows.ledger(tx, user.id) if user else nullcontext(Ledger()) as ledger:
                yield ledger

    @contextmanager
    def _ranking(
        self,
        user: users.UserRow | None,
        query: str,
        as_of: datetime | None,
        count: int,
        vector: QueryVector | None = None,
    ) -> Iterator[tuple[Ledger, builtins.list[Ranked]]]:
        with self._reading(user) as ledger:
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
                    self._rows.set_vectors(tx, user.id, dict(zip(stale, vectors, strict=True)))
        with self._reading(user) as ledger:
            yield ledger, rank(ledger, query, vector, as_of, count)

    def _change(
        self, owner: Owner, fact_id: str, changes: Callable[[Version], dict[str, Any]]
    ) -> Fact | None:
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return None
            with self._rows.ledger(tx, user.id) as ledger:
                if (version := ledger.find(fact_id)) is None:
                    return None
                given = {k: value for k, value in changes(version).items() if value is not None}
                changed = {s.id: replace(s.details, **given) for s in version.sayings}
                self._rows.update(tx, user.id, changed)
            with self._rows.ledger(tx, user.id) as ledger:
                return ledger.fact(ledger.find(fact_id) or version)


def _category(text: str) -> Category:
    return rules.judge(rules.plain(text.strip()))[1]

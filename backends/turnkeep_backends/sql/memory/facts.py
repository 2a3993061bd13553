"""The writes of the memory store, each as a transaction over a user's ledger."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from turnkeep._backend import AGENT_SOURCE, Owner
from turnkeep._models import Verdict
from turnkeep._types import Category, Fact
from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory.forgetting import Forgetting
from turnkeep_backends.sql.memory.forming import Forming
from turnkeep_backends.sql.memory.marks import Marks
from turnkeep_backends.sql.memory.reads import MemoryReads
from turnkeep_backends.sql.memory.tombstones import Tombstones, forgotten
from turnkeep_backends.sql.queue import Apply, Job
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.extraction import rules
from turnkeep_memory.extraction.dates import resolve_dates
from turnkeep_memory.recall.ledger import NewSaying, Wording
from turnkeep_memory.recall.timeline import Details, Version

_REPLAY_WINDOW = 30 * 86_400 * clock.SECOND

_MOST_VOTES = 5
_EXAMPLE_USER = "example_user"
"""The name that OpenAI's convention gives to the user in a few-shot example."""
_CORRECTED = Verdict("replaces", "It was given as a correction of the earlier statement.")


class SqlMemory(MemoryReads):
    """The `MemoryStore`. Methods that take a transaction expect the user to be locked in it."""

    def __init__(self, tables: Tables, search: Search) -> None:
        super().__init__(tables, search)
        self.tombstones = Tombstones(tables.codec)
        self._forming = Forming(tables, self.rows, self.tombstones)
        self.marks = Marks(tables, self.rows)
        self.forgetting = Forgetting(
            tables, self.rows, self.tombstones, self.utterances, self._quoting
        )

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
            or (replaces and not self._inherit(draft, owner, replaces))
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
                with self.rows.ledger(tx, user_id) as ledger:
                    if (old := ledger.current(replaces)) is None:
                        return None
                    earlier = {saying.wording for saying in old.sayings}
            (number,) = store(tx, user_id)
            with self.rows.ledger(tx, user_id) as ledger:
                fact = ledger.fact(ledger.timeline.by_number[number])
                later = ledger.sayings[number].wording
            if earlier and later not in earlier:
                self.rows.overrule(tx, user_id, earlier, later, _CORRECTED)
                with self.rows.ledger(tx, user_id) as ledger:
                    fact = ledger.fact(ledger.timeline.by_number[number])
            return fact

    def _inherit(self, draft: NewSaying, owner: Owner, fact_id: str) -> bool:
        """Make a draft the next version of a fact. Return False if there is no such fact."""
        with self.rows.reading(owner) as ledger:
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
        self.tombstones.leave_out_carried_over(self._db, user_id, turns)
        drafts = [*self._forming.extract(jobs, turns)]
        store = self._forming.prepare(user_id, drafts)

        def apply(tx: Tx) -> None:
            forget(tx)
            self.marks.set_muted(tx, (job.subject for job in muted))
            self.utterances.insert(tx, user_id, turns)
            kept = self._forming.unforgotten(tx, user_id, drafts)
            self.utterances.delete_sources(tx, user_id, forgotten(drafts, kept))
            store(tx, user_id)
            # On PostgreSQL, a commit that waited for a switch's lock has not seen the switch.
            if any(self.marks.is_muted(tx, user_id, name) for name in {j.session_id for j in jobs}):
                self.marks.derive(tx, user_id)

        return apply

    def count(self, tx: Tx, user_id: int) -> int:
        """Return how many facts the user has, earlier versions included."""
        with self.rows.ledger(tx, user_id) as ledger:
            return len(ledger.timeline.versions)

    def drop_caches(self, user_ids: Container[int]) -> None:
        self.rows.drop(user_ids)

    def _change(
        self, owner: Owner, fact_id: str, changes: Callable[[Version], dict[str, Any]]
    ) -> Fact | None:
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return None
            with self.rows.ledger(tx, user.id) as ledger:
                if (version := ledger.find(fact_id)) is None:
                    return None
                given = {k: value for k, value in changes(version).items() if value is not None}
                changed = {s.id: replace(s.details, **given) for s in version.sayings}
                self.rows.update(tx, user.id, changed)
            with self.rows.ledger(tx, user.id) as ledger:
                return ledger.fact(ledger.find(fact_id) or version)


def _category(text: str) -> Category:
    return rules.judge(rules.plain(text.strip()))[1]

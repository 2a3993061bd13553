"""Moves ledgers between the tables and a cache, reading only what has changed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from weakref import WeakSet

from turnkeep._backend import Owner
from turnkeep._models import Verdict
from turnkeep._types import Vectors
from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.user_cache import UserCache
from turnkeep_memory.recall.ledger import Ledger, NewSaying, Wording
from turnkeep_memory.recall.timeline import Details, Saying
from turnkeep_memory.search.embedder import unpack

_SINCE = "WHERE user_id = ? AND revision > ?"


class Rows:
    """Methods that write expect the user to be locked."""

    def __init__(self, tables: Tables) -> None:
        self._db = tables.db
        self._codec = tables.codec
        self._model = tables.embedding.name
        self._pack_vector = tables.pack_vector
        self._cache: UserCache[Ledger] = UserCache()
        self._writers: WeakSet[Tx] = WeakSet()

    @contextmanager
    def reading(self, owner: Owner) -> Iterator[Ledger]:
        """Lend a user's ledger as it is now. That is one statement if it has not changed."""
        if user := users.find(self._db, owner):
            with self._cache.use(user.key, None, Ledger) as ledger:
                if ledger.uncommitted is None and ledger.revision >= user.memory_revision:
                    yield ledger
                    return
            with self._db.snapshot() as tx:
                if user := users.find(tx, owner):
                    with self._ledger(tx, user) as ledger:
                        yield ledger
                    return
        yield Ledger()

    def ledger(self, tx: Tx, user_id: int) -> AbstractContextManager[Ledger]:
        """Lend the user's ledger, at least as new as `tx` sees it.

        The transaction comes first so that no thread waits for the database with a ledger in hand.
        """
        user = users.find_id(tx, user_id)
        return self._ledger(tx, user) if user else nullcontext(Ledger())

    @contextmanager
    def _ledger(self, tx: Tx, user: users.UserRow) -> Iterator[Ledger]:
        with self._cache.use(user.key, None, Ledger) as ledger:
            if ledger.uncommitted not in (None, tx):
                ledger.clear()
                ledger.uncommitted = None
            if tx in self._writers and ledger.uncommitted is None:
                ledger.uncommitted = tx
                tx.after_commit.append(partial(self._confirm, tx, user.key))
            try:
                if ledger.revision < user.memory_revision:
                    self.refresh(tx, user.id, ledger)
            except BaseException:
                ledger.clear()
                raise
            yield ledger

    def _confirm(self, tx: Tx, user: users.UserKey) -> None:
        with self._cache.use(user, None, Ledger) as ledger:
            if ledger.uncommitted is tx:
                ledger.uncommitted = None

    def refresh(self, db: Reader, user_id: int, ledger: Ledger) -> None:
        head = db.one("SELECT revision, epoch FROM memories WHERE user_id = ?", user_id)
        revision, epoch = head or (0, 0)
        if revision <= ledger.revision:
            return
        if epoch > ledger.revision:
            ledger.clear()
        codec, since = self._codec, (user_id, ledger.revision)
        for row_id, model, body, stored in db.query(
            f"SELECT id, model, body, vector FROM wordings {_SINCE} ORDER BY id", *since
        ):
            text, keys, themes = codec.unpack_json(body)
            vector = unpack(codec.unpack(stored)) if model == self._model else None
            ledger.put_wording(
                Wording(id=row_id, text=text, keys=keys, themes=themes, vector=vector)
            )
        for earlier, later, kind, reason in db.query(
            f"SELECT earlier, later, kind, reason FROM verdicts {_SINCE}", *since
        ):
            ledger.put_verdict(earlier, later, Verdict(kind, codec.unpack_text(reason)))
        for row_id, wording, source_id, said_at, created_at, details, speaker, withheld in db.query(
            "SELECT id, wording_id, source_id, said_at, created_at, details, speaker, withheld"
            f" FROM sayings {_SINCE} ORDER BY said_at, id",
            *since,
        ):
            ledger.put_saying(
                Saying(
                    id=row_id,
                    wording=wording,
                    source_id=source_id,
                    said_at=clock.from_micros(said_at),
                    created_at=clock.from_micros(created_at),
                    details=Details(**codec.unpack_json(details)),
                    speaker=speaker,
                    withheld=bool(withheld),
                )
            )
        ledger.revision = revision

    def drop(self, user_ids: Container[int]) -> None:
        self._cache.drop(user_ids)

    def insert(
        self,
        tx: Tx,
        user_id: int,
        ledger: Ledger,
        drafts: Sequence[NewSaying],
        verdicts: Mapping[tuple[str, str], Verdict],
    ) -> list[int]:
        """Store sayings, and the verdicts between texts that are then held. Return their ids."""
        codec, revision = self._codec, self._revise(tx, user_id)
        fresh: dict[str, int] = {}

        def id_of(text: str) -> int | None:
            return ledger.by_text[text].id if text in ledger.by_text else fresh.get(text)

        ids = []
        for draft in drafts:
            if id_of((wording := draft.wording).text) is None:
                fresh[wording.text] = tx.value(
                    "INSERT INTO wordings (user_id, revision, body, model, vector)"
                    " VALUES (?, ?, ?, ?, ?) RETURNING id",
                    user_id,
                    revision,
                    codec.pack_json([wording.text, wording.keys, wording.themes]),
                    *self._pack_vector(wording.vector),
                )
            ids.append(
                tx.value(
                    "INSERT INTO sayings (user_id, revision, wording_id, source_id, said_at,"
                    " created_at, speaker, details) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                    user_id,
                    revision,
                    id_of(wording.text),
                    draft.source_id,
                    clock.to_micros(draft.said_at),
                    clock.to_micros(draft.created_at) or clock.now(),
                    draft.speaker,
                    self._details(
                        replace(draft.details, utc_offset=clock.utc_offset(draft.said_at))
                    ),
                )
            )
        tx.many(
            "INSERT INTO verdicts (user_id, revision, earlier, later, kind, reason)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [
                (user_id, revision, *pair, verdict.kind, codec.pack_text(verdict.reason))
                for texts, verdict in verdicts.items()
                if verdict.kind != "new" and None not in (pair := tuple(map(id_of, texts)))
            ],
        )
        return ids

    def update(self, tx: Tx, user_id: int, changed: Mapping[int, Details]) -> None:
        revision = self._revise(tx, user_id)
        tx.many(
            "UPDATE sayings SET revision = ?, details = ? WHERE id = ?",
            [(revision, self._details(details), row_id) for row_id, details in changed.items()],
        )

    def set_withheld(self, tx: Tx, user_id: int, changed: Mapping[int, bool]) -> None:
        revision = self._revise(tx, user_id)
        tx.many(
            "UPDATE sayings SET revision = ?, withheld = ? WHERE id = ?",
            [(revision, int(withheld), row_id) for row_id, withheld in changed.items()],
        )

    def overrule(
        self, tx: Tx, user_id: int, earlier: Iterable[int], later: int, verdict: Verdict
    ) -> None:
        """Set the verdict between wordings, whatever they were judged to be."""
        revision, reason = self._revise(tx, user_id), self._codec.pack_text(verdict.reason)
        tx.many(
            "INSERT INTO verdicts (user_id, revision, earlier, later, kind, reason)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (earlier, later) DO UPDATE SET"
            " revision = excluded.revision, kind = excluded.kind, reason = excluded.reason",
            [(user_id, revision, wording, later, verdict.kind, reason) for wording in earlier],
        )

    def set_vectors(self, tx: Tx, user_id: int, vectors: Mapping[int, Vectors]) -> None:
        revision = self._revise(tx, user_id)
        tx.many(
            "UPDATE wordings SET revision = ?, model = ?, vector = ? WHERE id = ?",
            [(revision, *self._pack_vector(vector), row_id) for row_id, vector in vectors.items()],
        )

    def delete(self, tx: Tx, user_id: int, sayings: Sequence[Saying]) -> None:
        """Delete sayings, and with the last of a wording its text, vector and verdicts."""
        self._writers.add(tx)
        # Other processes read the whole ledger again. This one need not.
        with self.ledger(tx, user_id) as ledger:
            ledger.remove(sayings)
            ledger.revision = self._revise(tx, user_id)
        tx.query("UPDATE memories SET epoch = revision WHERE user_id = ?", user_id)
        tx.query_in("DELETE FROM sayings WHERE id IN (...)", values=[s.id for s in sayings])
        tx.query_in(
            "DELETE FROM wordings WHERE NOT EXISTS"
            " (SELECT 1 FROM sayings WHERE wording_id = wordings.id) AND id IN (...)",
            values=sorted({saying.wording for saying in sayings}),
        )

    def _revise(self, tx: Tx, user_id: int) -> int:
        self._writers.add(tx)
        revision: int = tx.value(
            "UPDATE users SET version = version + 1 WHERE id = ? RETURNING version", user_id
        )
        tx.query(
            "INSERT INTO memories (user_id, revision) VALUES (?, ?)"
            " ON CONFLICT (user_id) DO UPDATE SET revision = excluded.revision",
            user_id,
            revision,
        )
        return revision

    def _details(self, details: Details) -> bytes | None:
        return self._codec.pack_json(details.as_json())

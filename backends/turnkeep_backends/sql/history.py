"""History on SQL."""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any

from turnkeep import _check, _json
from turnkeep._backend import WORKING_SOURCE, NewTurn, Owner, Wait
from turnkeep._types import Deleted, Hit, SessionInfo, Turn
from turnkeep_backends.packed.turns import speaker_in
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import (
    SELECT_TURNS,
    SessionRow,
    insert_turn,
    open_session,
    pack_turn,
    read_turn,
)

_OF_USER = "s.user_id = (SELECT id FROM users WHERE tenant = ? AND name = ?)"
# A claim, a pin or working memory can make a row for a session that has nothing to show.
_LISTED = (
    f"s.source <> '{WORKING_SOURCE}' AND"
    " (s.revision IS NOT NULL OR EXISTS (SELECT 1 FROM turns t WHERE t.session_id = s.id))"
)


class SqlHistory:
    def __init__(self, tables: Tables, search: Search, removal: Removal) -> None:
        self._tables = tables
        self._db = tables.db
        self._search = search
        self._removal = removal

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[NewTurn],
        metadata: dict[str, Any] | None,
    ) -> builtins.list[Turn]:
        stored = []
        with self._db.write() as tx:
            session = open_session(tx, users.lock(tx, owner).id, session_id, source)
            for turn in turns:
                stored.append(
                    self._find(tx, session, turn) or self._add(tx, owner, session, turn, metadata)
                )
                if stored[-1].created and turn.seq is not None:
                    session = session._replace(top_seq=max(session.top_seq, turn.seq))
            if created := any(turn.created for turn in stored):
                tx.query(
                    "UPDATE sessions SET top_seq = ?, updated_at = ? WHERE id = ?",
                    session.top_seq,
                    clock.now(),
                    session.id,
                )
        self._tables.meter.count(adds=created)
        return stored

    def _find(self, tx: Tx, session: SessionRow, turn: NewTurn) -> Turn | None:
        """Return the stored turn that `turn` repeats."""
        select, codec = f"{SELECT_TURNS} WHERE t.session_id = ? AND ", self._tables.codec
        if turn.idempotency_key is not None and (
            row := tx.one(select + "t.idempotency_key = ?", session.id, turn.idempotency_key)
        ):
            return read_turn(codec, row)
        if turn.seq is None or turn.seq > session.top_seq:
            return None
        same_seq = "t.place = ? AND t.seq = t.place AND t.role = ?"
        found = (
            read_turn(codec, r)
            for r in tx.query(select + same_seq, session.id, turn.seq, turn.role)
        )
        return next((held for held in found if held.content == turn.content), None)

    def _add(
        self,
        tx: Tx,
        owner: Owner,
        session: SessionRow,
        turn: NewTurn,
        metadata: dict[str, Any] | None,
    ) -> Turn:
        now, speaker = clock.now(), owner.other(speaker_in(turn.payload))
        packed = pack_turn(
            self._tables,
            session.source,
            role=turn.role,
            content=turn.content,
            payload_json=_json.encode(turn.payload),
            occurred_at=turn.occurred_at,
            created_at=now,
            extract=turn.extract,
            seq=turn.seq,
            idempotency_key=turn.idempotency_key,
            metadata=metadata,
            speaker=speaker,
        )
        row_id = insert_turn(self._tables, tx, session, packed)
        assert row_id is not None
        return Turn(
            id=ids.turn_id(row_id),
            session_id=session.name,
            source=session.source,
            role=turn.role,
            content=turn.content,
            payload=turn.payload,
            seq=turn.seq,
            occurred_at=turn.occurred_at and turn.occurred_at.astimezone(UTC),
            created_at=clock.from_micros(now),
            created=True,
            speaker=speaker,
        )

    def list(
        self, owner: Owner, session_id: str, source: str | None, limit: int | None
    ) -> builtins.list[Turn]:
        self._tables.meter.count(retrievals=1)
        # One source is the usual case, and its order is then an index's.
        rows = self._db.query_in(
            f"{SELECT_TURNS} WHERE {_OF_USER} AND s.name = ? AND t.session_id IN (...)"
            f" ORDER BY t.place DESC, t.id DESC LIMIT {limit or _check.MAX_INTEGER:d}",
            *owner,
            session_id,
            values=self._session_rows(owner, session_id, source),
        )
        return [read_turn(self._tables.codec, row) for row in reversed(rows)]

    def count(self, owner: Owner, session_id: str, source: str | None) -> int:
        """Return how many turns `list` would return with no limit."""
        sql = "SELECT count(*) FROM turns WHERE session_id IN (...)"
        with self._db.snapshot() as tx:
            rows = tx.query_in(sql, values=self._session_rows(owner, session_id, source))
        return sum(count for (count,) in rows)

    def _session_rows(self, owner: Owner, name: str, source: str | None) -> builtins.list[int]:
        sql = f"SELECT s.id, s.source FROM sessions s WHERE {_OF_USER} AND s.name = ?"
        return [
            row_id for row_id, its in self._db.query(sql, *owner, name) if source in (None, its)
        ]

    def search(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> builtins.list[Hit[Turn]]:
        self._tables.meter.count(retrievals=1)
        return self._search.turns(owner, query, session_id, limit, wait)

    def summary(self, owner: Owner, session_id: str) -> str:
        self._tables.meter.count(retrievals=1)
        return self._search.summary(owner, session_id)

    def sessions(
        self, owner: Owner, source: str | None, limit: int | None, offset: int
    ) -> builtins.list[SessionInfo]:
        self._tables.meter.count(retrievals=1)
        of_source, params = ("", ()) if source is None else (" AND s.source = ?", (source,))
        with self._db.snapshot() as tx:
            page = tx.query(
                f"SELECT s.name FROM sessions s WHERE {_OF_USER} AND {_LISTED}{of_source}"
                " GROUP BY s.name ORDER BY max(s.updated_at) DESC, max(s.id) DESC LIMIT ? OFFSET ?",
                *owner,
                *params,
                _check.MAX_INTEGER if limit is None else limit,
                offset,
            )
            rows = tx.query_in(
                f"SELECT s.name, s.pinned, {_LISTED}, s.source, s.created_at, s.updated_at,"
                " (SELECT count(*) FROM turns t WHERE t.session_id = s.id)"
                f" FROM sessions s WHERE {_OF_USER} AND s.name IN (...)",
                *owner,
                values=[name for (name,) in page],
            )
            temporary = tx.query_in(
                f"SELECT name FROM session_settings s WHERE {_OF_USER} AND remember = 0"
                " AND s.name IN (...)",
                *owner,
                values=[name for (name,) in page],
            )
        pinned = {name for name, is_pinned, *_ in rows if is_pinned}
        parts = defaultdict(list)
        for name, _, listed, *part in rows:
            if listed:
                parts[name].append(part)
        infos = []
        for (name,) in page:
            sources, created, updated, turns = zip(*parts[name], strict=True)
            infos.append(
                SessionInfo(
                    id=name,
                    sources=tuple(sorted(sources)),
                    turns=sum(turns),
                    created_at=clock.from_micros(min(created)),
                    updated_at=clock.from_micros(max(updated)),
                    pinned=name in pinned,
                    remember=(name,) not in temporary,
                )
            )
        return infos

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None:
        with self._db.write() as tx:
            session = open_session(tx, users.lock(tx, owner).id, session_id, WORKING_SOURCE)
            tx.query("UPDATE sessions SET pinned = ? WHERE id = ?", int(pinned), session.id)

    def update(self, owner: Owner, session_id: str, *, remember: bool) -> None:
        with self._db.write() as tx:
            self._removal.marks.set_remember(tx, users.lock(tx, owner).id, session_id, remember)

    def set_retracted(self, owner: Owner, marks: Mapping[str, bool]) -> None:
        """Take back or restore turns by id, for a thread in packs. Rows do it in their commit."""
        with self._db.write() as tx:
            if user := users.lock_existing(tx, owner):
                self._removal.marks.set_retracted(tx, user.id, marks)

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return Deleted()
            return self._removal.session(tx, user.id, session_id, source, delete_derived_facts)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return Deleted()
            return self._removal.turns(tx, user.id, ids, source, delete_derived_facts)

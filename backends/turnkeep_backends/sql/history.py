"""History on SQL."""

from __future__ import annotations

import builtins
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC
from itertools import islice
from typing import Any, NamedTuple

from turnkeep import _check, _json
from turnkeep._backend import WORKING_SOURCE, NewTurn, Owner, Wait
from turnkeep._types import Deleted, Hit, SessionInfo, Turn
from turnkeep.threads.marks import DETAILS, WAITING, session_fields
from turnkeep_backends.conflicts import unknown_cursor
from turnkeep_backends.packed.turns import speaker_in
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.pages import END, TurnPages
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import (
    SELECT_TURNS,
    SessionRow,
    encode_turn,
    insert_turn,
    open_session,
    read_turn,
)

_OF_USER = f"s.user_id = {users.ID}"
_IS_WORKING = f"s.source = '{WORKING_SOURCE}'"
_MARK = (
    "SELECT value FROM records r WHERE r.session_id = s.id"
    f" AND r.key = CASE WHEN {_IS_WORKING} THEN '{DETAILS}' ELSE '{WAITING}' END"
)
# A claim, a pin or working memory can make a row for a session that has nothing to show.
_LISTED = (
    f"CASE WHEN {_IS_WORKING} THEN EXISTS ({_MARK}) ELSE"
    " s.revision IS NOT NULL OR EXISTS (SELECT 1 FROM turns t WHERE t.session_id = s.id) END"
)
# A new title does not move a chat to the top of a sidebar.
_LAST_WRITTEN = (
    f"coalesce(max(CASE WHEN NOT {_IS_WORKING} THEN s.updated_at END), max(s.updated_at))"
)
# A page reads a few more turns than it needs, because some may be hidden.
_SPARE_ROWS, _MAX_BATCH = 32, 500


class _Source(NamedTuple):
    """One source's row of a session."""

    name: str
    pinned: int
    listed: bool
    created_at: int
    updated_at: int
    turns: int
    mark: bytes | None
    remember: int | None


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
        now, speaker = clock.now(), speaker_in(turn.payload, owner)
        encoded = encode_turn(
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
        row_id = insert_turn(self._tables, tx, session, encoded)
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
        self,
        owner: Owner,
        session_id: str,
        source: str | None,
        limit: int | None,
        *,
        current: bool = False,
        before: str | None = None,
    ) -> builtins.list[Turn]:
        self._tables.meter.count(retrievals=1)
        if current or before:
            return self._page(owner, session_id, source, limit, current, before)
        # One source is the usual case, and its order is then an index's.
        rows = self._db.query_in(
            f"{SELECT_TURNS} WHERE {_OF_USER} AND s.name = ? AND t.session_id IN (...)"
            f" ORDER BY t.place DESC, t.id DESC LIMIT {limit or _check.MAX_INTEGER:d}",
            *owner,
            session_id,
            values=self._session_rows(owner, session_id, source),
        )
        return [read_turn(self._tables.codec, row) for row in reversed(rows)]

    def _page(
        self,
        owner: Owner,
        session_id: str,
        source: str | None,
        limit: int | None,
        current: bool,
        before: str | None,
    ) -> builtins.list[Turn]:
        with self._db.snapshot() as tx:
            sources = [
                TurnPages(tx, self._tables.codec, row, current)
                for row in self._session_rows(owner, session_id, source)
            ]
            keys = (pages.key_of(ids.turn_row(before) or 0) if before else END for pages in sources)
            if (end := next(filter(None, keys), None if before else END)) is None:
                raise unknown_cursor()
            batch = min((limit or _MAX_BATCH) + _SPARE_ROWS, _MAX_BATCH)
            merged = heapq.merge(*(p.newest_first(end, batch) for p in sources), reverse=True)
            page = [row for _, row in islice(merged, limit)]
            found = self._read(owner, page)
        return [found[row] for row in reversed(page)]

    def get(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        self._tables.meter.count(retrievals=1)
        return self._by_id(owner, turn_ids)

    def _by_id(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        return [*self._read(owner, [*filter(None, map(ids.turn_row, turn_ids))]).values()]

    def _read(self, owner: Owner, row_ids: builtins.list[int]) -> dict[int, Turn]:
        sql = f"{SELECT_TURNS} WHERE {_OF_USER} AND t.id IN (...)"
        rows = self._db.query_in(sql, *owner, values=row_ids)
        return {row[0]: read_turn(self._tables.codec, row) for row in rows}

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
        self,
        owner: Owner,
        source: str | None,
        limit: int | None,
        offset: int,
        *,
        only: str | None = None,
    ) -> builtins.list[SessionInfo]:
        self._tables.meter.count(retrievals=1)
        given = {" AND s.source = ?": source, " AND s.name = ?": only}
        conditions = {sql: value for sql, value in given.items() if value is not None}
        with self._db.snapshot() as tx:
            page = tx.query(
                f"SELECT s.name FROM sessions s WHERE {_OF_USER} AND {_LISTED}{''.join(conditions)}"
                f" GROUP BY s.name ORDER BY {_LAST_WRITTEN} DESC, max(s.id) DESC LIMIT ? OFFSET ?",
                *owner,
                *conditions.values(),
                _check.MAX_INTEGER if limit is None else limit,
                offset,
            )
            rows = tx.query_in(
                f"SELECT s.name, s.source, s.pinned, {_LISTED}, s.created_at, s.updated_at,"
                f" (SELECT count(*) FROM turns t WHERE t.session_id = s.id), ({_MARK}),"
                " (SELECT remember FROM session_settings WHERE user_id = s.user_id"
                f" AND name = s.name) FROM sessions s WHERE {_OF_USER} AND s.name IN (...)",
                *owner,
                values=[name for (name,) in page],
            )
        by_name = defaultdict(list)
        for name, *row in sorted(rows, key=lambda row: row[1]):
            by_name[name].append(_Source(*row))
        return [self._describe(name, by_name[name]) for (name,) in page]

    def _describe(self, name: str, rows: builtins.list[_Source]) -> SessionInfo:
        listed = [row for row in rows if row.listed]
        written = [row for row in listed if row.name != WORKING_SOURCE]
        unpack = self._tables.codec.unpack
        records = (
            {DETAILS if row.name == WORKING_SOURCE else WAITING: unpack(row.mark)}
            for row in rows
            if row.mark
        )
        return SessionInfo(
            id=name,
            sources=tuple(row.name for row in written),
            turns=sum(row.turns for row in written),
            created_at=clock.from_micros(min(row.created_at for row in listed)),
            updated_at=clock.from_micros(max(row.updated_at for row in written or listed)),
            pinned=any(row.pinned for row in rows),
            remember=rows[0].remember != 0,
            **session_fields(records),
        )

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

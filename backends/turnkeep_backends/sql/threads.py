"""Threads, and the claims on their ids, on SQL. A commit is one transaction."""

from collections.abc import Mapping, Sequence

from turnkeep import _check
from turnkeep._backend import Commit, Head, KeyRange, ThreadKey
from turnkeep._errors import ConflictError
from turnkeep._types import Deleted, ThreadTurn
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Row, Tx
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SessionRow, insert_turn, open_session

_SELECT_TURNS = "SELECT ref, role, content, payload, occurred_at FROM turns WHERE session_id = ?"
_SELECT_CLAIMS = (
    "SELECT c.name, u.name FROM claims c JOIN sessions s ON s.id = c.session_id"
    " JOIN users u ON u.id = s.user_id WHERE c.tenant = ? AND c.source = ?"
)


class SqlThread:
    cached_bytes = 0

    def __init__(self, tables: Tables, removal: Removal, key: ThreadKey) -> None:
        self._tables = tables
        self._db = tables.db
        self._codec = tables.codec
        self._removal = removal
        self._key = key
        self._row_id: int | None = None

    def head(self) -> Head | None:
        self._tables.meter.count(retrievals=1)
        return self._read_head()

    def _read_head(self) -> Head | None:
        row = self._db.one(
            "SELECT s.id, s.revision, s.epoch FROM users u JOIN sessions s ON s.user_id = u.id"
            " WHERE u.tenant = ? AND u.name = ? AND s.source = ? AND s.name = ?"
            " AND s.revision IS NOT NULL",
            *self._key.owner,
            self._key.source,
            self._key.session_id,
        )
        return None if row is None else self._follow(*row)

    def _follow(self, row_id: int, revision: str, epoch: int) -> Head:
        self._row_id = row_id
        return Head(str(row_id), revision, str(epoch))

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        sql = "SELECT key, value FROM records WHERE session_id = ? AND key IN (...)"
        rows = self._db.query_in(sql, self._row_id, values=keys)
        return {key: self._codec.unpack(value) for key, value in rows}

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        rows = self._db.query(
            "SELECT key, value FROM records WHERE session_id = ? AND key >= ? AND key < ?"
            f" ORDER BY key {'DESC' if keys.reverse else 'ASC'} LIMIT ?",
            self._row_id,
            keys.start,
            keys.stop,
            _check.MAX_INTEGER if keys.limit is None else keys.limit,
        )
        return [(key, self._codec.unpack(value)) for key, value in rows]

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        sql = f"{_SELECT_TURNS} AND ref IS NOT NULL AND ref IN (...)"
        return list(map(self._read_turn, self._db.query_in(sql, self._row_id, values=refs)))

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        last = "SELECT place, id FROM turns WHERE session_id = ? AND ref = ?"
        if (after := self._db.one(last, self._row_id, known[-1]) if known else (-1, 0)) is None:
            return None
        sql = f"{_SELECT_TURNS} AND (place, id) > (?, ?) ORDER BY place, id"
        rows = self._db.query(sql, self._row_id, *after)
        return [self._read_turn(row) for row in rows if row[0] is not None]

    def _read_turn(self, row: Row) -> ThreadTurn:
        ref, role, content, payload, occurred_at = row
        return ThreadTurn(
            ref,
            role,
            self._codec.unpack_text(content),
            b"null" if payload is None else self._codec.unpack(payload),
            clock.from_micros(occurred_at),
        )

    def commit(self, commit: Commit) -> Head:
        puts = {k: self._codec.pack(v) for k, v in commit.records.items() if v is not None}
        deletes = [key for key, value in commit.records.items() if value is None]
        with self._db.write() as tx:
            session = self._advance(tx, commit, removes=bool(deletes))
            if session is None:
                head = self._read_head()
                if head and head.revision == commit.id:
                    return head
                raise self._conflict(deleted=not head or commit.incarnation not in (None, head[0]))
            row, revision, epoch = session
            now = clock.now()
            for turn in commit.turns:
                insert_turn(
                    self._tables,
                    tx,
                    row,
                    role=turn.role,
                    content=turn.content,
                    payload_json=turn.payload_json,
                    occurred_at=turn.occurred_at,
                    created_at=now,
                    extract=turn.extract,
                    ref=turn.ref,
                )
            tx.many(
                "INSERT INTO records (session_id, key, value) VALUES (?, ?, ?)"
                " ON CONFLICT (session_id, key) DO UPDATE SET value = excluded.value",
                [(row.id, key, value) for key, value in puts.items()],
            )
            if deletes:
                sql = "DELETE FROM records WHERE session_id = ? AND key IN (...)"
                tx.query_in(sql, row.id, values=deletes)
            if commit.removed_turns:
                sql = "SELECT id FROM turns WHERE session_id = ? AND ref IN (...)"
                found = tx.query_in(sql, row.id, values=commit.removed_turns)
                turn_ids = [ids.turn_id(row_id) for (row_id,) in found]
                self._removal.turns(tx, row.user_id, turn_ids, None, delete_derived_facts=False)
                epoch = tx.value("SELECT epoch FROM sessions WHERE id = ?", row.id)
        self._tables.meter.count(adds=bool(commit.turns) + commit.revises)
        return self._follow(row.id, revision, epoch)

    def _advance(
        self, tx: Tx, commit: Commit, *, removes: bool
    ) -> tuple[SessionRow, str, int] | None:
        """Lock the session and move its revision on, unless the commit's conditions are not met."""
        owner, source, name = self._key
        if commit.incarnation is None:
            row_id = open_session(tx, users.lock(tx, owner).id, name, source).id
        elif commit.incarnation.isdigit():
            row_id = int(commit.incarnation)
            # Records alone need only the session's lock, which saves writing the user's page.
            if commit.turns or commit.removed_turns:
                users.advance(tx, owner)
        else:
            return None
        row = tx.one(
            f"UPDATE sessions SET revision = {'?' if commit.revises else 'coalesce(revision, ?)'},"
            " epoch = epoch + ?, updated_at = ? WHERE id = ?"
            + (" AND coalesce(revision, '') = ?" if commit.conditional else "")
            + " RETURNING user_id, top_seq, revision, epoch",
            commit.id,
            int(removes),
            clock.now(),
            row_id,
            *([commit.expected or ""] if commit.conditional else []),
        )
        if row is None:
            return None
        user_id, top_seq, revision, epoch = row
        return SessionRow(row_id, user_id, name, source, top_seq), revision, epoch

    def _conflict(self, *, deleted: bool) -> ConflictError:
        happened = "was deleted" if deleted else "has changed"
        return ConflictError(
            f"Thread {self._key.session_id!r} {happened} since it was read, so nothing was "
            "written. Read it again."
        )

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        owner, source, name = self._key
        with self._db.write() as tx:
            user = users.lock_existing(tx, owner)
            revision = user and tx.value(
                "UPDATE sessions SET epoch = epoch + 1"
                " WHERE user_id = ? AND name = ? AND source = ? RETURNING revision",
                user.id,
                name,
                source,
            )
            if expected is not None and revision != expected:
                raise self._conflict(deleted=revision is None)
            if user is None:
                return Deleted()
            return self._removal.session(tx, user.id, name, source, delete_derived_facts)


class SqlClaims:
    def __init__(self, tables: Tables) -> None:
        self._db = tables.db

    def claim(self, key: ThreadKey) -> str:
        owner, source, name = key
        while (holder := self.get(owner.tenant, source, name)) is None:
            with self._db.write() as tx:
                session = open_session(tx, users.lock(tx, owner).id, name, source)
                tx.query(
                    "INSERT INTO claims (session_id, tenant, source, name) VALUES (?, ?, ?, ?)"
                    " ON CONFLICT DO NOTHING",
                    session.id,
                    owner.tenant,
                    source,
                    name,
                )
        return holder

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        row = self._db.one(f"{_SELECT_CLAIMS} AND c.name = ?", tenant, source, session_id)
        return None if row is None else str(row[1])

    def list(self, tenant: str, source: str) -> dict[str, str]:
        return dict(self._db.query(f"{_SELECT_CLAIMS} ORDER BY c.name", tenant, source))

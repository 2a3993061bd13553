"""Threads, and the claims on their ids, on SQL. A commit is one transaction."""

from collections.abc import Mapping, Sequence

from turnkeep import _check
from turnkeep._backend import Commit, Head, KeyRange, ThreadKey
from turnkeep._types import Deleted, ThreadTurn
from turnkeep_backends.conflicts import conflict
from turnkeep_backends.packed.layout import shared
from turnkeep_backends.sql import clock, ids, single_commit, users
from turnkeep_backends.sql.database import Row, Tx
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import (
    EncodedTurn,
    SessionRow,
    encode_turn,
    insert_turn,
    open_session,
)
from turnkeep_backends.wire import cost_of_commit

# A thread is always found by its names: after a restore, its row's id may be another user's.
_NAMED = f"user_id = {users.ID} AND source = ? AND name = ?"
_OF_THREAD = f"session_id = (SELECT id FROM sessions WHERE {_NAMED})"
_SELECT_TURNS = (
    f"SELECT ref, role, content, payload, occurred_at, speaker, parts FROM turns WHERE {_OF_THREAD}"
)
_LOCK_SESSION = f"SELECT id, user_id, top_seq, revision, epoch FROM sessions WHERE {_NAMED}"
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
        self._names = (*key.owner, key.source, key.session_id)

    def head(self) -> Head | None:
        self._tables.meter.count(retrievals=1)
        return self._read_head()

    def _read_head(self) -> Head | None:
        row = self._db.one(
            f"SELECT id, {self._db.generation}, revision, epoch FROM sessions"
            f" WHERE {_NAMED} AND revision IS NOT NULL",
            *self._names,
        )
        return None if row is None else Head(f"{row[0]}.{row[1]}", row[2], str(row[3]))

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        sql = f"SELECT key, value FROM records WHERE {_OF_THREAD} AND key IN (...)"
        rows = self._db.query_in(sql, *self._names, values=keys)
        return {key: self._codec.unpack(value) for key, value in rows}

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        rows = self._db.query(
            f"SELECT key, value FROM records WHERE {_OF_THREAD} AND key >= ? AND key < ?"
            f" ORDER BY key {'DESC' if keys.reverse else 'ASC'} LIMIT ?",
            *self._names,
            keys.start,
            keys.stop,
            _check.MAX_INTEGER if keys.limit is None else keys.limit,
        )
        return [(key, self._codec.unpack(value)) for key, value in rows]

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        sql = f"{_SELECT_TURNS} AND ref IS NOT NULL AND ref IN (...)"
        return list(map(self._read_turn, self._db.query_in(sql, *self._names, values=refs)))

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        last = f"SELECT place, id FROM turns WHERE {_OF_THREAD} AND ref = ?"
        if (after := self._db.one(last, *self._names, known[-1]) if known else (-1, 0)) is None:
            return None
        sql = f"{_SELECT_TURNS} AND (place, id) > (?, ?) ORDER BY place, id"
        rows = self._db.query(sql, *self._names, *after)
        return [self._read_turn(row) for row in rows if row[0] is not None]

    def _read_turn(self, row: Row) -> ThreadTurn:
        ref, role, content, payload, occurred_at, speaker, parts = row
        return ThreadTurn(
            ref,
            role,
            self._codec.unpack_text(content),
            b"null" if payload is None else self._codec.unpack(payload),
            clock.from_micros(occurred_at),
            speaker=speaker,
            parts_json=parts and self._codec.unpack_text(parts),
        )

    def commit(self, commit: Commit) -> Head:
        now = clock.now()
        turns = [self._encode(turn, now) for turn in commit.turns]
        puts = {k: self._codec.pack(v) for k, v in commit.records.items() if v is not None}
        if (head := self._commit_at_once(commit, turns, puts)) is None:
            with self._db.write() as tx:
                head = self._commit_in(tx, commit, turns, puts)
        self._tables.meter.count(adds=cost_of_commit(commit))
        return head

    def _encode(self, turn: ThreadTurn, now: int) -> EncodedTurn:
        return encode_turn(
            self._tables,
            self._key.source,
            role=turn.role,
            content=turn.content,
            payload_json=turn.payload_json,
            occurred_at=turn.occurred_at,
            created_at=now,
            extract=turn.extract,
            ref=turn.ref,
            speaker=self._key.owner.other(turn.speaker),
            parts_json=turn.parts_json,
        )

    def _commit_at_once(
        self, commit: Commit, turns: list[EncodedTurn], puts: dict[str, bytes]
    ) -> Head | None:
        """Store a commit that only adds, at the expected revision, in one statement; or None."""
        if not (
            self._db.chains_writes
            and commit.incarnation
            and commit.expected
            and not (commit.removed_turns or commit.retracted or None in commit.records.values())
            and len(turns) + len(puts) <= single_commit.MAX_ROWS
            and len({turn.ref for turn in commit.turns}) == len(turns)
        ):
            return None
        revision = commit.id if commit.revises else commit.expected
        sql, params = single_commit.statement(self._key, commit.expected, revision, turns, puts)
        wake = self._tables.jobs.on_queued if turns else lambda: None
        rows = self._db.write_chain(self._key.owner, sql, params, then=wake)
        commit.uncontended = bool(rows)
        return Head(commit.incarnation, revision, str(rows[0][0])) if rows else None

    def _start(self, tx: Tx, user_id: int) -> None:
        """Create the thread's row if it is missing. The user is locked."""
        open_session(tx, user_id, self._key.session_id, self._key.source)

    def _commit_in(
        self, tx: Tx, commit: Commit, turns: list[EncodedTurn], puts: dict[str, bytes]
    ) -> Head:
        owner, source, name = self._key
        tx.queue_for(owner)
        if commit.incarnation is None:
            self._start(tx, users.lock(tx, owner).id)
        elif commit.turns or commit.removed_turns or commit.retracted:
            # Records alone need only the session's lock, which saves writing the user's page.
            users.advance(tx, owner)
        if (row := tx.one(_LOCK_SESSION + self._db.for_update, *self._names)) is None:
            raise conflict(self._key, deleted=True)
        row_id, user_id, top_seq, revision, epoch = row
        # Revisions are random, so the expected one shows that this is the thread that was read.
        incarnation = commit.incarnation
        commit.uncontended = revision == commit.expected and bool(revision or not incarnation)
        if not commit.uncontended:
            head = self._read_head()
            if head and revision == commit.id:
                return head
            deleted = incarnation is not None and not (head and head.incarnation == incarnation)
            if deleted or commit.conditional:
                raise conflict(self._key, deleted=deleted or not head)

        deletes = [key for key, value in commit.records.items() if value is None]
        revision = commit.id if commit.revises or revision is None else revision
        epoch += bool(deletes)
        sql = "UPDATE sessions SET revision = ?, epoch = ?, updated_at = ? WHERE id = ?"
        tx.query(sql, revision, epoch, clock.now(), row_id)
        for turn in turns:
            insert_turn(self._tables, tx, SessionRow(row_id, user_id, name, source, top_seq), turn)
        put_records(tx, row_id, puts)
        sql = "DELETE FROM records WHERE session_id = ? AND key IN (...)"
        tx.query_in(sql, row_id, values=deletes)
        if commit.retracted:
            sql = "SELECT id, ref FROM turns WHERE session_id = ? AND ref IN (...)"
            found = tx.query_in(sql, row_id, values=[*commit.retracted])
            marks = {ids.turn_id(turn_row): commit.retracted[ref] for turn_row, ref in found}
            self._removal.marks.set_retracted(tx, user_id, marks)
        if commit.removed_turns:
            sql = "SELECT id FROM turns WHERE session_id = ? AND ref IN (...)"
            found = tx.query_in(sql, row_id, values=commit.removed_turns)
            turn_ids = [ids.turn_id(turn_row) for (turn_row,) in found]
            self._removal.turns(tx, user_id, turn_ids, None, delete_derived_facts=False)
        elif incarnation is not None:
            return Head(incarnation, revision, str(epoch))
        head = self._read_head()
        assert head is not None
        return head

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
                raise conflict(self._key, deleted=revision is None)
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
                users.wait_for(tx, owner)
                # The server takes this lock to store a packed claim, which no index of ours sees.
                users.lock(tx, shared(owner.tenant), steps=0)
                if self.get(owner.tenant, source, name) is not None:
                    continue
                session = open_session(tx, users.lock(tx, owner).id, name, source)
                insert_claim(tx, owner.tenant, session)
        return holder

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        row = self._db.one(f"{_SELECT_CLAIMS} AND c.name = ?", tenant, source, session_id)
        return None if row is None else str(row[1])

    def list(self, tenant: str, source: str) -> dict[str, str]:
        return dict(self._db.query(f"{_SELECT_CLAIMS} ORDER BY c.name", tenant, source))


def put_records(tx: Tx, session_row: int, packed: Mapping[str, bytes]) -> None:
    tx.many(
        "INSERT INTO records (session_id, key, value) VALUES (?, ?, ?)"
        " ON CONFLICT (session_id, key) DO UPDATE SET value = excluded.value",
        [(session_row, key, value) for key, value in packed.items()],
    )


def insert_claim(tx: Tx, tenant: str, session: SessionRow) -> None:
    """Give a thread's id to the session's user, unless it is taken."""
    sql = "INSERT INTO claims (session_id, tenant, source, name) VALUES (?, ?, ?, ?)"
    tx.query(f"{sql} ON CONFLICT DO NOTHING", session.id, tenant, session.source, session.name)

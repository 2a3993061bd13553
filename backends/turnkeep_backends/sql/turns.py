"""Rows of sessions and turns, as both history and threads write and read them."""

from datetime import datetime
from typing import Any, NamedTuple

from turnkeep._backend import RESERVED_PREFIX
from turnkeep._types import Turn
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.codec import Codec
from turnkeep_backends.sql.database import Row, Tx
from turnkeep_backends.sql.tables import Tables

SELECT_TURNS = (
    "SELECT t.id, s.name, s.source, t.role, t.content, t.payload, t.seq, t.occurred_at,"
    " t.created_at FROM turns t JOIN sessions s ON s.id = t.session_id"
)
"""Yields the rows that `read_turn` takes."""


class SessionRow(NamedTuple):
    id: int
    user_id: int
    name: str
    source: str
    top_seq: int


def read_turn(codec: Codec, row: Row) -> Turn:
    row_id, session_id, source, role, content, payload, seq, occurred_at, created_at = row
    return Turn(
        id=ids.turn_id(row_id),
        session_id=session_id,
        source=source,
        role=role,
        content=codec.unpack_text(content),
        payload=codec.unpack_json(payload),
        seq=seq,
        occurred_at=clock.from_micros(occurred_at),
        created_at=clock.from_micros(created_at),
    )


def open_session(tx: Tx, user_id: int, name: str, source: str) -> SessionRow:
    """Return a session's row, which is created if need be. The user must be locked."""
    key = user_id, name, source
    select = "SELECT id, top_seq FROM sessions WHERE user_id = ? AND name = ? AND source = ?"
    if (row := tx.one(select, *key)) is None:
        now = clock.now()
        [row] = tx.query(
            "INSERT INTO sessions (user_id, name, source, created_at, updated_at)"
            " VALUES (?, ?, ?, ?, ?) RETURNING id, top_seq",
            *key,
            now,
            now,
        )
    return SessionRow(row[0], user_id, name, source, row[1])


def insert_turn(
    tables: Tables,
    tx: Tx,
    session: SessionRow,
    *,
    role: str,
    content: str,
    payload_json: bytes,
    occurred_at: datetime | None,
    created_at: int,
    extract: bool,
    seq: int | None = None,
    ref: str | None = None,
    idempotency_key: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> int | None:
    """Store a turn and queue its jobs. Return its row, or None if its ref or key is taken."""
    codec = tables.codec
    row_id: int | None = tx.value(
        "INSERT INTO turns (session_id, user_id, place, seq, role, ref, idempotency_key,"
        " occurred_at, created_at, content, payload, metadata)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id",
        session.id,
        session.user_id,
        session.top_seq if seq is None else seq,
        seq,
        role,
        ref,
        idempotency_key,
        clock.to_micros(occurred_at),
        created_at,
        codec.pack_text(content),
        None if payload_json == b"null" else codec.pack(payload_json),
        codec.pack_json(metadata),
    )
    if row_id is not None and content:
        tables.jobs.index(tx, session.user_id, [ids.turn_id(row_id)], session.name)
        if extract:
            tables.jobs.extract(
                tx,
                session.user_id,
                ids.turn_id(row_id),
                content,
                occurred_at=occurred_at or clock.from_micros(created_at),
                source=session.source,
                session_id=session.name,
                metadata=metadata,
                replay_key=_writers_name(idempotency_key)
                or ref
                or (None if seq is None else f"seq {seq}"),
            )
    return row_id


def _writers_name(key: str | None) -> str | None:
    """Our HTTP client keys every turn, as `turnkeep:<scope>:<the writer's name for it, if any>`."""
    return key.rpartition(":")[2] if key and key.startswith(RESERVED_PREFIX) else key

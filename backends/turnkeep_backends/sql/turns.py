"""Rows of sessions and turns, as both history and threads write and read them."""

from datetime import datetime
from typing import Any, NamedTuple

from turnkeep._backend import RESERVED_PREFIX
from turnkeep._types import Turn
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Row, Tx
from turnkeep_backends.sql.queue import NewJob
from turnkeep_backends.sql.tables import Tables

SELECT_TURNS = (
    "SELECT t.id, s.name, s.source, t.role, t.content, t.payload, t.seq, t.occurred_at,"
    " t.created_at, t.speaker, t.parts FROM turns t JOIN sessions s ON s.id = t.session_id"
)
"""Yields the rows that `read_turn` takes."""
TURN_COLUMNS = {
    "seq": "bigint",
    "role": "text",
    "ref": "text",
    "idempotency_key": "text",
    "occurred_at": "bigint",
    "created_at": "bigint",
    "content": "bytea",
    "payload": "bytea",
    "metadata": "bytea",
    "speaker": "text",
    "parts": "bytea",
}
"""The columns that a writer gives, with their types on PostgreSQL."""

_INSERT = (
    f"INSERT INTO turns (session_id, user_id, place, {', '.join(TURN_COLUMNS)})"
    f" VALUES (?, ?, ?{', ?' * len(TURN_COLUMNS)}) ON CONFLICT DO NOTHING"
)


class EncodedTurn(NamedTuple):
    """A turn in its stored form, and the background jobs that it needs."""

    columns: dict[str, Any]
    jobs: list[NewJob]


class SessionRow(NamedTuple):
    id: int
    user_id: int
    name: str
    source: str
    top_seq: int


def read_turn(codec: ColumnCodec, row: Row) -> Turn:
    row_id, session_id, source, role, content, payload, *rest = row
    seq, occurred_at, created_at, speaker, parts = rest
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
        speaker=speaker,
        parts_json=parts and codec.unpack_text(parts),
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


def encode_turn(
    tables: Tables,
    source: str,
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
    speaker: str | None = None,
    parts_json: str | None = None,
) -> EncodedTurn:
    """Compress and encrypt a turn. This needs no transaction."""
    codec = tables.codec
    columns = {
        "seq": seq,
        "role": role,
        "ref": ref,
        "idempotency_key": idempotency_key,
        "occurred_at": clock.to_micros(occurred_at),
        "created_at": created_at,
        "content": codec.pack_text(content),
        "payload": None if payload_json == b"null" else codec.pack(payload_json),
        "metadata": codec.pack_json(metadata),
        "speaker": speaker,
        "parts": None if parts_json is None else codec.pack_text(parts_json),
    }
    jobs = tables.jobs.indexing() if content else []
    if extract:
        jobs += tables.jobs.extraction(
            content,
            occurred_at=occurred_at or clock.from_micros(created_at),
            source=source,
            metadata=metadata,
            speaker=speaker,
            replay_key=_writers_name(idempotency_key)
            or ref
            or (None if seq is None else f"seq {seq}"),
        )
    return EncodedTurn(columns, jobs)


def insert_turn(tables: Tables, tx: Tx, session: SessionRow, turn: EncodedTurn) -> int | None:
    """Store a turn and queue its jobs. Return its row, or None if its ref or key is taken."""
    place = session.top_seq if (seq := turn.columns["seq"]) is None else seq
    row_id = tx.insert(_INSERT, session.id, session.user_id, place, *turn.columns.values())
    if row_id is not None:
        tables.jobs.add(tx, session.user_id, session.name, [ids.turn_id(row_id)], turn.jobs)
    return row_id


def _writers_name(key: str | None) -> str | None:
    """Return the caller's own key: our HTTP client sends `turnkeep:<scope>:<that key, if any>`."""
    return key.rpartition(":")[2] if key and key.startswith(RESERVED_PREFIX) else key

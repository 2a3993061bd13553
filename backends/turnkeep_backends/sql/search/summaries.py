"""Summaries of sessions, stored until the session changes."""

from __future__ import annotations

from dataclasses import replace

from turnkeep._errors import ValidationError
from turnkeep._models import Summariser
from turnkeep._types import Turn
from turnkeep_backends.sql import users
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn
from turnkeep_memory.search.summary import summarise

_OF_SESSION = (
    "FROM sessions s JOIN turns t ON t.session_id = s.id WHERE s.user_id = ? AND s.name = ?"
)
_IN_ORDER = "AND t.id <= ? ORDER BY t.place, t.id"


def session_summary(tables: Tables, user: users.UserRow, session_id: str) -> str:
    db, codec, writer = tables.db, tables.codec, tables.extractor
    if (last := db.value(f"SELECT max(t.id) {_OF_SESSION}", user.id, session_id)) is None:
        return ""
    state = user.id, session_id, last
    method = type(writer).__name__ if isinstance(writer, Summariser) else ""
    if stored := db.value(
        "SELECT text FROM summaries"
        " WHERE user_id = ? AND session = ? AND last_turn_id = ? AND method = ?",
        *state,
        method,
    ):
        return codec.unpack_text(stored)

    if isinstance(writer, Summariser):
        rows = db.query(f"{SELECT_TURNS} WHERE s.user_id = ? AND s.name = ? {_IN_ORDER}", *state)
        text = writer.summarise([_redacted(tables, read_turn(codec, row)) for row in rows])
        if not isinstance(text, str):
            raise ValidationError(f"{method}.summarise must return a str")
    else:
        rows = db.query(f"SELECT t.role, t.content {_OF_SESSION} {_IN_ORDER}", *state)
        text = summarise((role, codec.unpack_text(content)) for role, content in rows)

    with db.write() as tx:
        # Words that were deleted meanwhile must not be stored again.
        if users.lock_again(tx, user) and len(rows) == tx.value(
            f"SELECT count(*) {_OF_SESSION} AND t.id <= ?", *state
        ):
            tx.query(
                "INSERT INTO summaries (user_id, session, last_turn_id, method, text)"
                " VALUES (?, ?, ?, ?, ?) ON CONFLICT (user_id, session) DO UPDATE SET"
                " last_turn_id = excluded.last_turn_id, method = excluded.method,"
                " text = excluded.text",
                *state,
                method,
                codec.pack_text(text),
            )
    return text


def _redacted(tables: Tables, turn: Turn) -> Turn:
    """Return what an extractor may see of a turn. Its payload would repeat the excluded words."""
    content = tables.policy.redact(turn.content, tables.embedding.embedder)
    return replace(turn, content=content, payload=None)

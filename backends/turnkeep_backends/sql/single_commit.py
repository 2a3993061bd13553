"""A thread's usual commit as one PostgreSQL statement, which costs one round trip.

It has the effect of `SqlThread`'s transaction. Each step reads the rows that the step before it
returned, so the user is locked first, and nothing is stored unless the session was updated.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep._backend import ThreadKey
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.queue import MUTED
from turnkeep_backends.sql.turns import TURN_COLUMNS, EncodedTurn

MAX_ROWS = 256
"""A statement takes only so many parameters, so more turns and records than this do not fit."""

_FIND_USER = "SELECT id FROM users WHERE tenant = ? AND name = ?"
_LOCK_USER = "UPDATE users SET version = version + 1 WHERE tenant = ? AND name = ? RETURNING id"
_ADVANCE = """session AS (
    UPDATE sessions SET revision = ?, updated_at = ?
    WHERE user_id = (SELECT id FROM owner) AND source = ? AND name = ? AND revision = ?
    RETURNING id, user_id, name, top_seq, epoch, updated_at)"""
_TURNS = f"""new_turns AS (
    INSERT INTO turns (session_id, user_id, place, {", ".join(TURN_COLUMNS)})
    SELECT s.id, s.user_id, s.top_seq, {", ".join(f"v.{name}" for name in TURN_COLUMNS)}
    FROM session s CROSS JOIN (VALUES {{}}) v (n, {", ".join(TURN_COLUMNS)}) ORDER BY v.n
    ON CONFLICT DO NOTHING RETURNING id, ref)"""
_JOBS = f"""new_jobs AS (
    INSERT INTO jobs (user_id, session, subject, kind, payload, alone, due_at, queued_at, muted)
    SELECT s.user_id, s.name, {ids.TURN_ID_SQL}, v.kind, v.payload, v.alone, 0, s.updated_at,
        {MUTED.format(user="s.user_id", session="s.name")}
    FROM session s CROSS JOIN new_turns t
    JOIN (VALUES {{}}) v (ref, kind, payload, alone) USING (ref) ORDER BY t.id)"""
_RECORDS = """new_records AS (
    INSERT INTO records (session_id, key, value)
    SELECT s.id, v.key, v.value FROM session s CROSS JOIN (VALUES {}) v (key, value)
    ON CONFLICT (session_id, key) DO UPDATE SET value = excluded.value)"""


def statement(
    key: ThreadKey,
    expected: str,
    revision: str,
    turns: Sequence[EncodedTurn],
    records: Mapping[str, bytes],
) -> tuple[str, list[Any]]:
    """Return SQL and its parameters. The turns' refs must differ.

    The statement yields the session's epoch, or no row if it is not at the `expected` revision.
    """
    jobs = [(turn.columns["ref"], *job) for turn in turns for job in turn.jobs]
    numbered = [(n, *turn.columns.values()) for n, turn in enumerate(turns)]
    steps = [f"owner AS ({_LOCK_USER if turns else _FIND_USER})", _ADVANCE]
    values = [*key.owner, revision, clock.now(), key.source, key.session_id, expected]
    for step, types, rows in (
        (_TURNS, ("int", *TURN_COLUMNS.values()), numbered),
        (_JOBS, ("text", "text", "bytea", "int"), jobs),
        (_RECORDS, ("text", "bytea"), records.items()),
    ):
        if rows:
            marks = f"(?::{', ?::'.join(types)})"
            steps.append(step.format(", ".join([marks] * len(rows))))
            values += [value for row in rows for value in row]
    return f"WITH {', '.join(steps)} SELECT epoch FROM session", values

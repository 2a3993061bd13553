"""Takes words back and restores them: a turn's mark, a session's switch and a user's pause."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory.rows import Rows
from turnkeep_backends.sql.queue import MUTED, Job
from turnkeep_backends.sql.tables import Tables


class Marks:
    """Words are withheld while their turn is retracted or their session does not remember.

    Their sayings and queued extractions are kept out of use, so restoring them needs no model.
    Methods that write expect the user to be locked.
    """

    def __init__(self, tables: Tables, rows: Rows) -> None:
        self._jobs = tables.jobs
        self._rows = rows

    def set_retracted(self, tx: Tx, user_id: int, marks: Mapping[str, bool]) -> None:
        """Mark turns by id. One that is not the user's is ignored."""
        changed = []
        for mark in {*marks.values()}:
            rows = (ids.turn_row(turn_id) for turn_id in marks if marks[turn_id] == mark)
            changed += tx.query_in(
                "UPDATE turns SET retracted = ?"
                " WHERE user_id + 0 = ? AND retracted <> ? AND id IN (...) RETURNING id",
                int(mark),
                user_id,
                int(mark),
                values=[row for row in rows if row],
            )
        if changed:
            self.derive(tx, user_id)

    def set_remember(self, tx: Tx, user_id: int, session_id: str, remember: bool) -> None:
        tx.query(
            "INSERT INTO session_settings (user_id, name, remember) VALUES (?, ?, ?)"
            " ON CONFLICT (user_id, name) DO UPDATE SET remember = excluded.remember",
            user_id,
            session_id,
            int(remember),
        )
        self.derive(tx, user_id)

    def is_muted(self, db: Reader, user_id: int, session_id: str | None) -> bool:
        """Whether a pause or a temporary chat keeps what is said now from being learnt."""
        sql = f"SELECT {MUTED.format(user='?', session='?')}"
        return bool(db.value(sql, user_id, user_id, session_id))

    def muted_among(self, db: Reader, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs whose words were said while muted, or are an edit of such words.

        An edit takes its turn back, and has that turn's session and date.
        """
        rows = db.query(
            "SELECT t.id, t.muted, s.name, t.occurred_at FROM turns t"
            " JOIN sessions s ON s.id = t.session_id WHERE t.user_id = ? AND t.retracted = 1",
            jobs[0].user_id,
        )
        unmarked = {job.subject for job in jobs if job.muted}
        edited = {(row[2], row[3]) for row in rows if row[1] or ids.turn_id(row[0]) in unmarked}
        return [
            job
            for job in jobs
            if job.muted
            or (edited and (job.session_id, clock.to_micros(job.words.occurred_at)) in edited)
        ]

    def set_muted(self, tx: Tx, turn_ids: Iterable[str | None]) -> None:
        """Mark turns as said while muted, so that an edit of them teaches nothing either."""
        rows = [row for turn_id in turn_ids if (row := ids.turn_row(turn_id or ""))]
        tx.query_in("UPDATE turns SET muted = 1 WHERE id IN (...)", values=rows)

    def derive(self, tx: Tx, user_id: int) -> None:
        """Withhold the sayings and extractions that the marks cover, and release all others."""
        sql = "SELECT id FROM turns WHERE user_id = ? AND retracted = 1"
        turns = {ids.turn_id(row_id) for (row_id,) in tx.query(sql, user_id)}
        sql = "SELECT name FROM session_settings WHERE user_id = ? AND remember = 0"
        sessions = {name for (name,) in tx.query(sql, user_id)}

        def is_withheld(source_id: str | None, session_id: str | None) -> bool:
            return source_id in turns or session_id in sessions

        self._jobs.park(tx, user_id, is_withheld)
        with self._rows.ledger(tx, user_id) as ledger:
            changed = {
                saying.id: not saying.withheld
                for saying in ledger.sayings.values()
                if saying.withheld != is_withheld(saying.source_id, saying.details.session_id)
            }
        if changed:
            self._rows.set_withheld(tx, user_id, changed)

    def delete_withheld(self, tx: Tx, user_id: int, turn_ids: Sequence[str]) -> None:
        """Delete what was withheld of deleted turns, whose marks are gone with them."""
        sql = "SELECT id FROM sayings WHERE user_id = ? AND withheld = 1 AND source_id IN (...)"
        if rows := tx.query_in(sql, user_id, values=turn_ids):
            with self._rows.ledger(tx, user_id) as ledger:
                self._rows.delete(tx, user_id, [ledger.sayings[row_id] for (row_id,) in rows])

    def delete_settings(self, tx: Tx, user_id: int, session_id: str) -> None:
        """Delete a session's settings and, if it did not remember, all that it had taught."""
        sql = "DELETE FROM session_settings WHERE user_id = ? AND name = ? RETURNING remember"
        if tx.value(sql, user_id, session_id) != 0:
            return
        self._jobs.cancel(
            tx, [j for j in self._jobs.extractions(tx, user_id) if j.session_id == session_id]
        )
        with self._rows.ledger(tx, user_id) as ledger:
            if taught := [s for s in ledger.withheld if s.details.session_id == session_id]:
                self._rows.delete(tx, user_id, taught)

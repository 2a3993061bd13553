"""How workers take jobs from the queue, and what becomes of those that fail.

A worker leases a batch of one user's jobs, does the slow part outside any transaction, and then
deletes the jobs and applies the result in one. So a job takes effect once, even across crashes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Database, Tx
from turnkeep_backends.sql.queue import IN_LINE, QUICK_RETRIES, Apply, Job, Kind

LEASE_SECONDS = 10.0
_BATCH = 64
_MAX_DEATHS = 3
_RETRIES = (*QUICK_RETRIES, 15.0, 60.0, 300.0, 1800.0, 7200.0)
_HOLDS_UP = f"({IN_LINE} OR worker IS NOT NULL)"


class ReadyUser(NamedTuple):
    """A user with jobs that can start now."""

    id: int
    jobs: int
    is_suspect: bool
    """Whether a worker died while it ran one of them."""


class Leases:
    def __init__(self, db: Database, codec: ColumnCodec) -> None:
        self._db = db
        self._codec = codec

    def ready_users(self, kind: Kind) -> list[ReadyUser]:
        """Return those with a job due and none running or about to be retried, oldest job first."""
        now = clock.now()
        rows = self._db.query(
            "SELECT user_id, count(*), max(deaths) + count(worker) FROM jobs"
            f" WHERE kind = ? AND (due_at <= ? OR {_HOLDS_UP})"
            " GROUP BY user_id HAVING max(due_at) <= ? ORDER BY min(id)",
            kind,
            now,
            now,
        )
        return [ReadyUser(user_id, jobs, deaths > 0) for user_id, jobs, deaths in rows]

    def take(self, kind: Kind, user_id: int, worker: str) -> list[Job]:
        """Lease a user's next batch, which is empty if another worker was quicker."""
        with self._db.write(durable=False) as tx:
            users.lock_id(tx, user_id)
            self._count_deaths(tx, kind, user_id)
            batch = self._next_batch(tx, kind, user_id)
            self._lease(tx, batch, worker)
        return batch

    def _count_deaths(self, tx: Tx, kind: Kind, user_id: int) -> None:
        """Take back the leases that ran out, and set aside a job that keeps killing its worker."""
        died = tx.query(
            "UPDATE jobs SET worker = NULL, attempts = attempts + 1, deaths = deaths + 1,"
            " due_at = 0 WHERE user_id = ? AND kind = ? AND worker IS NOT NULL AND due_at <= ?"
            " RETURNING id, deaths",
            user_id,
            kind,
            clock.now(),
        )
        if fatal := [job_id for job_id, deaths in died if deaths >= _MAX_DEATHS]:
            cause = f"Set aside: its worker died {_MAX_DEATHS} times"
            sql = "UPDATE jobs SET due_at = NULL, error = ? WHERE id IN (...)"
            tx.query_in(sql, cause, values=fatal)
            self._drop_failed_orphans(tx, user_id)

    def _drop_failed_orphans(self, tx: Tx, user_id: int) -> None:
        tx.query(f"DELETE FROM jobs WHERE user_id = ? AND orphaned = 1 AND NOT {IN_LINE}", user_id)

    def _next_batch(self, tx: Tx, kind: Kind, user_id: int) -> list[Job]:
        now = clock.now()
        rows = tx.query(
            "SELECT due_at, id, subject, session, attempts, payload, muted, alone FROM jobs"
            f" WHERE user_id = ? AND kind = ? AND (due_at <= ? OR {_HOLDS_UP}) ORDER BY id LIMIT ?",
            user_id,
            kind,
            now,
            _BATCH,
        )
        batch: list[Job] = []
        for due_at, job_id, subject, session, attempts, payload, muted, alone in rows:
            # A job that has failed runs alone, so that it cannot take others down with it.
            if due_at > now or (batch and (attempts or alone)):
                break
            batch.append(
                Job(job_id, user_id, subject, session, attempts, payload, self._codec, bool(muted))
            )
            if attempts or alone:
                break
        return batch

    def _lease(self, tx: Tx, batch: Sequence[Job], worker: str) -> None:
        tx.query_in(
            "UPDATE jobs SET worker = ?, due_at = ? WHERE id IN (...)",
            worker,
            clock.now() + int(LEASE_SECONDS * clock.SECOND),
            values=[job.id for job in batch],
        )

    def renew(self, batch: Sequence[Job], worker: str) -> None:
        with self._db.write(durable=False) as tx:
            self._lease(tx, self._still_held(tx, batch, worker), worker)

    def finish(self, batch: Sequence[Job], worker: str, apply: Apply) -> None:
        """Apply a batch's result, unless some of it was cancelled or taken over meanwhile."""
        with self._db.write() as tx:
            if len(self._still_held(tx, batch, worker)) == len(batch):
                tx.query_in("DELETE FROM jobs WHERE id IN (...)", values=[job.id for job in batch])
                apply(tx)
            else:
                self.release(batch, worker)

    def release(self, batch: Sequence[Job], worker: str) -> None:
        """Give jobs back at once."""
        with self._db.write() as tx:
            held = [job.id for job in self._still_held(tx, batch, worker)]
            tx.query_in("UPDATE jobs SET worker = NULL, due_at = 0 WHERE id IN (...)", values=held)

    def fail(self, batch: Sequence[Job], worker: str, error: str, *, slow: bool = False) -> None:
        """Record why a batch failed, and when each job is to be tried again.

        A job that was `slow` on its own skips the quick retries, which would hold up its user.
        """
        skipped = len(QUICK_RETRIES) if slow and len(batch) == 1 else 0
        with self._db.write() as tx:
            for job in self._still_held(tx, batch, worker):
                failures = max(job.attempts, skipped)
                pauses = _RETRIES[failures:]
                tx.query(
                    "UPDATE jobs SET worker = NULL, attempts = ?, due_at = ?, error = ?"
                    " WHERE id = ?",
                    failures + 1,
                    clock.now() + int(pauses[0] * clock.SECOND) if pauses else None,
                    error,
                    job.id,
                )
            self._drop_failed_orphans(tx, batch[0].user_id)

    def _still_held(self, tx: Tx, batch: Sequence[Job], worker: str) -> list[Job]:
        """Lock the batch's user, and return the jobs that are still this worker's."""
        users.lock_id(tx, batch[0].user_id)
        ids = [job.id for job in batch]
        held = tx.query_in(
            "SELECT id FROM jobs WHERE worker = ? AND id IN (...)", worker, values=ids
        )
        return [job for job in batch if (job.id,) in held]

    def has_any(self, kind: Kind) -> bool:
        """Whether any job of this kind will ever be due."""
        sql = "SELECT 1 FROM jobs WHERE kind = ? AND due_at IS NOT NULL LIMIT 1"
        return self._db.one(sql, kind) is not None

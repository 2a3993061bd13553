"""The job table: work that a write leaves for the background, in the same transaction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from turnkeep import _json, _telemetry
from turnkeep_backends.sql import clock
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Database, Tx
from turnkeep_memory.extraction.authorship import mentions_forgetting

Kind: TypeAlias = Literal["extract", "index"]


QUICK_RETRIES = (0.1, 0.5, 2.0)
"""Seconds before each of the first retries. The user's later jobs wait for these, and no others."""
IN_LINE = f"(attempts <= {len(QUICK_RETRIES)} AND due_at IS NOT NULL)"
"""SQL for a job that is due, running or awaiting a quick retry."""

_PARKED = "withheld"
"""The kind of an "extract" job while its words are taken back. No worker takes it."""

MUTED = (
    "CASE WHEN EXISTS (SELECT 1 FROM users mu WHERE mu.id = {user} AND mu.paused = 1) OR EXISTS"
    " (SELECT 1 FROM session_settings ms"
    " WHERE ms.user_id = {user} AND ms.name = {session} AND ms.remember = 0) THEN 1 ELSE 0 END"
)
"""SQL for whether what is said now, by this user's id in this session, may not be learnt."""
IS_EXTRACTION = f"kind IN ('extract', '{_PARKED}')"


@dataclass(frozen=True, slots=True)
class ExtractionInput:
    """What an "extract" job carries: its own copy, so that it outlives the turn or value."""

    text: str = field(repr=False)
    occurred_at: datetime
    """With the writer's UTC offset, so that "yesterday" means the writer's yesterday."""
    source: str
    metadata: dict[str, Any] = field(repr=False)
    """The scalar values of the write's metadata."""
    replay_key: str | None = None
    """The writer's own id for the turn, if any. A second turn with the same id is a replay."""
    speaker: str | None = None

    @classmethod
    def unpack(cls, codec: ColumnCodec, stored: bytes | None) -> "ExtractionInput":
        text, when, *rest = codec.unpack_json(stored)
        return cls(text, datetime.fromisoformat(when), *rest)


@dataclass(frozen=True)
class Job:
    id: int
    user_id: int
    subject: str | None
    """The public id of the turn or item (see `ids`), which may be gone by now."""
    session_id: str | None
    attempts: int
    stored_words: bytes | None = field(repr=False)
    codec: ColumnCodec = field(repr=False)
    muted: bool = False
    """Whether its words teach nothing. A request to forget is still obeyed."""

    @cached_property
    def words(self) -> ExtractionInput:
        return ExtractionInput.unpack(self.codec, self.stored_words)


Apply: TypeAlias = Callable[[Tx], None]
"""Stores a batch's result. It runs with the user locked, and calls no model."""
Handler: TypeAlias = Callable[[Sequence[Job]], Apply]
"""Does the slow part for jobs of one user and one kind, oldest first."""


class NewJob(NamedTuple):
    kind: Kind
    payload: bytes | None = None
    alone: int = 0
    """1 if it must have a batch to itself."""


class FailedJob(NamedTuple):
    id: int
    kind: str
    tenant: str
    user: str
    attempts: int
    error: str
    retry_at: datetime | None


class JobQueue:
    def __init__(self, db: Database, codec: ColumnCodec, kinds: Iterable[Kind]) -> None:
        self.db = db
        self.codec = codec
        self.kinds = tuple(kinds)
        """The kinds that this process has a model for. No other is queued."""
        self.on_queued: Callable[[], None] = lambda: None
        _telemetry.watch_queue(self)

    def indexing(self) -> list[NewJob]:
        """Return the job that embeds a turn or an item, or none if there is no embedder."""
        return [NewJob("index")] if "index" in self.kinds else []

    def extraction(
        self,
        text: str,
        *,
        occurred_at: datetime,
        source: str,
        metadata: dict[str, Any] | None,
        replay_key: str | None = None,
        speaker: str | None = None,
    ) -> list[NewJob]:
        """Return the job that finds facts in a user's own words, or none if it has no work."""
        if "extract" not in self.kinds or not text.strip():
            return []
        scalars = {k: v for k, v in (metadata or {}).items() if not isinstance(v, dict | list)}
        words = [text, occurred_at.isoformat(), source, scalars, replay_key, speaker]
        return [
            NewJob(
                "extract", self.codec.pack(_json.encode_row(words)), int(mentions_forgetting(text))
            )
        ]

    def index(self, tx: Tx, user_id: int, subjects: Iterable[str], session_id: str | None) -> None:
        """Queue the embedding of turns or items."""
        self.add(tx, user_id, session_id, subjects, self.indexing())

    def extract(
        self,
        tx: Tx,
        user_id: int,
        subject: str | None,
        text: str,
        *,
        session_id: str | None,
        muted: bool | None = None,
        **details: Any,
    ) -> None:
        """Queue the extraction of a user's own words. `details` are those of `extraction`."""
        self.add(tx, user_id, session_id, [subject], self.extraction(text, **details), muted=muted)

    def add(
        self,
        tx: Tx,
        user_id: int,
        session_id: str | None,
        subjects: Iterable[str | None],
        jobs: Sequence[NewJob],
        *,
        muted: bool | None = None,
    ) -> None:
        """Queue each of the jobs for each of the subjects. The switches decide `muted` if None."""
        if jobs:
            muted_now = MUTED.format(user="?", session="?")
            switches = None if muted is None else int(muted), user_id, user_id, session_id
            tx.many(
                "INSERT INTO jobs"
                " (user_id, session, subject, kind, payload, alone, due_at, queued_at, muted)"
                f" VALUES (?, ?, ?, ?, ?, ?, 0, ?, coalesce(?, {muted_now}))",
                [
                    (user_id, session_id, subject, *job, clock.now(), *switches)
                    for subject in subjects
                    for job in jobs
                ],
            )
            if self.on_queued not in tx.after_commit:
                tx.after_commit.append(self.on_queued)

    def cancel_extraction(self, tx: Tx, user_id: int, subjects: Sequence[str]) -> None:
        tx.query_in(
            f"DELETE FROM jobs WHERE user_id = ? AND {IS_EXTRACTION} AND subject IN (...)",
            user_id,
            values=subjects,
        )

    def cancel(self, tx: Tx, jobs: Iterable[Job]) -> None:
        tx.query_in("DELETE FROM jobs WHERE id IN (...)", values=[job.id for job in jobs])

    def cancel_about(self, tx: Tx, user_id: int, subjects: Sequence[str]) -> None:
        """Cancel the jobs of every kind for these turns or items."""
        sql = "DELETE FROM jobs WHERE user_id = ? AND subject IN (...)"
        tx.query_in(sql, user_id, values=subjects)

    def extractions(self, tx: Tx, user_id: int) -> list[Job]:
        """Return a user's "extract" jobs, the parked ones included."""
        rows = tx.query(
            "SELECT id, subject, session, attempts, payload FROM jobs"
            f" WHERE user_id = ? AND {IS_EXTRACTION}",
            user_id,
        )
        return [
            Job(job_id, user_id, subject, session, attempts, payload, self.codec)
            for job_id, subject, session, attempts, payload in rows
        ]

    def park(
        self, tx: Tx, user_id: int, is_withheld: Callable[[str | None, str | None], bool]
    ) -> None:
        """Set aside the extractions for which `is_withheld(subject, session)`, and no others.

        A job keeps its id and so its place, and a worker that is running it loses its lease.
        """
        sql = (
            "SELECT id, kind, subject, session FROM jobs"
            f" WHERE user_id = ? AND {IS_EXTRACTION} AND muted = 0"
        )
        moves = [
            (wanted, job_id)
            for job_id, kind, subject, session in tx.query(sql, user_id)
            if kind != (wanted := _PARKED if is_withheld(subject, session) else "extract")
        ]
        if moves:
            sql = "UPDATE jobs SET kind = ?, worker = NULL, due_at = 0, error = NULL WHERE id = ?"
            tx.many(sql, moves)
            tx.after_commit.append(self.on_queued)

    def orphan(
        self, tx: Tx, user_id: int, subjects: Sequence[str], session_id: str | None = None
    ) -> None:
        """Drop the failed and parked jobs of deleted turns or items, which hold their words.

        The others still run, as facts outlive their turns. A session's jobs that have no subject
        count as its turns'.
        """
        for sql in (
            f"DELETE FROM jobs WHERE (error IS NOT NULL OR kind = '{_PARKED}') AND user_id = ? AND",
            "UPDATE jobs SET orphaned = 1 WHERE user_id = ? AND",
        ):
            tx.query_in(f"{sql} subject IN (...)", user_id, values=subjects)
            if session_id is not None:
                tx.query(f"{sql} subject IS NULL AND session = ?", user_id, session_id)

    def is_busy(
        self,
        kinds: Sequence[Kind],
        *,
        user_id: int | None = None,
        tenant: str | None = None,
        except_session: str | None = None,
    ) -> bool:
        """Whether a job is running or about to run; one that keeps failing does not count."""
        conditions = {
            " AND user_id = ?": user_id,
            " AND user_id IN (SELECT id FROM users WHERE tenant = ?)": tenant,
            " AND coalesce(session, '') <> ?": except_session,
        }
        given = {sql: value for sql, value in conditions.items() if value is not None}
        sql = f"SELECT 1 FROM jobs WHERE {IN_LINE}{''.join(given)} AND kind IN (...) LIMIT 1"
        return bool(self.db.query_in(sql, *given.values(), values=kinds))

    def pending(self) -> int:
        """Return how many jobs have not failed and are still to run."""
        sql = f"SELECT count(*) FROM jobs WHERE error IS NULL AND kind <> '{_PARKED}'"
        return int(self.db.value(sql))

    def backlogs(self) -> list[_telemetry.Backlog]:
        """Return the pending and the failed jobs of each kind, also where there are none."""
        now = clock.now()
        rows = self.db.query(
            "SELECT kind, CASE WHEN error IS NULL THEN 'pending' ELSE 'failed' END,"
            " count(*), min(coalesce(queued_at, ?)) FROM jobs GROUP BY 1, 2",
            now,
        )
        found = {
            (kind, state): (count, max(0, now - oldest) / clock.SECOND)
            for kind, state, count, oldest in rows
        }
        return [
            _telemetry.Backlog(repr(self.db), kind, state, *found.get((kind, state), (0, 0.0)))
            for kind in get_args(Kind)
            for state in ("pending", "failed")
        ]

    def failed(self) -> list[FailedJob]:
        """Return the jobs whose last attempt failed."""
        rows = self.db.query(
            "SELECT j.id, kind, tenant, name, attempts, error, due_at FROM jobs j"
            " JOIN users u ON u.id = j.user_id WHERE error IS NOT NULL ORDER BY j.id"
        )
        return [FailedJob._make((*row[:-1], clock.from_micros(row[-1]))) for row in rows]

    def retry_failed(self) -> int:
        """Give every failed job a fresh start, and return how many there were."""
        with self.db.write() as tx:
            tx.after_commit.append(self.on_queued)
            return len(
                tx.query(
                    "UPDATE jobs SET attempts = 0, deaths = 0, error = NULL, due_at = 0,"
                    " worker = NULL WHERE error IS NOT NULL RETURNING id"
                )
            )

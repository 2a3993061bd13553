"""Keeps a replay or an edit from undoing a forget. A tombstone holds no words."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

from turnkeep import _json
from turnkeep._undated import is_undated
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory import edits
from turnkeep_backends.sql.queue import ExtractionInput, Job
from turnkeep_memory.extraction.dates import strip_dates
from turnkeep_memory.recall.ledger import NewSaying
from turnkeep_memory.recall.quotes import QuotableTurn

Use: TypeAlias = Literal["fact", "quote"]


class Tombstone(NamedTuple):
    fingerprint: str
    said_at: int
    source_id: str | None
    job_id: int = 0


def of_words(text: str) -> str:
    return _fingerprint("words", re.findall(r"\w+", strip_dates(text).casefold()) or text)


def origins(job: Job, words: ExtractionInput) -> list[str]:
    """Return the fingerprints of a turn or item: by where it was said, by when, and by its key."""
    is_item = job.subject is not None and ids.item_row(job.subject) is not None
    where = ("item", job.subject) if is_item else ("turn", job.session_id, words.text)
    marks: list[tuple[object, ...]] = [
        where,
        ("time", clock.to_micros(words.occurred_at), words.text),
    ]
    if words.replay_key is not None:
        marks.append(("key", job.session_id, words.replay_key, words.text))
    return [_fingerprint(*mark) for mark in marks]


def forgotten(
    drafts: Iterable[NewSaying], kept: Iterable[NewSaying]
) -> list[tuple[str | None, str]]:
    """Return the source and the text of each draft that `Tombstones.without_replays` left out."""
    passed = set(map(id, kept))
    return [(draft.source_id, draft.wording.text) for draft in drafts if id(draft) not in passed]


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(_json.encode_row(parts)).hexdigest()[:32]


class Tombstones:
    def __init__(self, codec: ColumnCodec) -> None:
        self._codec = codec

    def add(
        self, tx: Tx, user_id: int, stones: Iterable[Tombstone], queued: int | None = None
    ) -> None:
        """`queued` is the last job whose words came before the forgetting; by default, all did."""
        if queued is None:
            queued = tx.value("SELECT max(id) FROM jobs WHERE user_id = ?", user_id) or 0
        codec = self._codec
        tx.many(
            "INSERT INTO tombstones (user_id, digest, fingerprint, said_at, source_id, job_id)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (user_id, digest) DO UPDATE SET"
            " source_id = excluded.source_id, job_id = excluded.job_id, said_at = CASE WHEN"
            " excluded.said_at > tombstones.said_at THEN excluded.said_at"
            " ELSE tombstones.said_at END",
            [
                (user_id, codec.digest(mark), codec.pack_text(mark), said_at, source_id, queued)
                for mark, said_at, source_id, _ in stones
            ],
        )

    def add_in_threads(
        self, tx: Tx, user_id: int, use: Use, said: Iterable[tuple[str | None, datetime, str]]
    ) -> None:
        """Keep words from this use in edits of their turns. Each is a turn's id, date and text."""
        thread_of = cache(partial(edits.thread_of, tx))
        stones = [
            Tombstone(_fingerprint(use, thread, of_words(text)), clock.to_micros(when), turn_id)
            for turn_id, when, text in said
            if (thread := thread_of(turn_id))
        ]
        # Of a thread's turns with the same words, the last counts.
        self.add(tx, user_id, sorted(stones, key=lambda s: ids.turn_row(s.source_id or "") or 0))

    def leave_out_carried_over(
        self, db: Reader, user_id: int, turns: Sequence[QuotableTurn]
    ) -> None:
        """Take out of edited turns the sentences that were forgotten in their earlier wordings."""
        if not self._has_any(db, user_id):
            return
        for turn in turns:
            is_carried = partial(self._is_carried_over, db, user_id, turn.id, turn.said_at)
            carried = [each for each in turn.sentences if is_carried("quote", each.text)]
            turn.sentences = [each for each in turn.sentences if each not in carried]
            turn.confidential |= {s.span.start for s in carried if is_carried("fact", s.text)}

    def _is_carried_over(
        self, db: Reader, user_id: int, turn_id: str | None, when: datetime, use: Use, text: str
    ) -> bool:
        if not (turn_id and (thread := edits.thread_of(db, turn_id))):
            return False
        stone = self._find(db, user_id, _fingerprint(use, thread, of_words(text)))
        return stone is not None and (
            clock.to_micros(when) <= stone.said_at
            or edits.stands_in_for(db, self._codec, turn_id, stone.source_id or "")
        )

    def _has_any(self, db: Reader, user_id: int) -> bool:
        return bool(db.one("SELECT 1 FROM tombstones WHERE user_id = ? LIMIT 1", user_id))

    def list(self, db: Reader, user_id: int) -> Sequence[Tombstone]:
        sql = "SELECT fingerprint, said_at, source_id FROM tombstones WHERE user_id = ?"
        rows = db.query(sql, user_id)
        return sorted(Tombstone(self._codec.unpack_text(row[0]), *row[1:]) for row in rows)

    def without_replays(
        self, db: Reader, user_id: int, drafts: Sequence[NewSaying], *, reworded: bool
    ) -> Sequence[NewSaying]:
        """Return the drafts that do not replay something forgotten, or carry it over in an edit.

        An extractor that rewords may not do so twice alike, so with `reworded` the whole of a
        replayed turn is left out. So it is if none of the turn's drafts has the forgotten words,
        which an earlier version of the rules may have cut differently.
        """
        if not self._has_any(db, user_id):
            return drafts
        find = cache(partial(self._find, db, user_id))
        alike = {d.job_id for d in drafts if not reworded and find(of_words(d.wording.text))}
        return [
            d
            for d in drafts
            if not _is_replay(db, find, d, reworded=d.job_id not in alike)
            and not self._is_carried_over(
                db, user_id, d.source_id, d.said_at, "fact", d.wording.text
            )
        ]

    def _find(self, db: Reader, user_id: int, mark: str) -> Tombstone | None:
        row = db.one(
            "SELECT said_at, source_id, job_id FROM tombstones WHERE user_id = ? AND digest = ?",
            user_id,
            self._codec.digest(mark),
        )
        return None if row is None else Tombstone(mark, *row)


def _is_replay(
    db: Reader, find: Callable[[str], Tombstone | None], draft: NewSaying, *, reworded: bool
) -> bool:
    words = find(of_words(draft.wording.text))
    if words and (is_undated(draft.said_at) or clock.to_micros(draft.said_at) <= words.said_at):
        return True
    if draft.job_id is None or not (words or reworded):
        return False
    if words and draft.job_id <= words.job_id:
        return True
    where, when, *key = map(find, draft.details.origins)
    if when or any(key):
        return True
    return where is not None and not _said_anew(db, draft, where, keyed=bool(key))


def _said_anew(db: Reader, draft: NewSaying, stone: Tombstone, *, keyed: bool) -> bool:
    """Whether the same words in the same session can be told from a replay of the turn."""
    if draft.source_id is None:
        return True
    sql = "SELECT occurred_at FROM turns WHERE id = ?"
    turn = db.one(sql, ids.turn_row(draft.source_id) or 0)
    if turn is None:
        return False
    if turn[0] is not None:
        return bool(turn[0] > stone.said_at)
    # History stores a turn with a key once, so one beside the first is another turn.
    return keyed and db.one(sql, ids.turn_row(stone.source_id or "") or 0) is not None

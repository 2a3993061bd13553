"""Turns a user's words into stored sayings: the slow part first, then a write with no model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import get_args

from turnkeep._brief import fingerprint
from turnkeep._errors import ValidationError
from turnkeep._models import Classifier, Statement, Utterance
from turnkeep._types import Category, Vectors
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory import tombstones
from turnkeep_backends.sql.memory.rows import Rows
from turnkeep_backends.sql.queue import Job
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.extraction.authorship import own_words
from turnkeep_memory.extraction.dates import resolve_dates
from turnkeep_memory.extraction.extractor import DefaultExtractor
from turnkeep_memory.recall import relating
from turnkeep_memory.recall.ledger import Ledger, NewSaying, Wording
from turnkeep_memory.recall.quotes import QuotableTurn
from turnkeep_memory.recall.timeline import Details
from turnkeep_memory.search.embedder import Embedding, pack, unpack

logger = logging.getLogger("turnkeep")

_LONGEST = 10_000
_RECENT = 4


class Forming:
    def __init__(self, tables: Tables, rows: Rows, stones: tombstones.Tombstones) -> None:
        self._tables = tables
        self._rows = rows
        self._stones = stones

    def extract(self, jobs: Sequence[Job], turns: Sequence[QuotableTurn]) -> Iterator[NewSaying]:
        """Yield what the extractor finds in the jobs' words and the policy allows.

        `turns` are the jobs' turns, each read as an answer to the reply before it.
        """
        extractor, policy = self._tables.extractor, self._tables.policy
        embedder = self._tables.embedding.embedder
        said = {f"u{job.id}": (job, job.words) for job in jobs}
        questions = {t.id: s.question.text for t in turns for s in t.sentences[:1] if s.question}
        secret: dict[str | None, set[int]] = {turn.id: turn.confidential for turn in turns}
        utterances = {
            key: Utterance(key, text, words.occurred_at, question=questions.get(job.subject or ""))
            for key, (job, words) in said.items()
            if (
                text := own_words(words.text, policy, embedder, without=secret.get(job.subject, ()))
            )
        }
        if extractor is None or not utterances:
            return
        found: dict[str, dict[str, Category]] = {key: {} for key in utterances}
        for statement in extractor.extract(list(utterances.values())):
            if not _is_statement(statement):
                raise ValidationError("`extract` must return Statements with a text and a category")
            if statement.utterance_id not in found:
                logger.warning("A statement was refused: it cites a turn that was not given")
            elif 0 < len(text := statement.text.strip()) <= _LONGEST:
                found[statement.utterance_id].setdefault(text, statement.category)
        for key, statements in found.items():
            job, words = said[key]
            origins = tombstones.origins(job, words)
            for text, category in statements.items():
                if not (_is_question(text, utterances[key]) or policy.excludes(text, embedder)):
                    yield NewSaying(
                        wording=Wording.of(resolve_dates(text, words.occurred_at)),
                        said_at=words.occurred_at,
                        source_id=job.subject,
                        job_id=job.id,
                        speaker=words.speaker,
                        details=Details(
                            category=category,
                            session_id=job.session_id,
                            source=words.source,
                            metadata=words.metadata,
                            origins=origins,
                            message=fingerprint(words.text),
                        ),
                    )

    def prepare(
        self, user_id: int | None, drafts: Sequence[NewSaying]
    ) -> Callable[[Tx, int], list[int]]:
        """Embed and classify. Return what stores the drafts for a locked user, giving their ids."""
        if not drafts:
            return lambda tx, user_id: []
        tables, found = self._tables, drafts
        if user_id is not None:
            drafts = self.unforgotten(tables.db, user_id, found)
        vectors = embed(tables.embedding, [draft.wording.text for draft in drafts])
        for draft, vector in zip(drafts, vectors, strict=False):
            draft.wording.vector = vector
        own = tables.extractor if isinstance(tables.extractor, Classifier) else None
        recent = _RECENT if own else 0
        if user_id is None:
            seen, groups = 0, relating.candidates(Ledger(), drafts, recent=recent)
            asked = groups
        else:
            with tables.db.snapshot() as tx, self._rows.ledger(tx, user_id) as ledger:
                seen, groups = ledger.revision, relating.candidates(ledger, drafts, recent=recent)
                # Words that were taken back go to no model. The rules judge them.
                asked = [[p for p in g if not any(map(ledger.is_withheld, p))] for g in groups]
        by_rules = partial(relating.by_rules, by_meaning=tables.embedding.is_default)
        planned = by_rules(groups, relating.by_classifier(own, asked) if own else None)

        def store(tx: Tx, user_id: int) -> list[int]:
            with self._rows.ledger(tx, user_id) as ledger:
                kept, verdicts = drafts, planned
                if ledger.revision != seen:
                    # Another writer came between. The rules judge what it added.
                    kept = self.unforgotten(tx, user_id, found)
                    verdicts = by_rules(relating.candidates(ledger, kept), planned)
                return self._rows.insert(tx, user_id, ledger, kept, verdicts) if kept else []

        return store

    def unforgotten(
        self, db: Reader, user_id: int, drafts: Sequence[NewSaying]
    ) -> Sequence[NewSaying]:
        if drafts and drafts[0].job_id is None:
            return drafts  # To add a fact by name is to say it anew.
        return self._stones.without_replays(db, user_id, drafts, reworded=rewords(self._tables))


def rewords(tables: Tables) -> bool:
    """Whether the extractor may write words of its own."""
    return not isinstance(tables.extractor, DefaultExtractor)


def embed(embedding: Embedding, texts: Sequence[str]) -> list[Vectors]:
    """Return each text's vector as it will be stored, or nothing: a later read makes up for it."""
    try:
        vectors = embedding.embed(texts) if embedding.embedder and texts else None
    except Exception as error:
        # Only the type: a provider's message may quote the text.
        logger.warning("The embedder raised %s; facts are embedded later.", type(error).__name__)
        return []
    return [] if vectors is None else [unpack(pack(vector)) for vector in vectors]


def _is_question(text: str, utterance: Utterance) -> bool:
    """Whether a statement only repeats the assistant's words, which the user did not say."""
    words = text.casefold().rstrip(".?")
    return words in (utterance.question or "").casefold() and words not in utterance.text.casefold()


def _is_statement(value: object) -> bool:
    return (
        isinstance(value, Statement)
        and isinstance(value.utterance_id, str)
        and isinstance(value.text, str)
        and value.category in get_args(Category)
    )

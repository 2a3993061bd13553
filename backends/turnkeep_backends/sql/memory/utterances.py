"""The rows that say which turns memory may rest on, and which of their sentences may be quoted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from turnkeep._chunks import batched
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.recall.quotes import Question, QuotableTurn, Sentence, Span, sources_of
from turnkeep_memory.search.embedder import unpack_all

_PAGE = 100
_STANDS = (
    " AND t.retracted = 0 AND NOT EXISTS (SELECT 1 FROM session_settings"
    " WHERE user_id = u.user_id AND name = s.name AND remember = 0)"
)
_AT = "WHERE turn_id = ? AND start_at = ?"


class Utterances:
    """Methods that write expect the user to be locked."""

    def __init__(self, tables: Tables) -> None:
        self._codec = tables.codec
        self._model = tables.embedding.name
        self._pack_vector = tables.pack_vector

    def insert(self, tx: Tx, user_id: int, turns: Iterable[QuotableTurn]) -> None:
        """Store the turns that exist and have no record yet, so that forgetting is not undone."""
        rows = []
        for turn in turns:
            if tx.query(
                "INSERT INTO utterances (turn_id, user_id, said_at, utc_offset)"
                " SELECT id, user_id, ?, ? FROM turns WHERE id = ? AND user_id = ?"
                " ON CONFLICT DO NOTHING RETURNING 1",
                clock.to_micros(turn.said_at),
                clock.utc_offset(turn.said_at),
                ids.turn_row(turn.id),
                user_id,
            ):
                rows += [
                    (
                        *_address(each),
                        each.span.stop,
                        *question,
                        *self._pack_vector(each.own_vector),
                    )
                    for each in turn.sentences
                    if (question := _question_columns(tx, user_id, each.question))
                ]
        tx.many(
            "INSERT INTO sentences (turn_id, start_at, stop_at, question_id, question_start_at,"
            " question_stop_at, model, vector) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT DO NOTHING",
            rows,
        )

    def read(
        self,
        db: Reader,
        user_id: int,
        values: Sequence[int],
        *,
        by: str = "turn_id",
        withheld: bool = False,
        wanted: Callable[[QuotableTurn], bool] = lambda turn: True,
    ) -> list[QuotableTurn]:
        """Return the turns whose column `by` has one of `values`, with their sentences.

        Words that were taken back are left out, unless `withheld` asks for those too. `wanted`
        sees each turn before its sentences and vectors are read, which is most of the work.
        """
        codec, turns = self._codec, {}
        packed: dict[QuotableTurn | Sentence, bytes] = {}
        for row_id, session, said_at, offset, content, speaker, model, vector in db.query_in(
            "SELECT u.turn_id, s.name, u.said_at, u.utc_offset, t.content, t.speaker,"
            " v.model, v.vector FROM utterances u JOIN turns t ON t.id = u.turn_id"
            " JOIN sessions s ON s.id = t.session_id LEFT JOIN turn_vectors v ON v.turn_id = t.id"
            # The sum keeps the planner from walking all of a user's rows to find a few ids.
            f" WHERE u.user_id {'+ 0' * (by == 'turn_id')} = ?{_STANDS * (not withheld)}"
            f" AND u.{by} IN (...)",
            user_id,
            values=values,
        ):
            turn = QuotableTurn(
                id=ids.turn_id(row_id),
                session_id=session,
                said_at=clock.at_offset(clock.from_micros(said_at), offset),
                content=codec.unpack_text(content),
                speaker=speaker,
            )
            if wanted(turn):
                turns[row_id] = turn
                if model == self._model:
                    packed[turn] = codec.unpack(vector)
        for row_id, start, stop, model, vector, asked, reply, *span in db.query_in(
            "SELECT s.turn_id, start_at, stop_at, model, vector, question_id, q.content,"
            " question_start_at, question_stop_at FROM sentences s"
            " LEFT JOIN turns q ON q.id = question_id"
            " WHERE coalesce(q.retracted, 0) <= ? AND s.turn_id IN (...)"
            " ORDER BY s.turn_id, start_at",
            int(withheld),
            values=list(turns),
        ):
            sentence = Sentence(turn=turns[row_id], span=Span(start, stop))
            if asked is not None:
                text = Span(*span).of(codec.unpack_text(reply))
                sentence.question = Question(ids.turn_id(asked), Span(*span), text)
            if model == self._model:
                packed[sentence] = codec.unpack(vector)
            sentence.turn.sentences.append(sentence)
        _set_vectors(packed)
        return list(turns.values())

    def read_all(self, db: Reader, user_id: int) -> Iterator[QuotableTurn]:
        sql = "SELECT turn_id FROM utterances WHERE user_id = ? ORDER BY turn_id"
        rows = [row_id for (row_id,) in db.query(sql, user_id)]
        for batch in batched(rows, _PAGE):
            page = self.read(db, user_id, batch, withheld=True)
            yield from sorted(page, key=lambda turn: ids.turn_row(turn.id) or 0)

    def set_vectors(self, tx: Tx, sentences: Iterable[Sentence]) -> None:
        rows = [(*self._pack_vector(each.own_vector), *_address(each)) for each in sentences]
        tx.many(f"UPDATE sentences SET model = ?, vector = ? {_AT}", rows)

    def delete(self, tx: Tx, sentences: Iterable[Sentence]) -> None:
        tx.many(f"DELETE FROM sentences {_AT}", [_address(each) for each in sentences])

    def never_quote(self, tx: Tx, user_id: int, turns: Sequence[QuotableTurn]) -> None:
        """Record turns, given without sentences, ahead of their extraction or in its place."""
        self.insert(tx, user_id, turns)
        rows = [ids.turn_row(turn.id) for turn in turns]
        tx.query_in("DELETE FROM sentences WHERE turn_id IN (...)", values=rows)

    def delete_sources(
        self, tx: Tx, user_id: int, facts: Iterable[tuple[str | None, str]]
    ) -> list[tuple[str, Sequence[Sentence]]]:
        """Stop quoting the sentences behind facts, each given as its source's id and its text.

        Return each text with its sentences.
        """
        texts: dict[int, list[str]] = {}
        for source_id, text in facts:
            if row_id := ids.turn_row(source_id or ""):
                texts.setdefault(row_id, []).append(text)
        found = [
            (text, sources_of(text, turn.sentences))
            for turn in self.read(tx, user_id, list(texts), withheld=True)
            for text in texts[ids.turn_row(turn.id) or 0]
        ]
        self.delete(tx, (each for _, sentences in found for each in sentences))
        return found


def _set_vectors(packed: Mapping[QuotableTurn | Sentence, bytes]) -> None:
    # Grouped by length, because a model can change its size and keep its name.
    for _, group in groupby(packed, lambda text: len(packed[text])):
        texts = list(group)
        for text, vector in zip(texts, unpack_all([packed[each] for each in texts]), strict=True):
            if isinstance(text, Sentence):
                text.own_vector = vector
            else:
                text.vector = vector


def _address(sentence: Sentence) -> tuple[int | None, int]:
    return ids.turn_row(sentence.turn.id), sentence.span.start


def _question_columns(tx: Tx, user_id: int, question: Question | None) -> tuple[int | None, ...]:
    """Return nothing if the question's turn has been deleted, which takes its answer along."""
    if question is None:
        return None, None, None
    row_id = ids.turn_row(question.turn_id)
    exists = tx.one("SELECT 1 FROM turns WHERE id = ? AND user_id = ?", row_id, user_id)
    return (row_id, *question.span) if exists else ()

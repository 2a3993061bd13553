"""Quotes on SQL: recording a turn's sentences, and finding those that fit a query."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice

from turnkeep._backend import BriefRequest, Owner, Wait
from turnkeep._brief import Line, fingerprint
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.memory.forming import embed
from turnkeep_backends.sql.memory.utterances import Utterances
from turnkeep_backends.sql.queue import Job
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.users import UserRow
from turnkeep_memory.extraction.authorship import MAX_CHARACTERS, own_sentences
from turnkeep_memory.extraction.policy import asks_for_secret, is_requested_secret
from turnkeep_memory.recall import quotes
from turnkeep_memory.recall.ledger import Wording
from turnkeep_memory.recall.lines import quoted_time, restore_quote_line
from turnkeep_memory.recall.quotes import QuotableTurn, RankedSentence, Sentence
from turnkeep_memory.search.embedder import QueryVector
from turnkeep_memory.search.matches import Matches
from turnkeep_memory.search.turns import rank_turns
from turnkeep_memory.search.words import is_latin, keywords

_FEWEST_TURNS = 16
_TOKENS_PER_TURN = 20
"""A larger budget gets a candidate turn for every so many tokens."""
_MOST_TURNS = 256
_PAGES = 4
"""How far down the ranking to look for turns that may be quoted. Each page is thrice the last."""
_EMBEDDED_BY_A_READ = 256
_RESTATING_TURNS = 64
_JUST_BEFORE = "session_id = ? AND (place, id) < (?, ?) ORDER BY place DESC, id DESC LIMIT 1"


class Quoting:
    def __init__(self, tables: Tables, search: Search, utterances: Utterances) -> None:
        self._tables = tables
        self._db = tables.db
        self._search = search
        self._utterances = utterances

    def prepare(self, jobs: Sequence[Job]) -> list[QuotableTurn]:
        """Return the turns of some "extract" jobs with their sentences, embedded."""
        policy, embedder = self._tables.policy, self._tables.embedding.embedder
        turns: list[QuotableTurn] = []
        for turn in _turns_of(jobs):
            spans = quotes.quotable_spans(own_sentences(turn.content, policy, embedder))
            turn.sentences = [Sentence(turn=turn, span=span) for span in spans]
            if spans:
                self._read_as_answer(turn, turns)
                kept = {each.span for each in turn.sentences}
                turn.confidential = {span.start for span in spans if span not in kept}
            turns.append(turn)
        self._embed([each for turn in turns for each in turn.sentences if each.needs_own_vector])
        return turns

    def rank(
        self, user: UserRow, request: BriefRequest, query: QueryVector, wait: Wait
    ) -> list[RankedSentence]:
        """Score the sentences of the user's best turns, among those that a request may be told."""
        if not request.query.strip():
            return []
        matches = self._search.match_turns(user, request.query, query.vector, None, wait)
        count = min(max(_FEWEST_TURNS, request.tokens // _TOKENS_PER_TURN), _MOST_TURNS)

        def is_allowed(turn: QuotableTurn) -> bool:
            return (
                turn.session_id != request.shown_session
                and (request.as_of is None or turn.said_at <= request.as_of)
                and not (request.shown and fingerprint(turn.content) in request.shown)
            )

        turns = dict(islice(self._best_turns(user, matches, count, is_allowed), count))
        if query.vector is not None:
            stale = (
                sentence
                for turn in turns
                for sentence in turn.sentences
                if sentence.needs_own_vector
                and (sentence.vector is None or sentence.vector.shape != query.vector.shape)
            )
            if self._embed(embedded := list(islice(stale, _EMBEDDED_BY_A_READ))):
                with self._db.write() as tx:
                    if users.lock_again(tx, user):
                        self._utterances.set_vectors(tx, embedded)
        return list(quotes.rank_sentences(turns, matches, query))

    def lines(self, owner: Owner, refs: Sequence[str]) -> Iterator[Line]:
        if not (times := {ref: time for ref in refs if (time := quoted_time(ref)) is not None}):
            return
        with self._db.snapshot() as tx:
            user, wanted = users.find(tx, owner), [*{*times.values()}]
            turns = self._utterances.read(tx, user.id, wanted, by="said_at") if user else []
        said: dict[int, list[QuotableTurn]] = {}
        for turn in turns:
            said.setdefault(clock.to_micros(turn.said_at), []).append(turn)
        for ref, time in times.items():
            if line := restore_quote_line(ref, said.get(time, ())):
                yield line

    def restating(
        self, user: UserRow, said: Iterable[tuple[str | None, Wording]]
    ) -> Iterator[Sentence]:
        """Yield the sentences in which a speaker says what a wording says. No model runs."""
        for speaker, wording in said:
            query = self._query(wording)
            for sentence in self.near(user, speaker, wording):
                similarity = query.similarity(sentence.vector, wording.vector)
                if quotes.restates(sentence.searched_keywords, wording.keywords, similarity):
                    yield sentence

    def near(self, user: UserRow, speaker: str | None, wording: Wording) -> Iterator[Sentence]:
        """Yield a speaker's sentences, withheld or not, from the turns most like a wording."""
        vector = self._query(wording).vector
        matches = self._search.match_turns(user, wording.text, vector, None, Wait(0))
        best = self._best_turns(
            user, matches, _RESTATING_TURNS, lambda turn: turn.speaker == speaker, withheld=True
        )
        for turn, _ in islice(best, _RESTATING_TURNS):
            yield from turn.sentences

    def _query(self, wording: Wording) -> QueryVector:
        by_meaning = self._tables.embedding.is_default and is_latin(wording.text)
        return QueryVector(wording.vector if by_meaning else None)

    def has_any(self, user: UserRow) -> bool:
        return bool(self._db.one("SELECT 1 FROM utterances WHERE user_id = ? LIMIT 1", user.id))

    def _best_turns(
        self,
        user: UserRow,
        matches: Matches[int],
        first_page: int,
        wanted: Callable[[QuotableTurn], bool],
        *,
        withheld: bool = False,
    ) -> Iterator[tuple[QuotableTurn, float]]:
        ranked = rank_turns(matches, user_only=True)
        for page in range(_PAGES):
            scores = dict(islice(ranked, first_page * 3**page))
            found = self._utterances.read(
                self._db, user.id, [*scores], withheld=withheld, wanted=wanted
            )
            turns = {turn.id: turn for turn in found}
            for row_id, score in scores.items():
                if (turn := turns.get(ids.turn_id(row_id))) and turn.sentences:
                    yield turn, score

    def _read_as_answer(self, turn: QuotableTurn, batch: Sequence[QuotableTurn]) -> None:
        """Drop what the reply before a turn makes confidential, and attach its question."""
        policy, embedder = self._tables.policy, self._tables.embedding.embedder
        sql = "SELECT session_id, place, id FROM turns WHERE id = ?"
        address = self._db.one(sql, ids.turn_row(turn.id))
        previous = address and self._db.one(
            f"SELECT id, role, content FROM turns WHERE {_JUST_BEFORE}", *address
        )
        if not address or not previous or previous[1] != "assistant":
            return
        reply, answer = self._tables.codec.unpack_text(previous[2]), turn.sentences[0]
        closing = (span.of(reply) for span in quotes.closing_spans(reply))
        requests = [request for request in closing if asks_for_secret(policy, request)]
        turn.sentences = [
            each
            for each in turn.sentences
            if not any(is_requested_secret(policy, request, each.text) for request in requests)
        ]
        if not quotes.is_short_turn(turn):
            return
        question = quotes.closing_question(ids.turn_id(previous[0]), reply)
        if question and answer in turn.sentences and quotes.is_short_answer(answer):
            if policy.excludes(f"{question.text[:-1]}: {answer.text}", embedder):
                turn.sentences.remove(answer)
            elif not self._follows_unquotable(address, batch):
                answer.question = question

    def _follows_unquotable(self, address: Sequence[object], batch: Sequence[QuotableTurn]) -> bool:
        """Whether the user's turn before is kept out of memory, which a reply may give away."""
        before = self._db.one(
            "SELECT id, EXISTS (SELECT 1 FROM sentences WHERE turn_id = turns.id)"
            f" FROM turns WHERE role = 'user' AND {_JUST_BEFORE}",
            *address,
        )
        if not before or before[1]:
            return False
        return not any(turn.sentences for turn in batch if ids.turn_row(turn.id) == before[0])

    def _embed(self, sentences: Sequence[Sentence]) -> bool:
        vectors = embed(self._tables.embedding, [sentence.searched_text for sentence in sentences])
        for sentence, vector in zip(sentences, vectors, strict=False):
            sentence.own_vector = vector
        return bool(vectors)


def queued_restating(
    jobs: Iterable[Job], said: Collection[tuple[str | None, Wording]]
) -> Iterator[QuotableTurn]:
    """Yield the queued turns in which a speaker uses the words of a wording. No model runs."""
    for turn in _turns_of(jobs):
        words = frozenset(keywords(turn.content[:MAX_CHARACTERS]))
        if any(by == turn.speaker and quotes.restates(words, each.keywords) for by, each in said):
            yield turn


def _turns_of(jobs: Iterable[Job]) -> Iterator[QuotableTurn]:
    """Yield the turns, still without sentences, that some "extract" jobs are for."""
    for job in jobs:
        if job.subject and job.session_id is not None and ids.turn_row(job.subject):
            words = job.words
            yield QuotableTurn(
                id=job.subject,
                session_id=job.session_id,
                said_at=words.occurred_at,
                content=words.text,
                speaker=words.speaker,
            )

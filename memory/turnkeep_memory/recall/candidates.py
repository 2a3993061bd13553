"""Puts facts and the user's sentences on one scale, so that they can compete for a brief."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from turnkeep._types import Vectors
from turnkeep_memory.recall.ledger import Ledger, Wording
from turnkeep_memory.recall.quotes import RankedSentence, Sentence, restates, sources_of
from turnkeep_memory.recall.ranking import FITS, Ranked
from turnkeep_memory.recall.timeline import Version
from turnkeep_memory.search.embedder import QueryVector

_FACT_BONUS = 0.07
_PREFERENCE_BONUS = 0.08
"""A preference bears on requests that share no word with it, so its score is low for its use."""
_GENERIC = 0.7
"""Small talk is a little like every query, so likeness to the other candidates counts against."""
_COVERED = 0.8
"""A text adds nothing once this share of its keywords has been told."""
# Two statements may differ from the first similarity, or from the second if their numbers do.
_SAME_SUBJECT = 0.6
_SAME_SUBJECT_WITH_NUMBERS = 0.2
_UPDATED = 3
"""For so many of the best candidates, a later statement that may correct one follows it."""


@dataclass(eq=False, repr=False, kw_only=True)
class BriefCandidate:
    """A fact or a sentence."""

    source: Version | Sentence
    text: str
    keywords: frozenset[str]
    turn_id: str
    session_id: str | None
    speaker: str | None
    said_at: datetime
    vector: Vectors | None
    score: float = 0
    bears: bool = False
    wording: Wording | None = None
    """A fact's."""

    @classmethod
    def of_fact(cls, ledger: Ledger, version: Version, now: datetime) -> BriefCandidate:
        wording, last = ledger.wordings[version.sayings[0].wording], version.last_saying(now)
        return cls(
            source=version,
            text=wording.text,
            keywords=wording.keywords,
            turn_id=last.source_id or "",
            session_id=last.details.session_id,
            speaker=version.speaker,
            said_at=last.said_at,
            vector=wording.vector,
            wording=wording,
        )

    @classmethod
    def of_sentence(cls, ranked: RankedSentence) -> BriefCandidate:
        sentence, turn = ranked.sentence, ranked.sentence.turn
        return cls(
            source=sentence,
            text=sentence.text,
            keywords=sentence.keywords,
            turn_id=turn.id,
            session_id=turn.session_id,
            speaker=turn.speaker,
            said_at=turn.said_at,
            vector=sentence.vector,
            score=ranked.score,
            bears=ranked.bears,
        )

    @cached_property
    def numbers(self) -> frozenset[str]:
        return frozenset(term for term in self.keywords if term[0].isdigit())

    @property
    def place(self) -> tuple[datetime, int, str]:
        """Sorts by when it was said. Of two turns of one instant, the later has the higher id."""
        return self.said_at, len(self.turn_id), self.turn_id

    def may_supersede(self, other: BriefCandidate) -> bool:
        """Whether this later fact has one value at a time, as a home has, and both fit the query.

        "I moved to Lisbon" has neither a word nor much meaning in common with "Berlin.".
        """
        if not (self.wording and self.bears and other.bears and self.place > other.place):
            return False
        return any(each.slot and each.arity == "one" for each in self.wording.reading.stated)

    def adds_nothing_to(self, other: BriefCandidate) -> bool:
        # Between turns, the one word that differs may be a "not" or a new date.
        if self.turn_id != other.turn_id:
            return self.speaker == other.speaker and self.text.casefold() == other.text.casefold()
        return _covers(other.keywords, self.keywords)

    def may_differ_from(self, other: BriefCandidate, query: QueryVector) -> bool:
        """Whether two turns speak of one thing, so that a reader needs to know which is newer."""
        if self.turn_id == other.turn_id or self.speaker != other.speaker:
            return False
        if self.may_supersede(other) or other.may_supersede(self):
            return True
        shared = len(self.keywords & other.keywords)
        similarity = query.similarity(self.vector, other.vector)
        if similarity is None:
            similarity = 2 * shared / (len(self.keywords) + len(other.keywords) or 1)
        # "It was moved to 20 May" names no subject, so the bar is lower where figures differ.
        by_numbers = (
            (shared or self.session_id == other.session_id)
            and self.numbers - other.numbers
            and other.numbers - self.numbers
        )
        return similarity >= (_SAME_SUBJECT_WITH_NUMBERS if by_numbers else _SAME_SUBJECT)


def merge(
    ledger: Ledger,
    facts: Sequence[Ranked],
    sentences: Sequence[RankedSentence],
    query: QueryVector,
    as_of: datetime | None,
    now: datetime,
) -> list[BriefCandidate]:
    """Return what bears on the query, best first, with any fact that outranks one of those."""
    by_version: dict[Version, BriefCandidate] = {}
    for entry in facts:
        fact = by_version[entry.version] = BriefCandidate.of_fact(ledger, entry.version, now)
        is_preference = entry.version.category == "preference"
        fact.score = entry.score + _FACT_BONUS + _PREFERENCE_BONUS * is_preference
        fact.bears = entry.relevance >= FITS
    quotes = list(_quotes(ledger, sentences, by_version, as_of))
    if not sentences:
        return [fact for fact in by_version.values() if fact.bears]

    merged = [*by_version.values(), *quotes]
    width = query.vector is not None and len(query.vector)
    known = [q.vector for q in quotes if q.vector is not None and len(q.vector) == width]
    if known:
        centre = np.mean(known, axis=0)
        for candidate in merged:
            candidate.score -= _GENERIC * (query.similarity(candidate.vector, centre) or 0)
    merged.sort(key=lambda candidate: (candidate.score, candidate.place), reverse=True)
    _promote_updates(merged, query)
    while merged and not merged[-1].bears:
        merged.pop()
    return [each for each in merged if each.bears or isinstance(each.source, Version)]


def _quotes(
    ledger: Ledger,
    sentences: Sequence[RankedSentence],
    facts: dict[Version, BriefCandidate],
    as_of: datetime | None,
) -> Iterable[BriefCandidate]:
    """Yield the sentences that still hold and are no fact. One that is passes its score to it."""
    if not sentences:
        return
    replaced = [
        (version.speaker, version.until, ledger.wordings[version.sayings[0].wording].keywords)
        for version in ledger.timeline.versions
        if version.until and (as_of is None or version.until <= as_of)
    ]
    for ranked in sentences:
        sentence, quote = ranked.sentence, BriefCandidate.of_sentence(ranked)
        searched, is_quotable = sentence.searched_keywords, True
        for saying in ledger.timeline.by_source.get(quote.turn_id, ()):
            version, wording = (
                ledger.timeline.by_number[saying.number],
                ledger.wordings[saying.wording],
            )
            if not version.holds(as_of):
                is_quotable &= sentence not in sources_of(wording.text, sentence.turn.sentences)
            elif _covers(wording.keywords, quote.keywords):
                is_quotable = False
                if (fact := facts.get(version)) and quote.bears and version.votes >= 0:
                    fact.score, fact.bears = max(fact.score, quote.score), True
        if is_quotable and not any(
            speaker == quote.speaker and quote.said_at < until and restates(searched, words)
            for speaker, until, words in replaced
        ):
            yield quote


def _promote_updates(merged: list[BriefCandidate], query: QueryVector) -> None:
    """Move a later sentence with other numbers up behind the statement that it may correct."""
    for older in [each for each in merged[:_UPDATED] if each.bears and each.numbers]:
        behind = merged.index(older) + 1
        updates = (
            newer
            for newer in merged
            if isinstance(newer.source, Sentence)
            and newer.place > older.place
            and newer.numbers
            and newer.may_differ_from(older, query)
        )
        if update := next(updates, None):
            update.bears = True
            if merged.index(update) > behind:
                merged.remove(update)
                merged.insert(behind, update)


def _covers(told: frozenset[str], words: frozenset[str]) -> bool:
    return len(told & words) >= _COVERED * len(words)

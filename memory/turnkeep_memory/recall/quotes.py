"""The user's own sentences: which of a turn's may be quoted, and how well each fits a query."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from turnkeep._brief import one_line
from turnkeep._types import Vectors
from turnkeep.context.tokens import estimate_tokens
from turnkeep_memory.extraction.dates import strip_dates
from turnkeep_memory.extraction.sentences import sentence_spans
from turnkeep_memory.search.days import day_labels, named_days
from turnkeep_memory.search.embedder import QueryVector
from turnkeep_memory.search.matches import Matches, rarity
from turnkeep_memory.search.words import accented, keywords, terms

_QUESTION_MARKS = ("?", "？", "؟")
_FIRST_PERSON = re.compile(r"\b(?:i|me|my|we|our)\b", re.IGNORECASE)
_EDGE_SENTENCES = 20
"""Of a longer turn, so many sentences at each end can be quoted."""
_LONGEST_SENTENCE = 1000
_LONGEST_QUESTION = 200
_SHORT_ANSWER_TOKENS = 12

# What each signal adds to a sentence's score.
_MEANING = 0.6
_WORDS = 0.05
_TURN = 1.7
_ASKS = -0.12
_SHARED_VECTOR = -0.06
# A sentence bears on a query from this cosine, or from this share of the words of either.
_BEARING_COSINE = 0.25
_BEARING_WORDS = 0.3
_FEW_WORDS = 4
"""A shorter sentence counts as this long, so that one shared word is not enough."""
# A sentence restates a fact from this share of the fact's keywords, or from this cosine.
_RESTATING_WORDS = 2 / 3
_RESTATING_COSINE = 0.55


class Span(NamedTuple):
    start: int
    stop: int

    def of(self, text: str) -> str:
        return one_line(text[self.start : self.stop])


@dataclass(frozen=True, slots=True)
class Question:
    """What the assistant asked just before a short answer."""

    turn_id: str
    span: Span
    text: str = field(repr=False)


@dataclass(eq=False, repr=False, kw_only=True)
class QuotableTurn:
    id: str
    session_id: str
    said_at: datetime
    """With the offset that the writer gave."""
    content: str
    speaker: str | None = None
    vector: Vectors | None = None
    sentences: list[Sentence] = field(default_factory=list)
    confidential: set[int] = field(default_factory=set)
    """The starts of the sentences that the policy excludes as answers to the reply before them."""


@dataclass(eq=False, repr=False, kw_only=True)
class Sentence:
    turn: QuotableTurn
    span: Span
    question: Question | None = None
    own_vector: Vectors | None = None

    @cached_property
    def text(self) -> str:
        return self.span.of(self.turn.content)

    @cached_property
    def needs_own_vector(self) -> bool:
        """Whether it is embedded apart from its turn, which is most of what a turn costs.

        Sentences about the user hold nearly all that is asked for, and extraction embeds them too.
        """
        if self.question or self.span == (0, len(self.turn.content)):
            return self.question is not None
        return len(self.turn.sentences) == 1 or _FIRST_PERSON.search(self.text) is not None

    @property
    def vector(self) -> Vectors | None:
        return self.own_vector if self.needs_own_vector else self.turn.vector

    @property
    def searched_text(self) -> str:
        return f"{self.question.text} {self.text}" if self.question else self.text

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(keywords(self.text))

    @cached_property
    def searched_keywords(self) -> frozenset[str]:
        """With those of its question, and its accented words as a query has them."""
        asked = keywords(self.question.text) if self.question else ()
        return self.keywords.union(asked, accented(self.searched_text))


class RankedSentence(NamedTuple):
    sentence: Sentence
    score: float
    bears: bool


def quotable_spans(own_sentences: Sequence[slice]) -> list[Span]:
    """Return those of the user's own sentences that are worth embedding."""
    spans = [Span(s.start, s.stop) for s in own_sentences if s.stop - s.start <= _LONGEST_SENTENCE]
    return spans[:_EDGE_SENTENCES] + spans[_EDGE_SENTENCES:][-_EDGE_SENTENCES:]


def is_short_turn(turn: QuotableTurn) -> bool:
    """Whether a turn is short enough to take its meaning from the reply before it."""
    return bool(turn.sentences) and len(turn.content) <= _LONGEST_QUESTION


def is_short_answer(sentence: Sentence) -> bool:
    """Whether a turn's first sentence is too short to be understood without its question."""
    text = sentence.text
    return not text.endswith(_QUESTION_MARKS) and estimate_tokens(text) <= _SHORT_ANSWER_TOKENS


def closing_spans(reply: str) -> list[Span]:
    """Return the last three sentences of an assistant's turn."""
    offset = max(0, len(reply) - 3 * _LONGEST_SENTENCE)
    spans = [Span(offset + s.start, offset + s.stop) for s in sentence_spans(reply[offset:])]
    return [span for span in spans if span.of(reply)][-3:]


def closing_question(turn_id: str, reply: str) -> Question | None:
    """Return the last question among a reply's closing sentences."""
    for span in reversed(closing_spans(reply)):
        text = span.of(reply)
        if text.endswith(_QUESTION_MARKS) and len(text) <= _LONGEST_QUESTION:
            return Question(turn_id, span, text)
    return None


def restates(sentence: frozenset[str], fact: frozenset[str], cosine: float | None = None) -> bool:
    """Whether a sentence says what a fact says, given the keywords of each."""
    shared = len(fact & sentence)
    is_alike = shared >= _RESTATING_WORDS * len(fact) or (cosine or 0) >= _RESTATING_COSINE
    return shared > 0 and is_alike


def sources_of(fact: str, sentences: Sequence[Sentence]) -> Sequence[Sentence]:
    """Return the sentences of a turn that one of its facts may rest on, erring towards more."""
    text = strip_dates(fact)
    wanted = set(keywords(text))
    # Against the whole turn, since the fact's own sentence may have been forgotten already.
    is_verbatim = bool(sentences) and set(terms(text)) <= set(terms(sentences[0].turn.content))
    # An extractor that rewords may have drawn on any of them.
    return [
        each
        for each in sentences
        if each.searched_keywords & wanted or not (is_verbatim and wanted)
    ]


def rank_sentences(
    turns: Mapping[QuotableTurn, float], matches: Matches[int], query: QueryVector
) -> Iterator[RankedSentence]:
    """Score the sentences of the best turns, given with their scores from `rank_turns`.

    `matches` covers all the user's turns, and so tells which words are rare.
    """
    weights = {
        term: rarity(min(max(1, len(matches.postings[term])), len(matches.keys)), len(matches.keys))
        for term in matches.query.keywords
    }
    total = sum(weights.values()) or 1
    days = set(named_days(matches.query.text).around)
    held = {each: each.searched_keywords for turn in turns for each in turn.sentences}
    shared = {s: [weights[term] for term in found & weights.keys()] for s, found in held.items()}
    # Divided so that a long sentence does not win by length alone.
    words = {s: math.fsum(found) / math.sqrt(len(held[s]) or 1) for s, found in shared.items()}
    most_words = max(words.values(), default=0) or 1
    asked = one_line(matches.query.text).casefold()
    with_words = {sentence.turn for sentence, found in shared.items() if found}
    for sentence, found in shared.items():
        asks = sentence.text.endswith(_QUESTION_MARKS)
        if asks and sentence.text.casefold() in asked:
            continue
        cosine = query.similarity(query.vector, sentence.vector)
        share = max(math.fsum(found) / total, len(found) / max(len(held[sentence]), _FEW_WORDS))
        shares_vector = not sentence.needs_own_vector and len(sentence.turn.sentences) > 1
        # Its turn's vector fits because of another sentence, the one with the query's words.
        is_aside = shares_vector and not found and sentence.turn in with_words
        by_words = words[sentence] / most_words
        score = (
            _MEANING * (by_words if cosine is None else cosine)
            + _WORDS * by_words
            + _TURN * (turns[sentence.turn] - 0.5)
            + _ASKS * asks
            + _SHARED_VECTOR * shares_vector
        )
        bears = (
            ((cosine or 0) >= _BEARING_COSINE and not is_aside)
            or share >= _BEARING_WORDS
            or bool(days and days.intersection(day_labels(sentence.turn.said_at)))
        )
        yield RankedSentence(sentence, score, bears)

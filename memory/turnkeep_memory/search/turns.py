"""Ranks the turns of conversations, where a turn's meaning leans on those around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from turnkeep._types import Vectors
from turnkeep_memory.search.days import day_labels, named_days
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.matches import Matches, Query, Scores, rarity, z_scores
from turnkeep_memory.search.words import keywords

K = TypeVar("K")

# What each sign adds to a turn's score. The first three count standard deviations.
_MEANING = 1.0
_WORDS = 0.3
_WORDS_NEARBY = 0.65
_FROM_NEIGHBOUR = 0.08
_FROM_QUESTION = 0.3
_SPEAKER = 4.0
_AROUND_THE_DAY = 5.0
_ON_THE_DAY = 2.5

_NEARBY = (-2, -1, 1, 2)
_ASKS = "?"
_BY_USER = ">user"
# In a query these are ordinary words ("user manual"), not someone's name.
_UNNAMED = frozenset(
    keywords("user human assistant ai agent model system developer tool function summary context")
)


def put_turn(
    index: Index[Any],
    key: Any,
    *,
    session: str | int,
    role: str,
    content: str,
    occurred_at: datetime | None,
    vector: Vectors | None = None,
    order: int | None = None,
) -> None:
    """Add a turn, unless it is blank. Without `order`, put a session's turns oldest first."""
    if not content.strip():
        return
    name = keywords(" ".join(word for word in role.split() if word.isalpha()))
    labels = [_speaker(term) for term in name if term not in _UNNAMED]
    if occurred_at is not None:
        labels += day_labels(occurred_at)
    if any(mark in content for mark in "?？؟"):
        labels.append(_ASKS)
    if role == "user":
        labels.append(_BY_USER)
    index.put(key, content, vector, order=order, group=hash(session), labels=labels)


def turn_query(text: str, vector: Vectors | None) -> Query:
    query = Query(text, vector)
    query.labels = [_ASKS, _BY_USER, *map(_speaker, query.keywords), *named_days(text).around]
    return query


def rank_turns(matches: Matches[K], *, user_only: bool = False) -> Iterator[tuple[K, float]]:
    """Yield the turns that match a `turn_query`, best first, with scores between 0 and 1.

    Those that quote the query come before all others.
    """
    if not matches.keys:
        return iter(())
    # A speaker's name says whose turns are wanted; in the text it is mostly a greeting.
    names = [term for term in matches.query.keywords if len(matches.postings[_speaker(term)])]
    topics = [term for term in matches.query.keywords if term not in names]
    by_speaker = _holding(matches, map(_speaker, names))
    days = named_days(matches.query.text)
    around_the_day = _holding(matches, days.around)
    flow = _Flow(matches)

    words = matches.bm25(topics)
    own = _MEANING * z_scores(matches.cosines) + _WORDS * z_scores(words)
    asks = _holding(matches, [_ASKS])
    scores = (
        own
        + _WORDS_NEARBY * z_scores(flow.coverage(topics))
        + _FROM_NEIGHBOUR * sum(flow.shifted(own, step) for step in _NEARBY)
        + _FROM_QUESTION * flow.shifted(own * asks, -1)
        + _SPEAKER * by_speaker
        + _AROUND_THE_DAY * around_the_day
        + _ON_THE_DAY * _holding(matches, days.exact)
    )
    answers = flow.shifted(words * asks, -1) > 0
    found = ~np.isnan(matches.cosines) | (words > 0) | answers | around_the_day
    if not topics:
        found |= by_speaker
    if len(quoting := matches.quoting):
        found[quoting] = True
        scores[quoting] = scores.max() + 1 + own[quoting] - own[quoting].min()
    if user_only:
        found &= _holding(matches, [_BY_USER])
    return matches.ranked(np.where(found, 0.5 + 0.5 * scores / (10 + np.abs(scores)), np.nan))


def _speaker(term: str) -> str:
    return "@" + term


def _holding(matches: Matches[Any], labels: Iterable[str]) -> NDArray[np.bool_]:
    holding = np.zeros(len(matches.keys), bool)
    for label in labels:
        holding[matches.postings[label]] = True
    return holding


class _Flow:
    """Which turns stand next to which, within each session."""

    def __init__(self, matches: Matches[Any]) -> None:
        self._matches = matches
        spoken = np.lexsort((matches.order, matches.groups))
        sessions = matches.groups[spoken]
        # The row that is so many turns away, or one past the last row where the session ends.
        self._rows = {step: np.full(len(spoken), len(spoken)) for step in _NEARBY}
        for step in (step for step in _NEARBY if step > 0):
            together = sessions[step:] == sessions[:-step]
            earlier, later = spoken[:-step][together], spoken[step:][together]
            self._rows[step][earlier] = later
            self._rows[-step][later] = earlier

    def shifted(self, scores: Scores, step: int) -> Scores:
        """Return for each turn the score of the one `step` turns later, or zero."""
        return np.take(np.append(scores, 0), self._rows[step])

    def coverage(self, topics: Iterable[str]) -> Scores:
        """Score the keywords that a turn and its neighbours hold between them, each once."""
        count = len(self._matches.keys)
        scores = np.zeros(count + 1)
        for term in topics:
            if len(rows := self._matches.postings[term]):
                near = np.zeros(count + 1, bool)
                near[np.concatenate([rows, *(away[rows] for away in self._rows.values())])] = True
                scores[near] += rarity(int(np.count_nonzero(near[:count])), count)
        return scores[:count]

"""Ranks the facts that hold: how well each fits the query, weighted by age and feedback."""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from turnkeep._types import Category
from turnkeep_memory.recall.ledger import Ledger
from turnkeep_memory.recall.themes import OF_ANOTHER, question
from turnkeep_memory.recall.timeline import Version
from turnkeep_memory.search.embedder import QueryVector
from turnkeep_memory.search.matches import Matches, Scores, rarity

FITS = 0.27
"""The relevance from which a fact counts as an answer to the query."""

_BOOSTS: dict[Category, tuple[float, timedelta]] = {
    # The boost when just said, and the time in which it halves.
    "instruction": (0.3, timedelta(days=1460)),
    "preference": (0.3, timedelta(days=730)),
    "fact": (0.25, timedelta(days=730)),
    "event": (0.3, timedelta(days=14)),
}
_FAVOURITE = 0.5
_VOTES = 0.6
_IMPORTANCE = 0.4
_WORDS = 0.15
_TOPIC = 0.08
_SOMEONE_ELSE = 0.35
_OUTDATED = 0.8
"""The share of its relevance that a replaced version passes to the one that holds."""


class Ranked(NamedTuple):
    version: Version
    score: float
    relevance: float


def rank(
    ledger: Ledger,
    text: str,
    vector: QueryVector,
    as_of: datetime | None,
    count: int,
) -> list[Ranked]:
    """Return the `count` facts that have the most to do with `text`, best first by their weight."""
    query, people = question(text, vector.vector)
    matches = ledger.index.match(query)
    found: dict[Version, float] = {}
    for wording, relevance in matches.ranked(_relevance(matches, people, vector)):
        for version in ledger.timeline.by_wording.get(wording, ()):
            if standing := version.standing(as_of):
                share = relevance if standing is version else _OUTDATED * relevance
                found[standing] = max(share, found.get(standing, 0))
        if len(found) >= count:
            break
    now = as_of or datetime.now(UTC)
    ranked = [Ranked(v, relevance * weight(v, now), relevance) for v, relevance in found.items()]
    return sorted(ranked, key=lambda entry: (entry.score, entry.version.since), reverse=True)


def weight(version: Version, now: datetime) -> float:
    """Return what a fact's relevance is multiplied by."""
    boost, half_life = _BOOSTS[version.category]
    fading = math.exp2(-max(0, (now - version.last_said(now)) / half_life))
    importance = 0.5 if version.importance is None else min(1, max(0, version.importance))
    return (
        (1 + boost * fading + _FAVOURITE * version.favourite)
        * (1 + _VOTES * math.tanh(version.votes / 2))
        * (1 + _IMPORTANCE * (importance - 0.5))
    )


def _relevance(matches: Matches[int], people: list[str], vector: QueryVector) -> Scores:
    """Score from about 0 to 1 on a scale that does not depend on the other facts.

    The ranker's z-scores cannot say that nothing fits, and say little about a handful of facts.
    """
    count = len(matches.keys)
    concepts, topical = np.zeros(count), np.zeros(count)
    others = np.full(count, bool(people))
    total = 0.0
    for label in matches.query.labels:
        rows = matches.postings[label]
        if label == OF_ANOTHER:
            # The query carries it when the user asks about themselves.
            others[rows] = True
        elif label.startswith("#"):
            topical[rows] = 1
        else:
            # A word that no fact holds counts as the rarest that one could.
            total += (rare := rarity(max(1, len(rows)), max(1, count)))
            concepts[rows] += rare
    bm25 = matches.bm25()
    words = np.maximum(matches.overlap(), concepts / (total or 1))
    words *= 0.8 + 0.2 * bm25 / (bm25.max(initial=0) or 1)
    embedded = ~np.isnan(matches.cosines)
    cosines = vector.rescale(np.nan_to_num(matches.cosines).astype(np.float32))
    # Squeezed and not clipped, so that poor matches keep their order.
    meaning = np.logaddexp(0, 20 * cosines) / 20
    scores = np.where(embedded, (1 - _WORDS) * meaning + _WORDS * words, 0.75 * words)
    scores += _TOPIC * topical
    for label in people:
        others[matches.postings[label]] = False
    scores[others] *= _SOMEONE_ELSE
    return np.where(scores > 0, scores, np.nan)

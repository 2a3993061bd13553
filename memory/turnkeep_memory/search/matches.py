"""Turns what an index found into scores: BM25, token overlap, cosine and their fusion."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from turnkeep._types import Vectors
from turnkeep_memory.search.words import STOP_WORDS, accented, terms

K = TypeVar("K")

Rows: TypeAlias = NDArray[np.intp]
Scores: TypeAlias = NDArray[np.floating[Any]]
"""One score for each key of a `Matches`."""

_SATURATION = 1.2
_LENGTH_WEIGHT = 0.4
_NO_ROWS = np.empty(0, np.intp)


class Query:
    """A search text, cut into terms, with its unit vector if there is a model."""

    def __init__(self, text: str, vector: Vectors | None = None) -> None:
        found = terms(text)
        self.text = text
        # An accented word counts once folded and once as written, so the same spelling wins.
        unique = dict.fromkeys([*found, *accented(text)])
        self.keywords = [term for term in unique if term not in STOP_WORDS]
        self.phrase = f" {' '.join(found)} " if found else ""
        self.vector = vector
        self.labels: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Matches(Generic[K]):
    """How every entry of a scope compares with one query. Arrays run parallel to `keys`."""

    query: Query
    keys: list[K]
    order: NDArray[np.int64]
    groups: NDArray[np.int64]
    lengths: Scores
    cosines: Scores
    """NaN where the entry or the query has no vector."""
    postings: dict[str, Rows]
    """For each keyword and label of the query, the sorted rows of its occurrences."""
    quoting: Rows
    """The rows that hold all the query's terms in a run."""

    @staticmethod
    def join(chunks: Iterable[Matches[K]]) -> Matches[K]:
        """Return what one index over all the chunks' entries would have found."""
        parts = list(chunks)
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.keys) for part in parts[:-1])])
        placed = list(zip(parts, starts, strict=True))
        return Matches(
            query=parts[0].query,
            keys=[key for part in parts for key in part.keys],
            order=np.concatenate([part.order for part in parts]),
            groups=np.concatenate([part.groups for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            cosines=np.concatenate([part.cosines for part in parts]),
            postings={
                term: np.concatenate([part.postings[term] + start for part, start in placed])
                for term in parts[0].postings
            },
            quoting=np.concatenate([part.quoting + start for part, start in placed]),
        )

    def bm25(self, keywords: Sequence[str] | None = None) -> Scores:
        """Score some of the query's keywords, or all. Stop words count only in a quote."""
        rows, counts, weights = self._occurrences(
            self.query.keywords if keywords is None else keywords
        )
        average = (float(self.lengths.sum(dtype=np.float64)) or 1) / (len(self.keys) or 1)
        length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * self.lengths[rows] / average
        gains = weights * counts * (_SATURATION + 1) / (counts + _SATURATION * length)
        return self._summed(rows, gains)

    def overlap(self) -> Scores:
        """The share of the query's keywords that each entry holds."""
        rows, _, _ = self._occurrences(self.query.keywords)
        return self._summed(rows, np.ones(len(rows))) / (len(self.query.keywords) or 1)

    def _summed(self, rows: Rows, gains: Scores) -> Scores:
        scores = np.bincount(rows, gains, len(self.keys)).astype(np.float64)
        if not self.query.keywords:
            scores[self.quoting] = 1
        return scores

    def similarity(self) -> Scores:
        """State's score: the cosine, else the overlap, and NaN where there is neither."""
        missing = np.isnan(self.cosines)
        if not missing.any():
            return self.cosines
        overlap = self.overlap()
        return np.where(missing, np.where(overlap > 0, overlap, np.nan), self.cosines)

    def ranked(self, scores: Scores) -> Iterator[tuple[K, float]]:
        """Yield keys and scores, best first, sorting only as far as is read. NaN is left out."""
        rows = np.flatnonzero(~np.isnan(scores))
        count = 32
        while len(rows):
            values = scores[rows]
            best = values >= nth_highest(values, count)
            batch, rows = rows[best], rows[~best]
            for row in batch[np.lexsort((self.order[batch], scores[batch]))[::-1]].tolist():
                yield self.keys[row], float(scores[row])
            count *= 8

    def _occurrences(self, keywords: Sequence[str]) -> tuple[Rows, Rows, Scores]:
        """For each keyword in each entry, return the row, the count and the keyword's rarity."""
        size = len(self.keys) or 1
        # One array for all keywords: a long query would otherwise make hundreds of small calls.
        pairs = [self.postings[term] + i * size for i, term in enumerate(keywords)]
        found, counts = np.unique(np.concatenate([_NO_ROWS, *pairs]), return_counts=True)
        which, rows = np.divmod(found, size)
        weights = [rarity(holding, size) for holding in np.bincount(which).tolist()]
        return rows, counts, np.array(weights)[which]


def rarity(holding: int, total: int) -> float:
    """Return the inverse document frequency of a term that `holding` of `total` entries hold."""
    return math.log1p((total - holding + 0.5) / (holding + 0.5))


def z_scores(scores: Scores) -> Scores:
    """Return standard deviations above the mean. NaN counts as the mean."""
    known = scores[~np.isnan(scores)].astype(np.float64)
    # Below this, the differences are rounding errors.
    if not len(known) or (spread := known.std()) < 1e-6:
        return np.zeros(len(scores))
    standard: Scores = np.nan_to_num((scores - known.mean()) / spread)
    return standard


def nth_highest(values: Scores, n: int) -> float:
    """Return minus infinity if there are fewer than `n` values."""
    return float(np.partition(values, -n)[-n]) if len(values) >= n else -np.inf

"""Exact nearest neighbours among callers' own vectors, several to a key."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

import numpy as np

from turnkeep._backend import Metric
from turnkeep._errors import ValidationError
from turnkeep._types import Vectors
from turnkeep_memory.search.matches import Rows, Scores, nth_highest
from turnkeep_memory.search.table import Table

K = TypeVar("K", bound=Hashable)

_ENTRY_BYTES = 300
_COLUMNS = np.dtype([("order", "i8"), ("norm", "f8")])
_EXACT_ROWS = 1024


class VectorIndex(Generic[K]):
    """The caller serialises calls, and changes nothing while it reads from `nearest`."""

    def __init__(self) -> None:
        self._spaces: dict[int, _Space[K]] = {}
        self._puts = 0

    @property
    def nbytes(self) -> int:
        return sum(space.nbytes for space in self._spaces.values())

    def put(self, key: K, vectors: Vectors, *, order: int | None = None) -> None:
        """Add or replace a key's vectors. The higher `order`, or the later put, wins a tie."""
        self.remove(key)
        self._puts += 1
        if vectors.size:
            if (width := vectors.shape[1]) not in self._spaces:
                self._spaces[width] = _Space(width)
            self._spaces[width].add(key, vectors, self._puts if order is None else order)

    def remove(self, key: K) -> None:
        for width, space in list(self._spaces.items()):
            space.remove(key)
            if not space.keys:
                del self._spaces[width]

    def nearest(self, vector: Vectors, metric: Metric) -> Iterator[tuple[K, float]]:
        """Yield each key with the score of its best vector, best first, working as it is read.

        Raise `ValidationError` if a stored vector has another length.
        """
        for width in self._spaces.keys() - {len(vector)}:
            raise ValidationError(
                f"The query vector has {len(vector)} dimensions, but a stored one has {width}. "
                "Was it made by another embedding model?"
            )
        space = self._spaces.get(len(vector))
        return iter(()) if space is None else space.nearest(vector, metric)


class _Space(Generic[K]):
    """The vectors of one length."""

    def __init__(self, width: int) -> None:
        self.keys: list[K] = []
        self._rows: dict[K, set[int]] = {}
        self._vectors = Table(np.dtype(np.float32), width)
        self._columns = Table(_COLUMNS)

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + _ENTRY_BYTES * len(self.keys)

    def add(self, key: K, vectors: Vectors, order: int) -> None:
        self._rows[key] = set(range(len(self.keys), len(self.keys) + len(vectors)))
        for vector in vectors:
            wide = vector.astype(np.float64)
            self.keys.append(key)
            self._vectors.append(vector)
            self._columns.append((order, wide.dot(wide) ** 0.5))

    def remove(self, key: K) -> None:
        for row in sorted(self._rows.pop(key, ()), reverse=True):
            moved = self.keys.pop()
            if row != (last := len(self.keys)):
                self.keys[row] = moved
                self._rows[moved] ^= {last, row}
            self._vectors.remove(row)
            self._columns.remove(row)

    def nearest(self, vector: Vectors, metric: Metric) -> Iterator[tuple[K, float]]:
        # One float32 product bounds every score from above. Only the rows whose bound is high
        # are then scored in float64, and one is yielded once no other row's bound reaches it.
        bounds = self._bounds(vector, metric)
        order = self._columns.rows["order"]
        scores = np.full(len(bounds), np.nan)
        seen: set[K] = set()
        ceiling, count = np.inf, 32
        while ceiling > -np.inf:
            floor = nth_highest(bounds, count)
            fresh = np.flatnonzero((bounds >= floor) & np.isnan(scores))
            for start in range(0, len(fresh), _EXACT_ROWS):
                rows = fresh[start : start + _EXACT_ROWS]
                scores[rows] = self._exact(rows, vector, metric)
            rows = np.flatnonzero((scores >= floor) & (scores < ceiling))
            for row in rows[np.lexsort((order[rows], scores[rows]))[::-1]].tolist():
                if (key := self.keys[row]) not in seen:
                    seen.add(key)
                    yield key, float(scores[row])
            ceiling, count = floor, count * 4

    def _bounds(self, vector: Vectors, metric: Metric) -> Scores:
        norms = self._columns.rows["norm"]
        norm = float(np.linalg.norm(vector.astype(np.float64)))
        with np.errstate(all="ignore"):
            unit = (vector.astype(np.float64) / (norm or 1)).astype("f4")
            # Not `@`: BLAS spreads this over threads that spin, which is slow on a busy machine.
            products = np.einsum("ij,j->i", self._vectors.rows, unit)
            error = (len(vector) + 2) * float(np.finfo(np.float32).eps)
            cosines = products / norms + error
        # Where float32 overflowed or underflowed, the product says nothing.
        cosines[~np.isfinite(cosines) | (norms < 1e-30)] = 1 + error
        if metric == "cosine":
            return np.asarray(cosines)
        return np.asarray(1 / (1 + (norms**2 + norm**2 - 2 * norm * norms * cosines).clip(0)))

    def _exact(self, rows: Rows, vector: Vectors, metric: Metric) -> Scores:
        stored, query = self._vectors.rows[rows].astype(np.float64), vector.astype(np.float64)
        if metric == "l2":
            stored -= query
            return np.asarray(1 / (1 + np.einsum("ij,ij->i", stored, stored)))
        scale = self._columns.rows["norm"][rows] * np.linalg.norm(query)
        products = np.einsum("ij,j->i", stored, query)
        return np.asarray((products / np.where(scale, scale, 1)).clip(-1, 1))

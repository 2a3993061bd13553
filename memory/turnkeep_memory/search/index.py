"""The ranker's index: texts and their embeddings under keys, changed one entry at a time."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from turnkeep._types import Vectors
from turnkeep_memory.search.matches import Matches, Query, Rows
from turnkeep_memory.search.table import Table
from turnkeep_memory.search.words import STOP_WORDS, accented, terms

K = TypeVar("K", bound=Hashable)

_ENTRY_BYTES = 250
_TERM_BYTES = 200
_COLUMNS = np.dtype([("order", "i8"), ("group", "i8"), ("length", "f4"), ("embedded", "?")])


class Index(Generic[K]):
    """Holds one user's or one prefix's entries. The caller serialises calls.

    Nothing of a removed entry stays behind, so results never depend on what was here before.
    """

    def __init__(self) -> None:
        self._keys: list[K] = []
        self._rows: dict[K, int] = {}
        self._texts: list[str] = []
        """Each entry's terms between spaces, and after a newline its labels."""
        self._postings: dict[str, array[int]] = {}
        """The rows that hold a term, sorted, each as many times as it holds it."""
        self._columns = Table(_COLUMNS)
        self._vectors: Table | None = None
        self._characters = 0
        self._puts = 0

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: K) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[K]:
        return iter(self._keys)

    @property
    def nbytes(self) -> int:
        """Roughly how much memory this holds."""
        vectors = 0 if self._vectors is None else self._vectors.nbytes
        words = 2 * self._characters + _TERM_BYTES * len(self._postings)
        return vectors + words + _ENTRY_BYTES * len(self)

    def put(
        self,
        key: K,
        text: str,
        vector: Vectors | None = None,
        *,
        order: int | None = None,
        group: int = 0,
        labels: Sequence[str] = (),
    ) -> None:
        """Add or replace an entry; `vector` has unit length.

        The higher `order` wins a tie, by default the later put. `group` and `labels` come back
        in `Matches`; a label starts with punctuation, so that no term equals it.
        """
        self.remove(key)
        self._puts += 1
        row = self._rows[key] = len(self._keys)
        found, labels = terms(text), (*labels, *accented(text))
        stored = f" {' '.join(found)} \n{' '.join(labels)}"
        self._keys.append(key)
        self._texts.append(stored)
        self._characters += len(stored)
        length = -len(labels)
        for term in chain(found, labels):
            if term not in STOP_WORDS:
                length += 1
                if (postings := self._postings.get(term)) is None:
                    postings = self._postings[term] = array("i")
                postings.append(row)
        self._columns.append((self._puts if order is None else order, group, length, False))
        if self._vectors is not None:
            self._vectors.append(0)
        if vector is not None:
            self.set_vector(key, vector)

    def set_vector(self, key: K, vector: Vectors) -> None:
        """Give an entry its embedding. One of another length than the first is left out."""
        if self._vectors is None:
            self._vectors = Table(np.dtype(np.float32), len(vector), rows=len(self))
        if self._vectors.width == len(vector):
            row = self._rows[key]
            self._vectors.rows[row] = vector
            self._columns.rows["embedded"][row] = True

    def remove(self, key: K) -> None:
        """Remove the entry, if there is one. The last row moves into its place."""
        if (row := self._rows.pop(key, None)) is None:
            return
        self._characters -= len(self._texts[row])
        for term in set(self._texts[row].split()) - STOP_WORDS:
            postings = self._postings[term]
            del postings[bisect_left(postings, row) : bisect_right(postings, row)]
            if not postings:
                del self._postings[term]
        last_key, last_text = self._keys.pop(), self._texts.pop()
        if row != (last := len(self._keys)):
            self._keys[row], self._texts[row], self._rows[last_key] = last_key, last_text, row
            for term in set(last_text.split()) - STOP_WORDS:
                postings = self._postings[term]
                count = len(postings) - bisect_left(postings, last)
                del postings[-count:]
                place = bisect_left(postings, row)
                postings[place:place] = array("i", [row]) * count
        self._columns.remove(row)
        if self._vectors is not None:
            self._vectors.remove(row)

    def match(self, query: Query) -> Matches[K]:
        """Compare the query with every entry. Later changes do not touch the result."""
        columns = self._columns.rows
        cosines = np.full(len(self), np.nan, np.float32)
        vector, vectors = query.vector, self._vectors
        if vector is not None and vectors is not None and vectors.width == len(vector):
            # Row by row: one large product rounds equal rows differently, which would break ties.
            products = (vectors.rows[:, None, :] @ vector.astype(np.float32)[:, None]).ravel()
            np.copyto(cosines, products.clip(-1, 1), where=columns["embedded"])
        postings = {
            term: np.array(self._postings.get(term, ()), np.intp)
            for term in (*query.keywords, *query.labels)
        }
        return Matches(
            query=query,
            keys=self._keys.copy(),
            order=columns["order"].copy(),
            groups=columns["group"].copy(),
            lengths=columns["length"].copy(),
            cosines=cosines,
            postings=postings,
            quoting=self._quoting(query, postings),
        )

    def _quoting(self, query: Query, postings: dict[str, Rows]) -> Rows:
        in_phrase = (postings[term] for term in query.keywords if not term.startswith("^"))
        rarest = min(in_phrase, key=len, default=None)
        rows = range(len(self)) if rarest is None else dict.fromkeys(rarest.tolist())
        phrase, texts = query.phrase, self._texts
        return np.array([row for row in rows if phrase in texts[row]] if phrase else (), np.intp)

"""A corpus's index in memory, brought up to date with the store before each use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic

from turnkeep._chunks import batched
from turnkeep_backends.sql.database import Reader
from turnkeep_backends.sql.search.corpora import Corpus, X
from turnkeep_backends.sql.users import UserRow, find

_BATCH = 128
_ROW_BYTES = 100
_CHUNKS_IN_BUDGET = 16


class Mirror(Generic[X]):
    """An update that fails halfway is taken up again by the next one."""

    def __init__(self, db: Reader, corpus: Corpus[X], max_bytes: int) -> None:
        self._db = db
        self._corpus = corpus
        self._max_bytes = max_bytes
        self._clear(fits=True)

    def _clear(self, *, fits: bool) -> None:
        self.fits = fits
        self.lacking: set[int] = set()
        """The rows that have no embedding by the current model, as of the last `indexes`."""
        self.requested_at: float | None = None
        """When their jobs were last made sure of; None if more have come since."""
        self._index = self._corpus.new_index()
        self._held: set[int] = set()
        self._stamp = 0
        self._user: UserRow | None = None

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + _ROW_BYTES * (len(self._held) + len(self.lacking))

    def indexes(self, user: UserRow) -> Iterator[X]:
        """Yield the one index, or, if the corpus is too large to keep, one for each chunk of it.

        They are at least as new as `user`. There is always one, and chunks come oldest first.
        """
        if self.fits and user != self._user:
            # Another thread may have brought the index past `user` while this one waited.
            self._update(reread(self._db, user))
        if self.fits:
            yield self._index
        else:
            yield from self._scan()

    def _update(self, user: UserRow) -> None:
        corpus, known = self._corpus, self._user
        if known is None or user.version < known.version or user.rewrites != known.rewrites:
            self._clear(fits=True)
            rows = corpus.stamps(0, few_writes=False)
        elif user.removals != known.removals:
            rows = corpus.stamps(0, few_writes=False)
            for row_id in self._held - {row_id for row_id, _ in rows}:
                self._index.remove(row_id)
                self._held.remove(row_id)
                self.lacking.discard(row_id)
        else:
            few_writes = user.version - known.version <= len(self._held)
            rows = corpus.stamps(self._stamp, few_writes=few_writes)

        changed = sorted((stamp, row_id) for row_id, stamp in rows if stamp > self._stamp)
        self.lacking.difference_update(row_id for _, row_id in changed)
        self.lacking.difference_update(corpus.fill(self._index, sorted(self.lacking)))
        for batch in batched([row_id for _, row_id in changed], _BATCH):
            self._held.update(batch)
            if lacking := corpus.load(self._index, batch):
                self.lacking.update(lacking)
                self.requested_at = None
            if self.nbytes > self._max_bytes:
                self._clear(fits=False)
                return
        if changed:
            self._stamp = changed[-1][0]
        self._user = user

    def _scan(self) -> Iterator[X]:
        rows = sorted(self._corpus.stamps(0, few_writes=False), key=lambda row: row[1])
        index, total = self._corpus.new_index(), _ROW_BYTES * len(rows)
        lacking: set[int] = set()
        for batch in batched([row_id for row_id, _ in rows], _BATCH):
            if index.nbytes > self._max_bytes // _CHUNKS_IN_BUDGET:
                yield index
                index, total = self._corpus.new_index(), total + index.nbytes
            lacking.update(self._corpus.load(index, batch))
        if lacking - self.lacking:
            self.requested_at = None
        self.lacking = lacking
        yield index
        self.fits = total + index.nbytes < self._max_bytes // 2


def reread(db: Reader, user: UserRow) -> UserRow:
    """Return the user's row as it is now; if it was erased, one that is older than any."""
    latest = find(db, user.key.owner)
    return latest if latest and latest.key == user.key else UserRow(user.key, -1, -1)

"""A thread in whichever form it began: rows or packs."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from turnkeep._backend import Commit, Head, KeyRange, ThreadStore
from turnkeep._types import Deleted, ThreadTurn

T = TypeVar("T")


class IsPackedError(Exception):
    """Raised by a store of rows, before it writes anything, for a thread that is in packs."""


class EitherThread:
    """Works on rows until their store says that the thread is in packs. A new thread is rows."""

    def __init__(self, rows: ThreadStore, open_packs: Callable[[], ThreadStore]) -> None:
        self._rows = self._current = rows
        self._open_packs = open_packs

    def _either(self, call: Callable[[ThreadStore], T]) -> T:
        try:
            return call(self._current)
        except IsPackedError:
            self._current = self._open_packs()
            return call(self._current)

    @property
    def cached_bytes(self) -> int:
        return self._current.cached_bytes

    def head(self) -> Head | None:
        if self._current is not self._rows and (head := self._current.head()):
            return head
        # Packs that were deleted may have been followed by a new thread in rows.
        self._current = self._rows
        return self._either(lambda store: store.head())

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        return self._current.get(keys)

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        return self._current.scan(keys)

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        return self._current.turns(refs)

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        return self._current.log(known)

    def commit(self, commit: Commit) -> Head:
        if commit.incarnation is None:
            self._current = self._rows
        return self._either(lambda store: store.commit(commit))

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        self._current = self._rows
        return self._either(lambda store: store.delete(expected, delete_derived_facts))

"""Pages of a session's turns. Each costs what it holds and skips, however long the session is."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from turnkeep._check import MAX_INTEGER
from turnkeep.threads import chat
from turnkeep.threads.marks import PLACES
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Reader

Key = tuple[tuple[int, int], int]
"""Sorts turns: the place and row of the turn or of its host, and its rank there."""

END: Key = ((MAX_INTEGER, MAX_INTEGER), 0)

_SELECT = "SELECT place, id, ref, role FROM turns WHERE session_id = ?"


class _Row(NamedTuple):
    place: int
    id: int
    ref: str | None
    role: str


class TurnPages:
    """One source's turns in a session: all of them, or with `current` those that its user sees."""

    def __init__(self, tx: Reader, codec: ColumnCodec, session_row: int, current: bool) -> None:
        self._tx = tx
        self._codec = codec
        self._session = session_row
        self._current = current

    def key_of(self, turn_row: int) -> Key | None:
        rows = self._tx.query(f"{_SELECT} AND id = ?", self._session, turn_row)
        keys, _ = self._keys([_Row(*row) for row in rows])
        return next((key for row, key in keys.items() if row.id == turn_row), None)

    def is_live(self, turn_row: int) -> bool:
        """Whether a turn exists, and is neither aside nor on an abandoned branch."""
        rows = self._tx.query(f"{_SELECT} AND id = ?", self._session, turn_row)
        places = self._places([ref for _, _, ref, _ in rows if ref])
        return bool(rows) and all(map(chat.is_live, places.values()))

    def newest_first(self, before: Key, batch: int) -> Iterator[tuple[Key, int]]:
        """Yield the key and row of each turn that sorts before a key, reading `batch` at a time."""
        place, row_id = before[0]
        order = f"ORDER BY place DESC, id DESC LIMIT {batch:d}"
        # SQLite would seek `(place, id) <= (?, ?)` by its place alone, which most turns share.
        while rows := self._tx.query(
            f"{_SELECT} AND place = ? AND id <= ? {order}", self._session, place, row_id
        ) or self._tx.query(f"{_SELECT} AND place < ? {order}", self._session, place):
            keys, places = self._keys(window := [_Row(*row) for row in rows])
            cleared = next(
                (r[:2] for r in window if "cleared" in places.get(r.ref or "", ())), None
            )
            for row in sorted(keys, key=keys.__getitem__, reverse=True):
                key, its = keys[row], places.get(row.ref or "", {})
                if cleared and key[0] <= cleared:
                    break
                is_seen = chat.is_live(its) and row.role not in chat.UNSEEN_ROLES
                is_here = window[-1][:2] <= key[0] <= window[0][:2] and key < before
                if is_here and (is_seen or not self._current):
                    yield key, row.id
            if cleared:
                return
            place, row_id = window[-1].place, window[-1].id - 1

    def _keys(self, rows: list[_Row]) -> tuple[dict[_Row, Key], chat.Places]:
        """Return the keys of some turns and of their guests, and their places."""
        places = self._places([row.ref for row in rows if row.ref])
        guests = {ref for place in places.values() for ref in place.get("guests", ())}
        hosts = {place["host"] for place in places.values() if "host" in place}
        places |= self._places(guests)
        sql = f"{_SELECT} AND ref IS NOT NULL AND ref IN (...)"
        linked = [_Row(*r) for r in self._tx.query_in(sql, self._session, values=[*guests | hosts])]
        stored = {row.ref: (row.place, row.id) for row in rows + linked if row.ref}
        return {
            row: chat.position(row.ref, places, stored) if row.ref else ((row.place, row.id), 0)
            for row in rows + [row for row in linked if row.ref in guests]
        }, places

    def _places(self, refs: Collection[str]) -> dict[str, chat.Place]:
        sql = "SELECT key, value FROM records WHERE session_id = ? AND key IN (...)"
        keys = [PLACES + ref for ref in refs] if self._current else []
        rows = self._tx.query_in(sql, self._session, values=keys)
        return chat.read_places({key: self._codec.unpack(value) for key, value in rows})

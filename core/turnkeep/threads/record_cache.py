"""A cache of a thread's records that can also answer scans, and say that a record is absent."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Mapping, Sequence

from turnkeep._backend import KeyRange

MAX_BYTES = 4 * 2**20
_MAX_RANGES = 16
_ENTRY_BYTES = 250


class RecordCache:
    """What was read or written, and the ranges of keys in which that is every record.

    Past `MAX_BYTES` it empties itself. A thread's newest records are the ones that get read, so
    they are back after a few reads.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.size = 0
        self._values: dict[str, bytes | None] = {}
        self._sorted_keys: list[str] = []
        self._complete: deque[tuple[str, str]] = deque(maxlen=_MAX_RANGES)

    def get(self, keys: Sequence[str]) -> dict[str, bytes | None]:
        """Return the keys that the cache can answer for, with None where there is no record."""
        return {
            key: self._values.get(key)
            for key in keys
            if key in self._values or any(start <= key < stop for start, stop in self._complete)
        }

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]] | None:
        """Return what the store would, or None if the cache cannot tell."""
        for start, stop in self._complete:
            from_start, to_stop = start <= keys.start, keys.stop <= stop
            # The range must reach the end at which the scan begins.
            if to_stop if keys.reverse else from_start:
                rows = self._rows(max(start, keys.start), min(stop, keys.stop), keys)
                if (from_start and to_stop) or len(rows) == keys.limit:
                    return rows
        return None

    def _rows(self, start: str, stop: str, keys: KeyRange) -> list[tuple[str, bytes]]:
        places = range(bisect_left(self._sorted_keys, start), bisect_left(self._sorted_keys, stop))
        found = (self._sorted_keys[i] for i in places[:: -1 if keys.reverse else 1][: keys.limit])
        return [(key, self._values[key] or b"") for key in found]

    def put(self, records: Mapping[str, bytes | None]) -> bool:
        """Note records, with None for those that are absent. Return whether they fitted."""
        self.size += sum(len(value or b"") + _ENTRY_BYTES for value in records.values())
        if self.size > MAX_BYTES:
            self.clear()
            return False
        for key, value in records.items():
            was_present = self._values.get(key) is not None
            if value is not None and not was_present:
                insort(self._sorted_keys, key)
            elif value is None and was_present:
                self._sorted_keys.remove(key)
            self._values[key] = value
        return True

    def put_scan(self, keys: KeyRange, rows: Sequence[tuple[str, bytes]]) -> None:
        """Note what a scan of the store returned."""
        if keys.limit == 0 or not self.put(dict(rows)):
            return
        if len(rows) != keys.limit:
            self._complete.appendleft((keys.start, keys.stop))
        elif keys.reverse:
            self._complete.appendleft((rows[-1][0], keys.stop))
        else:
            self._complete.appendleft((keys.start, rows[-1][0] + "\0"))

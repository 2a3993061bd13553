"""A thread's records in memory."""

import bisect
from collections.abc import Iterator, Mapping, Sequence

from turnkeep._backend import KeyRange

_ENTRY_BYTES = 150


class RecordMap:
    """Answers `ThreadStore.get` and `ThreadStore.scan`, and knows roughly its own size."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._keys: list[str] = []
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._keys)

    def update(self, changes: Mapping[str, bytes | None]) -> None:
        """Set records, and delete those whose value is None."""
        for key, value in changes.items():
            if (old := self._values.pop(key, None)) is not None:
                self.nbytes -= _ENTRY_BYTES + len(key) + len(old)
                del self._keys[bisect.bisect_left(self._keys, key)]
            if value is not None:
                self.nbytes += _ENTRY_BYTES + len(key) + len(value)
                self._values[key] = value
                bisect.insort(self._keys, key)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return {key: self._values[key] for key in keys if key in self._values}

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        found = range(*(bisect.bisect_left(self._keys, end) for end in (keys.start, keys.stop)))
        chosen = (self._keys[i] for i in (found[::-1] if keys.reverse else found)[: keys.limit])
        return [(key, self._values[key]) for key in chosen]

    def items(self) -> Iterator[tuple[str, bytes]]:
        return ((key, self._values[key]) for key in self._keys)

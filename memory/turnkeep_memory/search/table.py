"""A numpy array that grows and shrinks one row at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Table:
    def __init__(self, dtype: np.dtype[Any], width: int | None = None, *, rows: int = 0) -> None:
        self.width = width
        self._buffer = np.zeros(rows if width is None else (rows, width), dtype)
        self._size = rows

    @property
    def rows(self) -> NDArray[Any]:
        """A view, which lasts until the next `append` or `remove`."""
        return self._buffer[: self._size]

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def append(self, row: Any) -> None:
        if self._size == len(self._buffer):
            self._resize()
        self._buffer[self._size] = row
        self._size += 1

    def remove(self, row: int) -> None:
        """Move the last row into the place of this one."""
        self._size -= 1
        self._buffer[row] = self._buffer[self._size]
        self._buffer[self._size] = 0
        if self._size < len(self._buffer) // 2 - 8:
            self._resize()

    def _resize(self) -> None:
        shape = (self._size + self._size // 4 + 4, *self._buffer.shape[1:])
        buffer = np.zeros(shape, self._buffer.dtype)
        buffer[: self._size] = self.rows
        self._buffer = buffer

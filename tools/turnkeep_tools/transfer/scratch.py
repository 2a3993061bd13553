"""Notes that grow with a file, kept on disk so that memory does not."""

import hashlib
import sqlite3
from typing import Any, Self

from turnkeep import _json


class Scratch:
    """Values under JSON keys, in a temporary database. Only hashes of the keys reach the disk."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE notes (key, value);"
            " CREATE INDEX by_key ON notes (key);"
        )

    def add(self, key: list[Any], value: str) -> None:
        self._db.execute("INSERT INTO notes VALUES (?, ?)", (_hash(key), value))

    def first(self, key: list[Any], *, remove: bool = False) -> str | None:
        """Return the oldest value under a key, or None."""
        sql = "SELECT rowid, value FROM notes WHERE key = ? ORDER BY rowid LIMIT 1"
        if (row := self._db.execute(sql, (_hash(key),)).fetchone()) is None:
            return None
        if remove:
            self._db.execute("DELETE FROM notes WHERE rowid = ?", row[:1])
        return str(row[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._db.close()


def _hash(key: list[Any]) -> bytes:
    return hashlib.sha256(_json.encode(key)).digest()[:16]

"""A map kept on disk, so that importing a large file takes little memory."""

import hashlib
import sqlite3
from typing import Any, Self

from turnkeep import _json


class DiskMap:
    """Maps JSON keys to one or more strings each, in a temporary SQLite database.

    Keys may hold users' text, so only their hashes are written.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE entries (key, value);"
            " CREATE INDEX by_key ON entries (key);"
        )

    def add(self, key: list[Any], value: str) -> None:
        self._db.execute("INSERT INTO entries VALUES (?, ?)", (_hash(key), value))

    def first(self, key: list[Any], *, remove: bool = False) -> str | None:
        """Return the oldest value under a key, or None."""
        sql = "SELECT rowid, value FROM entries WHERE key = ? ORDER BY rowid LIMIT 1"
        if (row := self._db.execute(sql, (_hash(key),)).fetchone()) is None:
            return None
        if remove:
            self._db.execute("DELETE FROM entries WHERE rowid = ?", row[:1])
        return str(row[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._db.close()


def _hash(key: list[Any]) -> bytes:
    return hashlib.sha256(_json.encode(key)).digest()[:16]

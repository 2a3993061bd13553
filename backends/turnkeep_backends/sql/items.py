"""Rows of state items, as both state and search read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from turnkeep import _json
from turnkeep._backend import ItemQuery, Namespace
from turnkeep._types import Item, Vectors
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Reader, Row

ITEM_COLUMNS = (
    "id, namespace, key, source, value, text, dimensions, vectors, created_at, updated_at,"
    " expires_at"
)
"""What `read_item` takes."""
UNEXPIRED = "(expires_at IS NULL OR expires_at > ?)"
# Sorts just after the quote that opens every segment of a packed namespace.
_AFTER_QUOTE = "#"


def pack_namespace(namespace: Namespace) -> str:
    return "".join(_json.text(segment) + "," for segment in namespace)


def unpack_namespace(stored: str) -> Namespace:
    return tuple(_json.decode(f"[{stored[:-1]}]".encode()))


def under_prefix(user_id: int, query: ItemQuery) -> tuple[str, tuple[Any, ...]]:
    """Return the condition, and its parameters, for the items of a source under a prefix."""
    if not query.prefix:
        return "user_id = ? AND source = ?", (user_id, query.source)
    start = pack_namespace(query.prefix)
    sql = "user_id = ? AND source = ? AND namespace >= ? AND namespace < ?"
    return sql, (user_id, query.source, start, start + _AFTER_QUOTE)


def with_keys(db: Reader, user_id: int, query: ItemQuery) -> list[int]:
    """Return the ids of the items that have the query's keys, last written first."""
    start, keys = pack_namespace(query.prefix), list(query.keys or ())
    sql = "SELECT version, id FROM items WHERE user_id = ? AND source = ? AND {} AND key IN (...)"
    rows = []
    # In the prefix's own namespace an index leads straight to each key; deeper ones are scanned.
    for test, bounds in (
        ("namespace = ?", [start]),
        ("namespace > ? AND namespace < ?", [start, start + _AFTER_QUOTE]),
    ):
        rows += db.query_in(sql.format(test), user_id, query.source, *bounds, values=keys)
    return [row_id for _, row_id in sorted(rows, reverse=True)]


def pack_vectors(codec: ColumnCodec, vectors: Vectors) -> bytes:
    return codec.pack(vectors.astype("<f4").tobytes(), compress=False)


def unpack_vectors(codec: ColumnCodec, stored: bytes, dimensions: int) -> Vectors:
    return np.frombuffer(codec.unpack(stored), "<f4").astype(np.float32).reshape(-1, dimensions)


def read_item(codec: ColumnCodec, row: Row) -> Item:
    row_id, namespace, key, source, value, text, dimensions, vectors, created, updated, expires = (
        row
    )
    return Item(
        id=ids.item_id(row_id),
        namespace=unpack_namespace(namespace),
        key=key,
        source=source,
        value=codec.unpack_json(value),
        text=None if text is None else codec.unpack_text(text),
        vectors=None if vectors is None else unpack_vectors(codec, vectors, dimensions),
        created_at=clock.from_micros(created),
        updated_at=clock.from_micros(updated),
        expires_at=clock.from_micros(expires),
    )


def load_items(db: Reader, codec: ColumnCodec, row_ids: Sequence[int]) -> list[Item]:
    """Return those of the items that still exist and have not expired, in the order given."""
    sql = f"SELECT {ITEM_COLUMNS} FROM items WHERE {UNEXPIRED} AND id IN (...)"
    rows = {row[0]: row for row in db.query_in(sql, clock.now(), values=row_ids)}
    return [read_item(codec, rows[row_id]) for row_id in row_ids if row_id in rows]

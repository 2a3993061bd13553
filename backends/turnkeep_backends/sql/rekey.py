"""Encrypts a database, or moves it to a new key."""

from collections.abc import Callable, Sequence

from turnkeep._chunks import batched
from turnkeep_backends.sql.codec import COMPRESSED, ENCRYPTED, ColumnCodec
from turnkeep_backends.sql.database import Database
from turnkeep_backends.sql.schema import value_columns

_BATCH = 500


def rekey(
    db: Database, keys: str | Sequence[str], progress: Callable[[int], object] = lambda _: None
) -> int:
    """Put every value under the first of `keys`, and return how many were not yet.

    It can be run again after a break, and beside processes that have all of the keys.
    """
    codec = ColumnCodec(keys)
    assert codec.cipher is not None
    headers = [
        bytes([flags]) + codec.cipher.key_id for flags in (ENCRYPTED, ENCRYPTED | COMPRESSED)
    ]
    # Fails now if the old key is missing.
    if secret := db.value("SELECT secret FROM turnkeep_format"):
        codec.unpack(secret)
    address, at_address = db.row_address
    total = 0
    # The secret goes last, so the new key alone opens the database only when it reads all of it.
    for table, column in reversed(value_columns()):
        stale = f"substr({column}, 1, {len(headers[0])}) NOT IN (?, ?)"
        # A row that is updated meanwhile may move, and is found by the next pass.
        while rows := db.query(f"SELECT {address} FROM {table} WHERE {stale}", *headers):
            for batch in batched(rows, _BATCH):
                with db.write() as tx:
                    for (row,) in batch:
                        if old := tx.value(f"SELECT {column} FROM {table} WHERE {at_address}", row):
                            tx.query(
                                f"UPDATE {table} SET {column} = ?"
                                f" WHERE {at_address} AND {column} = ?",
                                codec.pack(codec.unpack(old)),
                                row,
                                old,
                            )
                total += len(batch)
                progress(total)
    with db.write() as tx:
        db.request_scrub(tx)
    db.scrub()
    return total

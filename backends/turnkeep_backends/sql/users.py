"""The row that a user's data hangs on.

Locking it puts one user's writes in a single order on PostgreSQL, as they are on SQLite: their
ids and versions rise in the order of commit. A write that needs a tenant's shared user and
another one locks the shared one first.
"""

from typing import NamedTuple

from turnkeep._backend import Owner
from turnkeep_backends.sql.database import Reader, Tx


class UserRow(NamedTuple):
    id: int
    version: int
    removals: int


def find(db: Reader, owner: Owner) -> UserRow | None:
    row = db.one("SELECT id, version, removals FROM users WHERE tenant = ? AND name = ?", *owner)
    return None if row is None else UserRow(*row)


def lock_existing(tx: Tx, owner: Owner, *, steps: int = 1) -> UserRow | None:
    """Lock a user, if there is one, and raise its version by `steps`."""
    row = tx.one(
        "UPDATE users SET version = version + ? WHERE tenant = ? AND name = ?"
        " RETURNING id, version, removals",
        steps,
        *owner,
    )
    return None if row is None else UserRow(*row)


def advance(tx: Tx, owner: Owner) -> None:
    """Like `lock_existing` for a hot path: on SQLite, RETURNING costs more than the update."""
    tx.query("UPDATE users SET version = version + 1 WHERE tenant = ? AND name = ?", *owner)


def lock(tx: Tx, owner: Owner, *, steps: int = 1) -> UserRow:
    """Lock a user, who is created if need be, and raise its version by `steps`."""
    while (user := lock_existing(tx, owner, steps=steps)) is None:
        tx.query("INSERT INTO users (tenant, name) VALUES (?, ?) ON CONFLICT DO NOTHING", *owner)
    return user


def lock_id(tx: Tx, user_id: int) -> UserRow | None:
    """Lock a user by id and raise its version. Return None if it was erased."""
    row = tx.one(
        "UPDATE users SET version = version + 1 WHERE id = ? RETURNING id, version, removals",
        user_id,
    )
    return None if row is None else UserRow(*row)


def note_removal(tx: Tx, user_id: int) -> None:
    """Tell every process's search cache that rows of this user are gone."""
    tx.query("UPDATE users SET removals = removals + 1 WHERE id = ?", user_id)

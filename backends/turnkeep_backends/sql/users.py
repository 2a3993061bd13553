"""The `users` row, which all of a user's other rows refer to.

Locking it puts one user's writes in a single order on PostgreSQL, as they are on SQLite: their
ids and versions rise in the order of commit. A write that needs a tenant's shared user and
another one locks the shared one first, after it has waited for the other (`wait_for`).

A row id identifies a user only within a transaction, because a restored backup hands it out
again. Whatever lasts longer holds a `UserKey`: every cache, and every read of several statements.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from turnkeep._backend import Owner
from turnkeep._errors import UnavailableError
from turnkeep_backends.sql.database import Reader, Tx

ID = "(SELECT id FROM users WHERE tenant = ? AND name = ?)"
"""SQL for a user's id. Its parameters are an `Owner`."""


class UserKey(NamedTuple):
    """One life of one user. It differs after an erasure or a restore, and never comes back."""

    owner: Owner
    id: int
    generation: str


class UserRow(NamedTuple):
    key: UserKey
    version: int
    removals: int
    rewrites: int = 0
    memory_revision: int = 0
    """The version at which the user's facts last changed."""

    @property
    def id(self) -> int:
        return self.key.id


class LockedUser(NamedTuple):
    id: int
    version: int


def find(db: Reader, owner: Owner) -> UserRow | None:
    return _find(db, "tenant = ? AND name = ?", *owner)


def find_id(tx: Tx, user_id: int) -> UserRow | None:
    return _find(tx, "id = ?", user_id)


def _find(db: Reader, where: str, *params: Any) -> UserRow | None:
    columns = (
        f"tenant, name, id, {db.generation}, version, removals, rewrites,"
        " coalesce((SELECT revision FROM memories WHERE user_id = users.id), 0)"
    )
    if (row := db.one(f"SELECT {columns} FROM users WHERE {where}", *params)) is None:
        return None
    tenant, name, user_id, generation, *counters = row
    return UserRow(UserKey(Owner(tenant, name), user_id, str(generation)), *counters)


@contextmanager
def reading(db: Reader, owner: Owner) -> Iterator[UserRow | None]:
    """Look a user up for work that cannot be one transaction, such as work that calls a model.

    Raise `UnavailableError` at the end if a restore came between, as the ids that the block used
    may have been another user's by then.
    """
    user = find(db, owner)
    yield user
    if user and not is_current(db, user):
        raise UnavailableError("The database was restored or restarted during this call")


def is_current(db: Reader, user: UserRow) -> bool:
    """Whether row ids still mean what they meant when `user` was read."""
    return str(db.value(f"SELECT {db.generation}")) == user.key.generation


def has_lost_rows(db: Reader, user: UserRow) -> bool:
    """Whether there was a deletion, an erasure or a restore since `user` was read."""
    latest = find(db, user.key.owner)
    return latest is None or (latest.key, latest.removals) != (user.key, user.removals)


def lock_existing(tx: Tx, owner: Owner, *, steps: int = 1) -> LockedUser | None:
    """Lock a user, if there is one, and raise its version by `steps`."""
    tx.queue_for(owner)
    row = tx.one(
        "UPDATE users SET version = version + ? WHERE tenant = ? AND name = ?"
        " RETURNING id, version",
        steps,
        *owner,
    )
    return None if row is None else LockedUser(*row)


def advance(tx: Tx, owner: Owner) -> None:
    """Like `lock_existing` for a hot path: on SQLite, RETURNING costs more than the update."""
    tx.queue_for(owner)
    tx.query("UPDATE users SET version = version + 1 WHERE tenant = ? AND name = ?", *owner)


def lock(tx: Tx, owner: Owner, *, steps: int = 1) -> LockedUser:
    """Lock a user, who is created if need be, and raise its version by `steps`."""
    while (user := lock_existing(tx, owner, steps=steps)) is None:
        tx.query("INSERT INTO users (tenant, name) VALUES (?, ?) ON CONFLICT DO NOTHING", *owner)
    return user


def wait_for(tx: Tx, owner: Owner) -> None:
    """Wait for a busy user now, rather than while holding a lock that the whole tenant needs."""
    tx.wait_for(owner, "SELECT 1 FROM users WHERE tenant = ? AND name = ?", *owner)


def lock_id(tx: Tx, user_id: int) -> bool:
    """Lock a user by id and raise its version. Return False if it was erased."""
    tx.queue_for(user_id)
    sql = "UPDATE users SET version = version + 1 WHERE id = ? RETURNING id"
    return tx.one(sql, user_id) is not None


def lock_again(tx: Tx, user: UserRow) -> bool:
    """Lock a user who was read earlier. Return False after an erasure or a restore."""
    return lock_id(tx, user.id) and is_current(tx, user)


def note_removal(tx: Tx, user_id: int) -> None:
    """Tell every process's search cache that rows of this user are gone."""
    tx.query("UPDATE users SET removals = removals + 1 WHERE id = ?", user_id)


def note_rewrite(tx: Tx, user_id: int) -> None:
    """Tell every process's search cache that turns of this user have other text now."""
    tx.query("UPDATE users SET rewrites = rewrites + 1 WHERE id = ?", user_id)

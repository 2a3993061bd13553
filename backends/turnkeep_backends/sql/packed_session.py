"""A session's pin, packs and claims in the packed form, which a sweep must respect and delete."""

from collections.abc import Iterator
from typing import Any

from turnkeep._backend import SHARED_USER, ItemQuery, Owner
from turnkeep_backends.packed.layout import CLAIMS, CLIENT_SOURCE, ENTRIES, PIN, SESSIONS, digest
from turnkeep_backends.sql import users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.items import under_prefix


class PackedSessionItems:
    """The items about one session. Making it locks the shared user and then the owner."""

    def __init__(self, tx: Tx, owner: Owner, session_id: str) -> None:
        self._tx = tx
        self._rows = [
            (user_id, *row)
            for user_id, where, params in _places(tx, owner, digest(session_id))
            for row in tx.query(f"SELECT id, key, updated_at FROM items WHERE {where}", *params)
        ]

    def is_in_use(self, cutoff: int) -> bool:
        """Whether the session is pinned, or was written after `cutoff`."""
        pin = digest(PIN)
        return any(key == pin or updated_at > cutoff for _, _, key, updated_at in self._rows)

    def delete(self) -> None:
        row_ids = [row[1] for row in self._rows]
        self._tx.query_in("DELETE FROM items WHERE id IN (...)", values=row_ids)
        for user_id in {row[0] for row in self._rows}:
            users.note_removal(self._tx, user_id)


def _places(tx: Tx, owner: Owner, session: str) -> Iterator[tuple[int, str, tuple[Any, ...]]]:
    def under(user_id: int, *prefix: str) -> tuple[str, tuple[Any, ...]]:
        return under_prefix(user_id, ItemQuery(source=CLIENT_SOURCE, prefix=prefix))

    if shared := users.lock_existing(tx, Owner(owner.tenant, SHARED_USER)):
        user = users.lock_existing(tx, owner)
        yield shared.id, *under(shared.id, ENTRIES, digest(owner.user), session)
        where, params = under(shared.id, CLAIMS, session)
        yield shared.id, f"{where} AND key = ?", (*params, digest(owner.user))
        if user:
            yield user.id, *under(user.id, SESSIONS, session)

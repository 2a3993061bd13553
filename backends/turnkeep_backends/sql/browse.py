"""Reads for a person looking through a database, which no program's API needs."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from turnkeep._backend import RESERVED_PREFIX, Owner
from turnkeep._types import Item, Turn
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.items import ITEM_COLUMNS, UNEXPIRED, read_item
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn

_USER = "(SELECT id FROM users WHERE tenant = ? AND name = ?)"
_IN_SESSION = f"t.session_id IN (SELECT id FROM sessions WHERE user_id = {_USER} AND name = ?)"


def is_internal(source: str) -> bool:
    """Whether a source holds Turnkeep's own bookkeeping, which is shown only on request."""
    return source.startswith(RESERVED_PREFIX)


class UserInfo(NamedTuple):
    owner: Owner
    turns: int
    items: int
    last_turn_at: datetime | None


class Browser:
    def __init__(self, tables: Tables) -> None:
        self._db = tables.db
        self._codec = tables.codec

    def users(self, tenant: str | None, part: str, limit: int, offset: int) -> list[UserInfo]:
        """Return the users whose id contains `part`, of one tenant or of all, in order of id."""
        of_tenant, params = ("", ()) if tenant is None else (" AND tenant = ?", (tenant,))
        rows = self._db.query(
            "SELECT u.tenant, u.name, (SELECT count(*) FROM turns WHERE user_id = u.id),"
            f" (SELECT count(*) FROM items WHERE user_id = u.id AND {UNEXPIRED}),"
            " (SELECT created_at FROM turns WHERE user_id = u.id ORDER BY id DESC LIMIT 1)"
            " FROM (SELECT id, tenant, name FROM users"
            f" WHERE lower(name) LIKE ? ESCAPE '!'{of_tenant}"
            " ORDER BY tenant, name LIMIT ? OFFSET ?) u ORDER BY u.tenant, u.name",
            clock.now(),
            # Both dialects lower ASCII alone, as `bytes` does.
            "%" + re.sub("[!%_]", r"!\g<0>", part.encode().lower().decode()) + "%",
            *params,
            limit,
            offset,
        )
        return [
            UserInfo(Owner(its_tenant, name), turns, items, clock.from_micros(last))
            for its_tenant, name, turns, items, last in rows
        ]

    def turns(self, owner: Owner, session_id: str, limit: int, offset: int) -> list[Turn]:
        """Return a page of a session, in the order of `history.list`."""
        rows = self._db.query(
            f"{SELECT_TURNS} WHERE t.id IN (SELECT t.id FROM turns t WHERE {_IN_SESSION}"
            " ORDER BY t.place, t.id LIMIT ? OFFSET ?) ORDER BY t.place, t.id",
            *owner,
            session_id,
            limit,
            offset,
        )
        return [read_turn(self._codec, row) for row in rows]

    def position(self, owner: Owner, session_id: str, turn_id: str) -> int:
        """Return how many of a session's turns come before this one; 0 if there is none such."""
        count: int = self._db.value(
            f"SELECT count(*) FROM turns t WHERE {_IN_SESSION}"
            f" AND (t.place, t.id) < (SELECT place, id FROM turns WHERE user_id = {_USER}"
            " AND id = ?)",
            *owner,
            session_id,
            *owner,
            ids.turn_row(turn_id) or 0,
        )
        return count

    def item_sources(self, owner: Owner) -> dict[str, int]:
        """Return how many items each source holds, in order of name."""
        sql = f"SELECT source, count(*) FROM items WHERE user_id = {_USER} AND {UNEXPIRED}"
        return dict(self._db.query(f"{sql} GROUP BY source ORDER BY source", *owner, clock.now()))

    def by_id(self, owner: Owner, public_ids: Sequence[str]) -> dict[str, Turn | Item]:
        """Return those of the turns and items that exist and are the user's."""
        turns = self._db.query_in(
            f"{SELECT_TURNS} WHERE t.user_id = {_USER} AND t.id IN (...)",
            *owner,
            values=[*filter(None, map(ids.turn_row, public_ids))],
        )
        items = self._db.query_in(
            f"SELECT {ITEM_COLUMNS} FROM items WHERE {_USER} IN (user_id, owner_id)"
            f" AND {UNEXPIRED} AND id IN (...)",
            *owner,
            clock.now(),
            values=[*filter(None, map(ids.item_row, public_ids))],
        )
        found: list[Turn | Item] = [read_turn(self._codec, row) for row in turns]
        found += [read_item(self._codec, row) for row in items]
        return {each.id: each for each in found}

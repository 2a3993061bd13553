"""Reads for a person looking through a database, which no program's API needs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from turnkeep._backend import RESERVED_PREFIX, Owner
from turnkeep._check import MAX_INTEGER
from turnkeep._chunks import batched
from turnkeep._types import Item, Turn
from turnkeep.threads.lists import KEY_PREFIX
from turnkeep_backends.packed.envelopes import envelope
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.items import ITEM_COLUMNS, UNEXPIRED, load_items, read_item
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn

_OWNED = f"(user_id = {users.ID} OR owner_id = {users.ID})"
_BATCH = 200
_IN_SESSION = f"t.session_id IN (SELECT id FROM sessions WHERE user_id = {users.ID} AND name = ?)"


def is_internal(source: str) -> bool:
    """Whether a source holds Turnkeep's own bookkeeping, which is shown only on request."""
    return source.startswith(RESERVED_PREFIX)


class UserInfo(NamedTuple):
    owner: Owner
    turns: int
    items: int
    last_turn_at: datetime | None


class ThreadInfo(NamedTuple):
    source: str
    session_id: str
    records: int | None
    """None for a thread in packs, which would have to be read."""
    updated_at: datetime


class HeldItem(NamedTuple):
    item: Item
    is_shared: bool
    """Whether it is in the tenant's state, with a user as its owner."""


class Browser:
    def __init__(self, tables: Tables) -> None:
        self._db = tables.db
        self._codec = tables.codec

    def owners(self, tenant: str | None) -> Iterator[Owner]:
        """Yield the users of one tenant or of all, in order of id."""
        of_tenant, params = ("", ()) if tenant is None else (" AND tenant = ?", (tenant,))
        sql = (
            f"SELECT tenant, name FROM users WHERE (tenant, name) > (?, ?){of_tenant}"
            f" ORDER BY tenant, name LIMIT {_BATCH}"
        )
        last = "", ""
        while rows := self._db.query(sql, *last, *params):
            yield from (Owner(*row) for row in rows)
            last = rows[-1][0], rows[-1][1]

    def user(self, owner: Owner) -> UserInfo:
        row = self._db.one(
            "SELECT (SELECT count(*) FROM turns WHERE user_id = u.id),"
            " (SELECT created_at FROM turns WHERE user_id = u.id ORDER BY id DESC LIMIT 1)"
            " FROM users u WHERE tenant = ? AND name = ?",
            *owner,
        )
        turns, last = row or (0, None)
        sources = self.item_sources(owner, owned=True)
        items = sum(count for source, count in sources.items() if not is_internal(source))
        return UserInfo(owner, turns, items, clock.from_micros(last))

    def is_known(self, owner: Owner) -> bool:
        """Whether anything is stored under the user, or they spoke in another user's session."""
        return bool(self._db.value(f"SELECT {users.ID}", *owner) or self.spoken_elsewhere(owner))

    def spoken_elsewhere(self, owner: Owner) -> list[tuple[Owner, str, int]]:
        """Return each session of another user that they spoke in: its owner, id, and how often."""
        rows = self._db.query(
            "SELECT u.name, s.name, count(*) FROM turns t JOIN sessions s ON s.id = t.session_id"
            " JOIN users u ON u.id = t.user_id WHERE u.tenant = ? AND t.speaker = ?"
            " GROUP BY u.name, s.name ORDER BY u.name, s.name",
            *owner,
        )
        return [(Owner(owner.tenant, user), session, count) for user, session, count in rows]

    def threads(self, owner: Owner) -> list[ThreadInfo]:
        """Return the threads in rows that have records besides the core's, last written first."""
        rows = self._db.query(
            "SELECT s.source, s.name, count(*), s.updated_at FROM sessions s"
            f" JOIN records r ON r.session_id = s.id WHERE s.user_id = {users.ID}"
            " AND substr(r.key, 1, 1) <> ? GROUP BY s.id ORDER BY s.updated_at DESC",
            *owner,
            KEY_PREFIX,
        )
        return [ThreadInfo(source, name, n, clock.from_micros(at)) for source, name, n, at in rows]

    def all_turns(self, owner: Owner, speaker: str | None = None) -> Iterator[Turn]:
        """Yield the turns of a user's sessions, or one speaker's among them, newest first."""
        by_speaker, params = ("", ()) if speaker is None else (" AND t.speaker = ?", (speaker,))
        sql = (
            f"{SELECT_TURNS} WHERE t.user_id = {users.ID}{by_speaker} AND t.id < ?"
            f" ORDER BY t.id DESC LIMIT {_BATCH}"
        )
        last = MAX_INTEGER
        while rows := self._db.query(sql, *owner, *params, last):
            yield from (read_turn(self._codec, row) for row in rows)
            last = rows[-1][0]

    def items(self, owner: Owner, source: str | None, offset: int = 0) -> Iterator[HeldItem]:
        """Yield a user's items and the tenant's that they own, last written first.

        With no `source`, internal ones are left out. Packed items are in their envelopes.
        """
        rows = self._db.query(
            f"SELECT id, source, owner_id FROM items WHERE {_OWNED} AND {UNEXPIRED}"
            " ORDER BY updated_at DESC, id DESC",
            *owner,
            *owner,
            clock.now(),
        )
        rows = [row for row in rows if (row[1] == source if source else not is_internal(row[1]))]
        for batch in batched(rows[offset:], _BATCH):
            owner_ids = {row[0]: row[2] for row in batch}
            for item in load_items(self._db, self._codec, [*owner_ids]):
                yield HeldItem(item, is_shared=owner_ids[ids.item_row(item.id)] is not None)

    def later(self, owner: Owner, session_id: str, turn_id: str, steps: int) -> str | None:
        """Return the id of the turn so many steps after this one in its session, or None."""
        row = self._db.one(
            f"SELECT t.id FROM turns t WHERE {_IN_SESSION}"
            f" AND (t.place, t.id) > (SELECT place, id FROM turns WHERE user_id = {users.ID}"
            " AND id = ?) ORDER BY t.place, t.id LIMIT 1 OFFSET ?",
            *owner,
            session_id,
            *owner,
            ids.turn_row(turn_id) or 0,
            steps - 1,
        )
        return None if row is None else ids.turn_id(row[0])

    def refs(self, owner: Owner, turn_ids: Sequence[str]) -> dict[str, str]:
        """Return the ref of each of these turns that is in a thread, in rows or packed."""
        rows = self._db.query_in(
            "SELECT id, ref, CASE WHEN ref IS NULL THEN payload END FROM turns"
            f" WHERE user_id = {users.ID} AND id IN (...)",
            *owner,
            values=[*filter(None, map(ids.turn_row, turn_ids))],
        )
        return {
            ids.turn_id(row_id): found
            for row_id, ref, payload in rows
            if isinstance(
                found := ref or envelope(self._codec.unpack_json(payload)).get("ref"), str
            )
        }

    def item_sources(self, owner: Owner, *, owned: bool = False) -> dict[str, int]:
        """Count items by source, in order of name. `owned` adds the tenant's that are theirs."""
        where, params = (_OWNED, owner * 2) if owned else (f"user_id = {users.ID}", owner)
        sql = f"SELECT source, count(*) FROM items WHERE {where} AND {UNEXPIRED}"
        return dict(self._db.query(f"{sql} GROUP BY source ORDER BY source", *params, clock.now()))

    def by_id(self, owner: Owner, public_ids: Sequence[str]) -> dict[str, Turn | Item]:
        """Return those of the turns and items that exist and are the user's."""
        turns = self._db.query_in(
            f"{SELECT_TURNS} WHERE t.user_id = {users.ID} AND t.id IN (...)",
            *owner,
            values=[*filter(None, map(ids.turn_row, public_ids))],
        )
        items = self._db.query_in(
            f"SELECT {ITEM_COLUMNS} FROM items WHERE {users.ID} IN (user_id, owner_id)"
            f" AND {UNEXPIRED} AND id IN (...)",
            *owner,
            clock.now(),
            values=[*filter(None, map(ids.item_row, public_ids))],
        )
        found: list[Turn | Item] = [read_turn(self._codec, row) for row in turns]
        found += [read_item(self._codec, row) for row in items]
        return {each.id: each for each in found}

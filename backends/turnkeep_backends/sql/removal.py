"""Deletion, erasure and sweeping. Each also removes what was derived from the deleted rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from turnkeep._backend import GUEST_PREFIX, SHARED_USER, WORKING_SOURCE, Owner
from turnkeep._types import Deleted, Removed
from turnkeep_backends.packed.layout import CLIENT_SOURCE
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Row, Tx
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.packed_session import PackedSessionItems
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables

_COUNT_RECORDS = "SELECT count(*) FROM records r JOIN sessions s ON s.id = r.session_id"
_EMPTY_GUESTS = (
    f"SELECT u.id AS user_id FROM users u WHERE substr(u.name, 1, {len(GUEST_PREFIX)})"
    f" = '{GUEST_PREFIX}' AND NOT EXISTS (SELECT 1 FROM sessions WHERE user_id = u.id)"
    " AND NOT EXISTS (SELECT 1 FROM items WHERE user_id = u.id)"
    f" AND NOT EXISTS (SELECT 1 FROM items WHERE owner_id = u.id AND source <> '{CLIENT_SOURCE}')"
)


class Removal:
    """Methods that take a transaction expect the user to be locked in it."""

    def __init__(self, tables: Tables, facts: SqlMemory, search: Search, *, scrub: bool) -> None:
        self._scrub = scrub
        self._db = tables.db
        self._jobs = tables.jobs
        self._facts = facts
        self._search = search
        self.marks = facts.marks
        """For taking words back without deleting them."""

    def facts_of(self, tx: Tx, user_id: int, source_ids: Sequence[str]) -> list[str]:
        """Remove the facts that rest only on these turns or items, and those still to come."""
        users.lock_id(tx, user_id)
        self._jobs.cancel_extraction(tx, user_id, source_ids)
        return self._facts.forgetting.delete_derived(tx, user_id, source_ids)

    def turns(
        self,
        tx: Tx,
        user_id: int,
        turn_ids: Sequence[str],
        source: str | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        rows = tx.query_in(
            "SELECT t.id, s.id, s.name, s.source FROM turns t"
            " JOIN sessions s ON s.id = t.session_id WHERE s.user_id = ? AND t.id IN (...)",
            user_id,
            values=sorted({row for row in map(ids.turn_row, turn_ids) if row is not None}),
        )
        rows = [row for row in rows if source in (None, row[3])]
        row_ids = [row[0] for row in rows]
        tx.query_in("DELETE FROM turns WHERE id IN (...)", values=row_ids)
        sessions = sorted({row[1] for row in rows})
        tx.query_in("UPDATE sessions SET epoch = epoch + 1 WHERE id IN (...)", values=sessions)
        names = sorted({row[2] for row in rows})
        return self._after_turns(tx, user_id, names, row_ids, delete_derived_facts)

    def session(
        self, tx: Tx, user_id: int, name: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        sql = "SELECT source, id FROM sessions WHERE user_id = ? AND name = ?"
        rows: dict[str, int] = dict(tx.query(sql, user_id, name))
        if source is not None and rows.keys() - {source, WORKING_SOURCE}:
            rows = {source: rows[source]} if source in rows else {}
        doomed = list(rows.values())
        turns = tx.query_in("SELECT id FROM turns WHERE session_id IN (...)", values=doomed)
        tx.query_in("DELETE FROM sessions WHERE id IN (...)", values=doomed)
        self._jobs.orphan(tx, user_id, [], name)
        row_ids = [row_id for (row_id,) in turns]
        deleted = self._after_turns(tx, user_id, [name], row_ids, delete_derived_facts)
        if source is None:
            # Settings outlast one source's thread, so that a temporary chat can be cleared.
            self.marks.delete_settings(tx, user_id, name)
        if delete_derived_facts and source != WORKING_SOURCE:
            earlier = self._facts.forgetting.delete_session(tx, user_id, name, source)
            deleted = Deleted(deleted.ids, deleted.fact_ids + earlier)
        return deleted

    def _after_turns(
        self, tx: Tx, user_id: int, sessions: list[str], row_ids: list[int], with_facts: bool
    ) -> Deleted:
        if not row_ids:
            return Deleted()
        users.note_removal(tx, user_id)
        sql = "DELETE FROM summaries WHERE user_id = ? AND session IN (...)"
        tx.query_in(sql, user_id, values=sessions)
        turn_ids = [ids.turn_id(row_id) for row_id in sorted(row_ids)]
        self._jobs.orphan(tx, user_id, turn_ids)
        self.marks.delete_withheld(tx, user_id, turn_ids)
        return Deleted(turn_ids, self.facts_of(tx, user_id, turn_ids) if with_facts else [])

    def after_items(self, tx: Tx, user_id: int, rows: Sequence[Row], with_facts: bool) -> Deleted:
        """Remove what was derived from deleted items, given the id and owner id of each."""
        if rows:
            users.note_removal(tx, user_id)
        by_user, fact_ids = defaultdict(list), []
        for row_id, owner_id in rows:
            by_user[owner_id or user_id].append(ids.item_id(row_id))
        for owner_id, item_ids in by_user.items():
            users.lock_id(tx, owner_id)
            self._jobs.orphan(tx, owner_id, item_ids)
            fact_ids += self.facts_of(tx, owner_id, item_ids) if with_facts else []
        return Deleted([ids.item_id(row_id) for row_id, _ in sorted(rows)], fact_ids)

    def erase_user(self, owner: Owner, *, spoke: bool) -> Removed:
        """`spoke` says that the user's words were just erased from other users' sessions."""
        with self._db.write() as tx:
            users.wait_for(tx, owner)
            shared = users.lock_existing(tx, Owner(owner.tenant, SHARED_USER))
            user = users.lock_existing(tx, owner)
            removed = self._erase(tx, user.id) if user else Removed()
            if shared and user:
                users.note_removal(tx, shared.id)
            if shared and removed.items:
                tx.after_commit.append(partial(self._drop_caches, shared.id))
            # A sweep deletes a guest's row, and leaves the bytes.
            remains = self._db.request_scrub(tx) if user or spoke or owner.is_guest else ()
        return self._scrubbed(removed, remains)

    def erase_tenant(self, tenant: str) -> Removed:
        with self._db.write() as tx:
            rows = tx.query("SELECT name, id FROM users WHERE tenant = ?", tenant)
            removed = Removed()
            for _, user_id in sorted(rows, key=lambda row: row[0] != SHARED_USER):
                if users.lock_id(tx, user_id):
                    removed += self._erase(tx, user_id)
            remains = self._db.request_scrub(tx) if rows else ()
        return self._scrubbed(removed, remains)

    def _erase(self, tx: Tx, user_id: int) -> Removed:
        def count(table: str, where: str = "user_id = ?") -> int:
            return int(tx.value(f"SELECT count(*) FROM {table} WHERE {where}", user_id))

        sessions = "SELECT count(DISTINCT name) FROM sessions WHERE user_id = ?"
        removed = Removed(
            sessions=tx.value(sessions, user_id),
            turns=count("turns"),
            records=tx.value(f"{_COUNT_RECORDS} WHERE s.user_id = ?", user_id),
            items=sum(
                count("items", f"{column} = ? AND source <> '{CLIENT_SOURCE}'")
                for column in ("user_id", "owner_id")
            ),
            facts=self._facts.count(tx, user_id),
            jobs=count("jobs"),
        )
        tx.query("DELETE FROM users WHERE id = ?", user_id)
        tx.after_commit.append(partial(self._drop_caches, user_id))
        return removed

    def _scrubbed(self, removed: Removed, remains: tuple[str, ...]) -> Removed:
        return replace(removed, not_removed=self._db.scrub() if self._scrub else remains)

    def _drop_caches(self, user_id: int) -> None:
        self._search.drop_caches([user_id])
        self._facts.drop_caches([user_id])

    def sweep(self, tenant: str | None, idle: float | None) -> Removed:
        """Work in small transactions, so that running agents are not held up."""
        now, removed = clock.now(), Removed()
        of_tenant, params = (
            ("1 = 1", ())
            if tenant is None
            else ("user_id IN (SELECT id FROM users WHERE tenant = ?)", (tenant,))
        )
        expired = f"SELECT DISTINCT user_id FROM items WHERE expires_at <= ? AND {of_tenant}"
        for (user_id,) in self._db.query(expired, now, *params):
            with self._db.write() as tx:
                users.lock_id(tx, user_id)
                sql = (
                    "DELETE FROM items WHERE user_id = ? AND expires_at <= ? RETURNING id, owner_id"
                )
                deleted = self.after_items(tx, user_id, tx.query(sql, user_id, now), False)
                removed += Removed(items=len(deleted.ids))
        if idle is not None:
            cutoff = now - round(idle * clock.SECOND)
            for user_id, name in self._db.query(
                f"SELECT user_id, name FROM sessions WHERE {of_tenant} GROUP BY user_id, name"
                " HAVING max(updated_at) <= ? AND max(pinned) = 0",
                *params,
                cutoff,
            ):
                removed += self._sweep_session(user_id, name, cutoff)
        guests = f"SELECT user_id FROM ({_EMPTY_GUESTS}) guests WHERE {of_tenant}"
        for (user_id,) in self._db.query(guests, *params):
            with self._db.write(durable=False) as tx:
                if users.lock_id(tx, user_id) and tx.one(f"{_EMPTY_GUESTS} AND u.id = ?", user_id):
                    removed += self._erase(tx, user_id)
        return removed

    def _sweep_session(self, user_id: int, name: str, cutoff: int) -> Removed:
        with self._db.write() as tx:
            if (row := tx.one("SELECT tenant, name FROM users WHERE id = ?", user_id)) is None:
                return Removed()
            if (packed := PackedSessionItems(tx, owner := Owner(*row), name)).is_in_use(cutoff):
                return Removed()
            users.lock_id(tx, user_id)
            # It may have been written or pinned since it was found. The update locks its rows.
            rows = tx.query(
                "UPDATE sessions SET pinned = pinned WHERE user_id = ? AND name = ?"
                " RETURNING updated_at, pinned",
                user_id,
                name,
            )
            if not rows or any(updated_at > cutoff or pinned for updated_at, pinned in rows):
                return Removed()
            records = tx.value(
                f"{_COUNT_RECORDS} WHERE s.user_id = ? AND s.name = ?", user_id, name
            )
            deleted = self.session(tx, user_id, name, None, delete_derived_facts=owner.is_guest)
            packed.delete()
        return Removed(
            sessions=1, turns=len(deleted.ids), records=records, facts=len(deleted.fact_ids)
        )

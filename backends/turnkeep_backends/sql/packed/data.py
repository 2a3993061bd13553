"""Finds the packed data in a database, each time with one look-up in an index."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnkeep._backend import SHARED_USER, Namespace, Owner, ThreadKey
from turnkeep._types import Removed
from turnkeep_backends.packed.history import PackedHistory
from turnkeep_backends.packed.layout import (
    CLIENT_SOURCE,
    PIN,
    SOURCES,
    claims_on,
    digest,
    entries_of,
    packs_of,
    shared,
)
from turnkeep_backends.packed.stores import PackedStores
from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.items import pack_namespace
from turnkeep_backends.sql.packed.store import TableStore
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import open_session

_INTERNAL = f"SELECT 1 FROM items WHERE user_id = {users.ID} AND source = '{CLIENT_SOURCE}'"
_SESSION = f"SELECT 1 FROM sessions WHERE user_id = {users.ID} AND name = ?"


class PackedData(PackedStores):
    def __init__(self, tables: Tables, store: TableStore) -> None:
        super().__init__(store, tables.embedding)
        self._db = tables.db
        self.history = PackedHistory(store, self.registry, self.sessions)

    def holds(self, owner: Owner, namespace: Namespace, name: str | None = None) -> bool:
        """Whether a namespace has an internal item, or one whose key is the digest of `name`."""
        of_key, params = ("", ()) if name is None else (" AND key = ?", (digest(name),))
        sql = f"{_INTERNAL} AND namespace = ?{of_key} LIMIT 1"
        return bool(self._db.one(sql, *owner, pack_namespace(namespace), *params))

    def in_tenant(self, tenant: str) -> bool:
        """Every packed write starts with an entry or a claim under the tenant's shared user."""
        return bool(self._db.one(f"{_INTERNAL} LIMIT 1", *shared(tenant)))

    def has_packs(self, key: ThreadKey) -> bool:
        return self.holds(key.owner, packs_of(key))

    def has_entry(self, key: ThreadKey) -> bool:
        return self.holds(shared(key.owner.tenant), entries_of(key), key.source)

    def has_state(self, owner: Owner, source: str) -> bool:
        place = (SOURCES, digest(source))
        return source != CLIENT_SOURCE and self.holds(shared(owner.tenant), place, owner.user)

    def holder(self, tenant: str, source: str, session_id: str) -> str | None:
        """Return the user who has a packed claim on a thread id."""
        is_claimed = self.holds(shared(tenant), claims_on(session_id, source))
        return self.claims.get(tenant, source, session_id) if is_claimed else None

    @contextmanager
    def transaction(self, owner: Owner) -> Iterator[None]:
        """Join a user's writes with those to the registry, which must be locked first."""
        with self._db.write() as tx:
            users.wait_for(tx, owner)
            users.lock(tx, shared(owner.tenant))
            users.lock_existing(tx, owner)
            yield

    def records_of(self, owner: Owner) -> Removed:
        """Count the records in a user's packs."""
        sessions = self.sessions.of(owner) if self.in_tenant(owner.tenant) else {}
        return Removed(records=sum(self.count_records(owner, *each) for each in sessions.items()))

    def prepare_sweep(self, tenant: str | None, *, with_sessions: bool) -> Removed:
        """Delete expired packed items, and give each packed session a row for a sweep to find."""
        everyone = "SELECT tenant FROM users WHERE name = ?"
        tenants = [tenant] if tenant else [row[0] for row in self._db.query(everyone, SHARED_USER)]
        removed = Removed()
        for name in filter(self.in_tenant, tenants):
            removed += self.delete_expired(name)
            listed = self.claims.all(name) | self.registry.sessions(name) if with_sessions else {}
            for key, entry in listed.items():
                self._add_row(key, clock.to_micros(entry.updated_at))
        return removed

    def _add_row(self, key: ThreadKey, written_at: int) -> None:
        """A thread with records and no turns has no row, and nor has a claim on its own."""
        owner, source, name = key
        if source == PIN or self._db.one(_SESSION, *owner, name):
            return
        with self._db.write() as tx:
            user = users.lock(tx, owner)
            if not tx.one(_SESSION, *owner, name):
                row = open_session(tx, user.id, name, source)
                tx.query("UPDATE sessions SET updated_at = ? WHERE id = ?", written_at, row.id)

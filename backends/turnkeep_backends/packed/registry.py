"""An index of what the API cannot list: a tenant's sessions and pins, and its sources of state.

It is kept under the tenant's shared user, and each entry is written before the data that it lists.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from turnkeep._backend import Owner, ThreadKey
from turnkeep._errors import QuotaError
from turnkeep._shared_cache import SharedCache
from turnkeep._types import Item
from turnkeep_backends.packed.envelopes import owned_by
from turnkeep_backends.packed.layout import (
    CLIENT_SOURCE,
    ENTRIES,
    EXPIRING,
    SOURCES,
    digest,
    entries_of,
    shared,
)
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.wire import parsing


def recent_writes() -> SharedCache[object, bool]:
    """Return a set of the entries that this process need not write again yet.

    They expire because another process may erase an entry. Writing one again is free.
    """
    return SharedCache(10_000, ttl=60)


class Registry:
    """Over quota, a read comes back empty. Call the store's `confirm` after the last one."""

    def __init__(self, store: PlainStore) -> None:
        self._store = store
        self.recent = recent_writes()

    def add_session(self, key: ThreadKey) -> Item:
        """List a session and source. The entry's id and age tell a reused session id apart."""
        tenant = shared(key.owner.tenant)
        return self._store.put_internal(tenant, entries_of(key), digest(key.source), entry(key))

    def remove_session(self, key: ThreadKey, sources: Iterable[str]) -> None:
        """Remove a session's entries for these sources."""
        names = [digest(source) for source in sources]
        self._store.delete(shared(key.owner.tenant), CLIENT_SOURCE, entries_of(key), names)

    def sessions(
        self, tenant: str, user: str | None = None, session_id: str | None = None
    ) -> dict[ThreadKey, Item]:
        prefix = (ENTRIES, *(digest(name) for name in (user, session_id) if name is not None))
        found = self._store.items(shared(tenant), CLIENT_SOURCE, prefix, confirm=False)
        return {key_of(tenant, item): item for item in found}

    def add_source(self, owner: Owner, source: str, *, expiring: bool = False) -> None:
        """List a user's source of state and, if `expiring`, that it has items with a TTL."""
        for kind in (SOURCES, EXPIRING)[: 1 + expiring]:
            if not self.recent.get((kind, owner, source)):
                value = {"user": owner.user, "source": source} | owned_by(owner.user)
                place = (kind, digest(source))
                self._store.put_internal(shared(owner.tenant), place, digest(owner.user), value)
                self.recent.put((kind, owner, source), True)

    def add_user(self, owner: Owner) -> None:
        """List a user who may have facts and nothing else, for a tenant's erasure to find."""
        if not self._store.is_turnkeep() and not owner.is_guest:
            with suppress(QuotaError):
                self.add_source(owner, CLIENT_SOURCE)

    def has_expiring(self, owner: Owner, source: str) -> bool:
        place = CLIENT_SOURCE, (EXPIRING, digest(source)), digest(owner.user)
        return bool(self._store.get(shared(owner.tenant), *place, confirm=False))

    def sources(self, tenant: str, *, expiring: bool = False) -> list[tuple[Owner, str]]:
        kind = EXPIRING if expiring else SOURCES
        found = self._store.items(shared(tenant), CLIENT_SOURCE, (kind,), confirm=False)
        with parsing("The list of sources"):
            return [(Owner(tenant, item.value["user"]), item.value["source"]) for item in found]

    def remove_source(self, owner: Owner, source: str) -> None:
        for kind in (SOURCES, EXPIRING):
            place = (kind, digest(source))
            self._store.delete(shared(owner.tenant), CLIENT_SOURCE, place, [digest(owner.user)])
            self.recent.pop((kind, owner, source))


def entry(key: ThreadKey) -> dict[str, Any]:
    """Return the value of an item that names a thread."""
    names = {"user": key.owner.user, "source": key.source, "session": key.session_id}
    return names | owned_by(key.owner.user)


def key_of(tenant: str, item: Item) -> ThreadKey:
    """Return the thread that an `entry` names."""
    with parsing("The list of sessions"):
        value = item.value
        return ThreadKey(Owner(tenant, value["user"]), value["source"], value["session"])

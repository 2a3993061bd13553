"""What the API cannot list: a tenant's sessions, pins, claims, and the sources of its state.

It is all kept with the tenant's shared user, and written before the data that it leads to.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from turnkeep._backend import Namespace, Owner, ThreadKey
from turnkeep._errors import QuotaError
from turnkeep._types import Item
from turnkeep_backends.http.api import Api, shared
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sealing import owned_by
from turnkeep_backends.wire import BOOKS, CLAIMS, ENTRIES, digest

_SOURCES, _EXPIRING = "sources", "expiring"
# Another process may erase a listing, so one that is still in use is repeated, free, this often.
_LEASE_SECONDS = 60.0
_REMEMBERED = 10_000


class Catalog:
    """Its reads are unconfirmed, because every caller makes several."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._leases: dict[tuple[str, Owner, str], float] = {}
        self.tenants: set[str] = set()
        """Those that this handle has written to."""

    def enter(self, key: ThreadKey) -> Item:
        """List a session and source. The entry's id and age tell a reused session id apart."""
        self.tenants.add(key.owner.tenant)
        return self._api.note(
            shared(key.owner.tenant), _place(key), digest(key.source), _value(key)
        )

    def strike(self, key: ThreadKey, sources: Iterable[str]) -> None:
        """Remove a session's entries for these sources."""
        names = [digest(source) for source in sources]
        self._api.delete(shared(key.owner.tenant), BOOKS, _place(key), names)

    def entries(
        self, tenant: str, user: str | None = None, session_id: str | None = None
    ) -> dict[ThreadKey, Item]:
        prefix = (ENTRIES, *(digest(name) for name in (user, session_id) if name is not None))
        found = self._api.items(shared(tenant), BOOKS, prefix, confirm=False)
        return {_key(tenant, item): item for item in found}

    def register(self, owner: Owner, source: str, *, expiring: bool = False) -> None:
        """List a user's source of state, and that it has items with a TTL."""
        self.tenants.add(owner.tenant)
        for kind in (_SOURCES, _EXPIRING)[: 1 + expiring]:
            if self._leases.get((kind, owner, source), 0) <= time.monotonic():
                value = {"user": owner.user, "source": source} | owned_by(owner.user)
                place = (kind, digest(source))
                self._api.note(shared(owner.tenant), place, digest(owner.user), value)
                if len(self._leases) >= _REMEMBERED:
                    self._leases = {}
                self._leases[kind, owner, source] = time.monotonic() + _LEASE_SECONDS

    def remember(self, owner: Owner) -> None:
        """Keep a user, who may have facts and nothing else, within reach of a tenant's erasure."""
        if not self._api.is_turnkeep() and not owner.is_guest:
            with suppress(QuotaError):
                self.register(owner, BOOKS)

    def has_expiring(self, owner: Owner, source: str) -> bool:
        place, name = (_EXPIRING, digest(source)), digest(owner.user)
        return bool(self._api.get(shared(owner.tenant), BOOKS, place, name, confirm=False))

    def registered(self, tenant: str, *, expiring: bool = False) -> list[tuple[Owner, str]]:
        kind = _EXPIRING if expiring else _SOURCES
        found = self._api.items(shared(tenant), BOOKS, (kind,), confirm=False)
        with parsing("The list of sources"):
            return [(Owner(tenant, item.value["user"]), item.value["source"]) for item in found]

    def unregister(self, owner: Owner, source: str) -> None:
        for kind in (_SOURCES, _EXPIRING):
            place = (kind, digest(source))
            self._api.delete(shared(owner.tenant), BOOKS, place, [digest(owner.user)])
        self.end_leases()

    def end_leases(self) -> None:
        self._leases = {}


class Claims:
    """Each claimant puts an item of its own and then lists them: the oldest has the id."""

    def __init__(self, api: Api, catalog: Catalog) -> None:
        self._api = api
        self._catalog = catalog
        self._won: dict[ThreadKey, float] = {}

    def claim(self, key: ThreadKey) -> str:
        tenant = key.owner.tenant
        self._catalog.tenants.add(tenant)
        holder = None
        # There is no holder only if the session was deleted between the two requests.
        while holder is None:
            self._api.note(shared(tenant), _claim(key), digest(key.owner.user), _value(key))
            holder = self.get(tenant, key.source, key.session_id)
        if holder != key.owner.user:
            self.release(key)
        else:
            if len(self._won) >= _REMEMBERED:
                self._won = {}
            self._won[key] = time.monotonic() + _LEASE_SECONDS
        return holder

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        place = _claim(ThreadKey(shared(tenant), source, session_id))
        found = self._api.items(shared(tenant), BOOKS, place)
        return _key(tenant, found[-1]).owner.user if found else None

    def list(self, tenant: str, source: str) -> dict[str, str]:
        if not (found := self.all(tenant)):
            self._api.confirm(tenant)
        return {key.session_id: key.owner.user for key in found if key.source == source}

    def all(self, tenant: str, session_id: str | None = None) -> dict[ThreadKey, Item]:
        """Return the claims, newest first, unconfirmed."""
        prefix = (CLAIMS,) if session_id is None else (CLAIMS, digest(session_id))
        found = self._api.items(shared(tenant), BOOKS, prefix, confirm=False)
        return {_key(tenant, item): item for item in found}

    def was_just_won(self, key: ThreadKey) -> bool:
        """Whether this handle has just claimed the thread, which then needs no other entry."""
        return self._won.get(key, 0) > time.monotonic()

    def release(self, key: ThreadKey) -> None:
        self._won.pop(key, None)
        self._api.delete(shared(key.owner.tenant), BOOKS, _claim(key), [digest(key.owner.user)])


def _place(key: ThreadKey) -> Namespace:
    return ENTRIES, digest(key.owner.user), digest(key.session_id)


def _claim(key: ThreadKey) -> Namespace:
    return CLAIMS, digest(key.session_id), digest(key.source)


def _value(key: ThreadKey) -> dict[str, Any]:
    names = {"user": key.owner.user, "source": key.source, "session": key.session_id}
    return names | owned_by(key.owner.user)


def _key(tenant: str, item: Item) -> ThreadKey:
    with parsing("The list of sessions"):
        value = item.value
        return ThreadKey(Owner(tenant, value["user"]), value["source"], value["session"])

"""Which user a thread id belongs to, decided without a conditional write."""

from turnkeep._backend import ThreadKey
from turnkeep._types import Item
from turnkeep_backends.packed.layout import CLAIMS, CLIENT_SOURCE, claims_on, digest, shared
from turnkeep_backends.packed.registry import entry, key_of, recent_writes
from turnkeep_backends.packed.store import PlainStore


class PackedClaims:
    """Each claimant puts an item of its own and then lists them: the oldest has the id."""

    def __init__(self, store: PlainStore) -> None:
        self._store = store
        self.won = recent_writes()
        """The threads that this handle has just claimed, which need no entry in the registry."""

    def claim(self, key: ThreadKey) -> str:
        (tenant, user), place = key.owner, claims_on(key.session_id, key.source)
        holder = None
        # There is no holder only if the session was deleted between the two requests.
        while holder is None:
            self._store.put_internal(shared(tenant), place, digest(user), entry(key))
            holder = self.get(tenant, key.source, key.session_id)
        if holder == user:
            self.won.put(key, True)
        else:
            self.release(key)
        return holder

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        found = self._store.items(shared(tenant), CLIENT_SOURCE, claims_on(session_id, source))
        return key_of(tenant, found[-1]).owner.user if found else None

    def list(self, tenant: str, source: str) -> dict[str, str]:
        if not (found := self.all(tenant)):
            self._store.confirm(tenant)
        return {key.session_id: key.owner.user for key in found if key.source == source}

    def all(self, tenant: str, session_id: str | None = None) -> dict[ThreadKey, Item]:
        """Return the claims, newest first. Over quota it is empty: call the store's `confirm`."""
        prefix = (CLAIMS,) if session_id is None else (CLAIMS, digest(session_id))
        found = self._store.items(shared(tenant), CLIENT_SOURCE, prefix, confirm=False)
        return {key_of(tenant, item): item for item in found}

    def release(self, key: ThreadKey) -> None:
        (tenant, user), place = key.owner, claims_on(key.session_id, key.source)
        self.won.pop(key)
        self._store.delete(shared(tenant), CLIENT_SOURCE, place, [digest(user)])

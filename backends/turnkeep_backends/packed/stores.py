"""The packed form's parts, put together on one `PlainStore`."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from turnkeep._backend import Namespace, Owner, ThreadKey
from turnkeep._errors import DataError
from turnkeep._types import Item, Removed
from turnkeep_backends.packed.claims import PackedClaims
from turnkeep_backends.packed.pack_log import PackLog
from turnkeep_backends.packed.registry import Registry
from turnkeep_backends.packed.sessions import PackedSessionInfo, PackedSessions
from turnkeep_backends.packed.state import PackedState
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.packed.threads import PackedThread
from turnkeep_memory.search.embedder import Embedding


class PackedStores:
    def __init__(self, store: PlainStore, embedding: Embedding) -> None:
        self.store = store
        self.registry = Registry(store)
        self.claims = PackedClaims(store)
        self.sessions = PackedSessions(store, self.registry, self.claims)
        self.state = PackedState(store, self.registry, embedding)

    def thread(self, key: ThreadKey) -> PackedThread:
        return PackedThread(self.store, self.sessions, key)

    def count_records(self, owner: Owner, session_id: str, session: PackedSessionInfo) -> int:
        """Count the records of a session's threads. A damaged thread counts as none."""
        count = 0
        for source in session.packs:
            with suppress(DataError):
                packs = PackLog(self.store, ThreadKey(owner, source, session_id))
                packs.refresh()
                count += len(packs.replay.records)
        return count

    def delete_expired(self, tenant: str) -> Removed:
        removed = Removed()
        for owner, source in self.registry.sources(tenant, expiring=True):
            expired = self.state.expired(owner, self.store.items(owner, source, ()))
            removed += self.delete_items(owner, source, expired)
        return removed

    def delete_items(self, owner: Owner, source: str, items: Iterable[Item]) -> Removed:
        keys: defaultdict[Namespace, list[str]] = defaultdict(list)
        for item in items:
            keys[item.namespace].append(item.key)
        deleted = (self.state.delete(owner, source, *group, False) for group in keys.items())
        return Removed(items=sum(len(each.ids) for each in deleted))

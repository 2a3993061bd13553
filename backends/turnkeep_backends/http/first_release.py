"""The client for the first release's server, which has no routes for threads or state."""

from turnkeep._backend import Head, ThreadKey, ThreadStore
from turnkeep._errors import UnsupportedError
from turnkeep._types import Removed
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.server.admin import ServerAdmin
from turnkeep_backends.http.server.memory import FactRoutes
from turnkeep_backends.http.vendor import VendorClient
from turnkeep_backends.packed.envelopes import envelope
from turnkeep_backends.packed.threads import PackedThread
from turnkeep_memory.search.embedder import Embedding


class FirstReleaseClient(ServerAdmin, VendorClient):
    """Stores the packed form, and leaves facts, erasure and jobs to the server's own routes."""

    def __init__(self, api: Api, embedding: Embedding) -> None:
        super().__init__(api, embedding)
        self.memory = FactRoutes(api, self.packed)

    def thread(self, key: ThreadKey) -> ThreadStore:
        return _CheckedThread(self.packed.store, self.packed.sessions, key)

    def sweep(self, tenant: str, idle: float | None) -> Removed:
        """This server sweeps only rows, so the packed form is swept from here."""
        return VendorClient.sweep(self, tenant, idle) + ServerAdmin.sweep(self, tenant, idle)


class _CheckedThread(PackedThread):
    """Does not take a thread in rows, which this server cannot show, for a new one."""

    def head(self) -> Head | None:
        if head := super().head():
            return head
        owner, source, session_id = self._key
        last = self._store.turns(owner, session_id, source, 1).rows
        if last and not envelope(last[0].payload) and not self._sessions.is_listed(self._key):
            raise UnsupportedError(
                f"Thread {session_id!r} was written straight to the server's database, and this "
                "server is too old to open it. Upgrade the server."
            )
        return None

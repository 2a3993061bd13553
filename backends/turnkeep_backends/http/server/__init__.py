"""The client for `turnkeep serve`. Each call is one of the server's own routes, and stores rows."""

from collections.abc import Sequence

from turnkeep._backend import Owner, ThreadKey, ThreadStore
from turnkeep._types import Removed
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.server import admin
from turnkeep_backends.http.server.history import ServerHistory
from turnkeep_backends.http.server.memory import ServerMemory
from turnkeep_backends.http.server.state import ServerState
from turnkeep_backends.http.server.threads import ServerClaims, ServerPacks, ServerThread
from turnkeep_backends.http.turn_index import TurnIndex
from turnkeep_backends.packed.either import EitherThread
from turnkeep_backends.packed.stores import PackedStores
from turnkeep_memory.search.embedder import Embedding


class ServerClient:
    def __init__(self, api: Api, embedding: Embedding) -> None:
        self._api = api
        self._packed = PackedStores(ServerPacks(api), embedding)
        self.history = ServerHistory(api, TurnIndex(embedding))
        self.state = ServerState(api)
        self.claims = ServerClaims(api)
        self.memory = ServerMemory(api, self._packed)

    def thread(self, key: ThreadKey) -> ThreadStore:
        # Packs are replayed here, where they can be cached, and not by the server at each request.
        return EitherThread(ServerThread(self._api, key), lambda: self._packed.thread(key))

    def erase_user(self, owner: Owner) -> Removed:
        return admin.remove(self._api, "users/erase", owner)

    def erase_tenant(self, tenant: str) -> Removed:
        return admin.remove(self._api, "tenants/erase", tenant)

    def sweep(self, tenant: str, idle: float | None) -> Removed:
        return admin.remove(self._api, "tenants/sweep", tenant, idle=idle)

    def wait(self, tenants: Sequence[str], timeout: float | None) -> bool:
        return admin.wait(self._api, tenants, timeout)

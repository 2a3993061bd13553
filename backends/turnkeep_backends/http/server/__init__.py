"""The client for `turnkeep serve`. Each call is one of the server's own routes, and stores rows."""

from turnkeep._backend import ThreadKey, ThreadStore
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.server.admin import ServerAdmin
from turnkeep_backends.http.server.history import ServerHistory
from turnkeep_backends.http.server.memory import ServerMemory
from turnkeep_backends.http.server.state import ServerState
from turnkeep_backends.http.server.threads import ServerClaims, ServerPacks, ServerThread
from turnkeep_backends.http.turn_index import TurnIndex
from turnkeep_backends.packed.either import EitherThread
from turnkeep_backends.packed.stores import PackedStores
from turnkeep_memory.search.embedder import Embedding


class ServerClient(ServerAdmin):
    def __init__(self, api: Api, embedding: Embedding) -> None:
        self._api = api
        self.packed = PackedStores(ServerPacks(api), embedding)
        self.history = ServerHistory(api, TurnIndex(embedding))
        self.state = ServerState(api)
        self.claims = ServerClaims(api)
        self.memory = ServerMemory(api, self.packed)

    def thread(self, key: ThreadKey) -> ThreadStore:
        # Packs are replayed here, where they can be cached, and not by the server at each request.
        return EitherThread(ServerThread(self._api, key), lambda: self.packed.thread(key))

"""The back end for a service over HTTP: `turnkeep serve`, or any other with the MemorySync API."""

from pathlib import Path

from turnkeep._backend import (
    ClaimStore,
    HistoryStore,
    MemoryStore,
    Owner,
    StateStore,
    ThreadKey,
    ThreadStore,
    TransferStore,
)
from turnkeep._errors import UnsupportedError
from turnkeep._types import Removed, Usage
from turnkeep_backends.http.api import Api, Service
from turnkeep_backends.http.first_release import FirstReleaseClient
from turnkeep_backends.http.server import ServerClient
from turnkeep_backends.http.transport import Transport
from turnkeep_backends.http.vendor import VendorClient
from turnkeep_memory.search.embedder import Embedding

__all__ = ["Remote"]

_Client = VendorClient | FirstReleaseClient | ServerClient
_CLIENTS: dict[Service, type[_Client]] = {
    Service.VENDOR: VendorClient,
    Service.GATED: VendorClient,
    Service.FIRST_RELEASE: FirstReleaseClient,
    Service.TURNKEEP: ServerClient,
}


class Remote:
    """Sends nothing until a call needs it to, and then picks the client for the service, once."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None,
        embedding: Embedding,
        timeout: float,
        tenant: str | None = None,
        project: str | None = None,
    ) -> None:
        self._api = Api(Transport(url, api_key, project, timeout))
        self._embedding = embedding
        self._tenant = tenant
        self._clients: dict[Service, _Client] = {}

    @property
    def _client(self) -> _Client:
        service = self._api.service
        # With `setdefault`, threads that race here end up with the same client.
        return self._clients.get(service) or self._clients.setdefault(
            service, _CLIENTS[service](self._api, self._embedding)
        )

    @property
    def history(self) -> HistoryStore:
        return self._client.history

    @property
    def state(self) -> StateStore:
        return self._client.state

    @property
    def memory(self) -> MemoryStore:
        return self._client.memory

    @property
    def claims(self) -> ClaimStore:
        return self._client.claims

    @property
    def transfer(self) -> TransferStore:
        # Building its validators is too slow to do at every start.
        from turnkeep_backends.http.server.transfer import ServerTransfer
        from turnkeep_backends.http.vendor.transfer import VendorTransfer

        if isinstance(client := self._client, ServerClient):
            return ServerTransfer(self._api)
        return VendorTransfer(self._api, client)

    @property
    def usage(self) -> Usage:
        return self._api.meter.usage

    def thread(self, key: ThreadKey) -> ThreadStore:
        return self._client.thread(key)

    def default_tenant(self) -> str:
        return self._tenant or self._api.home_tenant

    def erase_user(self, owner: Owner) -> Removed:
        try:
            return self._client.erase_user(owner)
        finally:
            self._drop_caches()

    def erase_tenant(self, tenant: str) -> Removed:
        try:
            return self._client.erase_tenant(tenant)
        finally:
            self._drop_caches()

    def sweep(self, tenant: str | None, idle: float | None) -> Removed:
        tenants = self._tenants() if tenant is None else [tenant]
        return sum((self._client.sweep(each, idle) for each in tenants), Removed())

    def scrub(self) -> tuple[str, ...]:
        raise UnsupportedError("A service scrubs its own files")

    def backup(self, path: Path) -> None:
        raise UnsupportedError("A service is backed up by whoever runs it, from its database")

    def wait(self, timeout: float | None) -> bool:
        return self._client.wait(self._tenants(), timeout)

    def _tenants(self) -> list[str]:
        return sorted({self.default_tenant(), *self._api.tenants})

    def _drop_caches(self) -> None:
        for client in self._clients.values():
            client.state.caches.drop()
            client.history.index.drop()
            client.packed.registry.recent.clear()

    def close(self) -> None:
        self._api.transport.close()
        self._drop_caches()

    def __repr__(self) -> str:
        return f"Remote({str(self._api.transport.url)!r})"

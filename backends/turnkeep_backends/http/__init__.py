"""The back end for a service that speaks the MemorySync API."""

import math
import time
from pathlib import Path

from turnkeep._backend import Owner, ThreadKey
from turnkeep._errors import UnsupportedError
from turnkeep._types import Removed, Usage
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.catalog import Catalog, Claims
from turnkeep_backends.http.erasure import Erasure
from turnkeep_backends.http.history import RemoteHistory
from turnkeep_backends.http.memory import RemoteMemory
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sessions import Sessions
from turnkeep_backends.http.state import RemoteState
from turnkeep_backends.http.threads import RemoteThread
from turnkeep_backends.http.transport import GatedError, Transport
from turnkeep_memory.search.embedder import Embedding

__all__ = ["Remote"]


class Remote:
    """It sends nothing until a call needs it to. `tenant` is the handle's own, if it has one."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None,
        embedding: Embedding,
        timeout: float,
        tenant: str | None = None,
    ) -> None:
        self._tenant = tenant
        self._api = api = Api(Transport(url, api_key, timeout))
        self._catalog = catalog = Catalog(api)
        self.claims = Claims(api, catalog)
        self._sessions = Sessions(api, catalog, self.claims)
        self.history = RemoteHistory(api, catalog, self._sessions, embedding)
        self.state = RemoteState(api, catalog, embedding)
        self.memory = RemoteMemory(api, catalog)
        self._erasure = Erasure(api, catalog, self.claims, self._sessions, self.state, self.memory)

    @property
    def usage(self) -> Usage:
        return self._api.meter.usage

    def thread(self, key: ThreadKey) -> RemoteThread:
        return RemoteThread(self._api, self._sessions, key)

    def default_tenant(self) -> str:
        return self._tenant or self._api.home_tenant()

    def erase_user(self, owner: Owner) -> Removed:
        try:
            return self._erasure.user(owner)
        finally:
            self._drop_caches()

    def erase_tenant(self, tenant: str) -> Removed:
        try:
            return self._erasure.tenant(tenant)
        finally:
            self._drop_caches()

    def sweep(self, tenant: str | None, idle: float | None) -> Removed:
        tenants = self._tenants() if tenant is None else [tenant]
        return sum((step for t in tenants for step in self._erasure.sweep(t, idle)), Removed())

    def scrub(self) -> tuple[str, ...]:
        raise UnsupportedError("A service scrubs its own files")

    def backup(self, path: Path) -> None:
        raise UnsupportedError("A service is backed up by whoever runs it, from its database")

    def wait(self, timeout: float | None) -> bool:
        if not self._api.is_turnkeep():
            return True
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            return all(self._wait_for(tenant, deadline) for tenant in self._tenants())
        except GatedError:
            return True

    def _wait_for(self, tenant: str, deadline: float) -> bool:
        while True:
            seconds = min(max(0, deadline - time.monotonic()), wire.MAX_WAIT)
            body = {"tenant_id": tenant, "timeout": seconds}
            path = f"{wire.PREFIX}/jobs/wait"
            reply = self._api.transport.request("POST", path, body, waits=seconds)
            with parsing("The state of the jobs"):
                is_idle = bool(reply.body["idle"])
            if is_idle or seconds < wire.MAX_WAIT:
                return is_idle

    def _tenants(self) -> list[str]:
        """No route lists tenants, so these are the handle's own and those it has written to."""
        return sorted({self.default_tenant(), *self._catalog.tenants})

    def _drop_caches(self) -> None:
        self.state.mirrors.drop()
        self.history.indexes.drop()

    def close(self) -> None:
        self._api.transport.close()
        self._drop_caches()

    def __repr__(self) -> str:
        return f"Remote({str(self._api.transport.url)!r})"

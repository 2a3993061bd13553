"""Erasure, sweeping and waiting for jobs, which the server does itself."""

import math
import time
from collections.abc import Sequence
from typing import Any

from turnkeep._backend import Owner
from turnkeep._types import Removed
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api
from turnkeep_backends.wire import parsing


class ServerAdmin:
    """The part of a client that every release's server has routes for."""

    _api: Api

    def erase_user(self, owner: Owner) -> Removed:
        return self._remove("users/erase", owner)

    def erase_tenant(self, tenant: str) -> Removed:
        return self._remove("tenants/erase", tenant)

    def sweep(self, tenant: str, idle: float | None) -> Removed:
        return self._remove("tenants/sweep", tenant, idle=idle)

    def _remove(self, route: str, who: Owner | str, **fields: Any) -> Removed:
        body = self._api.call(route, who, **fields).body
        with parsing("The count of what was removed"):
            return wire.read(Removed, body)

    def wait(self, tenants: Sequence[str], timeout: float | None) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        return all(self._wait_for(tenant, deadline) for tenant in tenants)

    def _wait_for(self, tenant: str, deadline: float) -> bool:
        while True:
            seconds = min(max(0, deadline - time.monotonic()), wire.MAX_WAIT)
            body = self._api.call("jobs/wait", tenant, timeout=seconds, waits=seconds).body
            with parsing("The state of the jobs"):
                is_idle = bool(body["idle"])
            if is_idle or seconds < wire.MAX_WAIT:
                return is_idle

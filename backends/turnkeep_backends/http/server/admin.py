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


def remove(api: Api, route: str, who: Owner | str, **fields: Any) -> Removed:
    body = api.call(route, who, **fields).body
    with parsing("The count of what was removed"):
        return wire.read(Removed, body)


def wait(api: Api, tenants: Sequence[str], timeout: float | None) -> bool:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    return all(_wait_for(api, tenant, deadline) for tenant in tenants)


def _wait_for(api: Api, tenant: str, deadline: float) -> bool:
    while True:
        seconds = min(max(0, deadline - time.monotonic()), wire.MAX_WAIT)
        body = api.call("jobs/wait", tenant, timeout=seconds, waits=seconds).body
        with parsing("The state of the jobs"):
            is_idle = bool(body["idle"])
        if is_idle or seconds < wire.MAX_WAIT:
            return is_idle

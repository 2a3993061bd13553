"""Ends a request at a fixed time.

httpx limits each read and write on its own, so a server that drips bytes could hold a request for
ever. Here each of them gets only the time that its request has left.
"""

import time
from contextvars import ContextVar
from typing import Any

import httpx

_WRITE_BYTES = 2**16

_deadline: ContextVar[float | None] = ContextVar("turnkeep_request_deadline", default=None)


def send(client: httpx.Client, request: httpx.Request, deadline: float | None) -> httpx.Response:
    """Return the whole response, or raise `httpx.TimeoutException` at a `time.monotonic` time.

    With no deadline the response is streamed, and each read or write has the request's timeout.
    """
    token = _deadline.set(deadline)
    try:
        if deadline is not None:
            request.extensions["timeout"] = httpx.Timeout(_time_left(None)).as_dict()
        # Any request may open the connection that a later one uses.
        request.extensions["trace"] = _limit_new_stream
        return client.send(request, stream=deadline is None)
    finally:
        _deadline.reset(token)


def _time_left(default: float | None) -> float | None:
    if (deadline := _deadline.get()) is None:
        return default
    if (left := deadline - time.monotonic()) <= 0:
        raise httpx.TimeoutException("The deadline has passed")
    return left


def _limit_new_stream(event: str, details: dict[str, Any]) -> None:
    if not event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        return
    stream = details["return_value"]
    read, write = stream.read, stream.write

    def limited_write(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            write(buffer[start : start + _WRITE_BYTES], _time_left(timeout))

    stream.read = lambda max_bytes, timeout=None: read(max_bytes, _time_left(timeout))
    stream.write = limited_write

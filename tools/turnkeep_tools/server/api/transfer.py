"""Export and load. They stream JSON Lines, which the OpenAPI schema does not describe."""

import threading
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import ExitStack
from typing import Any
from weakref import WeakValueDictionary

from anyio import CancelScope, from_thread, to_thread
from fastapi import APIRouter, HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep._transfer import Entry
from turnkeep_backends import wire
from turnkeep_backends.sql.database import MAX_EXPORTS
from turnkeep_backends.transfer.lines import MEDIA_TYPE, from_lines, to_lines
from turnkeep_tools.server.caller import Caller, Calling
from turnkeep_tools.server.errors import explain
from turnkeep_tools.server.fields import Label, Name

routes = APIRouter(prefix=wire.PREFIX, include_in_schema=False)

# Each holds a connection for as long as its client takes, and other requests need some too.
_exports = threading.Semaphore(MAX_EXPORTS)
_exports_of: WeakValueDictionary[str | None, threading.Semaphore] = WeakValueDictionary()
"""A tenant's share, so that its slow downloads leave room for the others'."""


@routes.post("/export")
def export(
    caller: Calling, tenant_id: Label | None = None, user_id: Name | None = None
) -> StreamingResponse:
    """Send a user, a tenant, or all the tenants that the key reaches. One retrieval."""
    tenant = _tenant(caller, tenant_id)

    def entries() -> Iterator[Entry]:
        caller.charge_retrieval()
        yield from caller.engine.transfer.export(tenant, user_id, keys=False)

    return stream_export(entries(), tenant)


def stream_export(entries: Iterable[Entry], tenant: str | None) -> StreamingResponse:
    """Answer with an export, or with 429, before reading any of it, if too many are running."""

    def limited() -> Iterator[Entry]:
        share = _exports_of.setdefault(tenant, threading.Semaphore(MAX_EXPORTS // 2))
        with ExitStack() as taken:
            for slots in (share, _exports):
                if not slots.acquire(blocking=False):
                    raise HTTPException(429, "Too many exports are running.", {"Retry-After": "1"})
                taken.callback(slots.release)
            yield from entries

    return _stream(to_lines(limited()))


@routes.post("/load")
def load(caller: Calling, request: Request, tenant_id: Label | None = None) -> StreamingResponse:
    """Check the export in the body, then store it, with a line of progress for each batch."""
    tenant, charged = _tenant(caller, tenant_id), []

    def pay(adds: int) -> None:
        caller.charge_add(adds)
        charged.append(adds)

    def progress() -> Iterator[bytes]:
        entries = from_lines(_body(request))
        for step in caller.engine.transfer.load(entries, tenant, keys=False, pay=pay):
            yield from to_lines([wire.to_json(step) | {"adds": sum(charged)}])
            charged.clear()

    return _stream(progress())


def _stream(chunks: Iterable[bytes]) -> StreamingResponse:
    """Answer with JSON Lines. An error before the first is a status, and after it a last line."""

    def guarded() -> Generator[bytes, None, None]:
        try:
            yield from rest
        except TurnkeepError as error:
            failure = {"type": "error", "error": type(error).__name__, "detail": explain(error)[1]}
            yield from to_lines([failure])

    async def send(source: Generator[bytes, None, None]) -> AsyncIterator[bytes]:
        try:
            yield first
            while chunk := await to_thread.run_sync(next, source, b""):
                yield chunk
        finally:
            # A client that goes away must not leave its snapshot open.
            with CancelScope(shield=True):
                await to_thread.run_sync(source.close)

    rest = iter(chunks)
    first = next(rest)
    return StreamingResponse(send(guarded()), media_type=MEDIA_TYPE)


def _tenant(caller: Caller, asked: str | None) -> str | None:
    return caller.key.tenant if asked is None else caller.tenant(asked)


def _body(request: Request) -> Iterator[bytes]:
    chunks: Any = request.stream()
    try:
        while chunk := from_thread.run(anext, chunks, b""):
            yield chunk
    except ClientDisconnect:
        raise ValidationError("The request was cut short") from None

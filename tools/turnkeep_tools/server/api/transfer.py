"""Export and load. They stream JSON Lines, which the OpenAPI schema does not describe."""

import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from weakref import WeakValueDictionary

from anyio import CancelScope, fail_after, from_thread, to_thread
from fastapi import APIRouter, HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Message, Send

from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep._transfer import Entry
from turnkeep_backends import wire
from turnkeep_backends.sql.database import MAX_EXPORTS
from turnkeep_backends.transfer.lines import MEDIA_TYPE, from_lines, to_lines
from turnkeep_tools.server.caller import Caller, Calling
from turnkeep_tools.server.errors import explain, logger
from turnkeep_tools.server.fields import Label, Name

routes = APIRouter(prefix=wire.PREFIX, include_in_schema=False)

MAX_STALL_SECONDS = 60
_PIECE_BYTES = 2**17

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

    return _Lines(to_lines(limited()))


@routes.post("/load")
def load(caller: Calling, request: Request, tenant_id: Label | None = None) -> StreamingResponse:
    """Check the export in the body, then store it, with a line of progress for each batch."""
    tenant, charged = _tenant(caller, tenant_id), []

    def pay(adds: int) -> None:
        caller.charge_add(adds)
        charged.append(adds)

    def progress() -> Generator[bytes, None, None]:
        entries = from_lines(_body(request))
        for step in caller.engine.transfer.load(entries, tenant, keys=False, pay=pay):
            yield from to_lines([wire.to_json(step) | {"adds": sum(charged)}])
            charged.clear()

    return _Lines(progress())


class _Lines(StreamingResponse):
    """JSON Lines. An error before the first is a status, and after it a last line."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks = chunks
        super().__init__(self._guarded(next(chunks)), media_type=MEDIA_TYPE)

    def _guarded(self, first: bytes) -> Iterator[bytes]:
        try:
            for chunk in chain([first], self._chunks):
                # Each write has a time limit, which a slow reader could miss on one long entry.
                for start in range(0, len(chunk), _PIECE_BYTES):
                    yield chunk[start : start + _PIECE_BYTES]
        except TurnkeepError as error:
            failure = {"type": "error", "error": type(error).__name__, "detail": explain(error)[1]}
            yield from to_lines([failure])

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            with fail_after(MAX_STALL_SECONDS):
                await send(message)

        try:
            await super().stream_response(send_in_time)
        except TimeoutError:
            logger.warning("Dropped a client that read nothing for %g seconds", MAX_STALL_SECONDS)
        finally:
            # A client that stalls or goes away must not leave its snapshot open.
            with CancelScope(shield=True):
                await to_thread.run_sync(self._chunks.close)


def _tenant(caller: Caller, asked: str | None) -> str | None:
    return caller.key.tenant if asked is None else caller.tenant(asked)


def _body(request: Request) -> Iterator[bytes]:
    chunks = request.stream()

    async def read() -> bytes:
        with fail_after(MAX_STALL_SECONDS):
            return await anext(chunks, b"")

    try:
        while chunk := from_thread.run(read):
            yield chunk
    except TimeoutError:
        raise HTTPException(408, f"Nothing came for {MAX_STALL_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise ValidationError("The request was cut short") from None

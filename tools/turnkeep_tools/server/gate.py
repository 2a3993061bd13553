"""Every request first gets an id, must show a key, and is limited in rate and size."""

import math
import secrets
import traceback

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnkeep._errors import TurnkeepError
from turnkeep_backends import wire
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.keys import Keys
from turnkeep_tools.server.caller import Caller
from turnkeep_tools.server.errors import explain, logger
from turnkeep_tools.server.rate_limit import RateLimit
from turnkeep_tools.server.replies import refuse

KEY_HEADER = "X-API-Key"
INSPECTOR = "/inspector"
OPEN_PATHS = frozenset({"/", "/health", "/openapi.json"})
_MAX_FORM_BYTES = 16 * 2**10


class Gate:
    """Every path needs a key but `OPEN_PATHS`, and the inspector's, which ask for their own.

    The key is checked before any of the body is read.
    """

    def __init__(
        self, app: ASGIApp, engine: Engine, keys: Keys, version: str, rate_limit: float | None
    ) -> None:
        self._app = app
        self._engine = engine
        self._keys = keys
        self._rate = None if rate_limit is None else RateLimit(rate_limit)
        self._headers = [
            (wire.VERSION_HEADER.encode(), version.encode()),
            (wire.ROWS_HEADER.encode(), b"1"),
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id = secrets.token_hex(12)
        scope.setdefault("state", {})["request_id"] = request_id
        # Routes match the path as it was sent, where an id's slash differs from a separator.
        scope["path"] = (scope.get("raw_path") or scope["path"].encode()).decode("latin-1")
        started = False

        async def stamped(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                ours = [*self._headers, (b"x-request-id", request_id.encode())]
                if caller := scope["state"].get("caller"):
                    quota = b"exhausted" if caller.exhausted else b"ok"
                    ours.append((wire.QUOTA_HEADER.encode(), quota))
                if wire.OPTIONS_HEADER in Headers(scope=scope):
                    ours.append((wire.OPTIONS_HEADER.encode(), b"received"))
                message["headers"] = [*message["headers"], *ours]
            await send(message)

        try:
            await self._admit(scope, receive, stamped)
        except Exception as error:
            # The message of an error that nobody foresaw may quote a user, so it is left out.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("Request %s raised %s:\n%s", request_id, type(error).__name__, frames)
            if not started:
                failed = refuse(500, f"The server failed. Its log has request {request_id}.")
                await failed(scope, receive, stamped)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"].removeprefix(scope.get("root_path", "")), Headers(scope=scope)
        is_open = path in OPEN_PATHS or f"{path}/".startswith(f"{INSPECTOR}/")
        limit = wire.MAX_WRITE_BYTES if path in wire.WRITES else wire.MAX_BODY_BYTES
        limit = wire.MAX_LOAD_BYTES if path == wire.LOAD else limit
        limit = _MAX_FORM_BYTES if is_open else limit
        refusal = None if is_open else await self._identify(scope, headers.get(KEY_HEADER))
        if refusal is None and int(headers.get("content-length", 0)) > limit:
            refusal = refuse(413, _too_large(limit))
        await (refusal or self._app)(scope, _limited(receive, limit), send)

    async def _identify(self, scope: Scope, secret: str | None) -> Response | None:
        if not secret:
            return refuse(401, f"Send an API key in the {KEY_HEADER} header.")
        try:
            key = await run_in_threadpool(self._keys.find, secret)
        except TurnkeepError as error:
            return refuse(*explain(error))
        if key is None:
            return refuse(401, "This API key is unknown or has been revoked.")
        if self._rate and (delay := self._rate.admit(key.id)):
            detail = f"This API key may make {self._rate.per_second:g} requests a second."
            return refuse(429, detail, {"Retry-After": str(math.ceil(delay))})
        scope["state"]["caller"] = Caller(self._engine, self._keys, key)
        return None


def _limited(receive: Receive, limit: int) -> Receive:
    """Stop a body that declared no length as soon as it passes the limit."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return counting


def _too_large(limit: int) -> str:
    return f"The request body is larger than the limit of {limit:,} bytes."

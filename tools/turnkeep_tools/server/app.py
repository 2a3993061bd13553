"""Assembles the API's routes, middleware and error handlers."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from turnkeep._errors import ValidationError
from turnkeep._keep import Keep
from turnkeep_backends import wire
from turnkeep_backends.packed.either import IsPackedError
from turnkeep_backends.sql.keys import Keys, engine_of
from turnkeep_tools.server.api import (
    end_user,
    extensions,
    history,
    memory,
    service,
    state,
    stores,
    threads,
    transfer,
)
from turnkeep_tools.server.errors import handle_errors
from turnkeep_tools.server.gate import KEY_HEADER, Gate
from turnkeep_tools.server.replies import JsonReply, problems

_THREADS = 256
_DESCRIPTION = f"""\
Verbatim history, namespaced state and extracted memory for agents.

The routes under `{wire.PREFIX}` are Turnkeep's own. The others follow the MemorySync API: when a
key is at its limit, their writes answer `skipped` and their reads come back empty.
"""
_REFUSALS = problems(
    {
        400: "The body is not JSON, or X-End-User-ID is required and missing.",
        401: "The key is missing, unknown or revoked.",
        403: "The key belongs to another tenant.",
        413: "The body is too large.",
        422: "A field is malformed or past a limit.",
        429: "The key is calling too fast. Retry-After gives the seconds to wait.",
        503: "The database is unreachable. A retry may work.",
    }
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # The gate asks for the key, so no route declares it.
        schema = super().openapi()
        scheme = {"type": "apiKey", "in": "header", "name": KEY_HEADER}
        schema["components"]["securitySchemes"] = {"ApiKey": scheme}
        schema["security"] = [{"ApiKey": []}]
        return schema


def create_api(
    keep: Keep, *, close: bool, rate_limit: float | None, require_end_user: bool
) -> FastAPI:
    """Return the API without the inspector. The options are those of `create_app`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # A read that waits for jobs holds a thread, and forty of those would stall every request.
        pool = current_default_thread_limiter()
        pool.total_tokens = max(pool.total_tokens, _THREADS)
        yield
        if close:
            await run_in_threadpool(keep.close)

    if rate_limit is not None and not 0 < rate_limit < math.inf:
        raise ValidationError("rate_limit must be a number of requests a second, above 0")
    engine = engine_of(keep)
    app = _App(
        title="Turnkeep",
        version=version("turnkeep"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        redirect_slashes=False,
        # Both of FastAPI's documentation pages load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
    )
    app.state.keys = keys = Keys(engine.tables.db)
    app.state.require_end_user = require_end_user
    app.add_middleware(Gate, engine=engine, keys=keys, version=app.version, rate_limit=rate_limit)
    handle_errors(app)
    app.add_exception_handler(IsPackedError, lambda *_: JsonReply(wire.IS_PACKED))
    for module in (state, history, memory, end_user, extensions, stores, threads, service):
        app.include_router(module.routes, responses=_REFUSALS)
    app.include_router(transfer.routes)
    app.include_router(service.open_routes)
    return app

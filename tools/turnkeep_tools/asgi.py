"""The API and the inspector as one ASGI application, and how uvicorn runs it."""

import json
import os

from turnkeep._check import checks_flags
from turnkeep._connect import connect
from turnkeep._extras import requires_extra
from turnkeep._keep import Keep
from turnkeep_backends.sql.keys import engine_of

with requires_extra("server"):
    import uvicorn
    from fastapi import FastAPI

    from turnkeep_tools.inspector import add_inspector
    from turnkeep_tools.server.app import create_api

_OPTIONS = "_TURNKEEP_SERVE_OPTIONS"


@checks_flags
def create_app(
    keep: Keep,
    *,
    close: bool = False,
    rate_limit: float | None = None,
    require_end_user: bool = False,
) -> FastAPI:
    """Return an ASGI application that serves a database. With `close`, it closes `keep` at the end.

    `rate_limit` is the requests a second that each key may make of this process. With
    `require_end_user`, the routes that take `X-End-User-ID` refuse a request without it.

    Raises `UnsupportedError` if `keep` is itself a client of a service.
    """
    app = create_api(keep, close=close, rate_limit=rate_limit, require_end_user=require_end_user)
    add_inspector(app, engine_of(keep), app.state.keys)
    return app


def run(
    url: str,
    *,
    schema: str | None,
    host: str,
    port: int,
    workers: int,
    jobs: bool,
    **app_options: object,
) -> None:
    """Serve a database until the process is told to stop."""
    # The environment is all that uvicorn hands on to its workers.
    os.environ[_OPTIONS] = json.dumps([{"url": url, "schema": schema, "worker": jobs}, app_options])
    uvicorn.run(
        f"{__name__}:{open_app.__name__}",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        # Paths and query strings hold user ids and what was searched for.
        access_log=False,
        server_header=False,
        ws="none",
        # Longer than clients and load balancers keep an idle connection, so that they close first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=30,
    )


def open_app() -> FastAPI:
    options, app_options = json.loads(os.environ[_OPTIONS])
    keep = connect(**options)
    if options["worker"]:
        engine_of(keep).tables.worker.watch()
    return create_app(keep, close=True, **app_options)

"""Pages for looking inside a database, behind the same keys as the API. They run no script."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from starlette.responses import RedirectResponse, Response

from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.keys import Keys
from turnkeep_tools.inspector import access, pages, search, sessions
from turnkeep_tools.inspector.rendering import render, stylesheet
from turnkeep_tools.server.errors import explain, handle_errors
from turnkeep_tools.server.gate import INSPECTOR


def add_inspector(app: FastAPI, engine: Engine, keys: Keys) -> None:
    inspector = FastAPI(openapi_url=None, redirect_slashes=False)
    inspector.state.engine, inspector.state.keys = engine, keys
    handle_errors(inspector, _error_page)
    inspector.add_route("/style.css", stylesheet)
    for module in (access, pages, search, sessions):
        inspector.include_router(module.routes)
    app.add_route("/", _enter, include_in_schema=False)
    app.add_route(INSPECTOR, _enter, include_in_schema=False)
    app.mount(INSPECTOR, inspector)


async def _enter(request: Request) -> Response:
    # Every link is relative, so the pages also work behind a proxy that adds a prefix.
    return RedirectResponse(f".{INSPECTOR}/")


async def _error_page(request: Request, error: Exception) -> Response:
    status, message = explain(error)
    if status == HTTPStatus.UNAUTHORIZED:
        return access.ask_for_key(request)
    return render("error", status, title=HTTPStatus(status).phrase, message=message)

"""The application: one `Keep`, one agent and one page."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

import turnkeep
from examples.chat_app import chats, memory, users
from examples.chat_app.agent import create_assistant


def create_app(keep: turnkeep.Keep, model: str | None = None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.keep = keep
    app.state.agent = create_assistant(keep, model)
    app.state.replies = {}
    for module in (users, chats, memory):
        app.include_router(module.router, prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))

    @app.exception_handler(turnkeep.TurnkeepError)
    def explain(request: Request, error: turnkeep.TurnkeepError) -> JSONResponse:
        if isinstance(error, turnkeep.ValidationError | turnkeep.UnsupportedError):
            return JSONResponse({"detail": str(error)}, 400)
        raise error

    return app

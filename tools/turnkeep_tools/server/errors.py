"""Turns errors into statuses, with messages that name the fault and do not repeat the input."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from turnkeep import _json
from turnkeep._errors import (
    ConflictError,
    DataError,
    QuotaError,
    TurnkeepError,
    UnsupportedError,
    ValidationError,
)
from turnkeep_tools.server.replies import refuse

logger = logging.getLogger("turnkeep.server")

_STATUSES: dict[type[Exception], int] = {
    QuotaError: 402,
    ConflictError: 409,
    ValidationError: 422,
    UnsupportedError: 501,
}


def explain(error: Exception) -> tuple[int, str]:
    """Return the status and the message for one of the errors that `handle_errors` catches."""
    if isinstance(error, RequestValidationError):
        return _explain_field(error.errors()[0])
    if isinstance(error.__cause__, RecursionError):
        return 400, f"The body is nested more than {_json.MAX_DEPTH} levels deep."
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if status := _STATUSES.get(type(error)):
        return status, str(error)
    # These messages name files and hosts, which are the operator's business alone.
    logger.error("%s: %s", type(error).__name__, error)
    if isinstance(error, DataError):
        return 500, "Stored data is damaged. The server's log says where."
    return 503, "The database or a model cannot be reached. The server's log says why."


def _explain_field(fault: Mapping[str, Any]) -> tuple[int, str]:
    place, *steps = fault["loc"]
    if fault["type"] == "json_invalid":
        return 400, f"The body is not valid JSON: {fault['ctx']['error']} at character {steps[0]}."
    if isinstance(fault.get("input"), bytes):
        return 400, "Send the body as JSON, with the header Content-Type: application/json."
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        steps, message = steps[:-1], "has a field that this route does not know"
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return 422, f"{place}{path}: {message}"


def handle_errors(
    app: FastAPI, handler: Callable[[Request, Exception], Awaitable[Response]] | None = None
) -> None:
    """Answer the errors that routes raise with `handler`, by default as JSON."""
    for kind in (HTTPException, RequestValidationError, TurnkeepError):
        app.add_exception_handler(kind, handler or _refuse)


async def _refuse(request: Request, error: Exception) -> Response:
    return refuse(*explain(error), getattr(error, "headers", None))

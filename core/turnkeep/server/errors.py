"""Turns errors into statuses, with messages that name the fault and do not repeat the input."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from turnkeep import _json
from turnkeep._errors import (
    QuotaError,
    TurnkeepError,
    UnavailableError,
    UnsupportedError,
    ValidationError,
)
from turnkeep.server.replies import refuse

_STATUSES = {QuotaError: 402, ValidationError: 422, UnsupportedError: 501, UnavailableError: 503}


def explain(error: Exception) -> tuple[int, str]:
    """Return the status and the message for one of the errors that `handle_errors` catches."""
    if isinstance(error, RequestValidationError):
        return _explain_field(error.errors()[0])
    if isinstance(error.__cause__, RecursionError):
        return 400, f"The body is nested more than {_json.MAX_DEPTH} levels deep."
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    return next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 500), str(error)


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


def handle_errors(app: FastAPI, handler: Any = None) -> None:
    for kind in (HTTPException, RequestValidationError, TurnkeepError):
        app.add_exception_handler(kind, handler or _refuse)


async def _refuse(request: Request, error: Exception) -> Response:
    return refuse(*explain(error), getattr(error, "headers", None))

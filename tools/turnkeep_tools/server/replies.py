"""How routes answer: JSON that keeps every character, and one form of error."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response
from typing_extensions import TypedDict

from turnkeep_backends import wire


class Problem(TypedDict):
    """Why a request was refused. It never repeats what the request held."""

    detail: str


class JsonReply(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return wire.encode(content)


def refuse(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JsonReply:
    return JsonReply(Problem(detail=detail), status, headers)


def problems(reasons: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """Describe refusals for OpenAPI."""
    return {status: {"model": Problem, "description": why} for status, why in reasons.items()}


class Routes(APIRouter):
    """A router whose functions' return types describe their replies without checking them.

    FastAPI would validate each reply again in a second thread, and cannot write a lone surrogate.
    """

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @functools.wraps(endpoint)
        def reply(**arguments: Any) -> Response:
            return JsonReply(endpoint(**arguments))

        options["response_model"] = inspect.signature(endpoint).return_annotation
        options["operation_id"] = endpoint.__name__
        super().add_api_route(path, reply, **options)


def own_routes(tag: str, refusals: Mapping[int, str] | None = None) -> Routes:
    """Return a router for Turnkeep's own routes, which answer 402 at a key's limit."""
    responses = problems({402: "The key is at its limit.", **(refusals or {})})
    return Routes(prefix=wire.PREFIX, tags=[tag], responses=responses)

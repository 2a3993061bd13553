"""Fills the templates, in which everything is escaped."""

import json
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from turnkeep import _json, is_undated
from turnkeep._backend import GUEST_PREFIX, SHARED_USER, WORKING_SOURCE, Owner
from turnkeep._types import Turn
from turnkeep_backends.packed.layout import ENVELOPE

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self';"
        " frame-ancestors 'none'; base-uri 'none'"
    ),
    "referrer-policy": "same-origin",
}
# What OpenAI, Anthropic and the four frameworks call the parts of a tool call.
_NAME_FIELDS = ("tool_name", "name")
_ARGUMENT_FIELDS = ("args", "arguments", "input", "tool_kwargs")


class ToolCall(NamedTuple):
    name: str
    arguments: Any


def tool_calls(payload: Any) -> Iterator[ToolCall]:
    """Find the calls in a turn's payload by their shape, whichever framework wrote it."""
    if isinstance(payload, dict):
        name = next((payload[key] for key in _NAME_FIELDS if key in payload), None)
        given = [payload[key] for key in _ARGUMENT_FIELDS if key in payload]
        if payload.get("block_type") == "tool_call":
            # Our LlamaIndex adapter keeps the arguments in the turn's text.
            given.append(None)
        if isinstance(name, str) and given:
            yield ToolCall(name, _parsed(given[0], given[0]))
            return
    if isinstance(payload, dict | list):
        for part in payload.values() if isinstance(payload, dict) else payload:
            yield from tool_calls(part)


def link(page: str, owner: Owner | None = None, /, **params: Any) -> str:
    """Return a relative URL. Ids go in the query string, where `/` and `..` are only text."""
    params = (owner._asdict() if owner else {}) | params
    query = urlencode({name: value for name, value in params.items() if value not in (None, "")})
    return f"./{page}?{query}" if query else f"./{page}"


def _payload(turn: Turn) -> Any:
    """Our HTTP client sends a thread's payloads as text, in an envelope."""
    with suppress(LookupError, TypeError):
        return _parsed(turn.payload[ENVELOPE]["json"], turn.payload)
    return turn.payload


def _parsed(text: Any, otherwise: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        _json.check(value := json.loads(text), "text")
        return value
    return otherwise


def _distinct_calls(turn: Turn) -> list[ToolCall]:
    # LangChain also keeps the provider's own form of each call.
    return [*{repr(call): call for call in tool_calls(_payload(turn))}.values()]


def user_name(user: str) -> str:
    if user.startswith(GUEST_PREFIX):
        return f"Guest of {user.removeprefix(GUEST_PREFIX)}"
    return "Shared by the tenant" if user == SHARED_USER else user


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"link": link, "WORKING_SOURCE": WORKING_SOURCE}
_templates.tests |= {"turn": lambda value: isinstance(value, Turn), "undated": is_undated}
_templates.filters |= {
    "json": lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent),
    "number": "{:,}".format,
    "payload": _payload,
    "tool_calls": _distinct_calls,
    "user_name": user_name,
}


def render(template: str, status: int = 200, /, **context: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(context)
    # Browsers drop a NUL, and UTF-8 has no lone surrogate, so both are shown as escapes.
    body = page.replace("\0", "\\0").encode("utf-8", "backslashreplace")
    return HTMLResponse(body, status, _HEADERS)


def stylesheet(request: Request) -> Response:
    return Response((files(__package__) / "style.css").read_bytes(), media_type="text/css")

"""Fills the templates, in which everything is escaped."""

import json
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from turnkeep import is_undated
from turnkeep._backend import GUEST_PREFIX, SHARED_USER, WORKING_SOURCE, Owner
from turnkeep._types import Turn

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self';"
        " frame-ancestors 'none'; base-uri 'none'"
    ),
    "referrer-policy": "same-origin",
}


def link(page: str, owner: Owner | None = None, /, **params: Any) -> str:
    """Return a relative URL. Ids go in the query string, where `/` and `..` are only text."""
    params = (owner._asdict() if owner else {}) | params
    query = urlencode({name: value for name, value in params.items() if value not in (None, "")})
    return f"./{page}?{query}" if query else f"./{page}"


def _as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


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
_templates.tests["turn"] = lambda value: isinstance(value, Turn)
_templates.tests["undated"] = is_undated
_templates.filters |= {
    "json": _as_json,
    "number": "{:,}".format,
    "user_name": user_name,
}


def render(template: str, status: int = 200, /, **context: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(context)
    # Browsers drop a NUL, and UTF-8 has no lone surrogate, so both are shown as escapes.
    body = page.replace("\0", "\\0").encode("utf-8", "backslashreplace")
    return HTMLResponse(body, status, _HEADERS)


def stylesheet(request: Request) -> Response:
    return Response((files(__package__) / "style.css").read_bytes(), media_type="text/css")

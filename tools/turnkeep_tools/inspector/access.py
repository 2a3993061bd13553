"""Sign-in by API key or cookie, and protection against cross-site request forgery."""

import hmac
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from starlette.responses import RedirectResponse, Response

from turnkeep_backends.sql.keys import Keys
from turnkeep_tools.inspector.rendering import render
from turnkeep_tools.server.caller import Caller
from turnkeep_tools.server.gate import KEY_HEADER

routes = APIRouter()

_COOKIE = "turnkeep_inspector"
_DURATION = timedelta(hours=12)
# A name with no slash, dot or colon cannot lead out of the inspector.
_OWN_PAGE = re.compile(r"[a-z]*(\?[!-~]*)?")


@dataclass(frozen=True, slots=True)
class Visit:
    """A request that carries a valid key or cookie."""

    caller: Caller
    csrf_token: str = field(repr=False)
    """Goes in each form. Another site can make a browser send the cookie, but cannot read this."""


def _visit(request: Request) -> Visit:
    keys: Keys = request.app.state.keys
    if secret := request.headers.get(KEY_HEADER):
        key = keys.find(secret)
    else:
        key = keys.signed_in(secret := request.cookies.get(_COOKIE, ""))
    if key is None:
        raise HTTPException(401, "")
    csrf_token = hmac.new(secret.encode(), b"form", "sha256").hexdigest()
    return Visit(Caller(request.app.state.engine, keys, key), csrf_token)


async def _check_origin(request: Request) -> None:
    """SameSite alone would trust every other port of this host, and its sibling domains."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get(
            "host"
        )
    if not ours:
        raise HTTPException(403, "This form came from another site, so nothing was changed.")


CurrentVisit = Annotated[Visit, Depends(_visit)]


async def _check_csrf_token(visit: CurrentVisit, token: Annotated[str, Form()] = "") -> None:
    if not hmac.compare_digest(token.encode("utf-8", "replace"), visit.csrf_token.encode()):
        raise HTTPException(403, "This form is out of date. Go back, reload and try again.")


CSRF_CHECKS = (Depends(_check_origin), Depends(_check_csrf_token))
"""The dependencies of every route that changes something."""


def ask_for_key(request: Request) -> Response:
    """Answer a request that is not signed in with the form, which returns to the page asked for."""
    page, query = request.url.path.rpartition("/")[2], request.url.query
    then = f"{page}?{query}".removesuffix("?") if request.method == "GET" else ""
    return render("sign_in", 401, message="", then=then)


@routes.post("/sign-in", dependencies=[Depends(_check_origin)])
def sign_in(
    request: Request, key: Annotated[str, Form()] = "", then: Annotated[str, Form()] = ""
) -> Response:
    """Sign in, and go on to the page `then` if it is one of the inspector's."""
    then = then if _OWN_PAGE.fullmatch(then) else ""
    keys: Keys = request.app.state.keys
    if (found := keys.find(key.strip())) is None:
        return render("sign_in", 401, message="That key is unknown or has been revoked.", then=then)
    response = RedirectResponse(f"./{then}", 303)
    response.set_cookie(
        _COOKIE,
        keys.sign_in(found, _DURATION),
        # With no path, a browser keeps the cookie to the inspector's, under whatever prefix.
        path=None,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )
    return response


@routes.post("/sign-out", dependencies=CSRF_CHECKS)
def sign_out(request: Request, visit: CurrentVisit) -> Response:
    visit.caller.keys.sign_out(request.cookies.get(_COOKIE, ""))
    return RedirectResponse("./", 303)

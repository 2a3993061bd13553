"""Who is asking. Anyone may sign in under any name: replace this file with your own sign-in."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Body, Cookie, Depends, HTTPException, Request, Response

import turnkeep

router = APIRouter()


def current_user(request: Request, name: Annotated[str, Cookie()] = "") -> turnkeep.User:
    if not name:
        raise HTTPException(401, "Sign in first.")
    return request.app.state.keep.user(unquote(name))


User = Annotated[turnkeep.User, Depends(current_user)]


@router.put("/me")
def sign_in(
    response: Response, name: Annotated[str, Body(embed=True, min_length=1, max_length=50)]
) -> None:
    # A strict cookie is not sent with another site's requests.
    response.set_cookie("name", quote(name), httponly=True, samesite="strict")


@router.get("/me")
def show(user: User) -> dict[str, str]:
    return {"name": user.id}


@router.delete("/me")
def sign_out(response: Response) -> None:
    response.delete_cookie("name")

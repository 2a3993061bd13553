"""The pages on users, their items and facts, and usage. None counts against a key's limits."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, HTTPException
from starlette.responses import RedirectResponse, Response

from turnkeep._backend import SHARED_USER, WORKING_SOURCE
from turnkeep_backends.sql.browse import Browser, is_internal
from turnkeep_tools.inspector.access import CSRF_CHECKS, CurrentVisit
from turnkeep_tools.inspector.matching import loosely
from turnkeep_tools.inspector.paging import PageNumber, page_of, read_page
from turnkeep_tools.inspector.rendering import link, render, user_name
from turnkeep_tools.inspector.subject import CurrentSubject
from turnkeep_tools.server import fields
from turnkeep_tools.server.api.transfer import stream_export
from turnkeep_tools.server.fields import Label, Name

routes = APIRouter()

_SOURCES_OF_A_VERSION = 10
_DAYS = 30


@routes.get("/")
def users(visit: CurrentVisit, q: fields.Query = "", page: PageNumber = 1) -> Response:
    browser, words = Browser(visit.caller.engine.tables), [*map(loosely, q.split())]
    owners = browser.owners(visit.caller.key.tenant)
    named = (o for o in owners if all(word in loosely(user_name(o.user)) for word in words))
    found = page_of(page, named)
    return render("users", visit=visit, q=q, page=found, users=map(browser.user, found.rows))


@routes.get("/usage")
def usage(visit: CurrentVisit) -> Response:
    keys, tenant = visit.caller.keys, visit.caller.key.tenant
    days = keys.daily_usage(_DAYS, tenant=tenant)
    peak = max(max(used.adds, used.retrievals) for used in days.values())
    return render(
        "usage",
        visit=visit,
        days=days,
        step=_round_step(peak / 4),
        keys=[key for key in keys.list() if tenant in (None, key.tenant)],
    )


def _round_step(least: float) -> int:
    steps: Iterator[int] = (lead * 10**power for power in count() for lead in (1, 2, 5))
    return next(step for step in steps if step >= least)


@routes.get("/user")
def overview(user: CurrentSubject) -> Response:
    """Count all that is held on a user."""
    threads = user.threads()
    working = sum(thread.source == WORKING_SOURCE for thread in threads)
    return user.show(
        "overview",
        info=user.browser.user(user.owner),
        sessions=len(user.api.history.sessions(limit=None)),
        facts=len(user.api.memory.list(limit=None, wait=0)),
        threads=len(threads) - working,
        working=working,
        elsewhere=user.browser.spoken_elsewhere(user.owner),
        is_person=user.owner.user != SHARED_USER,
    )


@routes.get("/export")
def export(user: CurrentSubject) -> Response:
    response = stream_export(user.api.export(), user.owner.tenant)
    name = quote(f"{user.owner.user}.jsonl", safe="")
    response.headers["content-disposition"] = f"attachment; filename*=UTF-8''{name}"
    return response


@routes.post("/erase", dependencies=CSRF_CHECKS)
def erase(user: CurrentSubject, confirm: Annotated[str, Form()] = "") -> Response:
    if user.owner.user == SHARED_USER:
        raise HTTPException(403, "The tenant's shared state can be erased only with the tenant.")
    # A text field cannot hold a line break, which an id may.
    if confirm.split() != user.owner.user.split():
        raise HTTPException(422, "What you typed is not this user's id, so nothing was erased.")
    return user.show("erased", removed=user.api.erase())


@routes.get("/state")
def state(user: CurrentSubject, source: Label | None = None, page: PageNumber = 1) -> Response:
    counts = user.browser.item_sources(user.owner, owned=True)
    shown = source or min(counts, key=is_internal, default="api")
    found = read_page(page, lambda limit, offset: [*islice(user.items(shown, offset), limit)])
    return user.show("state", counts=counts, source=shown, page=found)


@routes.get("/whole")
def whole(user: CurrentSubject, id: Name) -> Response:
    """Show a turn or an item in full. The other pages truncate long ones."""
    if (entry := user.by_id([id]).get(id)) is None:
        raise HTTPException(404, "This user has no such turn or item.")
    return user.show("whole", entry=entry)


@routes.get("/facts")
def facts(user: CurrentSubject, page: PageNumber = 1, forgotten: bool = False) -> Response:
    found = read_page(page, lambda limit, offset: user.api.memory.list(limit=limit, offset=offset))
    return user.show("facts", page=found, forgotten=forgotten)


@routes.get("/fact")
def fact(user: CurrentSubject, id: Name) -> Response:
    memory = user.engine.memory
    if (found := memory.get(user.owner, id)) is None:
        raise HTTPException(404, "This user has no such fact. It may have been forgotten.")
    versions = memory.versions(user.owner, id)[::-1]
    cited = {version.id: version.source_ids[:_SOURCES_OF_A_VERSION] for version in versions}
    return user.show(
        "fact",
        fact=found,
        versions=versions,
        cited=cited,
        sources=user.by_id([each for ids in cited.values() for each in ids]),
        relations=[r for r in memory.relations(user.owner, id) if r.other.id not in cited],
    )


@routes.post("/forget", dependencies=CSRF_CHECKS)
def forget(user: CurrentSubject, id: Name) -> Response:
    removed = user.engine.memory.forget(user.owner, id)
    return RedirectResponse(link("facts", user.owner, forgotten=bool(removed) or None), 303)

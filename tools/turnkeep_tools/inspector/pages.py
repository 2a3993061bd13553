"""What each page shows. None of it counts against a key's limits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from itertools import count
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from starlette.responses import RedirectResponse, Response

from turnkeep import _check
from turnkeep._backend import ItemQuery, Owner, Wait
from turnkeep_backends.sql.browse import Browser, is_internal
from turnkeep_tools.inspector.access import CSRF_CHECKS, CurrentVisit
from turnkeep_tools.inspector.rendering import link, render
from turnkeep_tools.server import fields
from turnkeep_tools.server.fields import DEFAULT_WAIT, Label, Name

routes = APIRouter()

PAGE_SIZE = 50
_HITS = 10
_SOURCES_OF_A_VERSION = 10
_DAYS = 30
_WAIT = Wait(DEFAULT_WAIT)

PageNumber = Annotated[int, Query(ge=1, le=10**9)]


@dataclass(frozen=True, slots=True)
class Page:
    rows: Sequence[Any]
    number: int
    has_next: bool


def _page(number: int, read: Callable[[int, int], Sequence[Any]]) -> Page:
    rows = read(PAGE_SIZE + 1, (number - 1) * PAGE_SIZE)
    return Page(rows[:PAGE_SIZE], number, len(rows) > PAGE_SIZE)


class _Subject:
    """The user whom a page is about, once the key is known to reach them."""

    def __init__(self, visit: CurrentVisit, tenant: Label, user: Name) -> None:
        self.owner = Owner(visit.caller.tenant(tenant), user)
        self.engine = visit.caller.engine
        self.browser = Browser(self.engine.tables)
        self._visit = visit

    def show(self, template: str, **context: Any) -> Response:
        return render(template, visit=self._visit, owner=self.owner, **context)


Subject = Annotated[_Subject, Depends()]


@routes.get("/")
def users(visit: CurrentVisit, q: str = "", page: PageNumber = 1) -> Response:
    browser, tenant = Browser(visit.caller.engine.tables), visit.caller.key.tenant
    part = q and _check.name(q, "The filter")
    found = _page(page, lambda limit, offset: browser.users(tenant, part, limit, offset))
    return render("users", visit=visit, q=q, page=found)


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


@routes.get("/sessions")
def sessions(user: Subject, page: PageNumber = 1) -> Response:
    read = partial(user.engine.history.sessions, user.owner, None)
    return user.show("sessions", page=_page(page, read))


@routes.get("/transcript")
def transcript(
    user: Subject, session: Name, page: PageNumber = 1, turn: Name | None = None
) -> Response:
    if turn:
        page = user.browser.position(user.owner, session, turn) // PAGE_SIZE + 1
    turns = _page(page, partial(user.browser.turns, user.owner, session))
    total = user.engine.history.count(user.owner, session, None)
    return user.show("transcript", session=session, page=turns, total=total)


@routes.get("/state")
def state(user: Subject, source: Label | None = None, page: PageNumber = 1) -> Response:
    counts = user.browser.item_sources(user.owner)
    shown = source or min(counts, key=is_internal, default="api")

    def read(limit: int, offset: int) -> Sequence[Any]:
        query = ItemQuery(source=shown, limit=limit, offset=offset)
        return user.engine.state.list(user.owner, query)

    return user.show("state", counts=counts, source=shown, page=_page(page, read))


@routes.get("/whole")
def whole(user: Subject, id: Name) -> Response:
    """Show a turn or an item in full. The other pages truncate long ones."""
    if (entry := user.browser.by_id(user.owner, [id]).get(id)) is None:
        raise HTTPException(404, "This user has no such turn or item.")
    return user.show("whole", entry=entry)


@routes.get("/facts")
def facts(user: Subject, page: PageNumber = 1, forgotten: bool = False) -> Response:
    memory = user.engine.memory
    found = _page(page, lambda limit, offset: memory.list(user.owner, limit, offset, None, _WAIT))
    return user.show("facts", page=found, forgotten=forgotten)


@routes.get("/fact")
def fact(user: Subject, id: Name) -> Response:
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
        sources=user.browser.by_id(user.owner, [each for ids in cited.values() for each in ids]),
        relations=[r for r in memory.relations(user.owner, id) if r.other.id not in cited],
    )


@routes.post("/forget", dependencies=CSRF_CHECKS)
def forget(user: Subject, id: Name) -> Response:
    removed = user.engine.memory.forget(user.owner, id)
    return RedirectResponse(link("facts", user.owner, forgotten=bool(removed) or None), 303)


@routes.get("/search")
def search(user: Subject, q: fields.Query = "") -> Response:
    if not q.strip():
        return user.show("search", q="")
    engine, owner = user.engine, user.owner
    items = (
        hit
        for source in user.browser.item_sources(owner)
        if not is_internal(source)
        for hit in engine.state.search(owner, q, ItemQuery(source=source, limit=_HITS), _WAIT)
    )
    return user.show(
        "search",
        q=q,
        facts=engine.memory.search(owner, q, _HITS, None, _WAIT),
        turns=engine.history.search(owner, q, None, _HITS, _WAIT),
        items=nlargest(_HITS, items, key=lambda hit: hit.score),
    )

"""The pages on a session: its transcript, and the state that each of its threads is in."""

from collections import Counter
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from starlette.responses import Response

from turnkeep._backend import WORKING_SOURCE
from turnkeep_tools.inspector import checkpoints, receipts
from turnkeep_tools.inspector.checkpoints import Checkpoints
from turnkeep_tools.inspector.paging import PAGE_SIZE, PageNumber, page_of, read_page
from turnkeep_tools.inspector.plain import PlainReader
from turnkeep_tools.inspector.stops import Stop, stops
from turnkeep_tools.inspector.subject import CurrentSubject, Subject
from turnkeep_tools.server.fields import Label, Name

routes = APIRouter()


@routes.get("/sessions")
def sessions(user: CurrentSubject, page: PageNumber = 1) -> Response:
    history = user.api.history
    found = read_page(page, lambda limit, offset: history.sessions(limit=limit, offset=offset))
    return user.show("sessions", page=found)


@routes.get("/transcript")
def transcript(
    user: CurrentSubject, session: Name, page: PageNumber = 1, turn: Name | None = None
) -> Response:
    if turn:
        page = user.browser.position(user.owner, session, turn) // PAGE_SIZE + 1
    turns = read_page(page, partial(user.browser.turns, user.owner, session))
    sources = _sources(user, session)
    if not (sources or user.engine.history.count(user.owner, session, None)):
        raise HTTPException(404, "This user has no such session.")
    return user.show("transcript", session=session, sources=sources, page=turns)


@routes.get("/threads")
def threads(user: CurrentSubject, source: Label | None = None, page: PageNumber = 1) -> Response:
    found = user.threads()
    counts = dict(sorted(Counter(thread.source for thread in found).items()))
    shown = page_of(page, (thread for thread in found if source in (None, thread.source)))
    stopped = {each: _stops(user, each.session_id, each.source) for each in shown.rows}
    return user.show("threads", counts=counts, source=source, page=shown, stopped=stopped)


@routes.get("/thread")
def thread(
    user: CurrentSubject,
    session: Name,
    source: Label,
    checkpoint: Name | None = None,
    show: str | None = None,
    page: Annotated[int | None, Query(ge=1, le=10**9)] = None,
) -> Response:
    """Show a thread's state, at its latest checkpoint or another. `show` names a value, in full."""
    if source not in (sources := _sources(user, session)):
        raise HTTPException(404, "This user has no such thread.")
    common = {"session": session, "source": source, "sources": sources, "show": show}
    with user.api.thread(session, source=source).read() as view:
        reader = PlainReader(view)
        if source == checkpoints.SOURCE and (saved := Checkpoints(reader)).graphs:
            return user.show("checkpoints", **common, **_at_checkpoint(saved, checkpoint, page))
        # An adapter's main records have plain names, and its many small ones a folder each.
        records = sorted(view.records(), key=lambda record: "/" in record[0])
        found = page_of(page or 1, (record for record in records if show in (None, record[0])))
        values = {key: reader.record(value) for key, value in found.rows}
        notes = {k: receipts.note_of(v) for k, v in values.items() if source == WORKING_SOURCE}
        return user.show(
            "records",
            **common,
            page=found,
            values=values,
            stops=[*stops(reader, source)],
            notes=notes,
            told=receipts.look_up(user, (ref for refs in notes.values() for ref in refs)),
        )


def _at_checkpoint(saved: Checkpoints, wanted: str | None, page: int | None) -> dict[str, Any]:
    everyone = {id: each for graph in saved.graphs.values() for id, each in graph.items()}
    shown = everyone.get(wanted) if wanted else saved.latest("") or next(iter(everyone.values()))
    if shown is None:
        raise HTTPException(404, "This thread has no such checkpoint. It may have been pruned.")
    timeline = [*saved.graphs[shown.namespace].values()]
    return {
        "shown": shown,
        "latest": timeline[0],
        "live": {timeline[0], *timeline[0].ancestors()},
        "forks": saved.forks(shown.namespace),
        "page": page_of(page or timeline.index(shown) // PAGE_SIZE + 1, timeline),
    }


def _sources(user: Subject, session: str) -> list[str]:
    """Return the sources that have records in a session, with working memory last."""
    found = {thread.source for thread in user.threads() if thread.session_id == session}
    return sorted(found, key=lambda source: (source == WORKING_SOURCE, source))


def _stops(user: Subject, session: str, source: str) -> list[Stop]:
    with user.api.thread(session, source=source).read() as view:
        reader = PlainReader(view)
        if source == checkpoints.SOURCE:
            latest = Checkpoints(reader, only_latest=True).latest("")
            return [*latest.stops()] if latest else []
        return [*stops(reader, source)]

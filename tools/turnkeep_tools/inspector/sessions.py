"""The pages on a session: its transcript, and the state that each of its threads is in."""

from collections import Counter
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from starlette.responses import Response

from turnkeep import DataError
from turnkeep._backend import WORKING_SOURCE
from turnkeep_tools.inspector import checkpoints, receipts
from turnkeep_tools.inspector.checkpoints import Checkpoints
from turnkeep_tools.inspector.paging import PAGE_SIZE, PageNumber, page_of, read_page
from turnkeep_tools.inspector.plain import PlainReader
from turnkeep_tools.inspector.stops import Stop, stops
from turnkeep_tools.inspector.subject import CurrentSubject, Subject
from turnkeep_tools.inspector.transcripts import lay_out
from turnkeep_tools.server.fields import Label, Name

routes = APIRouter()


@routes.get("/sessions")
def sessions(user: CurrentSubject, page: PageNumber = 1) -> Response:
    history = user.api.history
    found = read_page(page, lambda limit, offset: history.sessions(limit=limit, offset=offset))
    return user.show("sessions", page=found)


@routes.get("/transcript")
def transcript(
    user: CurrentSubject,
    session: Name,
    before: Name | None = None,
    turn: Name | None = None,
    current: bool = False,
) -> Response:
    """Show the newest turns, those `before` one, or those around a `turn`."""
    heading, later = _heading(user, session), partial(user.browser.later, user.owner, session)
    before = later(turn, PAGE_SIZE // 2) if turn else before
    turns = user.api.history.list(session, limit=PAGE_SIZE + 1, before=before, current=current)
    rows = lay_out(turns[-PAGE_SIZE:])
    found = [stop for source in heading["sources"] for stop in _stops(user, session, source)]
    waiting_on = heading["info"].waiting_on if heading["info"] else ()
    return user.show(
        "transcript",
        **heading,
        stops=found or [Stop("paused", "", cause) for cause in waiting_on],
        rows=rows,
        abandoned=user.abandoned(turns),
        told=receipts.look_up(user, (ref for row in rows for ref in row.note)),
        current=current,
        target=turn,
        older=rows[0].turn.id if len(turns) > PAGE_SIZE else None,
        newer=later(before, PAGE_SIZE) if before and not current else None,
        is_newest=before is None,
    )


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
    common: dict[str, Any] = _heading(user, session) | {"source": source, "show": show}
    if source not in common["sources"]:
        raise HTTPException(404, "This user has no such thread.")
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
            stops=stops(reader, source),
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


def _heading(user: Subject, session: str) -> dict[str, Any]:
    """Return what every page on a session starts with. Working memory is its last source."""
    found = {thread.source for thread in user.threads() if thread.session_id == session}
    if (info := user.api.history.session(session)) is None and not found:
        raise HTTPException(404, "This user has no such session.")
    sources = sorted(found, key=lambda source: (source == WORKING_SOURCE, source))
    return {"session": session, "info": info, "sources": sources}


def _stops(user: Subject, session: str, source: str) -> list[Stop]:
    try:
        with user.api.thread(session, source=source).read() as view:
            reader = PlainReader(view)
            if source == checkpoints.SOURCE:
                latest = Checkpoints(reader, only_latest=True).latest("")
                return [*latest.stops()] if latest else []
            return stops(reader, source)
    except DataError:
        # One damaged thread must not hide the list that it is in, or its own transcript.
        return [Stop("failed", "", "[stored state that cannot be read]")]

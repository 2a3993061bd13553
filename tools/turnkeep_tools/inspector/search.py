"""Search over all that is held on one user.

It reads their data rather than an index, so that it finds every match, in what is not indexed too.
"""

import json
from collections.abc import Callable, Iterator
from heapq import nlargest
from typing import Any, Literal, NamedTuple, TypeAlias

from fastapi import APIRouter
from starlette.responses import Response

from turnkeep import DataError, Item, Turn
from turnkeep._backend import WORKING_SOURCE, Owner
from turnkeep_backends.sql.browse import ThreadInfo, is_internal
from turnkeep_memory.search.words import json_words
from turnkeep_tools.inspector import checkpoints
from turnkeep_tools.inspector.matching import Excerpt, Words
from turnkeep_tools.inspector.paging import PageNumber, page_of
from turnkeep_tools.inspector.plain import PlainReader
from turnkeep_tools.inspector.subject import CurrentSubject, Subject
from turnkeep_tools.server import fields

routes = APIRouter()

HITS = 10

Store: TypeAlias = Literal["facts", "sessions", "turns", "state", "working", "threads"]


class Value(NamedTuple):
    """A record of a thread, or a value in one of its checkpoints."""

    thread: ThreadInfo
    name: str
    checkpoint_id: str | None


class Found(NamedTuple):
    owner: Owner
    entry: Any
    excerpt: Excerpt


_Texts: TypeAlias = Iterator[tuple[Owner, Any, str]]


@routes.get("/search")
def search(
    user: CurrentSubject, q: fields.Query = "", store: Store | None = None, page: PageNumber = 1
) -> Response:
    """Show the first hits in every store, or one page of the hits in one."""
    if not q.strip():
        return user.show("search", q="")
    words = Words(q)
    pages = {
        name: page_of(page, _matches(words, texts(user)), HITS)
        for name, texts in _STORES.items()
        if store in (None, name)
    }
    return user.show("search", q=q, store=store, pages=pages, unreadable=user.unreadable)


@routes.get("/similar")
def similar(user: CurrentSubject, q: fields.Query = "") -> Response:
    """Show what the library's own search ranks first, which need not have the query's words."""
    api, sources = user.api, user.browser.item_sources(user.owner)
    items = (
        hit
        for source in sources
        if not is_internal(source)
        for hit in api.state.search(q, source=source, limit=HITS)
    )
    hits = {
        "Facts": api.memory.search(q, limit=HITS),
        "Turns": api.history.search(q, limit=HITS),
        "State": nlargest(HITS, items, key=lambda hit: hit.score),
    }
    return user.show("similar", q=q, hits=hits)


def _matches(words: Words, texts: _Texts) -> Iterator[Found]:
    for owner, entry, text in texts:
        if excerpt := words.excerpt(text):
            yield Found(owner, entry, excerpt)


def _facts(user: Subject) -> _Texts:
    memory = user.api.memory
    for fact in memory.list(limit=None):
        for version in memory.versions(fact.id)[::-1]:
            yield user.owner, version, version.text


def _sessions(user: Subject) -> _Texts:
    for info in user.api.history.sessions(limit=None):
        metadata = _json_text(info.metadata) if info.metadata else ""
        yield user.owner, info, f"{info.title or ''} {metadata}".strip()


def _turns(user: Subject) -> _Texts:
    return ((owner, turn, _turn_text(turn)) for owner, turn in user.turns())


def _items(user: Subject) -> _Texts:
    return ((user.owner, item, _item_text(item)) for item, _ in user.items(None))


def _values(user: Subject, *, working: bool) -> _Texts:
    for thread in user.threads():
        if (thread.source == WORKING_SOURCE) != working:
            continue
        try:
            values = _read_values(user, thread)
        except DataError:
            user.unreadable.append(thread)
        else:
            yield from ((user.owner, value, _json_text(data)) for value, data in values)


def _read_values(user: Subject, thread: ThreadInfo) -> list[tuple[Value, Any]]:
    with user.api.thread(thread.session_id, source=thread.source).read() as view:
        # Messages are found as turns.
        reader = PlainReader(view, messages=False)
        if thread.source == checkpoints.SOURCE:
            found = checkpoints.Checkpoints(reader).distinct_values()
            return [(Value(thread, name, each.id), data) for each, name, data in found]
        return [(Value(thread, k, None), reader.record(v)) for k, v in view.records()]


def _turn_text(turn: Turn) -> str:
    # Some adapters keep a call's arguments out of the text.
    calls = (call for call in turn.tool_calls if f"{call.name}(" not in turn.content)
    return " ".join([turn.content, *(f"{c.name}({_json_text(c.arguments)})" for c in calls)])


def _item_text(item: Item) -> str:
    address = " / ".join([*item.namespace, item.key])
    return " · ".join(filter(None, [item.text, _json_text(item.value), address]))


def _json_text(data: Any) -> str:
    return json_words(json.dumps(data, ensure_ascii=False))


_STORES: dict[Store, Callable[[Subject], _Texts]] = {
    "facts": _facts,
    "sessions": _sessions,
    "turns": _turns,
    "state": _items,
    "working": lambda user: _values(user, working=True),
    "threads": lambda user: _values(user, working=False),
}

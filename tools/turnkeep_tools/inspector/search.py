"""Search over all that is held on one user.

It reads their data rather than an index, so that it finds every match, in what is not indexed too.
"""

import json
from collections.abc import Callable, Iterator
from heapq import nlargest
from typing import Any, Literal, NamedTuple, TypeAlias

from fastapi import APIRouter
from starlette.responses import Response

from turnkeep import Item, Turn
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
_SIMILAR = 3

Store: TypeAlias = Literal["facts", "turns", "state", "working", "threads"]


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
    similar = [] if store else _similar(user, q, words)
    return user.show("search", q=q, store=store, pages=pages, similar=similar)


def _matches(words: Words, texts: _Texts) -> Iterator[Found]:
    for owner, entry, text in texts:
        if excerpt := words.excerpt(text):
            yield Found(owner, entry, excerpt)


def _similar(user: Subject, query: str, words: Words) -> list[Any]:
    """Return what the library's own search ranks first, less what has the query's words."""
    api, sources = user.api, user.browser.item_sources(user.owner)
    items = (
        hit
        for source in sources
        if not is_internal(source)
        for hit in api.state.search(query, source=source, limit=_SIMILAR)
    )
    hits: list[Any] = [
        *api.memory.search(query, limit=_SIMILAR),
        *api.history.search(query, limit=_SIMILAR),
        *nlargest(_SIMILAR, items, key=lambda hit: hit.score),
    ]
    return [hit.item for hit in hits if not words.excerpt(_text(hit.item))]


def _facts(user: Subject) -> _Texts:
    memory = user.api.memory
    for fact in memory.list(limit=None):
        for version in memory.versions(fact.id)[::-1]:
            yield user.owner, version, version.text


def _turns(user: Subject) -> _Texts:
    return ((owner, turn, _text(turn)) for owner, turn in user.turns())


def _items(user: Subject) -> _Texts:
    return ((user.owner, item, _text(item)) for item, _ in user.items(None))


def _values(user: Subject, *, working: bool) -> _Texts:
    for thread in user.threads():
        if (thread.source == WORKING_SOURCE) != working:
            continue
        with user.api.thread(thread.session_id, source=thread.source).read() as view:
            # Messages are found as turns.
            reader = PlainReader(view, messages=False)
            if thread.source == checkpoints.SOURCE:
                found = checkpoints.Checkpoints(reader).distinct_values()
                values = [(Value(thread, name, each.id), data) for each, name, data in found]
            else:
                values = [(Value(thread, k, None), reader.record(v)) for k, v in view.records()]
        yield from ((user.owner, value, _json_text(data)) for value, data in values)


def _text(entry: Any) -> str:
    if isinstance(entry, Turn):
        return entry.content
    if isinstance(entry, Item):
        address = " / ".join([*entry.namespace, entry.key])
        return " ".join(filter(None, [entry.text, _json_text(entry.value), address]))
    return str(entry.text)


def _json_text(data: Any) -> str:
    return json_words(json.dumps(data, ensure_ascii=False))


_STORES: dict[Store, Callable[[Subject], _Texts]] = {
    "facts": _facts,
    "turns": _turns,
    "state": _items,
    "working": lambda user: _values(user, working=True),
    "threads": lambda user: _values(user, working=False),
}

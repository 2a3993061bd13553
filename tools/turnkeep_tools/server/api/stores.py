"""Turnkeep's own routes for history and state: the library's calls, one for one."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, Strict
from typing_extensions import TypedDict

from turnkeep import _check, _messages
from turnkeep._backend import SHARED_USER, ItemQuery, NewItem, Owner
from turnkeep._errors import ValidationError
from turnkeep._types import Deleted, Item, SessionInfo, Turn
from turnkeep_backends import wire
from turnkeep_tools.server.api.history import DeleteHistory, TurnInput
from turnkeep_tools.server.api.state import DeleteState, ForSource, GetState, Nothing
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    NO_UNKNOWN_FIELDS,
    Body,
    Count,
    ForSession,
    ForUser,
    JsonObject,
    Label,
    Name,
    Namespace,
    Prefix,
    Query,
    Seconds,
    Waiting,
)
from turnkeep_tools.server.replies import own_routes

routes = own_routes("stores")


class TurnToAppend(TurnInput):
    extract: bool = True


class AppendTurns(ForSession):
    source: Label = "api"
    turns: list[TurnToAppend]
    metadata: JsonObject | None = None


class ListTurns(ForSession):
    source: Label | None = None
    limit: Count | None = Field(None, description="The newest so many turns.")
    current: bool = Field(False, description="Only the chat as its user sees it.")
    before: Name | None = Field(None, description="Only the turns before the one with this id.")


class GetTurns(ForUser):
    ids: list[Name]


class ListSessions(ForUser):
    source: Label | None = None
    limit: Count | None = None
    offset: Count = 0
    session_id: Name | None = Field(None, description="Only this session.")


class PinSession(ForSession):
    pinned: bool = True


class UpdateSession(ForSession):
    model_config = NO_UNKNOWN_FIELDS

    remember: bool


class RetractTurns(ForUser):
    retracted: dict[Name, bool] = Field(description="By turn id. False restores a turn.")


class DeleteTurns(DeleteHistory):
    ids: list[Name] | None = None


class ItemInput(Body):
    namespace: Namespace
    key: Name
    value: JsonObject
    source: Label = "api"
    text: str | None = None
    index: bool = True
    vectors: Annotated[tuple[int, str], Strict(False)] | None = Field(
        None, description="The length of each, and all as little-endian float32 in base64."
    )
    extract: bool = False
    replace_derived_facts: bool = False
    metadata: JsonObject | None = None
    ttl: Seconds | None = None
    belongs_to: Name | None = Field(None, description="The owner of one of the tenant's items.")


class PutItems(ForUser):
    items: list[ItemInput] = Field(min_length=1)


class UnderPrefix(ForSource):
    prefix: Prefix = Field([])


class ListItems(UnderPrefix):
    keys: list[Name] | None = None
    limit: Count = 100
    offset: Count = 0


class SearchItems(Waiting, UnderPrefix):
    query: Query
    limit: Count = 10


class TouchItems(ForSource):
    namespace: Namespace
    keys: list[Name]


class DeleteItems(DeleteState):
    keys: list[Name] | None = Field(None, description="Null for every key.")


class Turns(TypedDict):
    turns: list[Turn]


class Sessions(TypedDict):
    sessions: list[SessionInfo]


class PutResult(TypedDict):
    """What the server adds to an item that was put."""

    id: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    created: bool


class StoredItem(PutResult):
    namespace: list[str]
    key: str
    source: str
    value: dict[str, Any]
    text: str | None
    vectors: tuple[int, str] | None


class Receipts(TypedDict):
    items: list[PutResult]


class OneItem(TypedDict):
    item: StoredItem | None


class ItemPage(TypedDict):
    items: list[StoredItem]
    total: int


class ItemHit(TypedDict):
    item: StoredItem
    score: float


class ItemHits(TypedDict):
    hits: list[ItemHit]


class ItemNamespaces(TypedDict):
    namespaces: list[tuple[str, ...]]


@routes.post("/history/append")
def append_turns(caller: Calling, body: AppendTurns) -> Turns:
    """Add turns to a session, all or none. One add for every 100 that are new."""
    owner, turns = caller.owner(body), []
    for i, turn in enumerate(body.turns):
        fields = dict(turn)
        extract = fields.pop("extract")
        turns.append(_messages.read_turn(fields, f"turns[{i}]", extract=extract))
    with caller.atomically(owner):
        history = caller.engine.history
        stored = history.append(owner, body.session_id, body.source, turns, body.metadata)
        caller.charge_add(wire.cost_of_append(stored))
    return {"turns": stored}


@routes.post("/history/list")
def list_turns(caller: Calling, body: ListTurns) -> Turns:
    """Read a session, oldest first. One retrieval."""
    owner, history = caller.reader(body), caller.engine.history
    which = body.session_id, body.source, body.limit or None
    return {"turns": history.list(owner, *which, current=body.current, before=body.before)}


@routes.post("/history/get")
def get_turns(caller: Calling, body: GetTurns) -> Turns:
    """Read those of the turns that exist, in any order. One retrieval."""
    return {"turns": caller.engine.history.get(caller.reader(body), body.ids)}


@routes.post("/history/sessions")
def list_sessions(caller: Calling, body: ListSessions) -> Sessions:
    """List a user's sessions, last written first. One retrieval."""
    owner, history = caller.reader(body), caller.engine.history
    which = body.source, body.limit, body.offset
    return {"sessions": history.sessions(owner, *which, only=body.session_id)}


@routes.post("/history/pin")
def pin_session(caller: Calling, body: PinSession) -> Nothing:
    """Keep a sweep from removing a session, or allow it again. Free."""
    caller.engine.history.pin(caller.owner(body), body.session_id, body.pinned)
    return {}


@routes.post("/history/update")
def update_session(caller: Calling, body: UpdateSession) -> Nothing:
    """Change a session's settings, before or after its first turn. Free."""
    caller.engine.history.update(caller.owner(body), body.session_id, remember=body.remember)
    return {}


@routes.post("/history/retract")
def retract_turns(caller: Calling, body: RetractTurns) -> Nothing:
    """Take turns back, so that no fact or quote rests on them, or restore them. Free."""
    caller.engine.history.set_retracted(caller.owner(body), body.retracted)
    return {}


@routes.post("/history/delete")
def delete_turns(caller: Calling, body: DeleteTurns) -> Deleted:
    """Delete a session with its threads and working memory, or turns by id. Free."""
    owner, history = caller.owner(body), caller.engine.history
    options = body.source, body.delete_derived_facts
    if body.session_id is None:
        return history.delete_turns(owner, body.ids or [], *options)
    return history.delete_session(owner, body.session_id, *options)


@routes.post("/state/put")
def put_items(caller: Calling, body: PutItems) -> Receipts:
    """Store items, all or none. One add for each that changes."""
    owner = caller.owner(body)
    items = [_new_item(owner, item) for item in body.items]
    with caller.atomically(owner):
        stored = caller.engine.state.put(owner, items)
        caller.charge_add(sum(item.created for item in stored))
    return {"items": [_receipt(item) for item in stored]}


def _new_item(owner: Owner, item: ItemInput) -> NewItem:
    if item.belongs_to is not None and owner.user != SHARED_USER:
        raise ValidationError(f"belongs_to is for the items of the user {SHARED_USER}")
    try:
        vectors = wire.read_vectors(item.vectors)
    except ValueError:
        raise ValidationError("vectors must be a length, and rows of that many float32") from None
    checked = None if vectors is None else _check.vectors(vectors, "vectors", 2)
    return wire.read(NewItem, {**dict(item), "vectors": checked})


def _receipt(item: Item) -> PutResult:
    return PutResult(
        id=item.id,
        created_at=item.created_at,
        updated_at=item.updated_at,
        expires_at=item.expires_at,
        created=item.created,
    )


@routes.post("/state/get")
def get_item(caller: Calling, body: GetState) -> OneItem:
    """Read the item under a key. One retrieval."""
    owner, state = caller.reader(body), caller.engine.state
    item = state.get(owner, body.source, tuple(body.namespace), body.key)
    return {"item": wire.write_item(item) if item else None}


@routes.post("/state/list")
def list_items(caller: Calling, body: ListItems) -> ItemPage:
    """List the items under a prefix, last written first. One retrieval."""
    owner, state = caller.reader(body), caller.engine.state
    keys = None if body.keys is None else frozenset(body.keys)
    query = replace(_query(body), keys=keys, limit=body.limit, offset=body.offset)
    items, total = state.page(owner, query)
    return {"items": [*map(wire.write_item, items)], "total": total or 0}


@routes.post("/state/search")
def search_items(caller: Calling, body: SearchItems) -> ItemHits:
    """Rank the items under a prefix, by cosine if embedded and else by words. One retrieval."""
    owner, query = caller.reader(body), replace(_query(body), limit=body.limit)
    hits = caller.engine.state.search(owner, body.query, query, body.job_wait)
    return {"hits": [{"item": wire.write_item(hit.item), "score": hit.score} for hit in hits]}


@routes.post("/state/namespaces")
def list_item_namespaces(caller: Calling, body: UnderPrefix) -> ItemNamespaces:
    """List the namespaces that hold an item, in any order. One retrieval."""
    return {"namespaces": caller.engine.state.namespaces(caller.reader(body), _query(body))}


@routes.post("/state/touch")
def touch_items(caller: Calling, body: TouchItems) -> Nothing:
    """Start the TTL of these items again. Free."""
    caller.engine.state.touch(caller.owner(body), body.source, tuple(body.namespace), body.keys)
    return {}


@routes.post("/state/delete")
def delete_items(caller: Calling, body: DeleteItems) -> Deleted:
    """Delete keys from one namespace. Free."""
    owner, namespace = caller.owner(body), tuple(body.namespace)
    state = caller.engine.state
    return state.delete(owner, body.source, namespace, body.keys, body.delete_derived_facts)


def _query(body: UnderPrefix) -> ItemQuery:
    return ItemQuery(source=body.source, prefix=tuple(body.prefix))

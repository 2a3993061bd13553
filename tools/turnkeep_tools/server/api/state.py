"""`/v1/state/*` of the MemorySync API."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

from fastapi import Request
from pydantic import Field
from typing_extensions import TypedDict

from turnkeep import _json
from turnkeep._backend import ItemQuery, NewItem, Wait
from turnkeep._errors import QuotaError
from turnkeep._types import Item, SessionInfo
from turnkeep_backends import wire
from turnkeep_backends.packed.envelopes import owner_of
from turnkeep_backends.packed.layout import CLIENT_SOURCE
from turnkeep_tools.server.api.history import Deletion, deletion
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    DEFAULT_WAIT,
    NO_UNKNOWN_FIELDS,
    Count,
    ForUser,
    JsonObject,
    Label,
    Name,
    Namespace,
    Prefix,
    Query,
)
from turnkeep_tools.server.options import Options
from turnkeep_tools.server.packed import for_client, pass_on_touch, refuse_rows
from turnkeep_tools.server.replies import Routes, problems

_IN_ROWS = "Turnkeep's own client asked for a thread that these routes cannot show."
routes = Routes(
    prefix="/v1/state", tags=["state"], responses=problems({409: _IN_ROWS, 501: _IN_ROWS})
)

PageSize = Annotated[int, Field(ge=1, le=5000)]


class ForSource(ForUser):
    source: Label = "api"


class GetState(ForSource):
    namespace: Namespace
    key: Name


class PutState(GetState):
    value: JsonObject
    text: str | None = Field(None, description="What search ranks; by default the value's JSON.")
    index: bool = True
    extract: bool = False
    replace_derived_facts: bool = False
    metadata: JsonObject | None = None


class ListState(ForSource):
    namespace_prefix: Prefix = Field([])
    limit: PageSize = 100
    offset: Count = 0


class SearchState(ForSource):
    query: Query
    namespace_prefix: Prefix = Field([])
    limit: int = Field(10, ge=1, le=100)


class DeleteState(ForSource):
    model_config = NO_UNKNOWN_FIELDS

    namespace: Namespace
    keys: list[Name] | None = Field(None, max_length=1000, description="Null for every key.")
    delete_derived_facts: bool = False


class ListNamespaces(ForSource):
    prefix: Prefix = Field([])
    max_depth: Count | None = None
    limit: PageSize = 100
    offset: Count = 0


class StateItem(TypedDict):
    id: str
    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any]
    text: str
    source: str
    created_at: datetime
    updated_at: datetime
    score: NotRequired[float]


class Nothing(TypedDict):
    """An empty object."""


class Put(TypedDict):
    item: StateItem | Nothing
    created: bool
    request_id: str | None
    deleted_fact_ids: list[str]
    status: Literal["ok", "skipped"]


class Got(TypedDict):
    item: StateItem | None


class StatePage(TypedDict):
    items: list[StateItem]
    total: int


class Namespaces(TypedDict):
    namespaces: list[tuple[str, ...]]
    sessions: NotRequired[list[SessionInfo]]
    packs: NotRequired[list[StateItem]]


def _item(item: Item) -> StateItem:
    return {
        "id": item.id,
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "text": _json.text(item.value) if item.text is None else item.text,
        "source": item.source,
        "created_at": item.created_at,
        "updated_at": item.updated_at,
    }


@routes.post("/put")
def put_state(caller: Calling, body: PutState) -> Put:
    """Store a value under a key. One add, or free if the key already holds it."""
    owner = caller.owner(body)
    new = wire.read(NewItem, {**dict(body), "belongs_to": owner_of(owner, body.value)})
    try:
        with caller.atomically(owner):
            if body.source == CLIENT_SOURCE:
                refuse_rows(caller.engine, owner, new.namespace, writing=True)
                pass_on_touch(caller.engine, owner, new.namespace, new.key)
            [(item, dropped)] = caller.engine.plain.state.put_reporting(owner, [new])
            if item.created:
                caller.charge_add()
    except QuotaError:
        return Put(item={}, created=False, request_id=None, deleted_fact_ids=[], status="skipped")
    return {
        "item": _item(item),
        "created": item.created,
        "request_id": item.id if item.created and body.extract else None,
        "deleted_fact_ids": dropped,
        "status": "ok",
    }


@routes.post("/get")
def get_state(request: Request, caller: Calling, body: GetState) -> Got:
    """Read the value under a key. One retrieval."""
    owner = caller.owner(body)
    if not caller.may_retrieve():
        return {"item": None}
    item = caller.engine.plain.state.get(owner, body.source, tuple(body.namespace), body.key)
    return {"item": _item(for_client(request, item)) if item else None}


@routes.post("/list")
def list_state(request: Request, caller: Calling, body: ListState) -> StatePage:
    """List the values under a prefix, strictly last written first. One retrieval.

    A list that starts after a put was acknowledged includes it and every put before it.
    """
    owner, prefix = caller.owner(body), tuple(body.namespace_prefix)
    if not caller.may_retrieve():
        return {"items": [], "total": 0}
    items, total = caller.engine.plain.page(owner, body.source, prefix, body.limit, body.offset)
    if body.source == CLIENT_SOURCE and not items:
        refuse_rows(caller.engine, owner, prefix)
    return {"items": [_item(for_client(request, item)) for item in items], "total": total or 0}


@routes.post("/search")
def search_state(request: Request, caller: Calling, body: SearchState) -> StatePage:
    """Rank the values under a prefix, by cosine if embedded and else by words. One retrieval."""
    owner = caller.owner(body)
    if not caller.may_retrieve():
        return {"items": [], "total": 0}
    query = ItemQuery(source=body.source, prefix=tuple(body.namespace_prefix), limit=body.limit)
    hits = caller.engine.plain.state.search(owner, body.query, query, Wait(DEFAULT_WAIT))
    items: list[StateItem] = [
        {**_item(for_client(request, hit.item)), "score": hit.score} for hit in hits
    ]
    return {"items": items, "total": len(items)}


@routes.post("/delete")
def delete_state(caller: Calling, body: DeleteState) -> Deletion:
    """Delete keys from one namespace. Free."""
    owner, state = caller.owner(body), caller.engine.plain.state
    which = body.source, tuple(body.namespace), body.keys
    return deletion(state.delete(owner, *which, body.delete_derived_facts))


@routes.post("/namespaces")
def list_state_namespaces(caller: Calling, body: ListNamespaces, options: Options) -> Namespaces:
    """List the namespaces that hold a value, sorted. One retrieval."""
    owner, store = caller.owner(body), caller.engine.plain
    if not caller.may_retrieve():
        return {"namespaces": []}
    found = store.namespaces(owner, body.source, tuple(body.prefix))
    cut = sorted({namespace[: body.max_depth] for namespace in found})
    reply: Namespaces = {"namespaces": cut[body.offset :][: body.limit]}
    if options.sessions:
        sessions, packs = store.survey(owner)
        reply["sessions"], reply["packs"] = sessions, [_item(pack) for pack in packs]
    return reply

"""`/memory/*` of the MemorySync API: the key gives the tenant and a header gives the user.

These are the same facts as under `/v1/memory`, where the id `7` is written `m_7`.
"""

import hashlib
import time
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Self

from fastapi import Depends, Header, HTTPException, Path, Request
from pydantic import AliasChoices, BeforeValidator, Field, model_validator
from typing_extensions import TypedDict

from turnkeep import _check, _json
from turnkeep._backend import RESERVED_PREFIX, NewItem, Owner, Wait
from turnkeep._errors import QuotaError, ValidationError
from turnkeep._types import Fact
from turnkeep_tools.server.api.memory import HowMany, metadata_of
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    DEFAULT_WAIT,
    NO_UNKNOWN_FIELDS,
    Body,
    FactText,
    JsonObject,
    Label,
    Name,
    Query,
    Time,
)
from turnkeep_tools.server.replies import Routes, problems

routes = Routes(tags=["end user"])

_REFS_SOURCE, _REFS = RESERVED_PREFIX + "server", ("client_ref",)
_MISSING = problems({404: "The user has no such memory."})


def _from_utf8(header: str) -> str:
    return header.encode("latin-1").decode("utf-8", "surrogateescape")


async def _end_user(
    request: Request,
    caller: Calling,
    user: Annotated[Name, BeforeValidator(_from_utf8), Header(alias="X-End-User-ID")] = "default",
) -> Owner:
    if request.app.state.require_end_user and "x-end-user-id" not in request.headers:
        raise HTTPException(400, "Name the user in the X-End-User-ID header.")
    return Owner(caller.home_tenant, user)


EndUser = Annotated[Owner, Depends(_end_user)]
MemoryId = Annotated[int, Path(ge=1)]
Tags = Annotated[list[Label], Field(max_length=100)]
Importance = Annotated[float, Field(ge=0, le=1)]


class UpdateMemory(Body):
    tags: Tags | None = None
    importance: Importance | None = None
    metadata: JsonObject | None = None
    source: Label | None = None


class AddMemory(UpdateMemory):
    text: FactText = Field(
        validation_alias=AliasChoices("text", "content"), description="Or `content`."
    )
    session_id: Name | None = None
    end_user_id: Name | None = None
    client_ref: Annotated[str, Field(min_length=1, max_length=128)] | None = None


class QueryFilters(Body):
    source: Label | None = None
    tags: Tags | None = None
    memory_type: str | None = None
    since: Time | None = None
    until: Time | None = None


class SearchMemories(Body):
    query: Query
    k: HowMany = 10
    filters: QueryFilters | None = None
    session_id: Name | None = None


class ForgetFilters(Body):
    model_config = NO_UNKNOWN_FIELDS

    source: Label | None = None
    tags: Tags | None = None
    before: Time | None = None
    after: Time | None = None


class ForgetMemories(Body):
    """Give either `memory_ids`, or `filters` with at least one criterion."""

    model_config = NO_UNKNOWN_FIELDS

    memory_ids: list[int] | None = Field(None, min_length=1, max_length=1000)
    filters: ForgetFilters | None = None
    dry_run: bool = False
    reason: str | None = Field(None, description="Accepted, and not kept.")

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.memory_ids is None) == (self.filters is None):
            raise ValidationError("give either memory_ids or filters, not both or neither")
        if self.filters and not any(dict(self.filters).values()):
            raise ValidationError("filters must set at least one criterion")
        return self


class MemoryRecord(TypedDict):
    id: int
    text: str
    tags: tuple[str, ...]
    source: str | None
    importance: float | None
    metadata: dict[str, Any]
    created_at: datetime | None
    score: NotRequired[float]


class NotStored(TypedDict):
    """`skipped` with a reason; or `ok` alone, when the key is at its limit."""

    status: Literal["skipped", "ok"]
    reason: NotRequired[Literal["already_ingested", "excluded_by_policy"]]
    memory_ids: NotRequired[list[int]]


class Found(TypedDict):
    memories: list[MemoryRecord]
    latency_ms: float
    session_id: str | None


class Ingestion(TypedDict):
    memory_id: str
    processing_status: Literal["completed"]


def _number(fact_id: str) -> int:
    return int(fact_id.removeprefix("m_"))


def _record(fact: Fact | None) -> MemoryRecord:
    if fact is None:
        raise HTTPException(404, "This user has no such memory.")
    return {
        "id": _number(fact.id),
        "text": fact.text,
        "tags": fact.tags,
        "source": fact.source,
        "importance": fact.importance,
        "metadata": metadata_of(fact),
        "created_at": fact.created_at,
    }


def _matches(
    fact: Fact,
    source: str | None,
    after: datetime | None,
    before: datetime | None,
) -> bool:
    made = fact.created_at
    return (
        source in (None, fact.source)
        and (after is None or (made is not None and made >= after))
        and (before is None or (made is not None and made <= before))
    )


@routes.post("/memory/add")
def add_memory(caller: Calling, owner: EndUser, body: AddMemory) -> MemoryRecord | NotStored:
    """Store text as one fact. One add, or free if its `client_ref` is known."""
    owner = owner._replace(user=body.end_user_id or owner.user)
    memory, state = caller.engine.memory, caller.engine.state
    ref = body.client_ref and hashlib.sha256(_json.encode(body.client_ref)).hexdigest()
    known = state.get(owner, _REFS_SOURCE, _REFS, ref) if ref else None
    if known and (fact := memory.get(owner, known.value["id"])):
        return {"status": "skipped", "reason": "already_ingested", "memory_ids": [_number(fact.id)]}
    try:
        fact = memory.add(
            owner,
            body.text,
            None,
            None,
            body.metadata,
            source=body.source or "api",
            session_id=body.session_id,
            tags=tuple(body.tags or ()),
            importance=body.importance,
            pay=caller.charge_add,
        )
    except QuotaError:
        return {"status": "ok"}
    if fact is None:
        return {"status": "skipped", "reason": "excluded_by_policy", "memory_ids": []}
    if ref:
        value = {"id": fact.id}
        note = NewItem(namespace=_REFS, key=ref, value=value, source=_REFS_SOURCE, index=False)
        state.put(owner, [note])
    return _record(fact)


@routes.post("/memory/query")
def search_memories(caller: Calling, owner: EndUser, body: SearchMemories) -> Found:
    """Rank the current facts that pass the filters, best first. One retrieval."""
    started, wanted = time.perf_counter(), body.filters or QueryFilters()
    memories: list[MemoryRecord] = []
    if caller.may_retrieve():
        limit = _check.MAX_INTEGER if body.filters else body.k
        hits = caller.engine.memory.search(owner, body.query, limit, None, Wait(DEFAULT_WAIT))
        memories = [
            {**_record(hit.item), "score": hit.score}
            for hit in hits
            if _matches(hit.item, wanted.source, wanted.since, wanted.until)
            and (not wanted.tags or not set(wanted.tags).isdisjoint(hit.item.tags))
            and wanted.memory_type in (None, hit.item.category)
        ]
    latency = round((time.perf_counter() - started) * 1000, 1)
    return {"memories": memories[: body.k], "latency_ms": latency, "session_id": body.session_id}


@routes.delete("/memory/forget")
def forget_memories(caller: Calling, owner: EndUser, body: ForgetMemories) -> list[int]:
    """Remove facts with their versions, and return which of those selected existed. Free."""
    memory = caller.engine.memory
    if wanted := body.filters:
        ids = [
            fact.id
            for fact in memory.list(owner, None, 0, None, Wait(DEFAULT_WAIT))
            if _matches(fact, wanted.source, wanted.after, wanted.before)
            # Every tag, unlike in a query: in doubt, a delete takes less.
            and set(wanted.tags or ()) <= set(fact.tags)
        ]
    else:
        given = dict.fromkeys(f"m_{number}" for number in body.memory_ids or ())
        ids = [fact_id for fact_id in given if memory.get(owner, fact_id)]
    if not body.dry_run:
        memory.forget_many(owner, ids)
    return [_number(fact_id) for fact_id in ids]


@routes.get("/memory/{memory_id}", responses=_MISSING)
def get_memory(caller: Calling, owner: EndUser, memory_id: MemoryId) -> MemoryRecord:
    """Read one fact. One retrieval; at the limit it is not found."""
    may = caller.may_retrieve()
    return _record(caller.engine.memory.get(owner, f"m_{memory_id}") if may else None)


@routes.patch("/memory/{memory_id}", responses=_MISSING)
def update_memory(
    caller: Calling, owner: EndUser, memory_id: MemoryId, body: UpdateMemory
) -> MemoryRecord:
    """Replace a fact's tags, importance, metadata or source. Its text cannot change. Free."""
    return _record(caller.engine.memory.update(owner, f"m_{memory_id}", **dict(body)))


@routes.get("/v1/memory/status/{memory_id}", responses=_MISSING)
def get_memory_status(caller: Calling, owner: EndUser, memory_id: MemoryId) -> Ingestion:
    """Confirm that a fact is stored: it has no id until it is. Free."""
    record = _record(caller.engine.memory.get(owner, f"m_{memory_id}"))
    return {"memory_id": f"m_{record['id']}", "processing_status": "completed"}

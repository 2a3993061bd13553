"""`/v1/memory/*` of the MemorySync API."""

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, get_args

from fastapi import Request
from pydantic import Field
from typing_extensions import TypedDict

from turnkeep import _check, _json
from turnkeep._backend import Owner
from turnkeep._errors import QuotaError
from turnkeep._types import Category, Fact, Hit, Turn
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    IN_PATH,
    Count,
    ForUser,
    JsonObject,
    Label,
    Name,
    Query,
    Time,
    checked,
    lengths,
)
from turnkeep_tools.server.options import NO_OPTIONS, Options, ReadOptions
from turnkeep_tools.server.replies import Routes, problems

routes = Routes(prefix="/v1/memory", tags=["memory"])

HowMany = Annotated[int, Field(ge=1, le=50)]
_RECALL_TOKENS = 2000
_ROLE = "(user|human|assistant|ai|system|tool)"
_ROLE_PREFIX = re.compile(rf"\s*{_ROLE}\s*:\s*", re.IGNORECASE)
_ROLE_HEAD = re.compile(rf"{_ROLE}(@|\Z)", re.IGNORECASE)


class AddTurn(ForUser):
    text: str
    role: Annotated[str, lengths(1, _check.MAX_ROLE_LENGTH), checked(_check.role)] | None = None
    speaker: str | None = None
    occurred_at: Time | None = None
    metadata: JsonObject | None = None
    source: Label = "chat"


class QueryMemories(ForUser):
    prompt: Query
    k: HowMany = 10


class RecallMemories(QueryMemories):
    types: list[str] | None = Field(
        None, max_length=100, description="Categories; unknown ones are dropped."
    )


class MemoryEntry(TypedDict):
    memory_id: str
    raw_text: str
    value: str
    type: Category
    source: str | None
    metadata: dict[str, Any]
    occurred_at: datetime | None
    created_at: datetime | None
    score: NotRequired[float]
    fact: NotRequired[Fact]


class TurnAdded(TypedDict):
    status: Literal["processing", "ok"]
    processing_status: Literal[
        "distilling", "skipped_non_user_turn", "skipped_low_value", "skipped_replay", "skipped"
    ]
    request_id: str | None
    already_exists: bool
    memory_id: None


class Memories(TypedDict):
    memories: list[MemoryEntry]


class Queried(Memories):
    turns: NotRequired[list[Hit[Turn]]]


class Recalled(Memories):
    context: str


def metadata_of(fact: Fact) -> dict[str, Any]:
    """The MemorySync API has no field for a fact's session: it goes among the metadata."""
    return {**fact.metadata, "session_id": fact.session_id} if fact.session_id else fact.metadata


def _entry(fact: Fact, options: ReadOptions) -> MemoryEntry:
    entry: MemoryEntry = {
        "memory_id": fact.id,
        "raw_text": fact.text,
        "value": fact.text,
        "type": fact.category,
        "source": fact.source,
        "metadata": metadata_of(fact),
        "occurred_at": fact.occurred_at,
        "created_at": fact.created_at,
    }
    return entry if options is NO_OPTIONS else {**entry, "fact": fact}


def _scored(hits: Sequence[Hit[Fact]], options: ReadOptions) -> list[MemoryEntry]:
    return [{**_entry(hit.item, options), "score": hit.score} for hit in hits]


def _who_said_what(turn: AddTurn) -> tuple[str, str]:
    prefix = _ROLE_PREFIX.match(turn.text)
    heads = (turn.speaker, (turn.metadata or {}).get("role"))
    named = prefix or next(filter(None, (_ROLE_HEAD.match(str(head)) for head in heads)), None)
    role = turn.role or (_check.role(named[1], "role") if named else "user")
    is_label = prefix and _check.role(prefix[1], "role") == role
    return role, turn.text[prefix.end() :] if prefix and is_label else turn.text


@routes.post("/add_turn")
def add_turn(request: Request, caller: Calling, body: AddTurn) -> TurnAdded:
    """Draw facts from a user's turn in the background, without keeping the turn. One add."""
    owner = caller.owner(body)
    role, text = _who_said_what(body)
    session_id = (body.metadata or {}).get("session_id")
    if session_id is not None:
        session_id = _check.name(str(session_id), "metadata.session_id")
    added = TurnAdded(
        status="ok",
        processing_status="skipped",
        request_id=None,
        already_exists=False,
        memory_id=None,
    )
    when = body.occurred_at and body.occurred_at.astimezone(UTC).isoformat()
    identity = [body.speaker, when, body.text]
    try:
        with caller.atomically(owner):
            is_new = (
                role == "user"
                and bool(text.strip())
                and caller.engine.memory.ingest(
                    owner,
                    text,
                    source=body.source,
                    session_id=session_id,
                    occurred_at=body.occurred_at,
                    metadata=body.metadata,
                    replay_key=hashlib.sha256(_json.encode(identity)).hexdigest(),
                )
            )
            caller.charge_add()
    except QuotaError:
        return added
    if role != "user":
        return {**added, "processing_status": "skipped_non_user_turn"}
    if not text.strip():
        return {**added, "processing_status": "skipped_low_value"}
    if not is_new:
        return {**added, "processing_status": "skipped_replay", "already_exists": True}
    added["request_id"] = request.state.request_id
    return {**added, "status": "processing", "processing_status": "distilling"}


@routes.post("/recall")
def recall_memories(caller: Calling, body: RecallMemories, options: Options) -> Recalled:
    """Find the facts that bear on a prompt, also as text to put in it. One retrieval."""
    owner, memory = caller.owner(body), caller.engine.memory
    if not caller.may_retrieve():
        return {"context": "", "memories": []}
    # The API bounds the text by a number of facts, and our own client by a number of tokens.
    tokens, limit = (_RECALL_TOKENS, body.k) if options.tokens is None else (options.tokens, None)
    context, hits = memory.briefing(
        owner,
        body.prompt,
        tokens,
        options.as_of,
        options.job_wait,
        limit=limit,
        categories=[c for c in get_args(Category) if c in body.types] if body.types else None,
    )
    return {"context": context, "memories": _scored(hits, options)}


@routes.post("/query")
def query_memories(caller: Calling, body: QueryMemories, options: Options) -> Queried:
    """Rank the current facts, best first. One retrieval."""
    owner, memory = caller.owner(body), caller.engine.memory
    if not caller.may_retrieve():
        return {"memories": []}
    limit = body.k if options.limit is None else options.limit
    if options.turns:
        search = caller.engine.plain.history.search
        turns = search(owner, body.prompt, options.session_id, limit, options.job_wait)
        return {"memories": [], "turns": turns}
    if options.best:
        fact = memory.recall(owner, body.prompt, options.as_of, options.job_wait)
        return {"memories": [_entry(fact, options)] if fact else []}
    hits = memory.search(owner, body.prompt, limit, options.as_of, options.job_wait)
    return {"memories": _scored(hits, options)}


# The SDK does not encode the segments, so a user id may span several.
@routes.get("/{tenant_id}/{user_id:path}/list", responses=problems({404: "An id is empty."}))
def list_memories(
    caller: Calling,
    tenant_id: Annotated[Label, IN_PATH],
    user_id: Annotated[Name, IN_PATH],
    options: Options,
    limit: Count = 0,
    offset: Count = 0,
) -> Memories:
    """List the current facts, newest first: all of them if `limit` is 0. One retrieval."""
    owner, memory = Owner(caller.tenant(tenant_id), user_id), caller.engine.memory
    if not caller.may_retrieve():
        return {"memories": []}
    facts = memory.list(owner, limit or None, offset, options.as_of, options.job_wait)
    return {"memories": [_entry(fact, options) for fact in facts]}

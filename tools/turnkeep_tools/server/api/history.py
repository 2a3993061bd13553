"""`/v1/history/*` of the MemorySync API."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import TypedDict

from turnkeep import _check, _messages
from turnkeep._errors import QuotaError, ValidationError
from turnkeep._types import Deleted, Turn
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    NO_UNKNOWN_FIELDS,
    Body,
    Count,
    ForUser,
    Json,
    JsonObject,
    Label,
    Name,
    Time,
    lengths,
)
from turnkeep_tools.server.options import Options
from turnkeep_tools.server.replies import Routes

routes = Routes(prefix="/v1/history", tags=["history"])


def _turn_id(value: Any) -> Any:
    return f"h_{value}" if type(value) is int else value


class TurnInput(Body):
    role: Annotated[str, lengths(1, _check.MAX_ROLE_LENGTH)]
    content: str
    seq: Count | None = None
    occurred_at: Time | None = None
    payload: Json = None
    idempotency_key: Annotated[str, lengths(1, _messages.MAX_IDEMPOTENCY_KEY_LENGTH)] | None = None


class AppendHistory(ForUser):
    session_id: Name
    turns: list[TurnInput] = Field(min_length=1, max_length=100)
    source: Label = "api"
    extract: bool = True
    metadata: JsonObject | None = None


class ListHistory(ForUser):
    session_id: Name
    source: Label | None = None
    limit: int = Field(0, ge=0, le=5000, description="The newest so many turns; 0 for all.")


class DeleteHistory(ForUser):
    """Give either `session_id` or `ids`."""

    model_config = NO_UNKNOWN_FIELDS

    session_id: Name | None = None
    ids: (
        list[Annotated[Name, BeforeValidator(_turn_id, json_schema_input_type=str | int)]] | None
    ) = Field(None, min_length=1, max_length=10_000)
    source: Label | None = None
    delete_derived_facts: bool = False

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.session_id is None) == (self.ids is None):
            raise ValidationError("give either session_id or ids, not both or neither")
        return self


class HistoryTurn(TypedDict):
    id: str
    session_id: str
    role: str
    content: str
    seq: int | None
    occurred_at: datetime | None
    payload: Any
    source: str
    created_at: datetime
    created: NotRequired[bool]


class Appended(TypedDict):
    items: list[HistoryTurn]
    request_ids: list[str]
    status: Literal["ok", "skipped"]


class HistoryPage(TypedDict):
    items: list[HistoryTurn]
    total: int
    summary: NotRequired[str]


class Deletion(TypedDict):
    deleted_ids: list[str]
    deleted_fact_ids: list[str]


def deletion(deleted: Deleted) -> Deletion:
    return {"deleted_ids": deleted.ids, "deleted_fact_ids": deleted.fact_ids}


def _turn(turn: Turn) -> HistoryTurn:
    return {
        "id": turn.id,
        "session_id": turn.session_id,
        "role": turn.role,
        "content": turn.content,
        "seq": turn.seq,
        "occurred_at": turn.occurred_at,
        "payload": turn.payload,
        "source": turn.source,
        "created_at": turn.created_at,
    }


@routes.post("/append")
def append_history(caller: Calling, body: AppendHistory) -> Appended:
    """Add turns to a session, all or none. One add, or free if every turn is already stored."""
    owner = caller.owner(body)
    turns = [
        _messages.read_turn(dict(turn), f"turns[{i}]", extract=body.extract)
        for i, turn in enumerate(body.turns)
    ]
    try:
        with caller.atomically(owner):
            stored = caller.engine.plain.history.append(
                owner, body.session_id, body.source, turns, body.metadata
            )
            if any(turn.created for turn in stored):
                caller.charge_add()
    except QuotaError:
        return {"items": [], "request_ids": [], "status": "skipped"}
    return {
        "items": [{**_turn(turn), "created": turn.created} for turn in stored],
        "request_ids": [
            turn.id for turn, new in zip(stored, turns, strict=True) if turn.created and new.extract
        ],
        "status": "ok",
    }


@routes.post("/list")
def list_history(caller: Calling, body: ListHistory, options: Options) -> HistoryPage:
    """Read a session, oldest first. `total` counts all of its turns. One retrieval."""
    owner = caller.owner(body)
    if not caller.may_retrieve():
        return {"items": [], "total": 0}
    turns, total = caller.engine.plain.turns(
        owner, body.session_id, body.source, body.limit or None
    )
    page: HistoryPage = {"items": [_turn(turn) for turn in turns], "total": total or 0}
    if options.summary:
        page["summary"] = caller.engine.history.summary(owner, body.session_id)
    return page


@routes.post("/delete")
def delete_history(caller: Calling, body: DeleteHistory) -> Deletion:
    """Delete a session, or turns by id. Free."""
    owner, history = caller.owner(body), caller.engine.plain.history
    options = body.source, body.delete_derived_facts
    if body.session_id is None:
        return deletion(history.delete_turns(owner, body.ids or [], *options))
    return deletion(history.delete_session(owner, body.session_id, *options))

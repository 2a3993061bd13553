"""Turnkeep's own routes for threads, and for the claims on their ids.

A thread that is stored as packs answers `{"packed": true}`, for free. It is read and written
through the MemorySync API's routes.
"""

import base64
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from turnkeep import _check, _json
from turnkeep._backend import Commit, Head, ThreadKey
from turnkeep._errors import DataError, ValidationError
from turnkeep._types import Deleted, ThreadTurn
from turnkeep.threads.views import MAX_REF_BYTES
from turnkeep_backends import wire
from turnkeep_backends.sql.commit_log import LoggedThread
from turnkeep_tools.server.caller import Caller, Calling
from turnkeep_tools.server.fields import (
    NO_UNKNOWN_FIELDS,
    Body,
    ForTenant,
    ForUser,
    Label,
    Name,
    Role,
    Time,
    checked,
)
from turnkeep_tools.server.replies import own_routes

routes = own_routes("threads", {409: "The thread changed or was deleted since it was read."})


def _json_text(text: str, what: str) -> str:
    try:
        _json.check(_json.decode(text.encode("utf-8", "surrogatepass")), what)
    except (DataError, ValidationError, RecursionError):
        raise ValidationError(f"{what} must be JSON, at most {_json.MAX_DEPTH} deep") from None
    return text


def _base64(text: str, what: str) -> str:
    try:
        base64.b64decode(text, validate=True)
    except ValueError:
        raise ValidationError(f"{what} must be base64") from None
    return text


Base64 = Annotated[str, checked(_base64)]
Ref = Annotated[str, checked(lambda ref, what: _check.name(ref, what, MAX_REF_BYTES))]
RecordKey = Annotated[
    str, checked(lambda key, what: _check.name(key, what, _check.MAX_RECORD_KEY_BYTES))
]
Position = Annotated[
    list[Name],
    Field(min_length=3, max_length=3, description="The incarnation, revision and epoch."),
]


class ForThread(ForUser):
    source: Label
    session_id: Name


class ReadHead(ForThread):
    since: Position | None = None


class ReadThreadTurns(ForThread):
    refs: list[Name]


class ReadLog(ForThread):
    after: Name | None = Field(None, description="The ref of the last turn that is known.")


class NewThreadTurn(Body):
    ref: Ref
    role: Role
    content: str
    payload_json: Annotated[str, checked(_json_text)] = "null"
    occurred_at: Time | None = None
    extract: bool = False
    speaker: Name | None = None
    parts_json: Annotated[str, checked(_json_text)] | None = None


class NewCommit(Body):
    id: Name
    incarnation: Name | None = None
    conditional: bool = False
    expected: Name | None = None
    turns: list[NewThreadTurn] = Field([])
    records: dict[RecordKey, Base64 | None] = Field({}, description="Null deletes a record.")
    removed_turns: list[Name] = Field([])
    retracted: dict[Name, bool] = Field({}, description="By ref. False restores a turn. Free.")


class CommitThread(ForThread):
    commit: NewCommit


class DeleteThread(ForThread):
    model_config = NO_UNKNOWN_FIELDS

    expected: Name | None = Field(None, description="The revision that the thread must be at.")
    delete_derived_facts: bool = False


class ForClaims(ForTenant):
    source: Label


class ForClaim(ForClaims):
    session_id: Name


class Packed(TypedDict):
    packed: Literal[True]


class ThreadChanges(TypedDict):
    head: list[str] | None
    records: dict[str, str]
    complete: bool


class StoredThreadTurn(TypedDict):
    ref: str
    role: str
    content: str
    payload_json: str
    occurred_at: datetime | None
    speaker: str | None
    parts_json: str | None


class ThreadTurns(TypedDict):
    turns: list[StoredThreadTurn] | None


class Committed(TypedDict):
    head: list[str]
    previous: list[str] | None
    repeated: bool


class Holder(TypedDict):
    user_id: str | None


class Claimed(TypedDict):
    user_id: str
    created: bool


class Claims(TypedDict):
    claims: dict[str, str]


def _key(caller: Caller, body: ForThread) -> ThreadKey:
    return ThreadKey(caller.owner(body), body.source, body.session_id)


def _open(caller: Caller, body: ForThread) -> LoggedThread:
    return LoggedThread(caller.engine, _key(caller, body))


@routes.post("/threads/head")
def read_head(caller: Calling, body: ReadHead) -> ThreadChanges | Packed:
    """Say where a thread stands, with the records put since `since`, or else all. One retrieval."""
    thread = _open(caller, body)
    caller.charge_retrieval()
    head, records, complete = thread.changes(Head(*body.since) if body.since else None)
    return {"head": _list(head), "records": wire.write_records(records), "complete": complete}


@routes.post("/threads/turns")
def read_thread_turns(caller: Calling, body: ReadThreadTurns) -> ThreadTurns:
    """Read those of the turns that exist. One retrieval."""
    thread = caller.engine.thread(_key(caller, body))
    caller.charge_retrieval()
    return _turns(thread.turns(body.refs) if thread.head() else [])


@routes.post("/threads/log")
def read_log(caller: Calling, body: ReadLog) -> ThreadTurns:
    """Read the turns that were stored after one, or all; null if it is gone. One retrieval."""
    thread = caller.engine.thread(_key(caller, body))
    caller.charge_retrieval()
    thread.head()
    return _turns(thread.log([body.after] if body.after else []))


@routes.post("/threads/commit")
def commit_thread(caller: Calling, body: CommitThread) -> Committed | Packed:
    """Store turns and records together. One add for each of the two; free for a repeated id."""
    thread, sent = _open(caller, body), body.commit
    turns = [wire.read_thread_turn(dict(turn)) for turn in sent.turns]
    records = wire.read_records(sent.records)
    commit = wire.read(Commit, {**dict(sent), "turns": turns, "records": records})
    with caller.atomically(caller.owner(body)):
        head, previous, repeated = thread.commit(commit)
        caller.charge_add(0 if repeated else wire.cost_of_commit(commit))
    return {"head": list(head), "previous": _list(previous), "repeated": repeated}


@routes.post("/threads/delete")
def delete_thread(caller: Calling, body: DeleteThread) -> Deleted | Packed:
    """Delete a thread's turns, records and claim. Free."""
    return _open(caller, body).rows.delete(body.expected, body.delete_derived_facts)


@routes.post("/claims/claim")
def claim_thread(caller: Calling, body: ForThread) -> Claimed:
    """Give a thread id to a user unless it is taken. One add if it was free, else one retrieval."""
    key = _key(caller, body)
    with caller.engine.packed.transaction(key.owner):
        if holder := _holder(caller, key.owner.tenant, body.source, body.session_id):
            caller.charge_retrieval()
            return {"user_id": holder, "created": False}
        holder = caller.engine.claims.claim(key)
        caller.charge_add()
    return {"user_id": holder, "created": True}


@routes.post("/claims/get")
def get_claim(caller: Calling, body: ForClaim) -> Holder:
    """Name the user who has a thread id. One retrieval."""
    tenant = caller.tenant(body.tenant_id)
    caller.charge_retrieval()
    return {"user_id": _holder(caller, tenant, body.source, body.session_id)}


@routes.post("/claims/list")
def list_claims(caller: Calling, body: ForClaims) -> Claims:
    """Name the user of each thread id. One retrieval."""
    engine, tenant = caller.engine, caller.tenant(body.tenant_id)
    caller.charge_retrieval()
    claims = engine.claims.list(tenant, body.source)
    return {"claims": claims | engine.packed.claims.list(tenant, body.source)}


def _holder(caller: Caller, *name: str) -> str | None:
    """As with threads, the server shows the packed form where there are both."""
    return caller.engine.packed.holder(*name) or caller.engine.claims.get(*name)


def _list(head: Head | None) -> list[str] | None:
    return None if head is None else list(head)


def _turns(turns: Sequence[ThreadTurn] | None) -> ThreadTurns:
    return {"turns": None if turns is None else [*map(wire.write_thread_turn, turns)]}

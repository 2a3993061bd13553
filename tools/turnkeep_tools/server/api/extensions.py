"""Turnkeep's own routes, for what the MemorySync API lacks. Over a limit they answer 402."""

from pydantic import Field
from typing_extensions import TypedDict

from turnkeep._backend import BriefRequest
from turnkeep._brief import Line
from turnkeep._types import Category, Fact, Hit, Relation, Removed, Turn
from turnkeep_backends import wire
from turnkeep_tools.server.api.state import Nothing
from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.fields import (
    NO_UNKNOWN_FIELDS,
    Count,
    FactText,
    ForSession,
    ForTenant,
    ForUser,
    JsonObject,
    Name,
    Query,
    Seconds,
    Time,
    Waiting,
)
from turnkeep_tools.server.replies import own_routes

routes = own_routes("turnkeep")


class ListFacts(Waiting, ForUser):
    limit: Count | None = None
    offset: Count = 0
    as_of: Time | None = None


class RecallFact(Waiting, ForUser):
    query: Query
    as_of: Time | None = None


class SearchFacts(RecallFact):
    limit: Count = 10


class BuildContext(RecallFact):
    tokens: Count = 200


class BuildBrief(BuildContext):
    quotes: bool = True
    shown: list[Name] = Field([], description="Fingerprints of the messages in the prompt.")
    shown_session: Name | None = Field(None, description="A session that is in the prompt.")


class RestoreLines(ForUser):
    refs: list[Name]


class AddFact(ForUser):
    text: FactText
    category: Category | None = None
    occurred_at: Time | None = None
    metadata: JsonObject | None = None


class ForFact(ForUser):
    fact_id: Name


class UpdateFact(ForFact):
    text: FactText


class SaveFact(ForUser):
    text: FactText
    session_id: Name | None = None
    replaces: Name | None = Field(None, description="The fact whose next version it is.")
    speaker: Name | None = Field(None, description="Whom it is about, if not the user.")


class PauseMemory(ForUser):
    paused: bool = True


class GiveFeedback(ForFact):
    helpful: bool | None = None
    favourite: bool | None = None


class SearchTurns(Waiting, ForUser):
    query: Query
    session_id: Name | None = None
    limit: Count = 10


class WaitForJobs(ForTenant):
    timeout: float = Field(wire.MAX_WAIT, ge=0, description=f"Seconds, cut to {wire.MAX_WAIT:g}.")


class EraseUser(ForUser):
    model_config = NO_UNKNOWN_FIELDS


class EraseTenant(ForTenant):
    model_config = NO_UNKNOWN_FIELDS


class SweepTenant(EraseTenant):
    idle: Seconds | None = None


class OneFact(TypedDict):
    fact: Fact | None


class Facts(TypedDict):
    facts: list[Fact]


class FactHits(TypedDict):
    hits: list[Hit[Fact]]


class TurnHits(TypedDict):
    hits: list[Hit[Turn]]


class Relations(TypedDict):
    relations: list[Relation]


class Context(TypedDict):
    context: str


class Lines(TypedDict):
    lines: list[Line]


class Summary(TypedDict):
    summary: str


class Forgotten(TypedDict):
    ids: list[str]


class Waited(TypedDict):
    idle: bool


@routes.post("/memory/list")
def list_facts(caller: Calling, body: ListFacts) -> Facts:
    """List the current facts, newest first. One retrieval."""
    owner, memory = caller.reader(body), caller.engine.memory
    return {"facts": memory.list(owner, body.limit, body.offset, body.as_of, body.job_wait)}


@routes.post("/memory/get")
def get_fact(caller: Calling, body: ForFact) -> OneFact:
    """Read one fact, current or not. One retrieval."""
    return {"fact": caller.engine.memory.get(caller.reader(body), body.fact_id)}


@routes.post("/memory/search")
def search_facts(caller: Calling, body: SearchFacts) -> FactHits:
    """Rank the current facts, best first. One retrieval."""
    owner, memory = caller.reader(body), caller.engine.memory
    return {"hits": memory.search(owner, body.query, body.limit, body.as_of, body.job_wait)}


@routes.post("/memory/recall")
def recall_fact(caller: Calling, body: RecallFact) -> OneFact:
    """Find the one best fact, or null when nothing fits. One retrieval."""
    owner, memory = caller.reader(body), caller.engine.memory
    return {"fact": memory.recall(owner, body.query, body.as_of, body.job_wait)}


@routes.post("/memory/context")
def build_context(caller: Calling, body: BuildContext) -> Context:
    """Write the facts that bear on a query as text for a prompt. One retrieval."""
    owner, memory = caller.reader(body), caller.engine.memory
    return {"context": memory.context(owner, body.query, body.tokens, body.as_of, body.job_wait)}


@routes.post("/memory/brief")
def build_brief(caller: Calling, body: BuildBrief) -> Lines:
    """Find the facts and quotes that bear on a query, as lines for a prompt. One retrieval."""
    request = BriefRequest(
        query=body.query,
        tokens=body.tokens,
        as_of=body.as_of,
        quotes=body.quotes,
        shown=frozenset(body.shown),
        shown_session=body.shown_session,
    )
    brief = caller.engine.memory.brief(caller.reader(body), request, body.job_wait)
    return {"lines": list(brief.lines)}


@routes.post("/memory/lines")
def restore_lines(caller: Calling, body: RestoreLines) -> Lines:
    """Write lines of earlier briefs again, unless their words are gone. One retrieval."""
    return {"lines": caller.engine.memory.lines(caller.reader(body), body.refs)}


@routes.post("/memory/add")
def add_fact(caller: Calling, body: AddFact) -> OneFact:
    """Store text as one fact; null if the policy excludes it. One add."""
    owner, memory = caller.owner(body), caller.engine.memory
    about = body.category, body.occurred_at, body.metadata
    return {"fact": memory.add(owner, body.text, *about, pay=caller.charge_add)}


@routes.post("/memory/update")
def update_fact(caller: Calling, body: UpdateFact) -> OneFact:
    """Store a fact's next version; null if there is no such fact or it is excluded. One add."""
    owner, memory = caller.owner(body), caller.engine.memory
    return {"fact": memory.correct(owner, body.fact_id, body.text, pay=caller.charge_add)}


@routes.post("/memory/save")
def save_fact(caller: Calling, body: SaveFact) -> OneFact:
    """Store a fact as the agent's; null if the policy or a switch forbids it. One add."""
    owner, memory = caller.owner(body), caller.engine.memory
    about = body.session_id, body.replaces, body.speaker
    return {"fact": memory.save(owner, body.text, *about, pay=caller.charge_add)}


@routes.post("/memory/pause")
def pause_memory(caller: Calling, body: PauseMemory) -> Nothing:
    """Stop learning from a user's further turns, or start again. Free."""
    caller.engine.memory.set_paused(caller.owner(body), body.paused)
    return {}


@routes.post("/memory/forget")
def forget_fact(caller: Calling, body: ForFact) -> Forgotten:
    """Remove a fact and its versions. Free."""
    return {"ids": caller.engine.memory.forget(caller.owner(body), body.fact_id)}


@routes.post("/memory/feedback")
def give_feedback(caller: Calling, body: GiveFeedback) -> OneFact:
    """Move a fact up or down the ranking. Free."""
    owner, memory = caller.owner(body), caller.engine.memory
    return {"fact": memory.feedback(owner, body.fact_id, body.helpful, body.favourite)}


@routes.post("/memory/versions")
def list_versions(caller: Calling, body: ForFact) -> Facts:
    """List every version of a fact, oldest first. One retrieval."""
    return {"facts": caller.engine.memory.versions(caller.reader(body), body.fact_id)}


@routes.post("/memory/relations")
def list_relations(caller: Calling, body: ForFact) -> Relations:
    """List the facts that one is linked to, with how and why. One retrieval."""
    return {"relations": caller.engine.memory.relations(caller.reader(body), body.fact_id)}


@routes.post("/history/search")
def search_turns(caller: Calling, body: SearchTurns) -> TurnHits:
    """Find turns by words and meaning, in one session or in all. One retrieval."""
    owner, history = caller.reader(body), caller.engine.history
    return {"hits": history.search(owner, body.query, body.session_id, body.limit, body.job_wait)}


@routes.post("/history/summary")
def summarise_session(caller: Calling, body: ForSession) -> Summary:
    """Summarise a session. One retrieval."""
    return {"summary": caller.engine.history.summary(caller.reader(body), body.session_id)}


@routes.post("/jobs/wait")
def wait_for_jobs(caller: Calling, body: WaitForJobs) -> Waited:
    """Wait until none of a tenant's jobs is due or running. Free."""
    timeout = min(body.timeout, wire.MAX_WAIT)
    return {"idle": caller.engine.wait(timeout, tenant=caller.tenant(body.tenant_id))}


@routes.post("/users/erase")
def erase_user(caller: Calling, body: EraseUser) -> Removed:
    """Remove everything of a user. Free."""
    return caller.engine.erase_user(caller.owner(body))


@routes.post("/tenants/erase")
def erase_tenant(caller: Calling, body: EraseTenant) -> Removed:
    """Remove everything of a tenant but its keys and their usage. Free."""
    return caller.engine.erase_tenant(caller.tenant(body.tenant_id))


@routes.post("/tenants/sweep")
def sweep_tenant(caller: Calling, body: SweepTenant) -> Removed:
    """Remove expired items, and unpinned sessions not written for `idle` seconds. Free."""
    return caller.engine.sweep(caller.tenant(body.tenant_id), body.idle)

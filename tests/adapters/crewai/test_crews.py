import asyncio
import json
import re
from contextvars import ContextVar

import httpx
import pytest
from crewai import Agent, CheckpointConfig, Crew, Task
from crewai.memory import Memory
from crewai.memory.storage.factory import set_memory_storage_factory
from crewai.memory.types import MemoryRecord
from crewai.state.runtime import RuntimeState

import turnkeep
from examples.travel_crewai import scripted_model
from tests.adapters.crewai.flows import scripted
from turnkeep_crewai import TurnkeepStorage, embedder_config, recall_tool

FACTS = ["The Lisbon flight is TK123.", "The hotel in Porto costs 90 euros."]


def planner(messages, model):
    """Play the agent, and the analyst that CrewAI's memory asks."""
    first, prompt = messages[0]["content"], "\n".join(m["content"] for m in messages)
    if first.startswith("You are Planner"):
        recalled = re.search(r"flight is (TK\d+)", prompt)
        return f"Final Answer: {f'I recall {recalled[1]}.' if recalled else 'I looked it up.'}"
    if "I recall" in prompt:
        return json.dumps({"memories": []})
    scope = "/hotels" if FACTS[1] in prompt else "/flights"
    return json.dumps({"memories": FACTS, "suggested_scope": scope, "categories": ["travel"]})


def crew(question="Which flight goes to Lisbon?", llm=None, tools=(), **options):
    llm = llm or scripted(planner)
    agent = Agent(role="Planner", goal="Plan.", backstory="Careful.", llm=llm, tools=list(tools))
    task = Task(description=question, expected_output="A sentence.", agent=agent)
    return Crew(agents=[agent], tasks=[task], **options)


def memory(user, keep, llm=None):
    llm = llm or scripted(planner)
    return Memory(storage=TurnkeepStorage(user), embedder=embedder_config(keep), llm=llm)


def test_a_crew_remembers_sync_async_and_streaming(place, keep, ann):
    assert crew(memory=memory(ann, keep)).kickoff().raw == "I looked it up."

    later = place.connect()
    remembered = memory(later.user("ann"), later)
    assert sorted(record.content for record in remembered.list_records()) == sorted(FACTS)
    assert remembered.list_scopes() == ["/flights", "/hotels"]
    assert crew(memory=remembered).copy().kickoff().raw == "I recall TK123."
    assert asyncio.run(crew(memory=remembered).akickoff()).raw == "I recall TK123."
    stream = crew(memory=remembered, stream=True).kickoff()
    assert "TK123." in [chunk.content for chunk in stream]
    assert stream.result.raw == "I recall TK123."


def test_the_factory_serves_many_users_with_no_key(keep, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    current = ContextVar("user")
    storage = TurnkeepStorage(current.get)
    set_memory_storage_factory(lambda spec: storage)

    async def ask(name):
        current.set(keep.user(name))
        return (await crew(memory=True, embedder=embedder_config(keep)).kickoff_async()).raw

    async def story():
        return [await ask("ann"), *await asyncio.gather(ask("ann"), ask("bob"))]

    assert asyncio.run(story()) == ["I looked it up.", "I recall TK123.", "I looked it up."]
    assert TurnkeepStorage(keep.user("bob")).count("/crew") == 2
    assert not (tmp_path / "crewai" / "memory").exists()


def test_a_similar_memory_is_consolidated(keep, ann):
    def merge(messages, model):
        action = {"action": "update", "record_id": first.id, "new_content": "Merged: TK123."}
        return json.dumps({"actions": [action], "insert_new": False})

    remembered = memory(ann, keep, scripted(merge))
    fields = {"scope": "/flights", "categories": [], "importance": 0.5}
    first = remembered.remember(FACTS[0], **fields)
    remembered.remember(FACTS[0].lower(), **fields)
    remembered.remember(FACTS[1], **fields)

    assert [r.content for r in remembered.list_records()] == [FACTS[1], "Merged: TK123."]
    assert remembered.recall("TK123", depth="shallow")[0].record.id == first.id
    assert remembered.forget(record_ids=[first.id]) == 1
    remembered.close()
    assert ann.history.sessions() == []


def test_deep_recall_cannot_leave_the_user(keep, ann):
    memory(keep.user("bob"), keep).remember(FACTS[0], "/bob", [], importance=0.5)
    wanderer = scripted(lambda messages, model: json.dumps({"suggested_scopes": ["/", "/bob"]}))
    assert memory(ann, keep, wanderer).recall("Which flight goes to Lisbon? " * 20) == []
    assert wanderer.prompts


def test_the_recall_tool_is_not_cached_across_users(keep):
    def use_tool(messages, model):
        if seen := re.search(r"(window|aisle) seats|Nothing is known", str(messages)):
            return f"Final Answer: {seen[0]}"
        return 'Thought: Look.\nAction: recall\nAction Input: {"query": "seat preference"}'

    keep.user("ann").memory.add("I prefer window seats.")
    keep.user("bob").memory.add("I prefer aisle seats.")
    current = ContextVar("user")
    tool = recall_tool(current.get)
    shared = crew("Which seat?", scripted(use_tool), [tool], cache=True)
    answers = []
    for name in "ann", "bob", "cy":
        current.set(keep.user(name))
        answers.append(shared.kickoff().raw)
    assert answers == ["window seats", "aisle seats", "Nothing is known"]
    current.set(keep.user("ann"))
    assert "window" in asyncio.run(tool.arun(query="seat"))


def test_a_keep_with_no_embedder_has_none_to_share():
    with (
        turnkeep.connect(":memory:", embedder=None) as keep,
        pytest.raises(turnkeep.ValidationError, match="no embedder"),
    ):
        embedder_config(keep)


@pytest.mark.backends("http")
def test_what_a_task_costs(place, keep, ann, spent, monkeypatch):
    # The newest record tells which model the vectors are from.
    far = [[float(i)] * 384 for i in range(1, 120)] + keep.embedder.embed(["Old."]).tolist()
    TurnkeepStorage(ann).save(
        [MemoryRecord(content="Old.", scope=f"/{i % 5}", embedding=v) for i, v in enumerate(far)]
    )
    warm = place.connect()
    remembered = memory(warm.user("ann"), warm)
    assert remembered.info().record_count == 120
    downloaded, send = [], httpx.Client.send

    def measuring(client, request, **options):
        response = send(client, request, **options)
        downloaded.append(len(response.read()))
        return response

    monkeypatch.setattr(httpx.Client, "send", measuring)
    spent()

    assert crew(memory=remembered).kickoff().raw == "I looked it up."
    adds, retrievals = spent()
    assert adds == len(FACTS)
    assert retrievals == 1
    assert 0 < sum(downloaded) < 120 * 384 * 4 / 2

    assert crew(memory=remembered).kickoff().raw == "I recall TK123."
    adds, retrievals = spent()
    assert adds == 0
    assert retrievals <= 3

    remembered.forget(record_ids=[remembered.list_records(limit=1)[0].id])
    adds, retrievals = spent()
    assert adds == 0
    assert retrievals <= 3


@pytest.mark.backends("sqlite")
def test_a_checkpointed_crew_gets_its_storage_back_from_the_factory(ann, tmp_path):
    storage = TurnkeepStorage(ann)
    storage.save([MemoryRecord(content=FACTS[0])])
    set_memory_storage_factory(lambda spec: storage)
    try:
        agent = Agent(role="Planner", goal="Plan.", backstory="Careful.", llm=scripted_model)
        task = Task(description="Plan.", expected_output="A sentence.", agent=agent)
        saved = Crew(agents=[agent], tasks=[task], memory=Memory())
        path = RuntimeState([saved]).checkpoint(str(tmp_path))
        restored = Crew.from_checkpoint(CheckpointConfig(restore_from=path))
    finally:
        set_memory_storage_factory(None)
    assert [record.content for record in restored.memory.list_records("/")] == FACTS[:1]

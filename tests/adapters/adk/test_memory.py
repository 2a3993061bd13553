"""`TurnkeepMemoryService`, under ADK's own memory tools."""

import pytest
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, load_memory, preload_memory

import turnkeep
from tests.adapters.adk.runs import FACT, IDS, agent, call, content, facts, runner, say, transcript
from tests.adapters.adk.test_control import LEEDS, refuse_request, rewind
from turnkeep_adk import TurnkeepMemoryService, TurnkeepSessionService

pytestmark = pytest.mark.backends("sqlite")

ANN = {"app_name": "travel", "user_id": "ann"}


async def remember(callback_context):
    await callback_context.add_session_to_memory()
    await callback_context.add_events_to_memory(events=callback_context.session.events[-2:])


@pytest.mark.parametrize("has_our_sessions", [True, False])
async def test_each_turn_is_stored_and_extracted_once_and_the_tools_find_it(
    place, has_our_sessions
):
    extracted = []
    keep = place.connect(embedder=None, extractor=lambda text: extracted.append(text) or [text])
    options = {
        "plugins": [],
        "memory": TurnkeepMemoryService(keep),
        "sessions": TurnkeepSessionService(keep) if has_our_sessions else InMemorySessionService(),
    }
    running = runner(keep, agent(after_agent_callback=remember), **options)
    await say(running, FACT)
    await say(running, LEEDS)
    keep.wait()
    assert extracted == [FACT, LEEDS]
    assert [text for _, text in transcript(keep.user("ann"))] == [FACT, "Noted.", LEEDS, "Noted."]

    loading = agent(call("load_memory", query="seats"), tools=[load_memory])
    preloading = agent(tools=[preload_memory])
    for root in loading, preloading:
        await say(runner(keep, root, **options), "Which seats?", str(id(root)))
        assert FACT in root.model.prompt
        await say(runner(keep, root, **options), "Which seats?", user_id="bob")
        assert FACT not in root.model.prompt


@pytest.mark.backends("sqlite", "http")
async def test_another_services_rewinds_and_guardrails_are_followed(keep, ann):
    root = agent(after_agent_callback=remember, before_model_callback=refuse_request)
    memory = TurnkeepMemoryService(keep)
    running = runner(keep, root, sessions=InMemorySessionService(), memory=memory)
    await say(running, LEEDS)
    events = await say(running, FACT)
    assert facts(ann) == [FACT]

    await rewind(running, events)
    await memory.add_session_to_memory(await running.session_service.get_session(**IDS))
    assert facts(ann) == []
    assert await TurnkeepSessionService(keep).get_session(**IDS) is None


async def test_adding_a_session_does_not_undo_an_erasure(keep, ann):
    await say(runner(keep, agent()), FACT)
    session = await TurnkeepSessionService(keep).get_session(**IDS)
    ann.erase()
    await TurnkeepMemoryService(keep).add_session_to_memory(session)
    assert (transcript(ann), facts(ann)) == ([], [])


async def test_a_memory_is_added_found_and_deleted(keep, ann):
    memory = TurnkeepMemoryService(keep)
    entry = MemoryEntry(content=content(FACT), timestamp="2026-01-02T03:04:05Z")
    with pytest.raises(turnkeep.ValidationError, match="needs text"):
        await memory.add_memory(**ANN, memories=[entry, MemoryEntry(content=content(" "))])
    assert facts(ann) == []
    await memory.add_memory(**ANN, memories=[entry], custom_metadata={"by": "form"})
    [found] = (await memory.search_memory(**ANN, query="seats")).memories
    fact = ann.memory.get(found.id)
    assert (fact.text, fact.occurred_at.day, fact.metadata["by"]) == (FACT, 2, "form")

    await memory.delete_memory(**ANN | {"user_id": "bob"}, memory_id=found.id)
    assert facts(ann) == [FACT]
    await memory.delete_memory(**ANN, memory_id=found.id)
    assert (await memory.search_memory(**ANN, query="seats")).memories == []


async def save(tool_context) -> None:
    """Save the chat."""
    await tool_context.add_session_to_memory()


async def save_messages(tool_context) -> None:
    """Save what the user said."""
    events = [event for event in tool_context.session.events if event.author == "user"]
    await tool_context.add_events_to_memory(events=events)


@pytest.mark.parametrize("tool", [save, save_messages])
async def test_a_tool_adds_the_users_words_and_never_an_agent_tools_request(keep, ann, tool):
    helper = agent(call(tool.__name__), name="helper", tools=[tool])
    steps = call("helper", request=LEEDS), call(tool.__name__)
    root, memory = agent(*steps, tools=[AgentTool(helper), tool]), TurnkeepMemoryService(keep)
    await say(runner(keep, root, sessions=InMemorySessionService(), memory=memory), FACT)
    assert facts(ann) == [FACT]


@pytest.mark.parametrize("by", ["tool", "callback"])
@pytest.mark.parametrize("mode", ["single_turn", "task"])
async def test_a_sub_agent_may_add_the_session_that_it_shares(keep, ann, mode, by):
    if by == "tool":
        helper = agent(call("save"), name="helper", tools=[save], mode=mode)
    else:
        helper = agent(name="helper", after_agent_callback=remember, mode=mode)
    root = agent(call("helper", request=LEEDS), sub_agents=[helper])
    memory = TurnkeepMemoryService(keep)
    await say(runner(keep, root, sessions=InMemorySessionService(), memory=memory), FACT)
    assert facts(ann) == [FACT]

"""What a run costs over HTTP, and what is stored when it ends early."""

import asyncio

import pytest
from google.adk.agents import RunConfig, SequentialAgent
from google.adk.errors import StaleSessionError
from google.adk.tools import FunctionTool
from google.genai.types import FunctionResponse, Part

from tests.adapters.adk.runs import FACT, IDS, agent, call, facts, reply, runner, say, transcript
from turnkeep_adk import TurnkeepSessionService

pytestmark = [pytest.mark.backends("http", "packed"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def elsewhere(place):
    return place.connect(embedder=None).user("ann")


def look_up(tool_context) -> str:
    """Look something up."""
    tool_context.state["looked"] = True
    return "Found."


def fail(request):
    raise ConnectionError


@pytest.mark.parametrize("plugins", [[], None], ids=["alone", "with the plugin"])
async def test_an_exchange_with_a_tool_call_is_one_append_and_one_put(
    keep, elsewhere, plugins, backend
):
    def count(callback_context):
        callback_context.state["runs"] = callback_context.state.get("runs", 0) + 1

    root = agent("Hi.", call("look_up"), tools=[look_up], before_agent_callback=count)
    root.output_key = "answer"
    running = runner(keep, root, plugins=plugins)
    await say(running, "Hello.")
    elsewhere.memory.add(FACT)
    before = keep.usage
    await say(running, "Which seats?", run_config=RunConfig(streaming_mode="sse"))

    assert keep.usage.adds - before.adds == 2
    # The session and two scopes of state, then recall. Packs take one more to list.
    reads = 3 + 2 * (plugins is None) + (backend == "packed")
    assert keep.usage.retrievals - before.retrievals <= reads
    assert (FACT in root.model.prompt) == (plugins is None)
    session = await TurnkeepSessionService(elsewhere.keep).get_session(**IDS)
    assert session.state == {"runs": 2, "looked": True, "answer": "Noted."}
    assert len(transcript(elsewhere)) == 6


async def test_a_run_that_fails_has_stored_its_question_with_no_plugin(keep, elsewhere):
    with pytest.raises(ConnectionError):
        await say(runner(keep, agent(fail), plugins=[]), FACT)
    assert transcript(elsewhere) == [("user", FACT)]


async def test_the_plugin_stores_a_failure_that_adk_gives_no_event_for(keep, elsewhere):
    with pytest.raises(ConnectionError):
        await say(runner(keep, SequentialAgent(name="steps", sub_agents=[agent(fail)])), FACT)
    assert transcript(elsewhere) == [("user", FACT)]


async def test_a_cancelled_run_is_stored_by_the_time_its_runner_closes(keep, elsewhere):
    async def hang() -> None:
        """Wait for ever."""
        task.cancel()
        await asyncio.Event().wait()

    async with runner(keep, agent(call("hang"), tools=[hang]), plugins=[]) as running:
        task = asyncio.create_task(say(running, FACT))
        await asyncio.wait([task])
    assert transcript(elsewhere)[:2] == [("user", FACT), ("assistant", "hang({})")]


async def test_an_approval_waits_and_resumes_in_another_process(keep, elsewhere):
    tools = [FunctionTool(look_up, require_confirmation=True)]
    events = await say(runner(keep, agent(call("look_up"), tools=tools), plugins=[]), FACT)
    [request] = next(e for e in events if e.long_running_tool_ids).get_function_calls()
    waiting = {"call_id": request.id, "name": "adk_request_confirmation"}
    assert elsewhere.history.session("chat").waiting_on == (waiting,)

    yes = FunctionResponse(id=request.id, name=request.name, response={"confirmed": True})
    await say(runner(elsewhere.keep, root := agent(tools=tools)), Part(function_response=yes))
    assert "Found." in root.model.prompt and not elsewhere.history.session("chat").waiting
    assert transcript(keep.user("ann"))[-2:] == [("tool", "Found."), ("assistant", "Noted.")]


@pytest.mark.parametrize("case", ["answered", "blocked", "deleted"])
async def test_a_run_that_loses_a_race_keeps_its_question(keep, ann, elsewhere, case):
    async def rival(callback_context, llm_request):
        other = runner(elsewhere.keep, agent("First."))
        if case == "deleted":
            await other.session_service.delete_session(**IDS)
        await say(other, "Quick.")
        return reply("No.") if case == "blocked" else None

    await say(runner(keep, agent()), "Hello.")
    with pytest.raises(StaleSessionError):
        await say(runner(keep, agent(before_model_callback=rival)), FACT, state_delta={"a": 1})

    session = await TurnkeepSessionService(elsewhere.keep).get_session(**IDS)
    won = ["Hello.", "Noted.", "Quick.", "First."]
    expected = {"answered": [*won, FACT], "blocked": [*won, FACT, "No."], "deleted": won[2:]}
    assert [e.content.parts[0].text for e in session.events if e.content] == expected[case]
    assert session.state == ({} if case == "deleted" else {"a": 1})
    assert facts(ann) == ([FACT] if case == "answered" else [])

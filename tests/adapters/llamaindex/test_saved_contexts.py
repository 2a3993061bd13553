import asyncio
import subprocess
import sys
from typing import Generic, TypeVar

import pytest
from llama_index.core.agent.workflow import AgentInput, FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.workflow import (
    Context,
    HumanResponseEvent,
    InputRequiredEvent,
    JsonPickleSerializer,
)
from pydantic import BaseModel

import turnkeep
from tests.adapters.llamaindex.agents import (
    MEMORIES,
    booking_agent,
    scripted,
    texts,
    transcript,
    weather_agent,
)
from turnkeep_llamaindex import (
    aload_context,
    asave_context,
    create_memory,
    load_context,
    save_context,
)

BOOKED = [
    ("user", "Book it."),
    ("assistant", 'book({"city": "Oslo"})'),
    ("tool", "Booked Oslo: yes"),
    ("assistant", "Booked Oslo: yes"),
]


class Trip(BaseModel):
    city: str


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    rows: list[T]


@pytest.mark.backends("sqlite")
async def test_a_generic_model_comes_back_with_its_rows(ann):
    agent = weather_agent()
    ctx = Context(agent)
    await ctx.store.set("page", Page[Trip](rows=[{"city": "Oslo"}]))
    save_context(ann, "s", ctx)
    assert (await load_context(ann, "s", agent).store.get("page")).rows == [Trip(city="Oslo")]


async def pause(who, memory, agent=None):
    handler = (agent or booking_agent()).run("Book it.", memory=memory)
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            await asave_context(who, "s", handler.ctx)
            await handler.cancel_run()
            return


async def resume(who, prompts=None, **options):
    agent = booking_agent(prompts)
    handler = agent.run(ctx=await aload_context(who, "s", agent, **options))
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    assert str(await handler) == "Booked Oslo: yes"
    return handler.ctx


@pytest.mark.parametrize("kind", MEMORIES)
async def test_a_paused_agent_resumes_with_its_memory(place, ann, kind):
    await pause(ann, MEMORIES[kind](ann, "s", token_limit=999))
    prompts = []
    ctx = await resume(place.connect().user("ann"), prompts)
    assert texts(prompts[0]) == ["Book it.", None, "Booked Oslo: yes"]
    assert (await ctx.store.get("memory")).token_limit == 999
    assert transcript(ann, "s") == BOOKED


async def test_a_paused_agent_resumes_in_another_process(place, ann):
    await pause(ann, create_memory(ann, "s"))
    script = (
        "import asyncio, turnkeep\n"
        "from tests.adapters.llamaindex.test_saved_contexts import resume\n"
        "asyncio.run(resume(turnkeep.connect().user('ann')))"
    )
    subprocess.run([sys.executable, "-c", script], env=place.env, check=True)
    assert transcript(ann, "s") == BOOKED


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("kind", ["budget", "blocks", "other store", "other user"])
async def test_a_memory_that_cannot_be_stored_has_to_be_passed(keep, ann, kind):
    memory = {
        "budget": lambda: create_memory(ann, "s", budget=turnkeep.Budget(500)),
        "blocks": lambda: create_memory(ann, "s", image_token_size_estimate=1),
        "other store": lambda: Memory.from_defaults("s"),
        "other user": lambda: create_memory(keep.user("bob"), "s"),
    }[kind]()
    await pause(ann, memory)
    with pytest.raises(turnkeep.ValidationError, match="memory="):
        load_context(ann, "s", booking_agent())
    await resume(ann, memory=memory)
    assert len(await memory.aget_all()) == 4


@pytest.mark.backends("sqlite")
async def test_the_default_buffer_is_stored_with_the_context(ann):
    await pause(ann, None)
    ctx = await resume(ann)
    assert len((await ctx.store.get("memory")).get_all()) == 4


async def test_a_context_is_its_users_alone_and_goes_with_the_session(keep, ann):
    agent = weather_agent(initial_state={"trip": Trip(city="NUL \0 and \ud800")})
    handler = agent.run("Weather?", memory=create_memory(ann, "s"))
    await handler
    save_context(ann, "s", handler.ctx)
    assert load_context(keep.user("bob"), "s", agent) is None

    ctx = load_context(lambda: ann, "s", agent)
    assert await ctx.store.get("state") == agent.initial_state
    for _ in range(2):
        await agent.run("Weather?", ctx=ctx)
    assert len(transcript(ann, "s")) == 12
    ann.history.delete("s")
    assert load_context(ann, "s", agent) is None


@pytest.mark.backends("sqlite")
async def test_a_context_saved_during_a_model_call_holds_no_recalled_text(ann):
    saved = asyncio.Event()

    async def slowly():
        await saved.wait()
        yield "never read"

    ann.memory.add("I prefer window seats.")
    agent = FunctionAgent(llm=scripted(lambda _: slowly()))
    handler = agent.run("Which seat?", memory=create_memory(ann, "s"))
    async for event in handler.stream_events():
        if isinstance(event, AgentInput):
            assert "window" in str(texts(event.input))
            await asave_context(ann, "s", handler.ctx)
            await handler.cancel_run()
            break
    with ann.thread("s", source="llamaindex").read() as view:
        assert b"AgentSetup" in view.get("context") and b"window" not in view.get("context")


@pytest.mark.backends("sqlite")
async def test_what_json_cannot_hold_is_refused_unless_a_serializer_can(ann):
    agent = weather_agent()
    ctx = Context(agent)
    await ctx.store.set("trip", Trip(city="Oslo"))
    save_context(ann, "s", ctx)
    await ctx.store.set("seats", {"a secret"})
    with pytest.raises(turnkeep.ValidationError, match=r"seats.*set") as refusal:
        save_context(ann, "s", ctx)
    assert "secret" not in str(refusal.value)
    assert await load_context(ann, "s", agent).store.get("trip") == Trip(city="Oslo")

    save_context(ann, "s", ctx, serializer=JsonPickleSerializer())
    loaded = load_context(ann, "s", agent, serializer=JsonPickleSerializer())
    assert await loaded.store.get("seats") == {"a secret"}
    with pytest.raises(turnkeep.DataError):
        load_context(ann, "s", agent)


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("name", ["this.Trip", "subprocess.Popen"])
async def test_loading_imports_nothing_and_builds_only_models(ann, name):
    agent = weather_agent()
    ctx = Context(agent)
    await ctx.store.set("trip", Trip(city="Oslo"))
    save_context(ann, "s", ctx)
    with ann.thread("s", source="llamaindex").write() as draft:
        draft.put(
            "context", draft.get("context").replace(f"{__name__}.Trip".encode(), name.encode())
        )
    with pytest.raises(turnkeep.DataError, match=name):
        load_context(ann, "s", agent)
    assert "this" not in sys.modules

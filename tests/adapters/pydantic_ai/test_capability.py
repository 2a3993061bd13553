import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    Tool,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

import turnkeep
from examples import travel
from examples.travel_pydantic_ai import chat
from tests.adapters.pydantic_ai.agents import (
    answer,
    ask,
    make_agent,
    outline,
    run_by_hand,
    save_new,
    transcript,
    weather,
)
from turnkeep_pydantic_ai import TurnkeepCapability, TurnkeepConversationStore

ROOT = Path(__file__).parents[3]


@pytest.fixture
def capability(ann):
    return TurnkeepCapability(ann, recall_tokens=0)


async def run(agent, prompt):
    await agent.run(prompt, conversation_id="c")


async def run_sync(agent, prompt):
    await asyncio.to_thread(agent.run_sync, prompt, conversation_id="c")


async def run_stream(agent, prompt):
    async with agent.run_stream(prompt, conversation_id="c") as stream:
        await stream.get_output()


async def run_stream_events(agent, prompt):
    async with agent.run_stream_events(prompt, conversation_id="c") as events:
        async for _ in events:
            pass


async def iterate(agent, prompt):
    async with agent.iter(prompt, conversation_id="c") as nodes:
        async for _ in nodes:
            pass


@pytest.mark.parametrize("drive", [run, run_sync, run_stream, run_stream_events, iterate])
async def test_every_way_to_run_loads_and_saves(drive, capability, store, ann):
    agent = make_agent(capability, system_prompt="Be brief.")
    await drive(agent, "call weather")
    await drive(agent, "thanks")

    assert transcript(ann) == [
        ("system", "Be brief."),
        ("user", "call weather"),
        ("assistant", "weather({})"),
        ("tool", "sunny"),
        ("assistant", "answer 1"),
        ("user", "thanks"),
        ("assistant", "answer 2"),
    ]
    conversation = await store.load("c")
    assert outline(agent.model.prompts[-1]) == outline(conversation.messages[:-1])
    assert (conversation.usage.requests, conversation.usage.tool_calls) == (3, 1)


def keep_the_last_two(messages):
    return messages[-2:]


def rebuild_every_message(messages):
    return [replace(message, parts=[replace(p) for p in message.parts]) for message in messages]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("processor", [list, keep_the_last_two, rebuild_every_message])
@pytest.mark.parametrize("output_type", [str, list[int]])
async def test_it_stores_what_loading_and_saving_by_hand_would(
    processor, output_type, capability, store
):
    def agent(*capabilities):
        def lookup() -> str:
            return "found"

        return Agent(
            TestModel(),
            tools=[lookup],
            output_type=output_type,
            system_prompt="Be brief.",
            instructions="Be kind.",
            capabilities=[*capabilities, ProcessHistory(processor)],
        )

    reference = InMemoryConversationStore()
    for prompt in "one", "two", "three":
        await agent(capability).run(prompt, conversation_id="c")
        await run_by_hand(agent(), reference, prompt)

    ours, theirs = await store.load("c"), await reference.load("c")
    assert [outline([m]) for m in ours.messages] == [outline([m]) for m in theirs.messages]
    assert ours.usage == theirs.usage
    assert (await store.read_record("c")).branches == []


async def test_an_approval_is_answered_on_another_connection(place, capability, store, ann):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "paid"

    options = {"tools": [Tool(pay, requires_approval=True)]}
    options["output_type"] = [str, DeferredToolRequests]
    paused = await make_agent(capability, **options).run("call pay", conversation_id="c")

    with place.connect(embedder=None) as keep:
        user = keep.user(ann.id)
        waiting = (await TurnkeepConversationStore(user).load("c")).deferred_tool_requests
        assert waiting == paused.output
        await make_agent(TurnkeepCapability(user, recall_tokens=0), **options).run(
            "and be quick",
            conversation_id="c",
            deferred_tool_results=waiting.build_results(approve_all=True),
        )

    assert paid == [1]
    assert (await store.load("c")).deferred_tool_requests is None
    assert transcript(ann)[2:] == [
        ("tool", "paid"),
        ("user", "and be quick"),
        ("assistant", "answer 1"),
    ]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("others", [[], ["weather"]])
async def test_the_chat_goes_on_when_the_user_ignores_an_approval(ann, store, others):
    def pay() -> str:
        raise AssertionError("It was never approved.")

    def respond(messages, info):
        prompts.append(outline(messages))
        calls = [ToolCallPart(name, {}) for name in ["pay", *others]]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("Fine.")])

    prompts, tools = [], [Tool(pay, requires_approval=True), weather]
    agent = Agent(
        FunctionModel(respond),
        tools=tools,
        output_type=[str, DeferredToolRequests],
        capabilities=[TurnkeepCapability(ann)],
    )
    await agent.run("Pay.", conversation_id="c")
    for prompt in "Never mind.", "Thanks.":
        assert (await agent.run(prompt, conversation_id="c")).output == "Fine."

    assert prompts[2][: len(prompts[1])] == prompts[1]
    assert (("tool-return", "sunny") in prompts[2]) == bool(others)
    assert (await store.load("c")).deferred_tool_requests is None
    said = [text for role, text in transcript(ann) if role == "user"]
    assert said == ["Pay.", "Never mind.", "Thanks."]


async def test_an_unanswered_prompt_is_in_history_but_a_retry_does_not_double_it(capability, ann):
    agent = make_agent(capability, system_prompt="Be brief.")
    for prompt in "first", "second":
        agent.model.fails = lambda messages: True
        with pytest.raises(ConnectionError):
            await run(agent, prompt)
        assert transcript(ann)[-1] == ("user", prompt)
        agent.model.fails = lambda messages: False
        await run(agent, prompt)

    assert agent.model.last_prompt == "Be brief.\nfirst\nanswer 0\nsecond"


async def test_a_run_that_fails_after_a_tool_resumes_without_running_it_again(capability, ann):
    calls = []

    def book() -> str:
        calls.append(1)
        return "booked"

    agent = make_agent(capability, tools=[book])
    agent.model.fails = lambda messages: isinstance(messages[-1].parts[0], ToolReturnPart)
    with pytest.raises(ConnectionError):
        await run(agent, "call book")
    agent.model.fails = lambda messages: False
    await run(agent, None)

    assert calls == [1]
    assert transcript(ann) == [
        ("user", "call book"),
        ("assistant", "book({})"),
        ("tool", "booked"),
        ("assistant", "answer 1"),
    ]


async def tool_raises(agent):
    with pytest.raises(ZeroDivisionError):
        await run(agent, "call divide")


async def limit_is_reached(agent):
    with pytest.raises(UsageLimitExceeded):
        limits = UsageLimits(tool_calls_limit=0)
        await agent.run("call divide", conversation_id="c", usage_limits=limits)


async def iteration_stops_before_the_tool(agent):
    async with agent.iter("call divide", conversation_id="c") as nodes:
        async for node in nodes:
            if Agent.is_call_tools_node(node):
                break


async def task_is_cancelled(agent):
    started = asyncio.Event()
    task = asyncio.create_task(agent.run("call hang", conversation_id="c", deps=started.set))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def scope_is_cancelled(agent):
    with anyio.CancelScope() as scope:
        await agent.run("call hang", conversation_id="c", deps=scope.cancel)


async def stream_is_abandoned(agent):
    async with agent.run_stream("tell me", conversation_id="c") as stream:
        async for _ in stream.stream_text(debounce_by=None):
            break


@pytest.mark.parametrize(
    "stop",
    [
        tool_raises,
        limit_is_reached,
        iteration_stops_before_the_tool,
        task_is_cancelled,
        scope_is_cancelled,
        stream_is_abandoned,
    ],
)
async def test_a_stopped_run_is_saved_and_the_conversation_goes_on(stop, capability, store, ann):
    def divide() -> float:
        return 1 / 0

    async def hang(ctx) -> None:
        ctx.deps()
        await asyncio.Event().wait()

    agent = make_agent(capability, tools=[divide, Tool(hang, takes_ctx=True)])
    await run(agent, "hello")
    await stop(agent)
    saved = transcript(ann)
    assert [role for role, _ in saved[:4]] == ["user", "assistant", "user", "assistant"]

    await run(agent, "go on")
    assert transcript(ann) == [*saved, ("user", "go on"), ("assistant", "answer 2")]
    assert saved[2][1] in agent.model.last_prompt


async def test_a_cancelled_run_keeps_the_results_that_were_finished(capability, store):
    hanging = asyncio.Event()

    async def book() -> str:
        return "booked"

    async def hang() -> None:
        hanging.set()
        await asyncio.Event().wait()

    tools = [Tool(book, sequential=True), Tool(hang, sequential=True)]
    task = asyncio.create_task(
        run(Agent(TestModel(), tools=tools, capabilities=[capability]), "go")
    )
    await hanging.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    agent = make_agent(capability)
    await run(agent, "Did it work?")
    results = [
        part for part in agent.model.prompts[-1][2].parts if isinstance(part, ToolReturnPart)
    ]
    assert [(part.tool_name, part.outcome) for part in results] == [
        ("book", "success"),
        ("hang", "interrupted"),
    ]
    assert results[0].content == "booked"


@pytest.mark.backends("sqlite")
async def test_a_suspended_response_is_resumed_as_it_would_be_by_hand(ann, store):
    ann.memory.add("Ann always says hello.")

    def respond(messages, info):
        resumed = isinstance(messages[-1], ModelResponse)
        prompts.append(str(outline(messages)))
        return answer("the rest" if resumed else "a new answer")

    reference, prompts = InMemoryConversationStore(), []
    paused = [ask("hello"), replace(answer("the start"), state="suspended", run_id="earlier")]
    for each in store, reference:
        await save_new(each, *paused)
    await run(Agent(FunctionModel(respond), capabilities=[TurnkeepCapability(ann)]), None)
    await run_by_hand(Agent(FunctionModel(respond)), reference, None)

    stored = outline((await store.load("c")).messages)
    assert stored == outline((await reference.load("c")).messages)
    assert stored[-1] == ("text", "the rest")
    assert "always says hello" in prompts[0]


async def test_the_second_of_two_overlapping_runs_conflicts(capability, ann):
    async def interject() -> str:
        # In a context of its own, as another request is, and not as this tool's sub-agent.
        await asyncio.create_task(run(make_agent(capability), "quick"), context=Context())
        return "done"

    with pytest.raises(ConversationConflict):
        await run(make_agent(capability, tools=[interject]), "call interject")
    assert transcript(ann) == [("user", "quick"), ("assistant", "answer 0")]


@pytest.mark.backends("sqlite")
async def test_a_failed_save_does_not_hide_the_runs_own_error(capability, ann):
    async def interject() -> str:
        # In a context of its own, as another request is, and not as this tool's sub-agent.
        await asyncio.create_task(run(make_agent(capability), "quick"), context=Context())
        raise KeyError("the tool's own")

    with pytest.raises(KeyError) as failure:
        await run(make_agent(capability, tools=[interject]), "call interject")
    assert "was not saved" in failure.value.__notes__[-1]


async def test_a_history_that_is_passed_as_well_is_not_doubled(capability, store, ann):
    agent = make_agent(capability)
    imported = [ask("before"), answer("Turnkeep")]
    first = await agent.run("one", message_history=imported, conversation_id="c")
    await agent.run("two", message_history=first.all_messages())
    await agent.run("three", conversation=await store.load("c"))

    said = ["before", "Turnkeep", "one", "answer 1", "two", "answer 2", "three", "answer 3"]
    assert agent.model.last_prompt.split("\n") == said[:-1]
    assert [text for _, text in transcript(ann)] == said
    assert (await store.load("c")).usage.requests == 3


@pytest.mark.backends("sqlite")
async def test_an_earlier_history_starts_a_branch(capability, store):
    agent = make_agent(capability)
    first = await agent.run("one", conversation_id="c")
    await run(agent, "two")
    await agent.run("two, put better", message_history=first.all_messages())

    texts = [text for _, text in outline((await store.load("c")).messages)]
    assert texts == ["one", "answer 0", "two, put better", "answer 1"]
    assert len((await store.read_record("c")).branches) == 1


@pytest.mark.backends("sqlite")
async def test_usage_limits_still_cap_each_run(capability):
    agent = make_agent(capability)
    for _ in range(3):
        limits = UsageLimits(request_limit=1)
        result = await agent.run("hello", conversation_id="c", usage_limits=limits)
    assert result.output == "answer 2"
    assert outline(result.new_messages()) == [("user-prompt", "hello"), ("text", "answer 2")]


async def test_one_agent_serves_many_users_at_once(keep):
    @dataclass
    class Deps:
        user_id: str

    capability = TurnkeepCapability(lambda ctx: keep.user(ctx.deps.user_id), recall_tokens=0)
    agent, names = make_agent(capability), ["ann_lee", "ann-lee", "ann%"]
    for _ in range(2):
        await asyncio.gather(*(agent.run(n, conversation_id="c", deps=Deps(n)) for n in names))

    for name in names:
        texts = [text for _, text in transcript(keep.user(name))]
        assert texts == [name, "answer 0", name, "answer 1"]


@pytest.mark.backends("sqlite")
def test_bad_options_are_refused_at_once(keep, ann):
    with pytest.raises(turnkeep.ValidationError, match="must be a User"):
        TurnkeepCapability(keep)
    with pytest.raises(turnkeep.ValidationError, match="must be a Budget"):
        TurnkeepCapability(ann, budget=4000)


@pytest.mark.backends("http")
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("warm", [False, True])
async def test_an_exchange_costs_two_adds_and_three_retrievals(place, server, ann, by_hand, warm):
    async def exchange(user):
        if by_hand:
            await run_by_hand(make_agent(), TurnkeepConversationStore(user), "call weather")
        else:
            await run(make_agent(TurnkeepCapability(user, recall_tokens=0)), "call weather")

    await exchange(ann)
    with place.connect(embedder=None) as keep:
        before = server.usage(place.options["api_key"])
        await exchange(ann if warm else keep.user(ann.id))
        after = server.usage(place.options["api_key"])

    assert 0 < after.adds - before.adds <= 2
    assert 0 < after.retrievals - before.retrievals <= 3
    assert len(transcript(ann)) == 8


def test_the_example_resumes_and_recalls_in_a_second_process(place, ann):
    command = [sys.executable, "-m", "examples.travel_pydantic_ai", "--user", ann.id]
    if place.kind != "sqlite":
        # Each process is costly, so the whole example runs once, and elsewhere this is its first.
        with ThreadPoolExecutor() as pool:  # `run_sync` leaves an event loop on its thread.
            pool.submit(travel._start, chat, place.connect().user(ann.id), None).result()
        command.append("--resume")
    output = subprocess.run(
        command, env=place.env, cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout

    assert "assistant: It was TK" in output
    assert "assistant: Your usual window seat." in output

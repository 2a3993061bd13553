"""The stand-ins for model providers refuse what they should, and real clients can use them."""

import json
from pathlib import Path

import pytest

from tests.support.providers import clients
from tests.support.providers.prompts import Call
from tests.support.providers.server import DIALECTS, Provider

QUESTIONS = ["Weather in Oslo?", "And tomorrow?"]
APIS = ["anthropic", "chat", "responses"]
NOTE = "What you remember about the user:\n- Lives in Oslo"
# Requests of the README's LangGraph agent on Turnkeep 0.1.0, recorded at these servers.
RELEASED = [
    json.loads(line)
    for line in (Path(__file__).parent / "data/released-prompts.jsonl").read_text().splitlines()
]


def weather(city: str) -> str:
    """Return the weather."""
    return f"Rain in {city}"


def forecaster(request):
    if request.results:
        return " and ".join(sorted(request.results))
    return [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Bergen"})]


def user(text):
    return {"role": "user", "content": text}


def results(dialect, reply):
    ids = [call.id for call in reply.calls]
    if dialect == "anthropic":
        return [user([{"type": "tool_result", "tool_use_id": id, "content": "Rain"} for id in ids])]
    if dialect == "responses":
        return [{"type": "function_call_output", "call_id": id, "output": "Rain"} for id in ids]
    return [{"role": "tool", "tool_call_id": id, "content": "Rain"} for id in ids]


def chat(provider, **options):
    """Return the messages of two turns, each with a round of tools, and a third question."""
    messages = []
    for question in QUESTIONS:
        messages.append(user(question))
        messages += clients.send(provider, messages, **options)
        messages += results(provider.dialect, provider.requests[-1].reply)
        messages += clients.send(provider, messages, **options)
    return [*messages, user("Thanks")]


def faults(provider, messages, **options):
    try:
        clients.send(provider, messages, **options)
    except Exception as error:
        assert error.status_code == 400
        return set(provider.requests[-1].faults)
    return set()


@pytest.fixture
def provider(dialect):
    with Provider(dialect, forecaster, min_cached=0) as provider:
        yield provider


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_and_results_must_pair_and_messages_hold_nothing_else(provider):
    messages = chat(provider)
    answers = results(provider.dialect, provider.requests[0].reply)
    start = messages.index(answers[0])
    assert faults(provider, messages) == set()
    assert "pairs" in faults(provider, [*messages[:start], user("Well?")])
    assert "pairs" in faults(provider, [messages[0], *answers])
    assert "pairs" in faults(provider, messages[:start] + answers * 2)
    assert faults(provider, [user("Hi") | {"turnkeep": {}}]) == {"fields"}
    assert faults(provider, [{"role": "human", "content": "Hi"}])


@pytest.mark.parametrize("sent", RELEASED, ids=lambda sent: f"{sent['dialect']}, {sent['case']}")
def test_what_the_first_release_sent_is_refused(sent):
    assert sorted(Provider(sent["dialect"]).receive(sent["body"]).faults) == sent["rules"]


@pytest.mark.parametrize("dialect", ["anthropic"])
def test_thinking_is_bound_to_all_that_came_before_it(provider):
    messages = chat(provider)

    def without_thinking(*positions):
        return [
            message | {"content": message["content"][1:]} if i in positions else message
            for i, message in enumerate(messages)
        ]

    assert faults(provider, messages, cache=True) == set()
    assert faults(provider, without_thinking(1, 3)) == set()
    assert faults(provider, without_thinking(5, 7)) == set()
    assert faults(provider, without_thinking(3)) == {"thinking"}
    assert faults(provider, messages[4:]) == {"thinking"}
    assert faults(provider, without_thinking(5, 7)[4:]) == set()
    assert faults(provider, messages, system="Be brief.") == {"thinking"}
    assert faults(provider, messages, tools=[{"name": "f", "input_schema": {}}]) == {"thinking"}
    assert faults(provider, [*messages[:3], user(NOTE)]) == {"text_after_result"}
    assert faults(provider, [user([{"type": "text", "text": ""}])]) == {"empty"}


@pytest.mark.parametrize("dialect", ["responses"])
def test_reasoning_and_the_items_after_it_need_each_other(provider):
    messages = chat(provider)
    assert faults(provider, [*messages[:2], user("Well?")]) == {"reasoning"}
    assert faults(provider, [messages[0], *messages[2:]]) == {"reasoning"}
    shell = {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}}
    assert faults(provider, [messages[0], shell, user("Well?")]) == {"pairs"}


@pytest.mark.parametrize(
    ("dialect", "cache", "changed", "read"),
    [
        ("anthropic", False, False, 0),
        ("anthropic", True, False, 2008),
        # The shared beginning is not read, because no mark ever stood at its end.
        ("anthropic", True, True, 0),
        ("chat", False, True, 1920),
        ("responses", False, False, 1920),
    ],
)
def test_cached_tokens_follow_the_providers_rule(dialect, cache, changed, read):
    with Provider(dialect, thinking="") as provider:
        first = [user("word" * 2000), user("Question")]
        reply = clients.send(provider, first, cache=cache)
        clients.send(provider, [*first[: 2 - changed], *reply, user("More")], cache=cache)
    assert [request.cached_tokens for request in provider.requests] == [0, read]
    assert provider.extending_share == (not changed)


async def ask_langchain(provider, stream):
    from langchain.agents import create_agent

    agent = create_agent(clients.langchain(provider, cache=True, streaming=stream), [weather])
    messages = []
    for question in QUESTIONS:
        messages = (await agent.ainvoke({"messages": [*messages, user(question)]}))["messages"]
    return messages[-1].text


async def ask_llamaindex(provider, stream):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import Memory

    llm = clients.llamaindex(provider, cache=True)
    agent, memory = (
        FunctionAgent(llm=llm, tools=[weather], streaming=stream),
        Memory.from_defaults(),
    )
    for question in QUESTIONS:
        answer = await agent.run(question, memory=memory)
    return answer.response.content


async def ask_pydantic_ai(provider, stream):
    from pydantic_ai import Agent

    async def drain(context, events):
        async for _ in events:
            pass

    agent, messages = Agent(clients.pydantic_ai(provider, cache=True), tools=[weather]), []
    for question in QUESTIONS:
        result = await agent.run(
            question, message_history=messages, event_stream_handler=drain if stream else None
        )
        messages = result.all_messages()
    return result.output


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("ask", "dialect"),
    [
        *((ask, dialect) for ask in (ask_langchain, ask_llamaindex) for dialect in APIS),
        (ask_pydantic_ai, "anthropic"),
        pytest.param(ask_pydantic_ai, "chat", marks=pytest.mark.openai3),
        pytest.param(ask_pydantic_ai, "responses", marks=pytest.mark.openai3),
    ],
)
async def test_an_agent_without_turnkeep_is_accepted_and_cached(provider, ask, stream):
    assert await ask(provider, stream) == "Rain in Bergen and Rain in Oslo"
    assert [request.status for request in provider.requests] == [200] * 4
    assert provider.extending_share == 1
    last = provider.requests[-1]
    assert bool(last.body.get("stream")) == stream
    # LlamaIndex's agents send no reasoning items back.
    thinks = provider.dialect != "chat" and (ask, provider.dialect) != (ask_llamaindex, "responses")
    assert len(last.texts("thinking")) == 3 * thinks
    assert last.cached_tokens or provider.dialect != "anthropic"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("dialect", APIS)
def test_a_crewai_agent_without_turnkeep_is_accepted(provider, stream):
    from crewai import Agent
    from crewai.tools import tool

    llm = clients.crewai(provider, stream=stream)
    agent = Agent(role="Guide", goal="Help", backstory="Local", llm=llm, tools=[tool(weather)])
    assert agent.kickoff(QUESTIONS[0]).raw == "Rain in Bergen and Rain in Oslo"
    assert [request.status for request in provider.requests] == [200] * 2


@pytest.mark.parametrize("dialect", APIS)
def test_the_sdks_read_a_stream_as_they_read_a_whole_reply(provider):
    provider.script = lambda request: "Rain all day."
    reply = clients.send(provider, [user("Weather?")], stream=True)
    assert faults(provider, [user("Weather?"), *reply, user("Thanks")]) == set()
    assert provider.requests[-1].texts(role="assistant") == ["Rain all day."]

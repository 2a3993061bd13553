"""Recall, budgets and the scratchpad, through real agents."""

import asyncio
import itertools
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel, Field, create_model

import turnkeep
from examples import travel, travel_langgraph
from tests.adapters.langgraph.graphs import agent, chat, on, say, texts, transcript
from tests.support.proxy import running_proxy
from turnkeep import Budget
from turnkeep_langgraph import MessageCodec, TurnkeepMiddleware, TurnkeepSaver, recall_tool

FACT, QUESTION = "I prefer window seats.", "Which seats do I prefer?"
on_sqlite = pytest.mark.backends("sqlite")


class Recorder(BaseChatModel):
    """A scripted model: it makes its `calls`, one each step, and keeps what it is sent."""

    calls: list
    prompts: list = Field(default_factory=list)
    offered: list | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        self.offered = [tool.name for tool in tools]
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.prompts.append(messages)
        message = AIMessage("done")
        if self.calls:
            name, args = self.calls.pop(0)
            args = args(messages) if callable(args) else args
            call = {"name": name, "args": args, "id": f"call-{len(self.prompts)}"}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])

    def saw(self, text):
        return any(text in message.text for message in self.prompts[-1])


def read_report() -> str:
    """Read a long report."""
    return " ".join(f"line{i}" for i in range(3000))


def pointer(messages):
    """Return the arguments that read the middle of the report."""
    excerpt = next(message.text for message in messages if message.type == "tool")
    name = re.search(r'id="(.+?)"', excerpt)[1]
    return {"id": name, "start": read_report().index("line1500")}


def build(keep, saver, *calls, **options):
    model = Recorder(calls=list(calls))
    middleware = [TurnkeepMiddleware(keep, **options)]
    return model, create_agent(
        model, [read_report], system_prompt="Be brief.", checkpointer=saver, middleware=middleware
    )


@pytest.fixture
def keep(place):
    keep = place.connect(embedder=None)
    keep.user("ann").memory.add(FACT)
    return keep


async def drain(stream):
    return [event async for event in stream]


RUNS = {
    "invoke": lambda graph, *args: graph.invoke(*args),
    "ainvoke": lambda graph, *args: asyncio.run(graph.ainvoke(*args)),
    "stream": lambda graph, *args: list(graph.stream(*args, stream_mode=["messages", "values"])),
    "astream": lambda graph, *args: asyncio.run(
        drain(graph.astream(*args, stream_mode="messages"))
    ),
}


@pytest.mark.parametrize("run", RUNS)
def test_facts_reach_every_model_call_and_are_never_stored_or_streamed(keep, ann, run):
    model, graph = build(keep, TurnkeepSaver(keep), ("read_report", {}))
    output = RUNS[run](graph, say(QUESTION), on())

    assert [FACT in prompt[1].text for prompt in model.prompts] == [True, True]
    assert FACT not in repr(output)
    assert FACT not in repr(list(graph.get_state_history(on())))
    assert [role for role, _ in transcript(ann)] == ["user", "assistant", "tool", "assistant"]
    keep.wait()
    assert [fact.text for fact in ann.memory.list()] == [FACT]


@on_sqlite
@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_it_recalls_once_a_turn_with_any_checkpointer_or_none(keep, saver):
    model, graph = build(keep, saver, *[("read_report", {})] * 3)
    config = on() if saver else {"configurable": {"user_id": "ann"}}
    for turn in range(2):
        before = keep.usage.retrievals
        graph.invoke(say(QUESTION), config)
        assert model.saw(FACT), turn
        # An earlier turn's note is looked up again.
        assert keep.usage.retrievals - before == (2 if saver and turn else 1)


@dataclass
class Context:
    user_id: str


def test_the_user_is_found_as_the_saver_finds_it(keep, place):
    def recalls(saver, config, context=None, **options):
        model, graph = build(keep, saver, **options)
        graph.invoke(say(QUESTION), config, context=context)
        return model.saw(FACT)

    saver = TurnkeepSaver(keep)
    assert recalls(saver, on("t", None), Context("ann"))
    assert recalls(saver, on("t", None))
    assert recalls(TurnkeepSaver(place.connect(embedder=None)), on("t", None))
    assert recalls(TurnkeepSaver(keep, user="ann"), on("the saver's", None))
    assert recalls(None, on(user_id=None, who="ann"), user=lambda c: c["configurable"]["who"])
    assert not recalls(saver, on("bob's", "bob"))
    assert not recalls(saver, on("nobody's", None))
    assert not recalls(InMemorySaver(), on("t", None))
    assert not recalls(None, {})


@pytest.mark.backends("http")
def test_an_exchange_costs_two_adds_and_at_most_three_retrievals(place, server):
    key = place.options["api_key"]
    with (
        running_proxy(server.url) as proxy,
        turnkeep.connect(proxy.url, api_key=key, embedder=None) as keep,
    ):
        graph = agent(TurnkeepSaver(keep), middleware=[TurnkeepMiddleware(keep)])
        graph.invoke(say("0 calls"), on())
        for calls, user, run in [(0, "ann", "invoke"), (10, None, "invoke"), (1, "ann", "astream")]:
            before = server.usage(key)
            RUNS[run](graph, say(f"{calls} calls"), on(user_id=user))
            after = server.usage(key)
            assert after.adds - before.adds == 2
            assert 1 <= after.retrievals - before.retrievals <= 3


@on_sqlite
@pytest.mark.parametrize("strategy", ["window", "pinned", "summary", "retrieval"])
def test_one_budget_covers_the_whole_prompt_and_history_stays_whole(keep, strategy):
    budget = Budget(500, strategy=strategy)
    model, graph = build(keep, TurnkeepSaver(keep), ("read_report", {}), budget=budget)
    for turn in range(12):
        graph.invoke(say(f"Turn {turn}. {'Some more words. ' * 20}"), on())
    graph.invoke(say(QUESTION), on())

    assert max(budget.count(prompt, codec=MessageCodec()) for prompt in model.prompts) <= 500
    assert model.saw(FACT) and model.saw("Be brief.") and model.saw(QUESTION)
    assert len(texts(graph)) == 28 and read_report() in texts(graph)


class Task(BaseModel):
    left: str = ""
    step: int = 0


@pytest.mark.parametrize(
    ("run", "config"),
    [("invoke", on()), ("ainvoke", on(user_id=None)), ("invoke", on(thread_id=None))],
)
def test_the_agent_reads_a_cut_result_and_keeps_a_scratchpad(keep, run, config):
    calls = ("read_report", {}), ("update_scratchpad", {"left": "an hour"})
    saver = TurnkeepSaver(keep) if config["configurable"]["thread_id"] else None
    model, graph = build(
        keep, saver, *calls, ("read_tool_result", pointer), budget=Budget(2000), scratchpad=Task
    )
    RUNS[run](graph, say("Read it."), config)

    assert "line1500" not in repr(model.prompts[-2])
    assert model.saw("line1500")
    assert model.saw("The scratchpad is updated.")
    if saver:
        RUNS[run](graph, say("How long is left?"), config)
        assert "an hour" in model.prompts[-1][-1].text


@on_sqlite
def test_a_run_with_no_user_is_fitted_and_reads_a_cut_result_but_has_no_scratchpad(keep):
    budget, calls = Budget(500), [("read_report", {}), ("read_tool_result", pointer)]
    model, graph = build(keep, None, *calls, budget=budget, scratchpad=Task)
    graph.invoke(say("Read it."))
    assert sorted(model.offered) == ["read_report", "read_tool_result"]
    assert model.saw("line1500")
    assert budget.count(model.prompts[-1], codec=MessageCodec()) <= 500


@on_sqlite
@pytest.mark.parametrize("run", ["stream", "astream"])
def test_a_summarisers_words_are_not_streamed_as_the_agents(keep, run):
    writer = GenericFakeChatModel(messages=itertools.repeat("Mostly-weather."))
    budget = Budget(800, strategy="summary", summariser=lambda *_: writer.invoke("Sum up.").text)
    model, graph = build(keep, None, budget=budget)
    past = [(role, f"Weather on day {n}.") for n in range(50) for role in ("user", "assistant")]
    output = repr(RUNS[run](graph, {"messages": [*past, ("user", QUESTION)]}, on()))

    assert model.saw("Mostly-weather")
    assert "done" in output
    assert "Mostly-weather" not in output


@on_sqlite
def test_the_agent_is_told_that_a_misspelt_field_changed_nothing(keep):
    model, graph = build(keep, None, ("update_scratchpad", {"lfet": "an hour"}), scratchpad=Task)
    graph.invoke(say("Go on."), on())
    assert model.saw("nothing was changed")


def test_the_codec_counts_every_block_keeps_pins_and_repairs_a_lost_result():
    budget, codec, words = Budget(300), MessageCodec(), "many words " * 100
    call = {"name": "f", "args": {"text": words}, "id": "1"}
    for message in [
        AIMessage("", tool_calls=[call]),
        AIMessage("", invalid_tool_calls=[call | {"args": words, "error": None}]),
        AIMessage([{"type": "reasoning", "reasoning": words}]),
        AIMessage("", additional_kwargs={"reasoning_content": words}),
        HumanMessage([{"type": "image", "url": "https://example.com/a.png"}]),
        ChatMessage(words, role="critic"),
    ]:
        assert budget.count([message], codec=codec) > 200

    pin = HumanMessage("Keep this.", additional_kwargs={"pinned": True})
    asked = AIMessage("", tool_calls=[call | {"args": {}}])
    filler = [AIMessage(words), HumanMessage(words)] * 3
    fitted = budget.fit(
        [HumanMessage("Hi."), *filler, pin, *filler, HumanMessage("Go."), asked], codec=codec
    )
    assert pin in fitted
    assert isinstance(fitted[-1], ToolMessage) and fitted[-1].tool_call_id == "1"


def test_any_graph_can_search_its_own_users_memory(keep):
    tool = recall_tool(keep)
    assert list(tool.args) == ["query"]

    def ask(state):
        call = {"name": tool.name, "args": {"query": "seats"}, "id": "1"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    graph = chat(TurnkeepSaver(keep), ask, ToolNode([tool]))
    assert FACT in graph.invoke(say("hi"), on())["messages"][-1].text
    assert FACT in asyncio.run(graph.ainvoke(say("hi"), on(user_id=None)))["messages"][-1].text
    assert FACT not in graph.invoke(say("hi"), on("other", "bob"))["messages"][-1].text
    assert "no user" in tool.invoke({"query": "seats"})


@on_sqlite
def test_bad_options_are_refused_at_once(keep, ann):
    with pytest.raises(turnkeep.ValidationError, match=r"turnkeep\.connect"):
        TurnkeepMiddleware(ann)
    with pytest.raises(turnkeep.ValidationError, match="Budget"):
        TurnkeepMiddleware(keep, budget=4000)
    for name in ("runtime", "args"):
        with pytest.raises(turnkeep.ValidationError, match=repr(name)):
            TurnkeepMiddleware(keep, scratchpad=create_model("Film", **{name: (int, 0)}))


def test_the_example_tells_its_story_on_every_back_end(place):
    def ask(thread_id, text):
        user = place.connect().user("bob")
        answer = travel_langgraph.chat(user, thread_id, text)
        user.keep.wait()
        return answer

    assert ask("trip", travel.ASK_FOR_FLIGHT).startswith("I found TK")
    assert ask("trip", travel.ASK_AGAIN).startswith("It was TK")
    assert ask("another", travel.ASK_FOR_SEAT) == "Your usual window seat."


@on_sqlite
def test_the_example_runs_as_a_file_from_another_directory(place, tmp_path):
    script = travel_langgraph.__file__
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=place.env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    for answer in ("I found TK", "It was TK", "Your usual window seat."):
        assert answer in run.stdout

"""What a chat application reads from history, while it drives a graph as usual."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.adapters.langgraph.graphs import DeltaState, State, ToolCaller, agent, chat, on, say
from turnkeep import Attachment, ToolCall, ToolResult
from turnkeep_langgraph import TurnkeepSaver

pytestmark = pytest.mark.backends("sqlite")
durabilities = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def current(user):
    return [turn.content for turn in user.history.list("t", current=True)]


def numbered():
    replies = iter(range(100))
    return lambda state: {"messages": [AIMessage(f"a{next(replies)}")]}


@durabilities
@pytest.mark.parametrize("state", [State, DeltaState])
def test_edit_regenerate_and_switch_back(keep, ann, state, durability):
    graph = chat(TurnkeepSaver(keep), numbered(), state=state)
    graph.invoke(say("q0"), on(), durability=durability)
    first = graph.get_state(on()).config
    graph.invoke(say("q1"), on(), durability="sync")
    second, asked = (snapshot.config for snapshot in graph.get_state_history(on(), limit=2))

    graph.invoke(None, asked, durability=durability)
    assert current(ann) == ["q0", "a0", "q1", "a2"]
    graph.invoke(say("q1 again"), first, durability=durability)
    assert current(ann) == [m.text for m in graph.get_state(on()).values["messages"]]
    graph.invoke(say("q2"), second, durability=durability)
    assert current(ann) == [m.text for m in graph.get_state(on()).values["messages"]]
    assert "q1 again" not in current(ann)


@pytest.mark.parametrize("state", [State, DeltaState])
@pytest.mark.parametrize(
    "form",
    [say, *(lambda text, f=f: {"messages": f(text)} for f in (str, lambda t: [("user", t)]))],
    ids=["dict", "string", "pair"],
)
def test_replaying_a_run_from_its_input_keeps_the_question(keep, ann, state, form):
    graph, said = chat(TurnkeepSaver(keep), numbered(), state=state), []
    for text in ("I am vegan.", "I live in Leeds."):
        graph.invoke(form(text), on())
        start = next(graph.get_state_history(on(), filter={"source": "input"}))
        graph.invoke(None, start.config)
        said += [text, f"a{len(said) + 1}"]
        assert current(ann) == said
        assert {fact.text for fact in ann.memory.list(wait=60)} == set(said[::2])
    assert len(ann.history.list("t")) == 6


@pytest.mark.parametrize("state", [State, DeltaState])
def test_edits_and_rollbacks_by_id(keep, ann, state):
    graph = chat(TurnkeepSaver(keep), numbered(), state=state)
    for text in "q0", "q1":
        messages = graph.invoke({"messages": [HumanMessage(text, id=text)]}, on())["messages"]
    graph.update_state(on(), {"messages": [HumanMessage("q0!", id="q0")]})
    assert current(ann) == ["q0!", "a0", "q1", "a1"]
    graph.invoke({"messages": [*(RemoveMessage(m.id) for m in messages[2:]), ("user", "q2")]}, on())
    assert current(ann) == ["q0!", "a0", "q2", "a2"]


@durabilities
def test_summarised_turns_stay_and_the_summary_is_not_shown(keep, ann, durability):
    model = FakeListChatModel(responses=["A summary."])
    summarise = SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 1))
    graph = agent(TurnkeepSaver(keep), middleware=[summarise])
    for n in range(5):
        state = graph.invoke(say(f"0 q{n}"), on(), durability=durability)
    assert len(state["messages"]) < 6
    assert current(ann) == [text for n in range(5) for text in (f"0 q{n}", "done")]


@durabilities
def test_a_sub_agent_is_hidden_and_a_subgraph_that_shares_messages_is_not(keep, ann, durability):
    def look_up(n: int) -> str:
        """Ask another agent."""
        return agent(None).invoke(say("1 inner"))["messages"][-1].text + "!"

    graph = StateGraph(State).add_node("agent", create_agent(ToolCaller(), [look_up]))
    graph = graph.add_edge(START, "agent").compile(checkpointer=TurnkeepSaver(keep))
    graph.invoke(say("1 outer"), on(), durability=durability)
    assert current(ann) == ["1 outer", "", "done!", "done"]


def test_a_draft_joins_the_chat_once_it_is_approved_in_another_process(place, ann):
    def build():
        def draft(state):
            return {"value": [AIMessage("A draft.", id="draft")]}

        def approve(state):
            return {"messages": state["value"] if interrupt({"send": "it?"}) else []}

        return chat(TurnkeepSaver(place.connect(embedder=None)), draft, approve)

    build().invoke(say("Write."), on())
    [question] = ann.history.session("t").waiting_on
    assert (question["value"], current(ann)) == ({"send": "it?"}, ["Write."])
    build().invoke(Command(resume=True), on())
    assert (ann.history.session("t").waiting, current(ann)) == (False, ["Write.", "A draft."])


@durabilities
def test_it_waits_until_every_question_is_answered_or_passed_over(keep, ann, durability):
    graph = StateGraph(State)
    for name in "ab":
        graph.add_node(name, lambda state, *, n=name: interrupt(n) and {}).add_edge(START, name)
    graph = graph.compile(checkpointer=TurnkeepSaver(keep))

    def run(given):
        graph.invoke(given, on(), durability=durability)
        return {q["value"]: q["id"] for q in ann.history.session("t").waiting_on}

    assert (asked := run(say("Go."))).keys() == {"a", "b"}
    assert run(Command(resume={asked["a"]: "Yes."})).keys() == {"b"}
    assert (again := run(say("Start again."))).keys() == {"a", "b"}
    assert run(Command(resume=dict.fromkeys(again.values(), "Yes."))) == {}


def test_a_call_that_a_person_edits_is_shown_as_it_ran(keep, ann):
    graph = chat(TurnkeepSaver(keep), lambda state: {})
    for city in "Oslo", "Rome":
        calls = [{"name": "book", "args": {"city": city}, "id": "c"}]
        graph.invoke({"messages": [AIMessage("Booking.", id="m", tool_calls=calls)]}, on())
    [turn] = ann.history.list("t", current=True)
    assert turn.parts == [ToolCall(id="c", name="book", arguments={"city": "Rome"})]


def test_a_rejected_call_is_a_failed_result(keep, ann):
    graph = agent(TurnkeepSaver(keep), middleware=[HumanInTheLoopMiddleware({"look_up": True})])
    graph.invoke(say("1 please"), on())
    assert ann.history.session("t").waiting
    graph.invoke(Command(resume={"decisions": [{"type": "reject"}]}), on())
    _, asked, refused, _ = ann.history.list("t", current=True)
    assert [(r.call_id, r.failed) for r in refused.tool_results] == [(asked.tool_calls[0].id, True)]


def test_providers_blocks_give_each_part_once(keep, ann):
    image = {"type": "image", "base64": "QUJD" * 100, "mime_type": "image/png"}
    use = {"type": "tool_use", "id": "c", "name": "draw", "input": {}}
    messages = [
        HumanMessage([{"type": "text", "text": "Like this."}, image]),
        AIMessage([use], tool_calls=[{"id": "c", "name": "draw", "args": {"n": 1}}]),
        ToolMessage([{"type": "text", "text": "Here."}, image], tool_call_id="c"),
    ]
    chat(TurnkeepSaver(keep), lambda state: {}).invoke({"messages": messages}, on())
    picture = Attachment(media_type="image/png", data=image["base64"])
    turns = ann.history.list("t", current=True)
    assert [turn.parts for turn in turns] == [
        [picture],
        [ToolCall(id="c", name="draw", arguments={"n": 1})],
        [ToolResult(call_id="c", name="draw", output="Here."), picture],
    ]
    assert "QUJD" not in turns[0].parts_json + turns[2].parts_json

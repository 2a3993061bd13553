"""Seeded random histories give the same results on TurnkeepSaver and on InMemorySaver."""

import operator
import random
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel

from turnkeep_langgraph import TurnkeepSaver

CHANNELS = {
    "add_messages": add_messages,
    "delta": DeltaChannel(_messages_delta_reducer, snapshot_frequency=7),
    "transcript": TranscriptChannel,
}
ACTIONS = ["reply", "tool", "edit", "retype", "remove", "summarise", "ask", "sub", "send", "fail"]


class Plan(BaseModel):
    steps: list[str]
    last: AIMessage | None = None


def build(saver, channel):
    class State(TypedDict, total=False):
        messages: Annotated[list, channel]
        raw: Annotated[list, operator.add]
        plan: Any
        action: str
        n: int

    def act(state):
        messages, action, n = state["messages"], state["action"], state["n"]
        answer = AIMessage(f"answer {n % 3}", id=f"a{n}", response_metadata={"flag": 1})
        if action == "tool":
            call = {"name": "f", "args": {"n": n}, "id": f"c{n}"}
            result = ToolMessage("r" * 400, tool_call_id=f"c{n}", artifact=b"\xff", id=f"t{n}")
            asked = AIMessage([{"type": "text", "text": "so"}], tool_calls=[call], id=f"q{n}")
            return {"messages": [asked, result, answer], "plan": Plan(steps=["s"] * n, last=answer)}
        if action in ("edit", "retype"):
            # In place. Only `add_messages` under "exit" is safe from a save still under way.
            target = messages[n % len(messages)]
            if state.get("plan") != "in place":
                target = target.model_copy(deep=True)
            if action == "edit":
                target.content = f"edited {n}"
            else:
                target.response_metadata["flag"] = [True, 1.0, 1][n % 3]
            return {"messages": [target, answer]}
        if action == "remove":
            return {"messages": [RemoveMessage(id=messages[n % len(messages)].id), answer]}
        if action == "summarise":
            kept = [HumanMessage(f"summary {n}", id=f"s{n}"), *messages[-4:]]
            wipe = [RemoveMessage(id=REMOVE_ALL_MESSAGES), *kept]
            return {"messages": Overwrite(kept) if n % 2 else wipe}
        if action == "ask":
            return {"messages": [HumanMessage(interrupt({"last": messages[-1]}), id=f"r{n}")]}
        if action == "fail":
            raise LookupError(n)
        return {"messages": [answer], "raw": [{"role": "assistant", "content": "ok"}]}

    def route(state):
        if state["action"] == "send":
            return [Send("worker", {**state, "n": f"{state['n']}.{i}"}) for i in range(2)]
        return "sub" if state["action"] == "sub" else END

    def worker(state):
        return {"messages": [AIMessage(f"saw {len(state['messages'])}", id=f"w{state['n']}")]}

    def inner(state):
        said = interrupt("sure?") if state["n"] % 2 else "fine"
        return {"messages": [AIMessage(said, id=f"i{state['n']}")]}

    class Inner(TypedDict):
        messages: Annotated[list, add_messages]
        n: int

    sub = StateGraph(Inner).add_node(inner).add_edge(START, "inner").compile()
    graph = StateGraph(State).add_node(act).add_node(worker).add_node("sub", sub)
    return graph.add_edge(START, "act").add_conditional_edges("act", route).compile(saver)


def exact(value):
    """Return something that is equal only for values of the same types throughout."""
    if isinstance(value, BaseMessage | Plan):
        return type(value), exact(dict(value))
    if isinstance(value, dict):
        return {key: exact(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(child) for child in value]
    return type(value), value


def describe(graph, config):
    history = list(graph.get_state_history(config))
    ids = [snapshot.config["configurable"]["checkpoint_id"] for snapshot in history]
    return [
        (
            exact(snapshot.values),
            snapshot.next,
            exact(snapshot.metadata),
            snapshot.parent_config
            and ids.index(snapshot.parent_config["configurable"]["checkpoint_id"]),
            [(task.name, task.error, exact(task.result)) for task in snapshot.tasks],
            exact([pause.value for pause in snapshot.interrupts]),
        )
        for snapshot in history
    ]


def play(graphs, seed, in_place):
    rng, config, outcomes = random.Random(seed), {"configurable": {"thread_id": "t"}}, []
    for n in range(16):
        graph, start, roll = rng.choice(graphs), config, rng.random()
        durability = rng.choice(["async", "sync", "exit"])
        if n > 2 and rng.random() < 0.2:
            start = rng.choice(list(graph.get_state_history(config, limit=6))).config
        fields = {"content": f"say {n % 4}", "id": f"u{n}"}
        said = rng.choice([{"role": "user", **fields}, HumanMessage(**fields)])
        given = {"messages": [said], "action": rng.choice(ACTIONS), "n": n}
        given["raw"] = [{"role": "user", "content": "yes"}]
        given["plan"] = "in place" if in_place and durability == "exit" else None
        try:
            if graph.get_state(start).interrupts and roll < 0.8:
                result = graph.invoke(Command(resume=f"yes {n}"), start, durability=durability)
            elif n and roll < 0.15:
                result = graph.get_state(graph.update_state(start, given, as_node="act")).values
            elif n and roll < 0.25:
                result = graph.invoke(None, start, durability=durability)
            else:
                result = graph.invoke(given, start, durability=durability)
            result = exact({k: v for k, v in (result or {}).items() if k != "__interrupt__"})
        except LookupError as error:
            result = repr(error)
        outcomes.append(result)
    return outcomes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", CHANNELS)
def test_a_random_history_matches_in_memory_saver(place, kind, seed):
    channel, config = CHANNELS[kind], {"configurable": {"thread_id": "t"}}
    seed = f"{kind} {seed} {place.kind}"
    reference = build(InMemorySaver(), channel)
    ours = [
        build(TurnkeepSaver(place.connect(embedder=None, batch=b)), channel) for b in (False, True)
    ]
    in_place = kind == "add_messages"

    assert play(ours, seed, in_place) == play([reference, reference], seed, in_place)

    expected = describe(reference, config)
    assert len(expected) > 10
    assert describe(ours[0], config) == expected
    cold = build(TurnkeepSaver(place.connect(embedder=None)), channel)
    assert describe(cold, config) == expected

    cold.checkpointer.copy_thread("t", "copy")
    cold.checkpointer.delete_thread("t")
    cold.checkpointer.prune(["copy"])
    copy = {"configurable": {"thread_id": "copy"}}
    assert [exact(state.values) for state in ours[1].get_state_history(copy)] == [expected[0][0]]

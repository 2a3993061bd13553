"""Under `durability="exit"`, history has the same turns, roles and order as under the others."""

import time
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import UntrackedValue
from langgraph.func import entrypoint
from langgraph.graph import add_messages
from langgraph.types import Command, interrupt

from tests.adapters.langgraph.graphs import (
    DeltaState,
    State,
    chat,
    on,
    reply,
    say,
    texts,
    transcript,
)
from turnkeep_langgraph import TurnkeepSaver

on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


@pytest.fixture
def saver(keep):
    return TurnkeepSaver(keep)


def run(graph, *inputs):
    for given in inputs:
        graph.invoke(given, on(), durability="exit")


def roles(user):
    return [role for role, _ in transcript(user)]


def ask(state):
    return {"messages": [HumanMessage(interrupt("?"))]}


def critic(state):
    return {"messages": [HumanMessage("I love opera.")]}


def sub_agent(state):
    chat(None, ask).invoke(say("I love opera."))


@pytest.mark.parametrize(
    ("nodes", "rest"),
    [
        ([chat(None, reply, ask)], ["assistant"]),
        ([chat(None, chat(None, critic, ask))], ["prompt"]),
        ([chat(True, reply), critic], ["assistant", "prompt"]),
        ([sub_agent], ["prompt"]),
    ],
    ids=["pauses", "two deep", "keeps its state", "has its own prompt"],
)
def test_a_subgraph_that_saves_first_leaves_the_user_their_words(saver, ann, nodes, rest):
    run(chat(saver, *nodes), say("I prefer window seats."), say("hi"))

    assert roles(ann) == ["user", *rest] * 2
    [fact] = ann.memory.list(wait=30)
    assert "window" in fact.text


@on_sqlite
def test_an_answer_to_a_subgraph_that_pauses_again_is_the_users(saver, ann):
    run(chat(saver, chat(None, ask, critic, ask)), say("hi"), Command(resume="I am vegan."))
    assert roles(ann) == ["user", "user", "prompt"]


@on_sqlite
def test_a_subgraph_stores_nothing_that_its_root_would_not(saver, ann):
    class Private(State):
        draft: Annotated[list, UntrackedValue]

    def elsewhere(state, config):
        chat(True).invoke(say("hi"), {"configurable": config["configurable"] | {"thread_id": "u"}})

    graph = chat(saver, chat(True), elsewhere, state=Private)
    run(graph, say("mine") | {"draft": [AIMessage("untracked")]})
    assert [text for _, text in transcript(ann)] == ["mine", "reply 1"]
    assert [text for _, text in transcript(ann, "u")] == ["hi", "reply 1"]


@on_sqlite
def test_a_functions_result_follows_its_question(saver, ann):
    @entrypoint(checkpointer=saver)
    def talk(messages):
        said = AIMessage("hello")
        return entrypoint.final(value=said, save=add_messages(messages, said))

    run(talk, [HumanMessage("hi")])
    assert roles(ann) == ["user", "assistant"]


def test_delta_writes_that_arrive_backwards_are_stored_in_order(keep, ann):
    class Backwards(TurnkeepSaver):
        delay = 0.0

        def put_writes(self, config, writes, task_id, task_path=""):
            self.delay /= 2
            time.sleep(self.delay)
            super().put_writes(config, writes, task_id, task_path)

    def confirm(state):
        return {"messages": [AIMessage(interrupt("?"))]}

    graph = chat(saver := Backwards(keep), reply, reply, confirm, reply, state=DeltaState)
    for given in (say("hi"), Command(resume="yes", update=say("also"))):
        saver.delay = 0.2
        run(graph, given)

    expected = ["hi", "reply 1", "reply 2", "also", "yes", "reply 5"]
    assert [text for _, text in transcript(ann)] == texts(graph) == expected


@on_sqlite
def test_answers_from_before_a_restart_are_the_users(place, saver, ann):
    def interview(state):
        answers = [interrupt("Diet?"), interrupt("Home?")]
        return {"messages": [HumanMessage(text) for text in ("A node's words.", *answers)]}

    run(chat(saver, interview), say("hi"), Command(resume="I am vegan."))
    restarted = TurnkeepSaver(place.connect(embedder=None))
    run(chat(restarted, interview), Command(resume="I live in Leeds."))
    assert roles(ann) == ["user", "prompt", "user", "user"]

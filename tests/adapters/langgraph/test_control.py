"""What memory rests on: whose words, and whether they still stand."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    PIIDetectionError,
    PIIMiddleware,
    before_agent,
    before_model,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from tests.adapters.langgraph.graphs import DeltaState, State, chat, on, reply, say, transcript
from tests.adapters.langgraph.test_contract import Model
from turnkeep.kit.testing import ScriptedModel
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver, refusal

VEGAN, LEEDS, PORTO = "I am vegan.", "I live in Leeds.", "I live in Porto."
PEANUTS, SHELLFISH = "I am allergic to peanuts.", "I am allergic to shellfish."
EMAIL = "My work email is ann@example.com."


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


class FewShotState(State):
    examples: Annotated[list, add_messages]


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def facts(user):
    user.keep.wait()
    return {fact.text for fact in user.memory.list(wait=20)}


def guarded(keep, *guards):
    model = ScriptedModel()
    middleware = [*guards, TurnkeepMiddleware(keep)]
    graph = create_agent(
        Model(script=model), checkpointer=TurnkeepSaver(keep), middleware=middleware
    )
    return graph, model.prompts


@pytest.mark.parametrize("state", [State, DeltaState, TranscriptState])
def test_a_fork_takes_back_the_branch_it_leaves_and_going_back_restores_it(place, keep, ann, state):
    graph = chat(TurnkeepSaver(keep), state=state)
    graph.invoke(say(VEGAN), on())
    start = graph.get_state(on()).config
    graph.invoke(say(PEANUTS), on())
    first_branch = graph.get_state(on()).config

    graph.invoke(say(SHELLFISH), start)
    assert facts(ann) == {VEGAN, SHELLFISH}

    elsewhere = place.connect(embedder=None)
    chat(TurnkeepSaver(elsewhere), state=state).invoke(
        say("Go on."), first_branch, durability="exit"
    )
    assert facts(ann) == {VEGAN, PEANUTS}


@pytest.mark.parametrize("state", [State, DeltaState])
def test_an_edit_at_an_earlier_checkpoint_or_a_removal_takes_words_back(keep, ann, state):
    graph = chat(TurnkeepSaver(keep), state=state)
    graph.invoke({"messages": [HumanMessage(PEANUTS, id="1")]}, on())
    start = graph.get_state(on()).config
    graph.invoke(say(LEEDS), on())
    graph.update_state(start, {"messages": [HumanMessage(SHELLFISH, id="1")]})
    assert facts(ann) == {SHELLFISH}

    messages = graph.invoke(say(VEGAN), on())["messages"]
    assert facts(ann) == {SHELLFISH, VEGAN}
    graph.update_state(on(), {"messages": [RemoveMessage(id=m.id) for m in messages[-2:]]})
    assert facts(ann) == {SHELLFISH}


@pytest.mark.parametrize("state", [State, DeltaState])
def test_an_edit_that_dies_before_its_checkpoint_is_undone(place, keep, ann, state, monkeypatch):
    graph = chat(saver := TurnkeepSaver(keep), state=state)
    graph.invoke({"messages": [HumanMessage(PEANUTS, id="1")]}, on())
    monkeypatch.setattr(saver, "put", None)
    with pytest.raises(TypeError):
        graph.update_state(on(), {"messages": [HumanMessage(SHELLFISH, id="1")]})

    restarted = chat(TurnkeepSaver(place.connect(embedder=None)), state=state)
    assert restarted.invoke(say(VEGAN), on())["messages"][0].text == PEANUTS
    assert facts(ann) == {PEANUTS, VEGAN}


def test_a_fork_from_before_the_first_message_takes_it_back(keep, ann):
    graph = chat(TurnkeepSaver(keep))
    graph.invoke(say(PEANUTS), on())
    graph.invoke(say(SHELLFISH), [*graph.get_state_history(on())][-1].config)
    assert facts(ann) == {SHELLFISH}


def test_an_edit_of_an_old_message_does_not_outrank_a_later_one(keep, ann):
    graph = chat(TurnkeepSaver(keep))
    graph.invoke({"messages": [HumanMessage("I live in Leds.", id="1")]}, on())
    graph.invoke(say("I moved to Porto."), on())
    graph.update_state(on(), {"messages": [HumanMessage(LEEDS, id="1")]})
    assert facts(ann) == {"I moved to Porto."}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_trimming_wrapping_and_regenerating_take_nothing_back(keep, ann, durability):
    def wrap(state):
        asked = state["messages"][-1]
        return {"messages": [HumanMessage(f"I work at Acme. {asked.text}", id=asked.id)]}

    def trim(state):
        return {"messages": [RemoveMessage(id=m.id) for m in state["messages"][:-2]]}

    graph = chat(TurnkeepSaver(keep), reply, trim)
    for text in (VEGAN, LEEDS):
        graph.invoke(say(text), on(), durability=durability)
    assert facts(ann) == {VEGAN, LEEDS}

    graph = chat(TurnkeepSaver(keep), wrap, reply)
    graph.invoke(say(PEANUTS), on())
    graph.invoke(None, next(s for s in graph.get_state_history(on()) if s.next == ("n1",)).config)
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS}

    graph.invoke(say(SHELLFISH), on(), durability=durability)
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS, SHELLFISH}


def test_two_runs_that_race_take_nothing_back(keep, ann):
    chat(TurnkeepSaver(keep)).invoke(say("Hello."), on())
    both_have_read = threading.Barrier(2, timeout=30)

    def meet(state):
        both_have_read.wait()
        return reply(state)

    graph = chat(TurnkeepSaver(keep), meet, reply)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda text: graph.invoke(say(text), on()), [VEGAN, LEEDS]))
    assert facts(ann) == {VEGAN, LEEDS}


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
def test_what_is_redacted_is_in_no_prompt(keep, ann, durability):
    graph, prompts = guarded(keep, PIIMiddleware("email"))
    graph.invoke(say(f"{VEGAN} {EMAIL}"), on(), durability=durability)
    assert VEGAN in facts(ann)
    graph.invoke(say("What is my work email?"), on("later"))

    assert "REDACTED" in prompts[-1]
    assert "ann@example.com" not in repr([prompts, facts(ann)])


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_what_is_blocked_is_not_learnt_but_its_correction_is(keep, ann, durability):
    graph, prompts = guarded(keep, PIIMiddleware("email", strategy="block"))
    graph.invoke(say(VEGAN), on())
    with pytest.raises(PIIDetectionError):
        graph.invoke({"messages": [HumanMessage(EMAIL, id="1")]}, on(), durability=durability)
    assert facts(ann) == {VEGAN}
    graph.invoke(say("What is my work email?"), on("later"))
    assert "ann@example.com" not in prompts[-1]

    graph.update_state(on(), {"messages": [HumanMessage(LEEDS, id="1")]})
    assert facts(ann) == {VEGAN, LEEDS}


def is_refused(state):
    return "allergic" in state["messages"][-1].text


def raising(state, runtime=None):
    if is_refused(state):
        raise PermissionError("No health data.")


@before_agent(can_jump_to=["end"])
def jumping(state, runtime):
    return {"messages": [AIMessage("No.")], "jump_to": "end"} if is_refused(state) else None


@wrap_model_call
def answering(request, handler):
    Model(script=ScriptedModel()).invoke(f"Is this allowed? {request.messages[-1].text}")
    return AIMessage("No.") if is_refused(request.state) else handler(request)


def refusing(state):
    return {"messages": [refusal("No.")]} if is_refused(state) else reply(state)


def adding_context(state):
    return {"messages": [("user", "Some documents."), ("system", "Be brief.")]}


def raising_after_context(state):
    raising({"messages": state["messages"][:-2]})


GUARDED = {
    "before_agent raises": lambda keep: guarded(keep, before_agent(raising))[0],
    "before_model raises": lambda keep: guarded(keep, before_model(raising))[0],
    "a wrapper raises": lambda keep: guarded(
        keep, wrap_model_call(lambda request, handler: raising(request.state) or handler(request))
    )[0],
    "a hook jumps": lambda keep: guarded(keep, jumping)[0],
    "a wrapper answers": lambda keep: guarded(keep, answering)[0],
    "a node raises": lambda keep: chat(TurnkeepSaver(keep), raising, reply),
    "a node raises, with deltas": lambda keep: chat(
        TurnkeepSaver(keep), raising, reply, state=DeltaState
    ),
    "a node raises after others add context": lambda keep: chat(
        TurnkeepSaver(keep), adding_context, raising_after_context, reply
    ),
    "a node refuses": lambda keep: chat(TurnkeepSaver(keep), refusing),
    "a node refuses, with deltas": lambda keep: chat(
        TurnkeepSaver(keep), refusing, state=DeltaState
    ),
}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("durability", "batch"), [("async", False), ("async", True), ("exit", False)]
)
def test_a_refused_message_is_kept_and_not_learnt(place, durability, batch):
    keep, learnt = place.connect(embedder=None, batch=batch), {}
    for name, build in GUARDED.items():
        graph = build(keep)
        for text in (VEGAN, PEANUTS, LEEDS):
            with suppress(PermissionError):
                graph.invoke(say(text), on(name, name), durability=durability)
        assert ("user", PEANUTS) in transcript(keep.user(name), name)
        learnt[name] = facts(keep.user(name))
    assert learnt == {name: {VEGAN, LEEDS} for name in GUARDED}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_message_counts_once_a_retry_gets_through(keep, ann, durability):
    errors = [KeyError("A bug.")] * 2

    @before_model
    def flaky(state, runtime):
        if errors:
            raise errors.pop()

    graph, _ = guarded(keep, flaky)
    for given in (say(VEGAN), None):
        with pytest.raises(KeyError):
            graph.invoke(given, on(), durability=durability)
        assert facts(ann) == set()
    graph.invoke(None, on(), durability=durability)
    assert facts(ann) == {VEGAN}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_a_message_that_a_model_was_given_stands(keep, ann, durability):
    @wrap_model_call
    async def rewriting(request, handler):
        await handler(request)
        if is_refused(request.state):
            raise RuntimeError("The answer could not be parsed.")
        return AIMessage("A shorter answer.")

    graph, _ = guarded(keep, rewriting)
    await graph.ainvoke(say(VEGAN), on(), durability=durability)
    with pytest.raises(RuntimeError):
        await graph.ainvoke(say(PEANUTS), on(), durability=durability)
    assert facts(ann) == {VEGAN, PEANUTS}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("examples", "durability"),
    [
        ([("system", "Be brief."), ("user", LEEDS), ("ai", "Noted.")], "async"),
        ([("system", "Be brief."), ("user", LEEDS), ("ai", "Noted.")], "exit"),
        ([HumanMessage(LEEDS, name="example_user"), AIMessage("Noted.")], "exit"),
        ([HumanMessage(LEEDS, example=True), AIMessage("Noted.")], "async"),
    ],
)
def test_examples_among_the_messages_are_not_the_users(keep, ann, examples, durability):
    given = {"messages": [*examples, ("user", VEGAN)]}
    chat(TurnkeepSaver(keep)).invoke(given, on(), durability=durability)
    assert facts(ann) == {VEGAN}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("state", [State, DeltaState])
def test_deleting_a_middle_exchange_takes_it_back(keep, ann, state):
    graph = chat(TurnkeepSaver(keep), state=state)
    for text in (VEGAN, PEANUTS, LEEDS):
        messages = graph.invoke(say(text), on())["messages"]
    for gone in (messages[2:4], messages[:2]):
        graph.update_state(on(), {"messages": [RemoveMessage(id=m.id) for m in gone]})
        assert facts(ann) == {VEGAN, LEEDS}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_examples_in_a_second_channel_are_not_the_users(keep, ann, durability):
    graph = chat(TurnkeepSaver(keep), state=FewShotState)
    examples = [("user", LEEDS), ("ai", "Noted."), ("user", PEANUTS), ("ai", "Noted.")]
    graph.invoke({"examples": examples, **say(VEGAN)}, on(), durability=durability)
    graph.update_state(on(), {"examples": [HumanMessage(PORTO)]})

    assert [text for role, text in transcript(ann) if role == "user"] == [VEGAN]
    assert facts(ann) == {VEGAN}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("examples", [[("user", LEEDS)], [HumanMessage(LEEDS), AIMessage("OK.")]])
def test_examples_in_a_second_channel_are_not_in_the_current_chat(keep, ann, examples, durability):
    graph = chat(TurnkeepSaver(keep), state=FewShotState)
    for text in (VEGAN, VEGAN, PORTO):
        given = {"examples": deepcopy(examples), "messages": [("user", text)]}
        messages = graph.invoke(given, on(), durability=durability)["messages"]
        assert [t.content for t in ann.history.list("t", current=True)] == [
            m.text for m in messages
        ]
    assert [text for role, text in transcript(ann) if role == "user"] == [VEGAN, VEGAN, PORTO]


def test_in_a_shared_thread_each_turn_has_its_speaker(keep):
    graph, team = chat(TurnkeepSaver(keep, user=lambda config: "team")), keep.user("team")
    graph.invoke({"messages": [HumanMessage(LEEDS, name="ana")]}, on(user_id=None))
    graph.invoke({"messages": [HumanMessage(PORTO, name="bo")]}, on(user_id=None))
    graph.invoke({"messages": [HumanMessage(VEGAN, name="bo")]}, on(user_id="cy"))

    assert facts(team) == {LEEDS, PORTO, VEGAN}
    assert {f.text: f.speaker for f in team.memory.list()} == {
        LEEDS: "ana",
        PORTO: "bo",
        VEGAN: "cy",
    }


def test_a_run_that_names_only_the_owner_leaves_the_speaker_to_the_message(keep):
    graph, team = chat(TurnkeepSaver(keep)), keep.user("team")
    for text, name in ((LEEDS, "ana"), (PORTO, "bo"), (VEGAN, None)):
        graph.invoke({"messages": [HumanMessage(text, name=name)]}, on(user_id="team"))

    assert facts(team) == {LEEDS, PORTO, VEGAN}
    speakers = {fact.text: fact.speaker for fact in team.memory.list()}
    assert speakers == {LEEDS: "ana", PORTO: "bo", VEGAN: None}


def test_a_runs_user_id_is_exact_and_a_messages_name_is_not(keep, ann):
    graph = chat(TurnkeepSaver(keep, user=lambda config: "ann"))
    graph.invoke({"messages": [HumanMessage(LEEDS, name="Ann")]}, on(user_id="ann"))
    graph.invoke(say(VEGAN), on(user_id="Ann"))
    assert facts(ann) == {LEEDS, VEGAN}

    keep.user("Ann").erase()
    assert facts(ann) == {LEEDS}
    assert [text for role, text in transcript(ann) if role == "user"] == [LEEDS, "[erased]"]


def test_erasure_reaches_a_thread_that_was_seeded_with_no_user(keep, ann):
    graph, nobody = chat(TurnkeepSaver(keep)), on(user_id=None)
    graph.update_state(nobody, {"messages": [AIMessage("Welcome!")]})
    graph.invoke(say(VEGAN), on())
    guest = keep.directory("langgraph").find("t").user
    assert facts(guest) == {VEGAN}

    ann.erase()
    assert facts(guest) == set()
    assert "vegan" not in repr([transcript(guest), [*graph.get_state_history(nobody)]])
    assert graph.invoke(say("Hello?"), nobody)["messages"][0].text == "Welcome!"


def test_a_blocked_repeat_leaves_the_turn_that_was_accepted(keep, ann):
    @before_agent(can_jump_to=["end"])
    def one_question(state, runtime):
        refusal = {"messages": [AIMessage("No more.")], "jump_to": "end"}
        return refusal if len(state["messages"]) > 1 else None

    graph, _ = guarded(keep, one_question)
    for text in (VEGAN, VEGAN, LEEDS):
        graph.invoke(say(text), on())
    assert facts(ann) == {VEGAN}


def test_a_hook_that_fails_takes_nothing_back(keep, ann):
    @before_agent
    def summarise(state, runtime):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        guarded(keep, summarise)[0].invoke(say(VEGAN), on())
    assert facts(ann) == {VEGAN}


def test_a_fork_tells_apart_speakers_who_said_the_same(place, keep):
    graph, team = chat(TurnkeepSaver(keep, user=lambda config: "team")), keep.user("team")
    graph.invoke(say(VEGAN), on(user_id="ana"))
    start = graph.get_state(on(user_id="ana")).config
    graph.invoke(say(VEGAN), on(user_id="bo"))
    assert facts(team) == {VEGAN}
    assert {fact.speaker for fact in team.memory.list()} == {"ana", "bo"}

    elsewhere = place.connect(embedder=None)
    chat(TurnkeepSaver(elsewhere, user=lambda config: "team")).invoke(say("Go on."), start)
    assert facts(team) == {VEGAN}
    assert {fact.speaker for fact in team.memory.list()} == {"ana"}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("state", [State, DeltaState])
@pytest.mark.parametrize("way_back", ["fork", "removal"])
def test_a_message_that_is_sent_again_under_its_id_is_back(keep, ann, way_back, state):
    graph = chat(TurnkeepSaver(keep), state=state)
    messages = graph.invoke(say(LEEDS), on())["messages"]
    start = graph.get_state(on()).config
    for text in (VEGAN, VEGAN, PEANUTS, VEGAN):
        if way_back == "removal":
            graph.update_state(on(), {"messages": [RemoveMessage(id=m.id) for m in messages[2:]]})
        given = {"messages": [HumanMessage(text, id="1")]}
        messages = graph.invoke(given, start if way_back == "fork" else on())["messages"]
        assert [t.content for t in ann.history.list("t", current=True)] == [
            m.text for m in messages
        ]
        assert facts(ann) == {LEEDS, text}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("is_replay", [False, True])
def test_a_message_that_is_redacted_again_stays_redacted(keep, ann, is_replay):
    graph, prompts = guarded(keep, PIIMiddleware("email"))
    given = {"messages": [HumanMessage(f"{VEGAN} {EMAIL}", id="1")]}
    graph.invoke(deepcopy(given), on())
    *_, start = graph.get_state_history(on())
    messages = graph.invoke(None if is_replay else given, start.config)["messages"]
    assert [t.content for t in ann.history.list("t", current=True)] == [m.text for m in messages]

    assert VEGAN in facts(ann)
    graph.invoke(say("What is my work email?"), on("later"))
    assert "ann@example.com" not in repr([prompts, facts(ann)])


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_an_input_that_goes_back_to_an_earlier_wording_is_followed(keep, ann, durability):
    graph = chat(TurnkeepSaver(keep))
    for text in (PEANUTS, SHELLFISH, PEANUTS, SHELLFISH):
        graph.invoke({"messages": [HumanMessage(text, id="m")]}, on(), durability=durability)
        assert [fact.text for fact in ann.memory.list(wait=60)] == [text]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("way", ["after an update", "under its id", "from its checkpoint"])
def test_a_message_that_met_a_bug_counts_once_it_is_answered(keep, ann, way, durability):
    errors = [KeyError("A bug.")]

    def flaky(state):
        if errors:
            raise errors.pop()

    graph, given = (
        chat(TurnkeepSaver(keep), flaky, reply),
        {"messages": HumanMessage(VEGAN, id="1")},
    )
    with pytest.raises(KeyError):
        graph.invoke(given, on(), durability=durability)
    if way == "after an update":
        graph.update_state(on(), {"value": "mended"}, as_node="n0")
    assert facts(ann) == set()

    config = graph.get_state(on()).config if way == "from its checkpoint" else on()
    graph.invoke(given if way == "under its id" else None, config, durability=durability)
    assert facts(ann) == {VEGAN}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("state", [State, DeltaState])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_an_input_may_extend_replace_or_add_several_messages(keep, ann, durability, state):
    graph = chat(TurnkeepSaver(keep), state=state)

    def run(*messages):
        return graph.invoke({"messages": [*messages]}, on(), durability=durability)["messages"]

    run(HumanMessage(VEGAN, id="1"))
    run(HumanMessage(f"{VEGAN} {LEEDS}", id="1"))
    assert facts(ann) == {VEGAN, LEEDS}
    *_, one, other, answer = run(HumanMessage("Hello."), HumanMessage(PEANUTS))
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS}
    run(*(RemoveMessage(id=m.id) for m in (one, other, answer)), HumanMessage(SHELLFISH))
    assert facts(ann) == {VEGAN, LEEDS, SHELLFISH}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_fork_that_keeps_a_forgotten_sentence_does_not_bring_it_back(keep, ann, durability):
    graph = chat(TurnkeepSaver(keep))
    graph.invoke(say("Hello."), on())
    start = graph.get_state(on()).config
    for text in (f"{PEANUTS} {LEEDS}", "Forget that I am allergic to peanuts."):
        graph.invoke(say(text), on())
    assert facts(ann) == {LEEDS}

    graph.invoke(say(f"{PEANUTS} {PORTO}"), start, durability=durability)
    assert facts(ann) == {PORTO}
    graph.update_state(start, {"messages": [HumanMessage(f"{PEANUTS} {VEGAN}")]})
    assert facts(ann) == {VEGAN}
    graph.invoke(say(PEANUTS), on(), durability=durability)
    assert facts(ann) == {VEGAN, PEANUTS}


@pytest.mark.backends("sqlite")
def test_a_refusal_counts_though_a_model_was_given_another_message_with_that_id(keep, ann):
    guard = wrap_model_call(lambda request, handler: raising(request.state) or handler(request))
    graph, _ = guarded(keep, guard)
    graph.invoke({"messages": [HumanMessage(VEGAN, id="1")]}, on("first"))
    with pytest.raises(PermissionError):
        graph.invoke({"messages": [HumanMessage(PEANUTS, id="1")]}, on("second"))
    assert facts(ann) == {VEGAN}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("state", [State, DeltaState])
@pytest.mark.parametrize("way", ["async", "exit", "update_state"])
async def test_the_first_message_is_edited_by_its_removal_and_a_reset_is_no_edit(
    keep, ann, way, state
):
    graph = chat(TurnkeepSaver(keep), state=state)

    async def replace(ids, text):
        given = {"messages": [*(RemoveMessage(id=each) for each in ids), HumanMessage(text)]}
        if way == "update_state":
            await graph.aupdate_state(on(), given)
        else:
            await graph.ainvoke(given, on(), durability=way)

    await replace([m.id for m in graph.invoke(say(PEANUTS), on())["messages"]], SHELLFISH)
    assert facts(ann) == {SHELLFISH}
    await replace([REMOVE_ALL_MESSAGES], VEGAN)
    assert facts(ann) == {SHELLFISH, VEGAN}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_a_run_that_is_given_no_message_has_none_of_the_users(keep, ann, durability):
    def ask(state):
        interrupt("Go on?")

    graph = chat(TurnkeepSaver(keep), ask, lambda state: say(LEEDS), reply)
    for given in (say(VEGAN), Command(resume=True), {"value": 1}, Command(resume=True)):
        await graph.ainvoke(given, on(), durability=durability)
    assert facts(ann) == {VEGAN}


@pytest.mark.parametrize("state", [State, DeltaState])
def test_a_replacement_that_is_read_before_its_checkpoint_is_an_edit(keep, ann, state, monkeypatch):
    graph = chat(saver := TurnkeepSaver(keep), state=state)
    for text in ("Hello.", PEANUTS):
        messages = graph.invoke(say(text), on())["messages"]
    assert facts(ann) == {PEANUTS}
    ann.memory.forget(ann.memory.list()[0].id)

    put = saver.put
    monkeypatch.setattr(saver, "put", lambda *args: keep.wait() and put(*args))
    removals = [RemoveMessage(id=m.id) for m in messages[2:]]
    graph.update_state(on(), {"messages": [*removals, HumanMessage(f"{PEANUTS} {VEGAN}")]})
    assert facts(ann) == {VEGAN}
    chat_now = [turn.content for turn in ann.history.list("t", current=True)]
    assert chat_now == ["Hello.", "reply 1", f"{PEANUTS} {VEGAN}"]

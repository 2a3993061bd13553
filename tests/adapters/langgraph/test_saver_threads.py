"""Owners, history, races, deletion and growth."""

import asyncio
import copy
import dataclasses
import operator
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, Send, interrupt

import turnkeep
from tests.adapters.langgraph.graphs import (
    State,
    agent,
    chat,
    on,
    reply,
    say,
    stored_records,
    texts,
    transcript,
)
from turnkeep_langgraph import TurnkeepSaver
from turnkeep_langgraph._checkpoints import SAID_AT_KEY

on_sqlite = pytest.mark.backends("sqlite")
durabilities = pytest.mark.parametrize("durability", ["async", "sync", "exit"])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=5)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


class RawState(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


@pytest.fixture
def saver(keep):
    return TurnkeepSaver(keep)


def facts(user):
    user.keep.wait()
    return [fact.text for fact in user.memory.list()]


class TestOwners:
    def test_later_calls_may_name_nobody_but_not_another_user(self, place, saver, ann):
        graph = chat(saver)
        graph.invoke(say("one"), on())
        graph.invoke(say("two"), on(user_id=None))

        for stranger in (graph, chat(TurnkeepSaver(place.connect(embedder=None)))):
            with pytest.raises(turnkeep.OwnershipError, match="share a thread on purpose"):
                stranger.invoke(say("three"), on(user_id="bob"))
            with pytest.raises(turnkeep.OwnershipError):
                list(stranger.get_state_history(on(user_id="bob")))
        assert [text for _, text in transcript(ann)] == ["one", "reply 1", "two", "reply 3"]

    @on_sqlite
    def test_the_owner_may_come_from_the_context_or_a_function(self, keep, saver):
        @dataclasses.dataclass
        class Context:
            user_id: int

        thread_id = uuid.uuid4()
        chat(saver).invoke(say("a"), on(thread_id, None), context=Context(7))
        chat(saver).invoke(say("b"), on(2, None), context={"user_id": thread_id})
        graph = chat(TurnkeepSaver(keep, user=lambda c: keep.user(c["configurable"]["team"])))
        graph.invoke(say("c"), on(team="red"))
        graph.invoke(say("d"), on(user_id="bob", team="red"))

        assert transcript(keep.user("7"), str(thread_id))[0] == ("user", "a")
        assert transcript(keep.user(str(thread_id)), "2")[0] == ("user", "b")
        assert len(transcript(keep.user("red"))) == 4
        assert len(texts(graph, graph.get_state(on(team="red")).config)) == 4

    @on_sqlite
    def test_a_thread_with_no_user_is_open_and_keeps_its_facts(self, saver, ann):
        graph = chat(saver)
        graph.invoke(say("I prefer window seats."), on(user_id=None))
        graph.invoke(say("I am vegetarian."), on())
        assert len(texts(graph)) == 4
        assert facts(ann) == [] == ann.history.sessions()

    @on_sqlite
    @pytest.mark.parametrize("config", [{}, on(1.5), on(user_id=["ann"]), on("a\0")])
    def test_a_bad_id_is_refused(self, saver, config):
        with pytest.raises(turnkeep.ValidationError):
            saver.get_tuple(config)

    @on_sqlite
    def test_a_copy_shares_the_keep(self, saver):
        assert copy.deepcopy(saver).keep is saver.keep


class TestHistory:
    @on_sqlite
    @durabilities
    @pytest.mark.parametrize("state", [State, DeltaState, TranscriptState])
    def test_every_form_of_input_is_one_turn_and_in_no_record(self, saver, ann, state, durability):
        graph = chat(saver, state=state)
        inputs = [[{"role": "user", "content": "hello"}], [("user", "hello")], "hello"]
        for messages in [*inputs, HumanMessage("hello")]:
            graph.invoke({"messages": messages}, on(), durability=durability)

        assert transcript(ann) == [
            turn for n in (1, 3, 5, 7) for turn in [("user", "hello"), ("assistant", f"reply {n}")]
        ]
        assert texts(graph)[::2] == ["hello"] * 4
        assert not any(b"hello" in record for record in stored_records(ann).values())

    @on_sqlite
    @pytest.mark.parametrize("make", [lambda *m: m, lambda r, c: {"role": r, "content": c}])
    def test_equal_messages_with_no_ids_are_a_turn_each(self, place, ann, make):
        for _ in range(2):
            saver = TurnkeepSaver(place.connect(embedder=None))
            graph = chat(saver, lambda _: {"messages": [make("assistant", "ok")]}, state=RawState)
            for _ in range(3):
                graph.invoke({"messages": [make("user", "yes")]}, on())
        assert transcript(ann) == [("user", "yes"), ("assistant", "ok")] * 6

    def test_subgraphs_and_sends_hold_no_copies_and_their_prompts_are_not_the_users(
        self, saver, ann
    ):
        critic = chat(None)

        def consult(state):
            prompt = HumanMessage("I am a strict critic and I love opera.")
            return {"value": critic.invoke({"messages": [*state["messages"], prompt]})}

        graph = StateGraph(State).add_node(consult).add_node("sub", chat(None))
        graph.add_conditional_edges(START, lambda state: [Send("consult", state)])
        graph = graph.add_edge("consult", "sub").compile(saver)
        for _ in range(3):
            graph.invoke(say("I prefer window seats."), on())

        roles = [role for role, _ in transcript(ann)]
        assert roles == ["user", "prompt", "assistant", "assistant"] * 3
        assert not any(b"window" in record for record in stored_records(ann).values())
        [fact] = facts(ann)
        assert "window" in fact

    @on_sqlite
    def test_a_prompt_that_the_first_edge_sends_is_not_the_users(self, saver, ann):
        graph = StateGraph(State).add_node(reply)
        graph.add_conditional_edges(START, lambda _: [Send("reply", say("I love opera."))])
        graph.compile(saver).invoke(say("hi"), on())
        assert [role for role, _ in transcript(ann)] == ["user", "prompt", "assistant"]

    @on_sqlite
    def test_the_functional_api(self, saver, ann):
        @task
        def answer(messages):
            return AIMessage(f"reply {len(messages)}")

        @entrypoint(checkpointer=saver)
        def talk(inputs, *, previous=None):
            messages = add_messages(previous or [], inputs)
            said = answer(messages).result()
            interrupt("go on?")
            return entrypoint.final(value=said.text, save=add_messages(messages, said))

        for expected in ("reply 1", "reply 3"):
            talk.invoke([{"role": "user", "content": "hi"}], on())
            assert talk.invoke(Command(resume=True), on()) == expected
        assert [text for _, text in transcript(ann)] == ["hi", "reply 1", "hi", "reply 3"]
        assert [role for role, _ in transcript(ann)] == ["user", "assistant"] * 2

    @on_sqlite
    @durabilities
    @pytest.mark.parametrize("by_id", [False, True])
    def test_an_answer_to_an_interrupt_is_the_users(self, saver, ann, durability, by_id):
        def ask(state):
            return {"messages": [HumanMessage(interrupt("diet?")), HumanMessage("Now be brief.")]}

        graph = chat(saver, ask)
        [pause] = graph.invoke(say("hi"), on(), durability=durability)["__interrupt__"]
        answer = {pause.id: "I am vegetarian."} if by_id else "I am vegetarian."
        graph.invoke(Command(resume=answer), on(), durability=durability)
        assert [role for role, _ in transcript(ann)] == ["user", "user", "prompt"]

    @on_sqlite
    def test_a_checkpoint_that_an_edit_overtook_stores_no_third_turn(self, saver, ann):
        root = on(checkpoint_ns="", checkpoint_id="1")
        forms = [{"role": "user", "content": "mine", "id": "m"}, HumanMessage("edited", id="m")]
        for i, message in enumerate([*forms, HumanMessage("mine", id="m")]):
            saver.put_writes(root, [("messages", [message])], str(i))

        assert transcript(ann) == [("user", "mine"), ("user", "edited")]

    @on_sqlite
    def test_an_edit_is_extracted_and_summaries_and_copies_are_not(self, place):
        heard = []
        keep = place.connect(embedder=None, extractor=lambda text: heard.append(text) or [])
        summary = HumanMessage("so far", additional_kwargs={"lc_source": "summarization"})
        graph = chat(saver := TurnkeepSaver(keep))
        first = graph.invoke(say("one"), on())["messages"][0]
        keep.wait()
        graph.update_state(on(), {"messages": [HumanMessage("edited", id=first.id), summary]})
        graph.update_state(on(), {"messages": [("user", "two")]})
        saver.copy_thread("t", "copy")
        chat(TurnkeepSaver(keep, extract=False)).invoke(say("private"), on("copy"))
        keep.wait()

        assert heard == ["one", "edited", "two"]
        assert transcript(keep.user("ann"))[2:] == [
            ("user", "edited"),
            ("summary", "so far"),
            ("user", "two"),
        ]
        assert ("user", "private") in transcript(keep.user("ann"), "copy")

    @on_sqlite
    @pytest.mark.parametrize("state", [State, DeltaState, TranscriptState])
    def test_a_cache_dropped_in_mid_run_stores_nothing_twice(self, keep, saver, ann, state):
        def drop_caches(state):
            keep.sweep()
            return {"messages": state["messages"]}

        graph = chat(saver, drop_caches, reply, state=state)
        for _ in range(3):
            graph.invoke(say("hi"), on(), durability="sync")
        assert [text for _, text in transcript(ann)] == texts(graph)

    @on_sqlite
    def test_an_agent_that_summarises_and_asks_for_approval(self, saver, ann):
        middleware = [
            SummarizationMiddleware(
                FakeListChatModel(responses=["gist"]), trigger=("messages", 5), keep=("messages", 3)
            ),
            HumanInTheLoopMiddleware({"look_up": True}),
        ]
        graph = agent(saver, middleware=middleware)
        for _ in range(3):
            assert graph.invoke(say("1 call"), on())["__interrupt__"]
            graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), on())

        roles = [role for role, _ in transcript(ann)]
        assert len(texts(graph)) < 12 and "summary" in roles
        said = [role for role in roles if role != "summary"]
        assert said == ["user", "assistant", "tool", "assistant"] * 3

    @on_sqlite
    def test_turns_can_be_dated_for_a_migration(self, saver, ann):
        chat(saver).invoke(say("hi"), on(**{SAID_AT_KEY: "2020-01-02T00:00:00Z"}))
        assert [turn.occurred_at.year for turn in ann.history.list("t")] == [2020, 2020]

    def test_a_turn_deleted_from_history_is_an_error_not_half_a_thread(self, saver, ann):
        graph = chat(saver)
        graph.invoke(say("one"), on())
        ann.history.delete(ids=[ann.history.list("t")[0].id])
        with pytest.raises(turnkeep.DataError):
            graph.get_state(on())


def overlap(graphs):
    """Run two graphs from the same checkpoint, and return how each ended."""
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(graph.invoke, say(f"from {i}"), on()) for i, graph in enumerate(graphs)]
    return [run.exception() for run in runs]


class Meeting(TurnkeepSaver):
    """Lets no run go on until the other has read the thread too."""

    barrier = None

    def get_tuple(self, config):
        found = super().get_tuple(config)
        if self.barrier:
            self.barrier.wait(10)
        return found


class TestRaces:
    @pytest.fixture(params=["one process", "two processes"])
    def rivals(self, request, place, keep):
        def rivals(state=State, **options):
            other = keep if request.param == "one process" else place.connect(embedder=None)
            savers = Meeting(keep, **options), Meeting(other, **options)
            graphs = [chat(saver, state=state) for saver in savers]
            graphs[0].invoke(say("start"), on())
            savers[0].barrier = savers[1].barrier = threading.Barrier(2)
            errors = overlap(graphs)
            savers[0].barrier = savers[1].barrier = None
            return graphs[0], errors

        return rivals

    @pytest.mark.parametrize("state", [State, TranscriptState])
    def test_overlapping_runs_fork_and_both_are_kept(self, rivals, ann, state):
        graph, errors = rivals(state)
        ends = [s.values["messages"] for s in graph.get_state_history(on()) if not s.next]

        assert errors == [None, None]
        assert sorted(end[2].text for end in ends if len(end) == 4) == ["from 0", "from 1"]
        assert len(transcript(ann)) == 6

    def test_with_exclusive_the_stale_run_is_refused(self, rivals):
        graph, errors = rivals(exclusive=True)
        winner = errors.index(None)

        assert isinstance(errors[1 - winner], turnkeep.ConflictError)
        assert texts(graph) == ["start", "reply 1", f"from {winner}", "reply 3"]

    @durabilities
    def test_exclusive_allows_a_runs_own_writes_and_time_travel(self, keep, durability):
        graph = agent(TurnkeepSaver(keep, exclusive=True))
        for _ in range(2):
            graph.invoke(say("1 call"), on(), durability=durability)
        earlier = [state for state in graph.get_state_history(on()) if not state.next][1]

        graph.invoke(say("0 calls"), earlier.config, durability=durability)
        assert len(texts(graph)) == 6
        graph.update_state(earlier.config, say("0 instead"))
        assert texts(graph)[4:] == ["0 instead"]

    async def test_one_saver_serves_async_and_sync_callers(self, saver):
        graph = agent(saver)
        await asyncio.gather(*(graph.ainvoke(say("1 call"), on(i)) for i in range(4)))
        assert [texts(graph, on(i)) for i in range(4)] == [["1 call", "", "result 0", "done"]] * 4
        assert len([state async for state in graph.aget_state_history(on(0), limit=3)]) == 3


class TestDeletion:
    @pytest.mark.parametrize("reused", [False, True])
    def test_a_config_from_before_a_delete_is_refused(self, place, saver, ann, reused):
        graph = chat(saver)
        graph.invoke(say("old"), on())
        before = graph.get_state(on()).config
        other = chat(TurnkeepSaver(place.connect(embedder=None)))
        other.checkpointer.delete_thread("t")
        if reused:
            other.invoke(say("new"), on())

        for stale in (graph, other):
            with pytest.raises(turnkeep.ConflictError):
                stale.checkpointer.put(before, empty_checkpoint(), {}, {})
            with pytest.raises(turnkeep.ConflictError):
                stale.invoke(say("again"), before)
            with pytest.raises(turnkeep.ConflictError):
                stale.update_state(before, say("again"))
        assert texts(graph) == [text for _, text in transcript(ann)] == ["new", "reply 1"] * reused

    def test_a_run_does_not_bring_back_a_thread_deleted_under_it(self, place, saver, ann):
        other = TurnkeepSaver(place.connect(embedder=None))
        chat(saver).invoke(say("old"), on())
        with pytest.raises(turnkeep.ConflictError):
            chat(saver, lambda _: other.delete_thread("t"), reply).invoke(say("more"), on())
        assert transcript(ann) == []

    @pytest.mark.parametrize("too", [False, True])
    def test_facts_outlive_their_thread_unless_told_otherwise(self, keep, ann, too):
        saver = TurnkeepSaver(keep, delete_derived_facts=too)
        chat(saver).invoke(say("I prefer window seats."), on())
        assert len(facts(ann)) == 1
        saver.delete_thread("t")
        assert len(facts(ann)) == (not too)
        chat(saver).invoke(say("hi"), on(user_id="bob"))

    @pytest.mark.parametrize("state", [State, DeltaState, TranscriptState])
    def test_pruning_keeps_the_state_and_the_transcript(self, saver, ann, state):
        graph = chat(saver, state=state)
        for n in range(1, 5):
            graph.invoke(say("hi"), on())
            before = texts(graph)
            saver.prune(["t"])
            assert len(list(saver.list(on()))) == 1
            assert texts(graph) == before == [text for _, text in transcript(ann)]
            assert len(before) == 2 * n

    @on_sqlite
    def test_deleting_a_run_spares_what_later_runs_rebuild_from(self, saver):
        graph = chat(saver, state=DeltaState)
        for run in "ab":
            graph.invoke(say(run), on() | {"metadata": {"run_id": run}})
        saver.delete_for_runs(["a"])
        assert {found.metadata["run_id"] for found in saver.list(None)} == {"b"}
        assert texts(graph) == ["a", "reply 1", "b", "reply 3"]


class TestGrowth:
    @on_sqlite
    def test_an_exchange_stores_the_same_however_long_the_thread(self, place, saver, ann):
        big = ToolMessage(os.urandom(500_000).hex(), tool_call_id="c")
        graph = chat(saver, lambda state: {"value": {"seen": state["messages"]}}, chat(None))
        graph.invoke({"messages": [big]}, on())
        sizes = []
        for _ in range(3):
            for _ in range(10):
                graph.invoke(say("hi"), on())
            with ann.thread("t", source="langgraph").read() as view:
                # With the lists, which `records` leaves out.
                rows = view._replica.scan(turnkeep._backend.KeyRange("", "~"))
            sizes.append(sum(len(value) for _, value in rows))

        assert sizes[2] - sizes[1] < 1.05 * (sizes[1] - sizes[0]) < 100_000
        assert len(transcript(ann)) == 2 + 2 * 30

    @on_sqlite
    def test_a_large_value_is_stored_once_while_it_is_unchanged(self, saver, ann):
        def held():
            return sum(b"x" * 1000 in record for record in stored_records(ann).values())

        chat(saver, lambda _: {"value": "x" * 1000}).invoke(say("hi"), on())
        for _ in range(3):
            chat(saver).invoke(say("hi"), on())
            chat(saver, lambda state: {"value": state["value"]}).invoke(say("hi"), on())
        assert held() == 1

        chat(saver, lambda _: {"value": "small"}).invoke(say("hi"), on())
        saver.prune(["t"])
        assert held() == 0


@on_sqlite
def test_history_is_listed_in_pages_newest_first(saver):
    graph = chat(saver)
    for _ in range(25):
        graph.invoke(say("hi"), on())
    assert [found.metadata["step"] for found in saver.list(on(checkpoint_ns=""))] == [
        *range(73, -2, -1)
    ]


@on_sqlite
def test_versions_follow_those_of_other_savers(saver):
    theirs = InMemorySaver().get_next_version("9", None)
    assert saver.get_next_version(None, None) < theirs < saver.get_next_version(theirs, None)
    assert saver.get_next_version(3, None) == 4

"""Each private name in `_compat`, against the installed LangGraph. A failure means it moved."""

import asyncio
import sqlite3
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import UntrackedValue
from langgraph.checkpoint import base
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import _msgpack
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import CachePolicy, Command, interrupt

from tests.adapters.langgraph.graphs import DeltaState, State, chat, on, reply, say
from turnkeep_langgraph import _compat


class Recorder(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.puts, self.tasks = [], []

    def put(self, config, checkpoint, metadata, new_versions):
        self.puts.append((config["configurable"], checkpoint, metadata))
        return super().put(config, checkpoint, metadata, new_versions)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.tasks.append((task_id, task_path))
        super().put_writes(config, writes, task_id, task_path)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("DeltaSnapshot", "value"),
        ("Transcript", "transcript_id entries"),
        ("TranscriptEntry", "seq message_id value"),
        ("TranscriptRef", "transcript_id head"),
        ("TranscriptWrite", "transcript_id base head entries parent_transcript_id fork_seq"),
    ],
)
def test_a_beta_type_is_langgraphs_own_and_has_its_fields(name, fields):
    cls = getattr(_compat, name)
    assert cls.__module__.startswith("langgraph.")
    assert list(cls._fields[: len(fields.split())]) == fields.split()


def test_the_conflict_error_and_the_allowlist():
    assert _compat.TranscriptConflictError is base.TranscriptConflictError
    assert _compat.SAFE_TYPES is _msgpack.SAFE_MSGPACK_TYPES
    assert _compat.STRICT is _msgpack.STRICT_MSGPACK_ENABLED


def test_writes_sort_by_path_then_task_then_index():
    assert base.writes_sort_key("path", "task", 1) == ("path", "task", 1)


def test_a_runs_calls_carry_its_runtime_and_durability_and_no_others_do():
    graph = chat(saver := Recorder())
    graph.invoke(say("hi"), on(), context={"user_id": "bo"}, durability="sync")
    for configurable, _, _ in saver.puts:
        assert configurable[_compat.RUNTIME_KEY].context == {"user_id": "bo"}
        assert configurable[_compat.DURABILITY_KEY] == "sync"
    graph.update_state(on(), say("also"))
    assert _compat.RUNTIME_KEY not in saver.puts[-1][0]


def test_a_node_can_find_its_saver_and_read_its_graphs_state():
    class Tracked(TypedDict):
        kept: int
        scratch: Annotated[int, UntrackedValue]

    def node(state, config):
        seen.append(config["configurable"][_compat.CHECKPOINTER_KEY])
        seen.append(_compat.read_state(config["configurable"][_compat.READ_KEY]))

    seen, saver = [], InMemorySaver()
    chat(saver, node, state=Tracked).invoke({"kept": 1, "scratch": 2}, on())
    assert seen[0] is saver
    assert seen[1]["kept"] == 1
    assert "scratch" not in seen[1]


def test_a_subgraphs_calls_name_its_parents_checkpoint_and_its_answers():
    def ask(state):
        return {"value": interrupt("?")}

    graph = chat(saver := Recorder(), chat(None, ask, ask))
    graph.invoke(say("hi"), on(), durability="exit")
    graph.invoke(Command(resume="yes"), on(), durability="exit")
    configurable = [c for c, _, _ in saver.puts if c["checkpoint_ns"]][-1]
    assert "" in configurable[_compat.CHECKPOINT_MAP_KEY]
    assert configurable[_compat.RUNTIME_KEY].execution_info.thread_id == "t"
    assert "yes" in repr(_compat.resume_values(configurable))


def test_task_paths_and_ids_tell_the_input_a_node_and_the_caller_apart():
    graph = chat(saver := Recorder())
    graph.invoke(say("hi"), on(), durability="sync")
    (_, of_input), (_, of_node) = saver.tasks
    assert of_input.endswith(_compat.INPUT_PATH)
    assert _compat.NODE_PATH in of_node
    assert not of_node.endswith(_compat.INPUT_PATH)

    graph.invoke(Command(update={"value": 1}), on())
    task_id, path = saver.tasks[2]
    assert _compat.CALLER_TASK_ID in task_id
    assert not path


def test_a_delta_channels_counters_and_its_writes_on_exit():
    def ask(state):
        return {"messages": [AIMessage(interrupt("?"))]}

    graph = chat(saver := Recorder(), ask, reply, state=DeltaState)
    graph.invoke(say("hi"), on(), durability="exit")
    metadata, saver.tasks = saver.puts[-1][2], []
    assert "messages" in metadata[_compat.DELTA_COUNTERS_KEY]

    graph.invoke(Command(resume="yes"), on(), durability="exit")
    (first_id, first_path), (_, later_path) = sorted(t for t in saver.tasks if t[1])
    assert int(first_id[:8]) == metadata["step"] + 1
    assert first_path.startswith(_compat.NODE_PATH)
    assert later_path.startswith(_compat.LATER_STEP_PATH)


def test_every_channel_that_is_not_state_is_a_trigger():
    graph = StateGraph(State).add_node("a", reply).add_node("b", reply).add_node("c", reply)
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    graph.compile(checkpointer=(saver := Recorder())).invoke(say("hi"), on())
    channels = saver.puts[-1][1]["channel_versions"]
    assert [channel for channel in channels if not _compat.is_trigger(channel)] == ["messages"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cache_can_find_the_run_that_reads_it(is_async):
    class Cache(InMemoryCache):
        def get(self, keys):
            seen.append((keys[0][0], _compat.config_of_calling_run()))
            return {}

    seen, saver = [], InMemorySaver()
    graph = StateGraph(State).add_node("a", reply, cache_policy=CachePolicy()).add_edge(START, "a")
    graph = graph.compile(cache=Cache(), checkpointer=saver)
    asyncio.run(graph.ainvoke(say("hi"), on())) if is_async else graph.invoke(say("hi"), on())
    [(namespace, config)] = seen
    assert namespace[0] == _compat.NODE_RESULTS
    assert config["configurable"]["user_id"] == "ann"
    assert config["configurable"][_compat.CHECKPOINTER_KEY] is saver


def test_a_restored_model_is_like_a_built_one():
    message = AIMessage("hi", id="1")
    restored = _compat.restore_model(AIMessage, dict(vars(message)))
    assert restored == message == restored.model_copy(deep=True)
    assert restored.model_dump() == message.model_dump()


def test_the_sqlite_classes_can_be_queried():
    saver = SqliteSaver(sqlite3.connect(":memory:"))
    assert _compat.query(saver, "SELECT ?", ["a"]) == [("a",)]
    assert saver._has_task_path is _compat.has_task_paths(saver) is True
    with SqliteStore.from_conn_string(":memory:") as store:
        assert _compat.query(store, "SELECT ?", ["a"]) == [("a",)]
        assert _compat.loop_of(store) is _compat.loop_of(saver) is None


@pytest.mark.parametrize("cls", [AsyncSqliteSaver, AsyncSqliteStore])
async def test_the_async_classes_can_be_queried_in_their_loop(cls):
    async with cls.from_conn_string(":memory:") as source:
        assert _compat.loop_of(source) is asyncio.get_running_loop()
        assert await asyncio.to_thread(_compat.query, source, "SELECT ?", ["a"]) == [("a",)]

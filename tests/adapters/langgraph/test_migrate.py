"""Moving in from real savers and stores."""

import asyncio
import re
import time
import tracemalloc
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import numpy as np
import psycopg
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import Command, interrupt

import turnkeep
from tests.adapters.langgraph import test_saver_histories as histories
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
from tests.support.control import facts
from turnkeep_langgraph import TurnkeepSaver, TurnkeepStore, amigrate, migrate

SAVERS = {"memory": InMemorySaver, "sqlite": SqliteSaver, "postgres": PostgresSaver}
STORES = {"memory": InMemoryStore, "sqlite": SqliteStore, "postgres": PostgresStore}
on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


@pytest.fixture
def new(keep):
    return TurnkeepSaver(keep)


@contextmanager
def postgres_schema(url):
    name = f"old_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        yield psycopg.conninfo.make_conninfo(url, options=f"-c search_path={name}")
        connection.execute(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture
def address(request, tmp_path):
    """A function from a class to the connection string of a new database for it."""
    with ExitStack() as stack:
        yield (
            lambda cls: (
                stack.enter_context(postgres_schema(request.getfixturevalue("postgres_url")))
                if "Postgres" in cls.__name__
                else str(tmp_path / f"{cls.__name__}.db")
            )
        )


@pytest.fixture
def opened(address):
    with ExitStack() as stack:

        def open_one(cls):
            if not hasattr(cls, "from_conn_string"):
                return cls()
            old = stack.enter_context(cls.from_conn_string(address(cls)))
            old.setup()
            return old

        yield open_one


def ask(state):
    return {"messages": [AIMessage(f"you said {interrupt('sure?')}")]}


def pausing(saver):
    """A graph whose subgraph pauses, after a node that puts words in a human message."""
    return chat(saver, lambda _: {"messages": [HumanMessage("I am a pilot.")]}, chat(None, ask))


@pytest.mark.parametrize("source", ["sqlite", "postgres"])
def test_a_pending_interrupt_in_a_subgraph_resumes_after_the_move(keep, ann, new, opened, source):
    old = opened(SAVERS[source])
    pausing(old).invoke(say("I prefer window seats."), on(user_id=None))
    chat(old).invoke(say("hello"), on("bob's", None))
    owners = {"t": "ann", "bob's": keep.user("bob")}

    result = migrate(old, new, user_of=owners.get)

    assert (result.threads, result.checkpoints) == (2, len(list(old.list(None))))
    graph = pausing(new)
    assert histories.describe(graph, on()) == histories.describe(pausing(old), on())
    assert transcript(ann) == [("user", "I prefer window seats."), ("prompt", "I am a pilot.")]
    keep.wait()
    assert [fact.text for fact in ann.memory.list()] == ["I prefer window seats."]
    with pytest.raises(turnkeep.OwnershipError):
        graph.get_state(on("bob's"))

    graph.invoke(Command(resume="yes"), on())
    assert migrate(old, new, user_of=owners.get) == result
    assert texts(graph) == ["I prefer window seats.", "I am a pilot.", "you said yes"]


@on_sqlite
@pytest.mark.parametrize(
    ("source", "channel"),
    [
        ("sqlite", "add_messages"),
        ("sqlite", "delta"),
        ("postgres", "delta"),
        ("memory", "transcript"),
    ],
)
def test_a_random_history_reads_the_same_after_the_move(place, new, opened, source, channel):
    old, config = opened(SAVERS[source]), on(user_id=None)
    theirs = histories.build(old, histories.CHANNELS[channel])
    histories.play([theirs], seed=len(source + channel), in_place=False)
    migrate(old, new, progress=False)
    cold = TurnkeepSaver(place.connect(embedder=None))
    ours = histories.build(cold, histories.CHANNELS[channel])
    assert histories.describe(ours, config) == histories.describe(theirs, config)


@on_sqlite
@pytest.mark.parametrize("state", [State, DeltaState])
def test_runs_that_saved_only_as_they_ended_keep_their_roles(ann, new, opened, state):
    old = opened(SqliteSaver)
    nodes = chat(True), lambda _: {"messages": [HumanMessage("I am a pilot.")]}
    graph = chat(old, *nodes, reply, state=state, interrupt_before=["n2"])
    graph.invoke(say("hi"), on(), durability="exit")
    migrate(old, new, progress=False)
    assert [role for role, _ in transcript(ann)] == ["user", "assistant", "prompt"]


@pytest.mark.parametrize("method", ["put", "put_writes"])
def test_after_a_break_it_runs_again_and_stores_nothing_twice(keep, ann, new, opened, method):
    old = opened(SqliteSaver)
    for _ in range(3):
        chat(old).invoke(say("the same words"), on())

    class Breaking(TurnkeepSaver):
        calls = 0

    def break_on_the_fourth(self, *args):
        Breaking.calls += 1
        if Breaking.calls == 4:
            raise KeyboardInterrupt
        return getattr(TurnkeepSaver, method)(self, *args)

    setattr(Breaking, method, break_on_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        migrate(old, Breaking(keep))
    assert 0 < len(list(new.list(on()))) < 9

    migrate(old, new)
    assert [text for _, text in transcript(ann)] == texts(chat(old))
    before = keep.usage.adds
    assert migrate(old, new).checkpoints == 9
    assert keep.usage.adds == before

    chat(old).invoke(say("one more"), on())
    migrate(old, new)
    assert [text for _, text in transcript(ann)] == texts(chat(old))


@on_sqlite
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_old_messages_keep_their_date_and_recorded_user(ann, new, opened, durability, monkeypatch):
    old, then = opened(SqliteSaver), datetime(2020, 5, 4, tzinfo=UTC)
    put = old.put
    monkeypatch.setattr(old, "put", lambda c, at, *more: put(c, at | {"ts": str(then)}, *more))
    for text in ("one", "two"):
        chat(old).invoke(say(text), on(), durability=durability)
    migrate(old, new)
    turns = ann.history.list("t")
    assert [turn.role for turn in turns] == ["user", "assistant"] * 2
    assert {turn.occurred_at for turn in turns} == {then}


@on_sqlite
def test_an_old_database_with_no_task_paths_and_pruned_ancestors(ann, new, opened):
    old = opened(SqliteSaver)
    chat(old).invoke(say("first"), on())
    pausing(old).invoke(say("second"), on())
    old.conn.executescript(
        "UPDATE writes SET task_path = '';"
        "DELETE FROM checkpoints WHERE checkpoint_id = (SELECT min(checkpoint_id) FROM checkpoints)"
    )
    migrate(old, new)
    assert [text for role, text in transcript(ann) if role == "user"] == ["first", "second"]
    assert pausing(new).invoke(Command(resume="yes"), on())["messages"][-1].text == "you said yes"


@on_sqlite
def test_a_thread_that_differs_or_is_anothers_is_named_and_the_rest_are_copied(
    keep, opened, capsys
):
    class Lossy(TurnkeepSaver):
        def put_writes(self, config, *args):
            if config["configurable"]["thread_id"] != "lossy":
                super().put_writes(config, *args)

    old, new = opened(SqliteSaver), Lossy(keep)
    for thread_id in ("lossy", "taken", "whole"):
        odd = {"value": [float("nan"), np.arange(3), {1, 2}]}
        chat(old, reply, lambda _, odd=odd: odd).invoke(say("hi"), on(thread_id))
    chat(TurnkeepSaver(keep)).invoke(say("mine"), on("taken", "bob"))

    with pytest.raises(turnkeep.DataError, match=r"(?s)^2 could.*'lossy'.*differs.*'taken'"):
        migrate(old, new)
    assert texts(chat(new), on("whole")) == ["hi", "reply 1"]
    assert "3/3" in capsys.readouterr().err
    assert migrate(old, TurnkeepSaver(keep), threads=["lossy"], progress=False).threads == 1
    assert capsys.readouterr().err == ""


@on_sqlite
@pytest.mark.parametrize("source", ["sqlite", "postgres"])
def test_the_source_is_never_in_memory_whole(new, opened, source):
    old, size = opened(SAVERS[source]), 500_000
    graph = chat(old, lambda state: {"value": state["value"] + "y"})
    for i in range(12):
        graph.invoke({"value": f"{i}" + "x" * size}, on())
    migrate(InMemorySaver(), new, progress=False)
    tracemalloc.start()
    try:
        migrate(old, new, progress=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    stored = sum(len(repr(one)) for one in old.list(None))
    assert peak < stored * 0.6


@on_sqlite
@pytest.mark.parametrize(
    ("saver_class", "store_class"),
    [(AsyncSqliteSaver, AsyncSqliteStore), (AsyncPostgresSaver, AsyncPostgresStore)],
)
def test_async_savers_and_stores_move_in_their_own_loop(
    keep, new, address, saver_class, store_class
):
    async def main():
        async with saver_class.from_conn_string(address(saver_class)) as old:
            await old.setup()
            await pausing(old).ainvoke(say("hi"), on())
            with pytest.raises(turnkeep.ValidationError, match="amigrate"):
                migrate(old, new)
            await amigrate(old, new)
        async with store_class.from_conn_string(address(store_class)) as old:
            await old.setup()
            await old.aput(("a",), "k", {"n": 1})
            assert (await amigrate(old, TurnkeepStore(keep))).items == 1

    asyncio.run(main())
    assert pausing(new).invoke(Command(resume="yes"), on())["messages"][-1].text == "you said yes"
    assert TurnkeepStore(keep).get(("a",), "k").value == {"n": 1}


@pytest.mark.parametrize("source", STORES)
def test_a_store_is_copied_once_with_its_owners(keep, opened, source, backend):
    old, new = opened(STORES[source]), TurnkeepStore(keep)
    count = 600 if backend == "sqlite" else 12
    spaces = [("users", "ann"), ("users", "ann", "notes"), ("users", "bob")]
    old.batch([PutOp(spaces[i % 3], f"k{i}", {"n": i, "pair": (1, 2)}) for i in range(count)])

    def move():
        return migrate(old, new, user_of=lambda namespace: namespace[1]).items

    assert move() == count
    found = new.search((), limit=1000)
    assert sorted((i.value["n"], i.namespace, i.key) for i in found) == [
        (i, spaces[i % 3], f"k{i}") for i in range(count)
    ]
    before = keep.usage.adds
    assert move() == count
    assert keep.usage.adds == before
    assert keep.user("bob").erase().items == count // 3


@on_sqlite
@pytest.mark.parametrize("source", ["sqlite", "postgres"])
def test_ttls_move_and_the_later_of_two_changes_stands(keep, opened, source):
    old, new, ns = opened(STORES[source]), TurnkeepStore(keep), ("a",)
    for key, ttl in {"expired": 0.0001, "expiring": 5, "theirs": None, "ours": None}.items():
        old.put(ns, key, {"v": 1}, ttl=ttl)
    time.sleep(1)  # SqliteStore's clock counts whole seconds.
    assert migrate(old, new).items == 3
    old.put(ns, "theirs", {"v": 2})
    new.put(ns, "ours", {"v": 2})
    migrate(old, new)
    items = keep.state.list(source="langgraph-store")
    assert {i.key: (i.value["v"], bool(i.expires_at)) for i in items} == {
        "expiring": (1, True),
        "theirs": (2, False),
        "ours": (2, False),
    }


@on_sqlite
def test_bad_items_and_arguments_are_named(keep, new):
    old, store = InMemoryStore(), TurnkeepStore(keep)
    old.batch([PutOp(("a",), "bad", {"v": {1}}), PutOp(("a",), "good", {})])
    with pytest.raises(turnkeep.DataError, match=r"Item 'bad'.*of type set"):
        migrate(old, store)
    assert store.get(("a",), "good") is not None
    with pytest.raises(turnkeep.ValidationError, match="InMemoryStore and TurnkeepSaver"):
        migrate(old, new)
    with pytest.raises(turnkeep.DataError, match="no such thread"):
        migrate(InMemorySaver(), new, threads=["t"])


@pytest.fixture
def source(tmp_path):
    with turnkeep.connect(tmp_path / "source.db", embedder=None) as keep:
        yield keep


def test_between_turnkeep_savers_memory_pins_order_and_owners_come_along(source, keep, ann, new):
    old, her = TurnkeepSaver(source), source.user("ann")
    for thread_id, text in {"b": "I am vegan.", "a": "I have a cat.", "c": "Hello."}.items():
        chat(old).invoke(say(text), on(thread_id, None), context={"user_id": "ann"})
    pausing(old).invoke(say("hi"), on("open", None))
    her.memory.forget(her.memory.search("vegan")[0].item.id)
    her.memory.add("I play the oboe.")
    her.history.pin("a")

    assert migrate(old, new) == migrate(old, new)
    assert facts(ann) == ["I have a cat.", "I play the oboe."]
    assert "vegan" not in ann.brief("Am I vegan?").text
    assert ann.history.sessions() == her.history.sessions()
    with pytest.raises(turnkeep.OwnershipError):
        chat(new).get_state(on("a", "bob"))
    resumed = pausing(new).invoke(Command(resume="yes"), on("open", "bob"))
    assert resumed["messages"][-1].text == "you said yes"


@on_sqlite
def test_threads_that_stay_behind_or_go_to_others_take_their_facts_with_them(
    source, keep, ann, new
):
    old, her = TurnkeepSaver(source), source.user("ann")
    said = {
        "mine": "I have a cat.",
        "his": "I have a dog.",
        "left": "I am vegan.",
        "taken": "I ski.",
    }
    for thread_id, text in said.items():
        chat(old).invoke(say(text), on(thread_id))
    source.wait()
    her.memory.add("I play the oboe.")
    chat(new).invoke(say("Hello."), on("taken", "cy"))

    owners = {"mine": "ann", "his": "bob", "taken": "ann"}
    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\nThread 'taken'"):
        migrate(old, new, threads=owners, user_of=owners.get)
    assert facts(ann) == ["I have a cat.", "I play the oboe."]
    assert facts(keep.user("bob")) == ["I have a dog."]
    assert not re.search(r"a cat|vegan|oboe", str(list(keep.user("bob").export())))
    assert "vegan" not in str(list(ann.export()))


def test_between_turnkeep_stores_owners_times_and_expiry_come_along(source, keep):
    old = TurnkeepStore(source, user_of=lambda namespace: namespace[0])
    for key, ttl in {"tea": 5, "coffee": None}.items():
        old.put(("ann",), key, {"drink": key}, ttl=ttl)
    index = {"dims": 2, "embed": lambda texts: [[1.0, "tea" in text] for text in texts]}
    new = TurnkeepStore(keep, index=index)

    assert migrate(old, new).items == migrate(old, new).items == 2
    times = [[(i.key, i.created_at, i.expires_at) for i in k.state.list()] for k in (source, keep)]
    assert times[0] == times[1]
    assert [(i.key, i.score > 0.9) for i in new.search((), query="tea")] == [
        ("tea", 1),
        ("coffee", 0),
    ]
    assert keep.user("ann").erase().items == 2


@on_sqlite
@pytest.mark.parametrize(
    ("target", "channel"),
    [("sqlite", "delta"), ("postgres", "add_messages"), ("memory", "transcript")],
)
def test_a_random_history_and_a_paused_thread_move_out(new, opened, target, channel):
    out, config = opened(SAVERS[target]), on(user_id=None)
    ours = histories.build(new, histories.CHANNELS[channel])
    histories.play([ours], seed=len(target + channel), in_place=False)
    pausing(new).invoke(say("hi"), on("paused"))

    moved = migrate(new, out)
    theirs = histories.build(out, histories.CHANNELS[channel])
    assert histories.describe(theirs, config) == histories.describe(ours, config)
    pausing(out).invoke(Command(resume="yes"), on("paused"))
    assert migrate(new, out) == moved
    assert texts(pausing(out), on("paused")) == ["hi", "I am a pilot.", "you said yes"]


@on_sqlite
@pytest.mark.parametrize("target", STORES)
def test_items_move_out_with_the_time_that_they_have_left(keep, opened, target):
    ours, out = TurnkeepStore(keep), opened(STORES[target])
    for key, ttl in {"expiring": 5, "lasting": None}.items():
        ours.put(("a",), key, {"v": 1}, ttl=ttl)
    migrate(ours, out)
    ours.put(("a",), "lasting", {"v": 2})
    assert migrate(ours, out).items == 2
    assert {item.key: item.value["v"] for item in out.search(())} == {"expiring": 1, "lasting": 2}
    if target == "sqlite":
        ttls = dict(out.conn.execute("SELECT key, ttl_minutes FROM store").fetchall())
        assert ttls == {"expiring": pytest.approx(5, abs=1), "lasting": None}

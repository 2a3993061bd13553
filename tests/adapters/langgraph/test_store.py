"""The store, beside LangGraph's own."""

import asyncio
import enum
import random
import time
import uuid
import zlib
from dataclasses import dataclass
from datetime import UTC, date, datetime
from types import MappingProxyType

import numpy as np
import pytest
from langgraph.config import get_store
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

import turnkeep
from tests.adapters.langgraph.graphs import chat, on, say
from turnkeep_langgraph import TurnkeepStore

NS = ("docs",)


def embed(texts):
    return [np.random.default_rng(zlib.crc32(t.encode())).normal(size=8).tolist() for t in texts]


INDEX = {"dims": 8, "embed": embed, "fields": ["title", "tags[*]"]}


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


@pytest.fixture
def store(keep):
    return TurnkeepStore(keep)


def keys(items):
    return [item.key for item in items]


def contents(items):
    return sorted((item.namespace, item.key, repr(item.value)) for item in items)


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_give_what_the_in_memory_store_gives(keep, seed):
    rng, ours, model = random.Random(seed), TurnkeepStore(keep, index=INDEX), {}

    def path(least, labels=("a", "ab", "a%")):
        return tuple(rng.choices(labels, k=rng.randint(least, 2)))

    def put(step):
        value = {
            "title": f"title {step}",
            "tags": [f"tag {step} {i}" for i in range(rng.randint(0, 2))],
            "n": rng.choice([1, 9, 9.5, 10]),
            "deep": {"kind": rng.choice("xy")},
        }
        index = rng.choice([None, None, False, ["tags[*]"], ["title", "tags[0]"]])
        return PutOp(path(1), rng.choice("pqr"), value if rng.random() < 0.8 else None, index)

    for step in range(0, 90, 3):
        # Built afresh, because it keeps an overwritten item's vectors and an empty namespace.
        theirs = InMemoryStore(index=INDEX)
        theirs.batch([op for op in model.values() if op.value])
        filter = rng.choice([None, {"n": {"$gte": 9.5}}, {"deep": {"kind": "x"}, "n": {"$ne": 1}}])
        listing = {
            "prefix": path(0, ("a", "ab", "*")),
            "suffix": path(0, ("a", "*"))[:1],
            "max_depth": rng.choice([None, 1]),
            "offset": rng.randint(0, 1),
        }
        assert ours.list_namespaces(**listing) == theirs.list_namespaces(**listing)

        puts = [put(step + i) for i in range(3)]
        ops = [*puts, GetOp(*puts[0][:2]), SearchOp(path(0), filter, 99)]
        ops.append(SearchOp(path(0), filter, 99, query=f"query {step}"))
        *_, got, listed, ranked = asyncio.run(ours.abatch(ops)) if step % 2 else ours.batch(ops)
        *_, their_got, their_listed, their_ranked = theirs.batch(ops)
        assert (got and got.value) == (their_got and their_got.value)
        assert contents(listed) == contents(their_listed)
        assert contents(ranked) == contents(their_ranked)
        for hit, expected in zip(ranked, their_ranked, strict=True):
            assert hit.score == pytest.approx(expected.score, abs=1e-5)
            assert hit.score is None or hit.value == expected.value
        model |= {op[:2]: op for op in puts}


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    on: date


def test_values_come_back_as_from_the_sql_stores(store):
    value = {
        "times": (datetime(2026, 1, 2, 3, 4, 5, 6, UTC), datetime(2026, 1, 2), date(2026, 1, 2)),
        "objects": [uuid.UUID(int=1), Colour.RED, Point(1, date(2026, 1, 2))],
        "odd": [float("nan"), float("inf"), 2**63, "\0", {}],
    }
    with SqliteStore.from_conn_string(":memory:") as theirs:
        for either in (store, theirs):
            either.put(NS, "", MappingProxyType(value))
        assert store.get(NS, "").value == theirs.get(NS, "").value
    assert keys(store.search(NS, filter={"objects": value["objects"]})) == [""]

    store.put(NS, "\x01", {1: 10**30, None: "\ud800", 1.5: {}})
    assert store.get(NS, "\x01").value == {"1": 10**30, "null": "\ud800", "1.5": {}}
    store.put(NS, 7, {})
    assert store.get(NS, 7).value == {}
    assert keys(store.search(NS)) == ["7", "\x01", ""]


def test_a_batch_with_a_bad_operation_writes_nothing(store):
    store.put(NS, "old", {})
    good, circle = [PutOp(NS, "new", {}), PutOp(NS, "old", None)], {}
    circle["a"] = circle["b"] = circle
    for bad, message in [
        (PutOp(NS, "k", {"a": [{1, 2}]}), r"value\['a'\]\[0\] is of type set"),
        (PutOp(NS, "k", circle), "contains itself"),
        (PutOp(NS, "k", {}, ttl=-1), "minutes"),
        (PutOp(NS, "k", {}, index="title"), "list of paths"),
        (SearchOp(NS, {"n": {"$near": 1}}), "unknown"),
        (SearchOp(NS, offset=-1, query="q"), "offset"),
        ("get", "not str"),
    ]:
        with pytest.raises(turnkeep.ValidationError, match=message):
            store.batch([*good, bad])
    with pytest.raises(InvalidNamespaceError):
        store.batch([*good, PutOp(("a.b",), "k", {})])
    assert keys(store.search(())) == ["old"]


def test_it_is_right_where_the_official_stores_disagree(keep):
    store = TurnkeepStore(keep, index=INDEX)
    for key, n in {"nine": 9, "ten": 10, "text": "11", "big": 2**53 + 1, "none": None}.items():
        store.put(NS, key, {"title": key, "deep": {"n": n}})
    assert keys(store.search(NS, filter={"deep.n": {"$gte": 10}})) == ["big", "ten"]
    assert keys(store.search(NS, filter={"deep": {"n": {"$gt": 2**53}}})) == ["big"]
    assert keys(store.search(NS, query="ten", filter={"deep.n": 9}, limit=1)) == ["nine"]
    assert store.search(NS, filter={"') OR 1=1 --": "x"}) == []

    before = store.get(NS, "ten")
    store.put(NS, "ten", {"title": "ten"}, index=False)
    after = store.get(NS, "ten")
    assert after.created_at == before.created_at and after.updated_at > before.updated_at
    store.put(NS, "nine", {"untitled": True})
    pages = [store.search(NS, query="ten", limit=2, offset=offset) for offset in (0, 2, 4, 6)]
    hits = [(hit.key, hit.score) for page in pages for hit in page]
    assert len(hits) == 5 and hits[3:] == [("nine", None), ("ten", None)]


def test_the_default_embedder_finds_by_meaning_in_the_chosen_fields(place):
    keep = place.connect()
    store = TurnkeepStore(keep)
    store.put(NS, "food", {"text": "I love spaghetti and pizza"})
    store.put(NS, "car", {"text": "My car needs tyres", "aside": "Italian cuisine"}, ["text"])
    store.put(NS, "hidden", {"text": "Italian cuisine"}, index=False)
    keep.wait()
    hits = store.search(NS, query="Italian cuisine")
    assert keys(hits) == ["food", "car", "hidden"]
    assert hits[0].score > hits[1].score and hits[2].score is None


@pytest.mark.backends("sqlite")
def test_an_async_embedder_is_asked_once_for_each_text_and_checked(keep):
    asked = []

    async def aembed(texts):
        asked.append(texts)
        return embed(texts)

    store = TurnkeepStore(keep, index=INDEX | {"embed": aembed})
    asyncio.run(store.abatch([PutOp(NS, key, {"title": "same"}) for key in "ab"]))
    assert [round(hit.score, 3) for hit in asyncio.run(store.asearch(NS, query="same"))] == [1, 1]
    assert asked == [["same"], ["same"]]
    with pytest.raises(turnkeep.ValidationError, match="8 dimensions, but dims is 9"):
        TurnkeepStore(keep, index=INDEX | {"dims": 9}).put(NS, "c", {"title": "c"})


def test_ttl_is_in_minutes_and_a_read_renews_it(keep):
    def expiries():
        return {i.key: i.expires_at for i in keep.state.list(source="langgraph-store")}

    store = TurnkeepStore(keep, ttl={"default_ttl": 2})
    store.put(("gone",), "brief", {}, ttl=0.001)
    store.put(NS, "lasting", {}, ttl=None)
    store.put(NS, "default", {})
    time.sleep(0.07)
    assert store.get(("gone",), "brief") is None
    assert store.list_namespaces() == [NS]
    first = expiries()
    assert first["lasting"] is None
    assert 100 < (first["default"] - datetime.now(UTC)).total_seconds() <= 120

    store.get(NS, "default", refresh_ttl=False)
    assert len(TurnkeepStore(keep, ttl={"refresh_on_read": False}).search(())) == 2
    assert expiries() == first
    store.get(NS, "default")
    second = expiries()
    store.search(NS)
    assert first["default"] < second["default"] < expiries()["default"]


def test_erasing_a_user_removes_what_their_nodes_stored(keep):
    store = TurnkeepStore(keep, user_of=lambda ns: ns[1] if ns[0] == "users" else None)

    def remember(state, config):
        get_store().put(("users", config["configurable"]["user_id"]), "note", {"n": 1})

    for user in ("ann", "ann2"):
        chat(None, remember, store=store).invoke(say("hi"), on(user_id=user))
    store.put(NS, "shared", {})
    assert keep.state.list() == []
    assert keep.user("ann").erase().items == 1
    assert store.list_namespaces() == [NS, ("users", "ann2")]

"""The values in a LangGraph state, a CrewAI state and a LlamaIndex message, across deploys."""

import sys
import textwrap
import types
from datetime import datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import pytest
from crewai.memory.types import MemoryRecord
from langchain_core.messages import AIMessage
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.tools import ToolSelection

import turnkeep
from tests.adapters.langgraph.graphs import chat, on, say
from turnkeep_crewai import TurnkeepFlowPersistence, TurnkeepStorage
from turnkeep_langgraph import TurnkeepSaver, TurnkeepStore
from turnkeep_llamaindex import TurnkeepChatStore

pytestmark = pytest.mark.backends("sqlite")

BERLIN = ZoneInfo("Europe/Berlin")
IMPORTS = """
from dataclasses import dataclass, field
from enum import Enum
from typing import Generic, NamedTuple, TypeVar
from pydantic import BaseModel
T = TypeVar("T")
"""


class LangGraph:
    def save(self, keep, value):
        chat(TurnkeepSaver(keep), lambda state: {"value": [value]}).invoke(say("hi"), on())

    def load(self, keep):
        return TurnkeepSaver(keep).get_tuple(on()).checkpoint["channel_values"]["value"][0]


class LangGraphMessage:
    def save(self, keep, value):
        reply = AIMessage("hi", additional_kwargs={"value": value})
        chat(TurnkeepSaver(keep), lambda state: {"messages": [reply]}).invoke(say("hi"), on())

    def load(self, keep):
        messages = TurnkeepSaver(keep).get_tuple(on()).checkpoint["channel_values"]["messages"]
        return [m for m in messages if m.type == "ai"][-1].additional_kwargs["value"]


class CrewAI:
    def save(self, keep, value):
        TurnkeepFlowPersistence(keep.user("ann")).save_state("s", "step", {"value": value})

    def load(self, keep):
        return TurnkeepFlowPersistence(keep.user("ann")).load_state("s")["value"]


class LlamaIndex:
    def save(self, keep, value):
        message = ChatMessage("hi", additional_kwargs={"value": value})
        TurnkeepChatStore(keep.user("ann")).add_message("s", message)

    def load(self, keep):
        return TurnkeepChatStore(keep.user("ann")).get_messages("s")[-1].additional_kwargs["value"]


@pytest.fixture(params=[LangGraph, LangGraphMessage, CrewAI, LlamaIndex])
def adapter(request):
    return request.param()


@pytest.fixture
def keep(place):
    return place.connect(embedder=None, worker=False)


@pytest.fixture
def deploy(monkeypatch):
    """Return a function that replaces the module `shop`, as a restart with new code does."""

    def deploy(source, name="shop"):
        monkeypatch.delitem(sys.modules, "shop", raising=False)
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(IMPORTS + textwrap.dedent(source), vars(module))
        return module

    return deploy


def test_times_keep_their_named_zones(adapter, keep):
    second_half_past_two = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)
    times = [second_half_past_two, time(9, tzinfo=BERLIN), BERLIN]
    others = [pd.Timestamp("2026-01-01", tz="Europe/Berlin"), pendulum.now("Europe/Berlin")]
    adapter.save(keep, times + others)

    loaded = adapter.load(keep)
    assert repr(loaded[:3]) == repr(times)
    assert [(when, when.tzinfo) for when in loaded[3:]] == [(when, BERLIN) for when in others]


def test_missing_times_come_back(adapter, keep):
    adapter.save(keep, [pd.NaT, np.datetime64("NaT", "s")])
    in_pandas, in_numpy = adapter.load(keep)
    assert in_pandas is pd.NaT
    assert np.isnat(in_numpy)


def test_a_value_that_would_not_load_is_refused_and_the_thread_stays_readable(
    adapter, keep, deploy
):
    shop = deploy("class Rate(Enum):\n  UNKNOWN = float('nan')")
    adapter.save(keep, "good")
    for value in shop.Rate.UNKNOWN, pd.Timestamp(np.datetime64("12000-01-01")):
        with pytest.raises(turnkeep.ValidationError, match="would not load again"):
            adapter.save(keep, {"deep": [value]})
        assert adapter.load(keep) == "good"


def test_members_and_keys_with_tuples_inside_come_back(adapter, keep, deploy):
    stop = deploy("@dataclass(frozen=True)\nclass Stop:\n  at: tuple").Stop((1, 2))
    adapter.save(keep, [{stop}, {stop: 1}])
    assert adapter.load(keep) == [{stop}, {stop: 1}]


HEADS = {
    "dataclass": "@dataclass\nclass Order:",
    "slots": "@dataclass(frozen=True, slots=True)\nclass Order:",
    "namedtuple": "class Order(NamedTuple):",
    "model": "class Order(BaseModel):",
    "strict model": "class Order(BaseModel, extra='forbid'):",
}


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_lost_field_is_dropped_and_a_new_one_gets_its_default(adapter, keep, deploy, head):
    basket = "\nclass Basket(BaseModel):\n  orders: dict[str, list[Order | None]]"
    shop = deploy(f"{head}\n  lost: int\n  kept: int{basket}")
    order = shop.Order(lost=1, kept=2)
    nested = shop.Basket(orders={"a": [order]}) if "BaseModel" in head else None
    adapter.save(keep, [order, nested])

    shop = deploy(f"{head}\n  kept: int\n  new: str = 'x'{basket}")
    order = shop.Order(kept=2)
    assert adapter.load(keep) == [order, nested and shop.Basket(orders={"a": [order]})]


@pytest.mark.parametrize("head", [HEADS["dataclass"], HEADS["namedtuple"]])
def test_a_new_field_with_no_default_is_named(adapter, keep, deploy, head):
    adapter.save(keep, deploy(f"{head}\n  kept: int").Order(1))
    deploy(f"{head}\n  kept: int\n  new: int")
    with pytest.raises(turnkeep.DataError, match=r"shop\.Order.*'new'; give that field a default"):
        adapter.load(keep)


@pytest.mark.parametrize("module", ["shop", "store"], ids=["renamed", "moved"])
def test_a_class_that_is_gone_is_named_with_a_remedy_that_works(adapter, keep, deploy, module):
    adapter.save(keep, deploy("class Order(BaseModel):\n  n: int").Order(n=1))
    deploy("class Sale(BaseModel):\n  n: int", module)
    with pytest.raises(turnkeep.DataError, match=r"shop:Order.*moved or renamed.*alias"):
        adapter.load(keep)

    shop = deploy("class Sale(BaseModel):\n  n: int\nOrder = Sale")
    assert adapter.load(keep) == shop.Sale(n=1)


PAGES = "class Row(BaseModel):\n  n: int\nclass Page(BaseModel, Generic[T]):\n  rows: list[T]"


def test_a_generic_model_has_its_rows_after_a_restart(adapter, keep, deploy):
    shop = deploy(PAGES)
    adapter.save(keep, shop.Page[shop.Row](rows=[{"n": 1}]))

    shop = deploy(PAGES)
    page = adapter.load(keep)
    assert (type(page), page.rows) == (shop.Page[shop.Row], [shop.Row(n=1)])


@pytest.mark.parametrize("store", ["state", "langgraph", "crewai"])
def test_filters_join_conditions_and_refuse_unknown_operators(keep, store):
    ann = keep.user("ann")
    for n in range(4):
        ann.state.put(["a"], str(n), {"n": n})
        TurnkeepStore(keep).put(("a",), str(n), {"n": n})
        record = MemoryRecord(id=str(n), content="x", metadata={"n": n}, embedding=[1, 0])
        TurnkeepStorage(ann).save([record])

    def found(spec):
        if store == "crewai":
            return {r.id for r, _ in TurnkeepStorage(ann).search([1, 0], metadata_filter=spec)}
        search = ann.state.list if store == "state" else TurnkeepStore(keep).search
        return {item.key for item in search(("a",), filter=spec)}

    assert found({"$or": [{"n": 0}, {"$and": [{"n": {"$gt": 1}}, {"n": {"$ne": 3}}]}]}) == {
        "0",
        "2",
    }
    for spec in {"$nor": [{"n": 0}]}, {"n": {"$regex": "0"}}:
        with pytest.raises(turnkeep.ValidationError, match="unknown"):
            found(spec)


@pytest.mark.parametrize("user_of", [lambda ns: ns[1], lambda ns: (lambda _, u: u)(*ns), list])
def test_a_user_of_that_fails_is_named_with_the_namespace(keep, user_of):
    store = TurnkeepStore(keep, user_of=user_of)
    with pytest.raises(turnkeep.ValidationError, match=r"user_of .* \('settings',\)"):
        store.put(("settings",), "k", {})
    assert store.get(("settings",), "k") is None


def test_a_llamaindex_chat_outlives_a_librarys_class(keep, monkeypatch):
    LlamaIndex().save(keep, ToolSelection(tool_id="1", tool_name="f", tool_kwargs={}))
    monkeypatch.delattr(sys.modules[ToolSelection.__module__], "ToolSelection")
    assert LlamaIndex().load(keep) == {"tool_id": "1", "tool_name": "f", "tool_kwargs": {}}


def test_a_llamaindex_message_in_format_1_is_not_stored_again(keep):
    arguments = '{"at": {"$": ["tuple", [1, 2]]}}'
    call = {"block_type": "tool_call", "tool_name": "f", "json": [2, 2 + len(arguments)]}
    with keep.user("ann").thread("s", source="llamaindex").write() as draft:
        draft.add("user", "hi", {"kwargs": {"raw": {"$": ["ascii", "x"]}}})
        draft.add("assistant", f"f({arguments})", {"blocks": [call]})

    messages = [
        ChatMessage("hi", additional_kwargs={"raw": b"x"}),
        ChatMessage([ToolCallBlock(tool_name="f", tool_kwargs={"at": (1, 2)})], role="assistant"),
    ]
    store = TurnkeepChatStore(keep.user("ann"))
    assert store.get_messages("s") == messages
    store.set_messages("s", messages)
    assert len(keep.user("ann").history.list("s")) == 2


def test_a_crewai_message_whose_class_has_changed_is_not_stored_again(keep, deploy):
    persistence = TurnkeepFlowPersistence(keep.user("ann"))
    order = deploy("@dataclass\nclass Order:\n  lost: int").Order(1)
    persistence.save_state("s", "step", {"messages": [{"role": "tool", "content": "", "o": order}]})

    deploy("@dataclass\nclass Order:\n  new: int = 0")
    persistence.save_state("s", "step", persistence.load_state("s"))
    assert len(keep.user("ann").history.list("s")) == 1

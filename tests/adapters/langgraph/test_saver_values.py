"""What comes back from a checkpoint, and what is refused."""

import dataclasses
import enum
import ipaddress
import re
import sys
import threading
import types
import uuid
from collections import OrderedDict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import ormsgpack
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send

import turnkeep
from tests.adapters.langgraph.graphs import chat, file_bytes, on, say, texts, transcript
from turnkeep_langgraph import TurnkeepSaver, _payloads
from turnkeep_langgraph._values import SerdeOptions, Values

T = TypeVar("T")
ODD_TEXT = "a\0b\ud800c\udc00 😀"


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclasses.dataclass
class Order:
    point: Point
    total: int = dataclasses.field(init=False, default=0)


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Profile(pydantic.BaseModel):
    full_name: str = pydantic.Field("nobody", alias="fullName")
    size: tuple[int, int]
    said: list[Any] = []
    client: Any = pydantic.Field(None, exclude=True)


class Tags(pydantic.RootModel[list[str]]):
    pass


class Note(HumanMessage):
    urgency: int = 0


def local_model():
    class Local(pydantic.BaseModel):
        n: int

    return Local(n=1)


MESSAGES = [
    HumanMessage(ODD_TEXT, id="1", name=ODD_TEXT, additional_kwargs={ODD_TEXT: [ODD_TEXT]}),
    HumanMessage(["plain", {"type": "text", "text": "a\nb"}, {"type": "image", "url": "u"}, ""]),
    AIMessage(
        [{"type": "reasoning", "reasoning": "hm"}],
        tool_calls=[{"name": "f", "args": {"big": 2**63, "inf": float("inf")}, "id": "c"}],
        usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
    ),
    ToolMessage("x", tool_call_id="c", status="error", artifact={1: b"\xff\xfe", 2: Document("d")}),
    ToolMessage("", tool_call_id="d", artifact=[]),
    SystemMessage("be brief", surprise="an extra field"),
    ChatMessage("psst", role="narrator"),
    AIMessageChunk("par"),
    Note("mine", urgency=2),
    RemoveMessage(id="gone"),
    {"content": None, "role": "assistant", "tool_calls": [{"id": "c"}]},
    {"role": "user", "content": [{"type": "text", "text": ODD_TEXT}]},
]
VALUES = [
    {ODD_TEXT: ODD_TEXT, 1: True, (1, (2, 3)): 1.0, None: 2**80, uuid.UUID(int=1): b"\xff"},
    [{1, (2, 3)}, frozenset("ab"), deque([1], maxlen=3), bytearray(b"x")],
    [datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1), datetime(2024, 1, 1)],
    [date(2024, 1, 2), time(3, tzinfo=UTC), timedelta(1, 2, 3), timezone(timedelta(hours=2), "X")],
    [Decimal("1.10"), Path("/a/b"), re.compile("a+", re.I), ipaddress.ip_interface("10.0.0.1/8")],
    [Order(Point(1, Colour.RED)), Box[int](item=1), Tags(["a"]), pydantic.SecretStr("s")],
    Profile(fullName="Ann", size=(1, 2), said=[AIMessage("whole")]),
    local_model(),
    {"role": "user", "content": "not quite a message", 1: 2},
    [Send("n", {"messages": MESSAGES}, timeout=2), Overwrite(MESSAGES), Interrupt("?", id="i")],
    Command(update={"a": 1}, goto=[Send("n", 1)]),
    Item(value={}, key="k", namespace=("a",), created_at=datetime.min, updated_at=datetime.max),
    MESSAGES,
    {"deep": [[{"one": MESSAGES[2]}]]},
]


def store(saver, value, thread_id="t"):
    chat(saver, lambda state: {"value": value}).invoke(say("hi"), on(thread_id))


def load(saver, thread_id="t"):
    return saver.get_tuple(on(thread_id)).checkpoint["channel_values"]["value"]


def test_values_come_back_equal_warm_and_after_a_restart(place, keep):
    store(saver := TurnkeepSaver(keep), VALUES)
    cold = TurnkeepSaver(place.connect())

    for loaded in (load(saver), load(cold), load(cold)):
        for value, expected in zip(loaded, VALUES, strict=True):
            assert value == expected
        assert [type(message) for message in loaded[-2]] == [type(m) for m in MESSAGES]
        assert loaded[2][0].fold == 1


@pytest.mark.backends("sqlite")
def test_what_langgraph_flattens_is_flattened_alike(keep):
    value = [(1, 2), OrderedDict(a=1), ValueError("no"), Profile(size=(1, 2), client=object())]
    store(saver := TurnkeepSaver(keep), [*value, np.eye(2, dtype="f4").T])

    *loaded, array = load(saver)
    assert loaded == [[1, 2], {"a": 1}, "ValueError('no')", Profile(size=(1, 2))]
    assert array.dtype == "f4" and array.tolist() == [[1, 0], [0, 1]]


any_text = st.text(st.characters(exclude_categories=()), max_size=8)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(max_size=4),
    lambda child: st.lists(child, max_size=3) | st.dictionaries(any_text | st.integers(), child),
    max_leaves=8,
)
blocks = st.lists(any_text | st.fixed_dictionaries({"type": st.just("text"), "text": data}))


@given(data, any_text | blocks)
def test_any_data_and_any_content_keep_their_exact_types(value, content):
    values = Values(SerdeOptions())
    assert repr(values.unpack(values.pack(value, "value"))) == repr(value)

    message = ToolMessage(content, tool_call_id="c", artifact=value)
    assert repr(
        _payloads.decode(*_payloads.encode(message, SerdeOptions()), SerdeOptions())
    ) == repr(message)


@pytest.mark.backends("sqlite")
def test_a_payload_has_no_text_and_survives_a_change_of_fields(keep, ann):
    chat(TurnkeepSaver(keep)).invoke({"messages": [HumanMessage("hello", id="1")]}, on())
    assert ann.history.list("t")[0].payload == {"class": "HumanMessage", "fields": {"id": "1"}}

    old = {"class": "AIMessage", "fields": {"id": "1", "example": True}}
    assert _payloads.decode("hi", old, SerdeOptions()) == AIMessage("hi", id="1", example=True)


@pytest.mark.backends("sqlite")
def test_changing_what_was_loaded_changes_nothing_that_is_kept(keep):
    graph = chat(TurnkeepSaver(keep))
    graph.invoke({"messages": [HumanMessage("hi", additional_kwargs={"tags": ["a"]})]}, on())
    for _ in range(3):
        first = graph.get_state(on()).values["messages"][0]
        assert (first.content, first.additional_kwargs) == ("hi", {"tags": ["a"]})
        first.content = "changed"
        first.additional_kwargs["tags"].append("b")


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("at", [0, 20, -1])
def test_an_edit_in_place_anywhere_in_a_long_list_is_stored(keep, at):
    def edit(state):
        metadata = state["messages"][at].response_metadata
        metadata["flag"] = flags.pop(0)
        return {"messages": []}

    flags, graph = [1, True, 1.0], chat(TurnkeepSaver(keep), edit)
    graph.update_state(on(), {"messages": [AIMessage(str(n)) for n in range(40)]}, as_node="n0")
    for expected in ("1", "True", "1.0"):
        graph.invoke({"messages": []}, on(), durability="exit")
        stored = graph.get_state(on()).values["messages"]
        assert repr(stored[at].response_metadata["flag"]) == expected
        assert [message.text for message in stored] == [str(n) for n in range(40)]


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"a": [1, {"lock": threading.Lock()}]}, r"value\['a'\]\[1\]\['lock'\] is of type lock"),
        (
            [AIMessage("secret"), ToolMessage("secret", tool_call_id="c", artifact=[object()])],
            r"value\[1\]\['artifact'\]\[0\] is of type object",
        ),
        (Box(item=print), r"value\['item'\] is of type builtin_function"),
        (np.array([object()]), "value is of type ndarray"),
        (circular(), r"value\[0\]\[0\].* is nested too deeply, or contains itself"),
    ],
    ids=["lock", "artifact", "model", "array", "circular"],
)
def test_what_cannot_be_stored_is_refused_with_its_path(keep, value, problem):
    saver = TurnkeepSaver(keep)
    store(saver, "good")

    with pytest.raises(turnkeep.ValidationError, match=problem) as refusal:
        store(saver, value)

    assert "secret" not in str(refusal.value)
    assert load(saver) == "good"
    store(saver, [AIMessage("secret", id="later")])
    assert load(saver) == [AIMessage("secret", id="later")]


@pytest.mark.backends("sqlite")
def test_a_class_that_is_not_imported_is_an_error_and_stays_stored(keep, tmp_path, monkeypatch):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Thing:\n    n: int\n"
    (tmp_path / "things.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    things = __import__("things")
    store(saver := TurnkeepSaver(keep), [things.Thing(1)])
    del sys.modules["things"]

    with pytest.raises(turnkeep.DataError, match="things:Thing"):
        load(saver)
    assert "things" not in sys.modules

    monkeypatch.setitem(sys.modules, "things", things)
    assert load(saver) == [things.Thing(1)]


@pytest.mark.parametrize("kind", ["model", "dataclass", "enum", "secret", "dict", "pickle"])
@pytest.mark.parametrize("name", ["traps:function", "traps:Plain", "traps:lazy"])
def test_stored_bytes_that_name_a_callable_run_nothing(monkeypatch, kind, name):
    calls = []

    def record(*args, **kwargs):
        calls.append(args)

    traps = types.ModuleType("traps")
    traps.function = traps.__getattr__ = record
    traps.Plain = type("Plain", (), {"__init__": record})
    monkeypatch.setitem(sys.modules, "traps", traps)
    stored = ormsgpack.packb(ormsgpack.Ext(3, ormsgpack.packb([kind, name, {}])))

    with pytest.raises(turnkeep.DataError):
        Values(SerdeOptions()).unpack(stored)
    assert calls == []


@pytest.mark.backends("sqlite")
def test_an_allowlist_narrows_what_is_rebuilt(keep):
    saver = TurnkeepSaver(keep)
    store(saver, [Document("safe"), Colour.RED, Note("mine")])
    narrow = saver.with_allowlist([(__name__, "Colour")])

    with pytest.raises(turnkeep.DataError, match=r"Note.*allowlist"):
        load(narrow)
    assert load(narrow.with_allowlist([(__name__, "Note")])) == load(saver)


class Cipher:
    """Hides bytes, and differently each time, as a real cipher does."""

    def encrypt(self, plaintext):
        key = uuid.uuid4().bytes[0] | 0x80
        return "xor", bytes(byte ^ key for byte in b"\0" + plaintext)

    def decrypt(self, name, ciphertext):
        return bytes(byte ^ ciphertext[0] for byte in ciphertext[1:])


def test_with_a_serde_no_text_is_outside_it_and_messages_are_still_stored_once(place, keep, ann):
    serde = EncryptedSerializer(Cipher())

    def node(state):
        found = ToolMessage("zanzibar", tool_call_id="c", artifact=Colour.RED)
        return {"messages": [found], "value": {"zanzibar": state["messages"]}}

    for i in range(4):
        graph = chat(TurnkeepSaver(keep if i < 2 else place.connect(), serde=serde), node)
        graph.invoke(say("I live in zanzibar."), on(note="zanzibar"))

    assert texts(graph) == ["I live in zanzibar.", "zanzibar"] * 4
    assert len(graph.get_state(on()).values["value"]["zanzibar"]) == 7
    assert transcript(ann) == [("user", ""), ("tool", "")] * 4
    assert ann.memory.list() == []
    if place.kind == "sqlite":
        assert b"zanzibar" not in file_bytes(place)
    with pytest.raises(turnkeep.DataError, match="serde="):
        TurnkeepSaver(keep).get_tuple(on())


@pytest.mark.backends("sqlite")
def test_a_serde_decides_for_itself_what_it_stores(keep):
    saver = TurnkeepSaver(keep, serde=JsonPlusSerializer(pickle_fallback=True))
    store(saver, {"span": range(3), "said": [AIMessage("hi", id="1")]})
    assert load(saver) == {"span": range(3), "said": [AIMessage("hi", id="1")]}

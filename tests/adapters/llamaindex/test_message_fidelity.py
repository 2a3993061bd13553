import enum
import io
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.base.llms import types
from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ToolCallBlock
from llama_index.core.tools import ToolSelection
from pydantic import RootModel, SecretStr

import turnkeep
from tests.adapters.llamaindex.agents import transcript
from turnkeep_llamaindex import TurnkeepChatStore

AWKWARD = "NUL \0, lone \ud83d and \udc00, \U0001f600\r\n"
PNG = b"\x89PNG\r\n\x1a\n\x00\xff\xfe"


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Seat:
    row: int
    colour: Colour


def every_block(path):
    image = types.ImageBlock(image=PNG, detail="low")
    return [
        TextBlock(text=AWKWARD),
        TextBlock(text=""),
        image,
        types.ImageBlock(url="https://example.com/a.png"),
        types.ImageBlock(path=path),
        types.AudioBlock(audio=b"\xff\xfb\x00", format="mp3"),
        types.VideoBlock(video=b"\x00\xff", fps=2),
        types.DocumentBlock(data=b"%PDF-\xff", title=AWKWARD),
        types.CachePoint(cache_control=types.CacheControl(type="ephemeral")),
        types.CitableBlock(title="t", source="s", content=[TextBlock(text="cited"), image]),
        types.CitationBlock(
            cited_content="cited", source="s", title="t", additional_location_info={"page": 1}
        ),
        types.ThinkingBlock(content=AWKWARD, additional_information={"signature": b"\xff\x00"}),
        ToolCallBlock(tool_call_id="1", tool_name="f(x)", tool_kwargs={"a": [AWKWARD, {"$": 1}]}),
        ToolCallBlock(tool_name="g", tool_kwargs='{"cut off'),
        ToolCallBlock(tool_name="h", tool_kwargs=""),
        ToolCallBlock(tool_name="i"),
    ]


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "bottom"


def test_every_block_and_value_comes_back_equal(place, keep, ann, tmp_path):
    picture = tmp_path / "gone.png"
    picture.write_bytes(PNG)
    blocks = every_block(picture)
    assert len({type(block) for block in blocks}) == len(types.ContentBlock.__origin__.__args__)
    extras = {
        AWKWARD: [PNG, b"ascii", (1, 2), {3, 4}, {5: "five"}, float("inf"), 2**70, 1.0],
        "times": [datetime(2024, 5, 4, tzinfo=UTC), date(2024, 5, 4), timedelta(seconds=1)],
        "objects": [UUID(int=1), Decimal("1.10"), Seat(1, Colour.RED)],
        "tool_calls": [ToolSelection(tool_id="1", tool_name="f", tool_kwargs={"a": 1})],
        "deep": nested(200),
    }
    messages = [ChatMessage(role=role, blocks=blocks) for role in MessageRole]
    messages += [ChatMessage(), ChatMessage(""), ChatMessage(AWKWARD, additional_kwargs=extras)]
    TurnkeepChatStore(ann).set_messages("s", messages)
    keep.close()
    picture.unlink()

    store = TurnkeepChatStore(place.connect().user("ann"))
    loaded = store.get_messages("s")
    assert loaded == messages
    assert loaded[0].model_dump() == messages[0].model_dump()
    store.set_messages("s", loaded)
    assert len(transcript(store.user(), "s")) == len(messages)


def test_random_messages_come_back_equal():
    words = st.text(st.characters() | st.sampled_from("\0\ud800\udfff\n$"), max_size=6)
    values = st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.binary()
        | words,
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(words | st.integers(), inner)
        ),
        max_leaves=5,
    )
    fields = st.dictionaries(words, values, max_size=3)
    calls = st.builds(ToolCallBlock, tool_name=words, tool_kwargs=fields | words)
    blocks = st.lists(st.builds(TextBlock, text=words) | calls, max_size=4)

    with turnkeep.connect(":memory:", embedder=None) as keep:
        store = TurnkeepChatStore(keep.user("ann"))

        @given(st.sampled_from(MessageRole), blocks, fields)
        def check(role, blocks, extras):
            message = ChatMessage(role=role, blocks=blocks, additional_kwargs=extras)
            store.add_message("s", message)
            assert store.delete_last_message("s") == message

        check()


@pytest.mark.backends("sqlite")
def test_history_reads_as_a_transcript_and_holds_each_text_once(ann):
    asking = ToolCallBlock(tool_call_id="1", tool_name="weather", tool_kwargs={"city": "Oslo"})
    TurnkeepChatStore(ann).set_messages(
        "s",
        [
            ChatMessage("Be brief.", role="developer"),
            ChatMessage([TextBlock(text="Look:"), types.ImageBlock(image=PNG)]),
            ChatMessage([TextBlock(text="Checking."), asking], role="model"),
            ChatMessage("I live in Oslo.", role="user", additional_kwargs={"tool_call_id": "1"}),
        ],
    )
    assert transcript(ann, "s") == [
        ("system", "Be brief."),
        ("user", "Look:"),
        ("assistant", 'Checking.\nweather({"city": "Oslo"})'),
        ("tool", "I live in Oslo."),
    ]
    payloads = str([turn.payload for turn in ann.history.list("s")])
    assert not any(word in payloads for word in ("brief", "Look", "Checking", "Oslo"))
    assert ann.memory.list() == []


@pytest.mark.backends("sqlite")
def test_other_values_come_back_as_through_the_frameworks_own_json(ann, monkeypatch):
    image = types.ImageBlock(image=io.BytesIO(PNG))
    extras = {"key": SecretStr("s"), "seat": Seat(1, Colour.RED)}
    store = TurnkeepChatStore(ann)
    store.add_message("s", ChatMessage([image], additional_kwargs=extras))
    monkeypatch.delitem(sys.modules, __name__)

    [loaded] = store.get_messages("s")
    assert loaded.blocks == [types.ImageBlock(image=PNG)]
    assert loaded.additional_kwargs == {"key": "**********", "seat": {"row": 1, "colour": "red"}}
    assert __name__ not in sys.modules


@pytest.mark.backends("sqlite")
def test_a_class_that_cannot_be_found_leaves_the_chat_readable(ann):
    @dataclass(frozen=True)
    class Stop:
        city: str

    extras = {
        "set": {Stop("Oslo")},
        "keys": {Stop("Rome"): 1},
        "at": RootModel[Literal["9:15"]]("9:15"),
    }
    store = TurnkeepChatStore(ann)
    store.add_message("s", ChatMessage("Go.", additional_kwargs=extras))

    loaded = store.get_messages("s")[0].additional_kwargs
    assert (loaded["set"], loaded["keys"]) == ([{"city": "Oslo"}], [[{"city": "Rome"}, 1]])
    assert "9:15" in str(loaded["at"])


@pytest.mark.backends("sqlite")
def test_stored_names_run_nothing_and_damage_is_an_error(ann, tmp_path):
    target = tmp_path / "made"
    named = {"$": ["object", "logging:FileHandler", {"filename": str(target)}]}
    for key, payload in [("named", {"kwargs": {"x": named}}), ("new", {"blocks": [{"a": 1}]})]:
        with ann.thread(key, source="llamaindex").write() as draft:
            draft.add("user", "a secret", payload)

    store = TurnkeepChatStore(ann)
    assert store.get_messages("named")[0].additional_kwargs == {"x": {"filename": str(target)}}
    assert not target.exists()
    with pytest.raises(turnkeep.DataError, match="does not fit"):
        store.get_messages("new")


@pytest.mark.backends("sqlite")
def test_a_value_that_contains_itself_is_refused(ann):
    message = ChatMessage("a")
    message.additional_kwargs["loop"] = [message.additional_kwargs]
    with pytest.raises(turnkeep.ValidationError, match="contains itself"):
        TurnkeepChatStore(ann).add_message("s", message)

"""The four methods of a session, against `SQLiteSession`."""

import asyncio
import random
import threading
from contextlib import closing

import pytest
from agents import SQLiteSession
from hypothesis import given
from hypothesis import strategies as st

from tests.support.control import LEEDS, PORTO, VEGAN, facts
from tests.support.openai_agents import run, scripted, transcript
from turnkeep import ValidationError
from turnkeep_openai_agents import TurnkeepSession
from turnkeep_openai_agents._log import ItemLog
from turnkeep_openai_agents._turns import to_item, to_turn

pytestmark = [pytest.mark.openai3, pytest.mark.backends("sqlite")]

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
OUTCOME = {"type": "exit", "exit_code": 0}
SAMPLES = [
    ("system", "Be brief.", {"role": "developer", "content": "Be brief."}),
    ("user", "", {"role": "user", "content": ""}),
    (
        "user",
        "Look \ud800\0",
        {"role": "user", "content": [{"type": "input_text", "text": "Look \ud800\0"}, IMAGE]},
    ),
    (
        "reasoning",
        "Hm.",
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm."}]},
    ),
    (
        "assistant",
        'find({"a": 1.0})',
        {"type": "function_call", "call_id": "1", "name": "find", "arguments": '{"a": 1.0}'},
    ),
    ("tool", "Found.", {"type": "function_call_output", "call_id": "1", "output": "Found."}),
    (
        "assistant",
        'shell_call({"commands":["ls"]})',
        {"type": "shell_call", "call_id": "2", "action": {"commands": ["ls"]}},
    ),
    (
        "tool",
        "a.txt",
        {
            "type": "shell_call_output",
            "call_id": "2",
            "output": [{"stdout": "a.txt", "stderr": "", "outcome": OUTCOME}],
        },
    ),
    (
        "assistant",
        "No.",
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "refusal", "refusal": "No."}],
        },
    ),
    ("assistant", "", {"type": "item_reference", "id": "msg_1"}),
    ("assistant", "", {"type": "of_a_later_version", "$": [None, True, 1, 1.0]}),
    ("summary", "", {"type": "compaction", "encrypted_content": "gAAAA"}),
]
ITEMS = [item for _, _, item in SAMPLES]


def said(text):
    return {"role": "user", "content": text}


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
async def test_every_kind_of_item_comes_back_equal_and_reads_well(place, ann, session):
    await session.add_items(ITEMS)
    elsewhere = TurnkeepSession(place.connect(embedder=None).user("ann"), "chat")
    assert repr(await elsewhere.get_items()) == repr(ITEMS)
    assert transcript(ann) == [(role, text) for role, text, _ in SAMPLES]
    calls = [call for turn in ann.history.list("chat") for call in turn.tool_calls]
    assert [(call.name, call.arguments) for call in calls] == [
        ("find", {"a": 1.0}),
        ("shell_call", {"commands": ["ls"]}),
    ]

    (await session.get_items())[2]["content"].clear()
    assert await session.get_items() == ITEMS


FIELDS = st.sampled_from(["role", "type", "name", "content", "output", "text", "input", "summary"])
LEAVES = (
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["user", "reasoning"])
)
VALUES = st.recursive(LEAVES, lambda v: st.lists(v, max_size=3) | st.dictionaries(FIELDS, v))


@given(st.dictionaries(FIELDS, VALUES))
def test_any_json_comes_back_equal(item):
    _, content, payload = to_turn(item)
    assert repr(to_item(content, payload)) == repr(item)


@pytest.mark.backends("sqlite", "postgres", "http")
async def test_any_sequence_of_calls_gives_what_sqlite_session_gives(place, tmp_path):
    rng, settings = random.Random(7), {"limit": 9}
    users = [place.connect(embedder=None).user("ann") for _ in range(2)]
    ours = [TurnkeepSession(user, "chat", session_settings=settings) for user in users]
    with closing(SQLiteSession("chat", tmp_path / "peer.db", session_settings=settings)) as peer:
        for step in range(120):
            listed = await peer.get_items(-1)
            calls = rng.choice(
                [
                    *[[("add_items", rng.choices(ITEMS, k=rng.randrange(4)))]] * 4,
                    [("pop_item",)],
                    [("clear_session",)],
                    [("clear_session",), ("add_items", rng.sample(listed + ITEMS, 3))],
                ]
            )
            session = rng.choice(ours)
            for name, *args in [*calls, ("get_items", rng.choice([None, -1, 0, 1, 4, 1000]))]:
                expected = await getattr(peer, name)(*args)
                assert await getattr(session, name)(*args) == expected, (step, name)


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
async def test_numbers_that_json_lacks_come_back_as_from_sqlite_session(place, ann, session):
    numbers = [float("nan"), float("inf"), float("-inf")]
    items = [
        said(VEGAN) | {"scores": numbers},
        {"type": "shell_call", "call_id": "1", "action": {"timeouts": numbers * 3}},
        {"type": "shell_call_output", "call_id": "1", "output": [{"stdout": "a", "n": numbers}]},
    ]
    await session.add_items(items)
    before = transcript(ann)
    await session.clear_session()
    await session.add_items(items)
    elsewhere = TurnkeepSession(place.connect(embedder=None).user("ann"), "chat")
    assert repr(await elsewhere.get_items()) == repr(items)
    assert (transcript(ann), facts(ann)) == (before, [VEGAN])


@pytest.mark.parametrize("bad", [b"x", {1, 2}])
async def test_a_batch_that_is_not_json_is_refused_whole(session, bad):
    with pytest.raises(ValidationError, match="JSON"):
        await session.add_items([said("Hello."), said("Hi.") | {"extra": bad}])
    with pytest.raises(ValidationError, match="list of dicts"):
        await session.add_items(said("Hello."))
    assert await session.get_items() == []


async def test_popping_a_question_takes_it_back(ann, session):
    await run(scripted(), VEGAN, session)
    await run(scripted(), LEEDS, session)
    await session.pop_item()
    assert facts(ann) == [LEEDS, VEGAN]
    assert await session.pop_item() == said(LEEDS)
    await run(scripted(), PORTO, session)
    assert facts(ann) == [PORTO, VEGAN]


async def test_popping_words_that_were_also_said_earlier_takes_them_back(ann, session):
    for text in LEEDS, PORTO, LEEDS:
        await session.add_items([said(text)])
    assert facts(ann) == [LEEDS]
    await session.pop_item()
    assert facts(ann) == [PORTO]


async def test_a_rewrite_keeps_what_another_writer_added_after_the_clear(ann, session):
    await session.add_items([said(VEGAN)])
    await session.clear_session()
    await TurnkeepSession(ann, "chat").add_items([said(LEEDS)])
    await session.add_items([said(VEGAN)])
    assert await session.get_items() == [said(LEEDS), said(VEGAN)]


async def test_a_new_chat_that_opens_as_the_cleared_one_did_takes_nothing_back(ann, session):
    await session.add_items([said("Hello."), said(VEGAN)])
    await session.clear_session()
    assert await session.get_items() == []
    await session.add_items([said("Hello.")])
    assert facts(ann) == [VEGAN]


async def test_a_cleared_session_keeps_history_and_facts_until_it_is_deleted(ann, session):
    rules = {"role": "system", "content": "Be brief."}
    await session.add_items([rules, said(VEGAN)])
    await session.clear_session()
    await session.add_items([rules, said(LEEDS)])
    assert await session.get_items() == [rules, said(LEEDS)]
    assert ("user", VEGAN) in transcript(ann) and facts(ann) == [LEEDS, VEGAN]

    await session.adelete(delete_derived_facts=True)
    assert (await session.get_items(), transcript(ann), facts(ann)) == ([], [], [])


async def test_a_cancelled_caller_waits_for_its_write(session, monkeypatch):
    add, released = ItemLog.add, threading.Event()
    monkeypatch.setattr(ItemLog, "add", lambda *args: released.wait() and add(*args))
    writing = asyncio.create_task(session.add_items([said("Hello.")]))
    await asyncio.sleep(0)
    writing.cancel()
    assert not (await asyncio.wait([writing], timeout=0.05))[0]
    released.set()
    await asyncio.wait([writing])
    assert writing.cancelled() and await session.get_items() == [said("Hello.")]

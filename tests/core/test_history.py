import asyncio
import time
from datetime import UTC, datetime

import pytest

from turnkeep import ValidationError

AWKWARD = "nul \0, lone \ud800, pair \ud83d\ude00, emoji 😀, quote '\"; DROP TABLE turns; --\r\n"


def say(text, **fields):
    return {"role": "user", "content": text, **fields}


def contents(turns):
    return [turn.content for turn in turns]


def test_turns_come_back_exactly_after_a_restart(place):
    payload = {AWKWARD: [AWKWARD, 2**70, 1.0, True, None, {}]}
    [stored] = (
        place.connect()
        .user("ann")
        .history.append(
            "s",
            [say(AWKWARD, payload=payload, seq=3, occurred_at="2024-05-01T12:00:00.000001+02:00")],
            metadata={"note": AWKWARD},
        )
    )
    [turn] = place.connect().user("ann").history.list("s")
    assert stored.created
    assert turn == stored
    assert (turn.content, repr(turn.payload), turn.seq) == (AWKWARD, repr(payload), 3)
    assert turn.occurred_at == datetime(2024, 5, 1, 10, 0, 0, 1, tzinfo=UTC)
    assert turn.created_at.tzinfo is not None
    assert "nul" not in repr(turn)


def test_a_large_turn_and_a_long_append_come_back_whole(ann):
    texts = [str(list(range(150_000))), *map(str, range(250))]
    ann.history.append("s", [{"role": "tool", "content": text} for text in texts])
    assert contents(ann.history.list("s")) == texts
    assert contents(ann.history.list("s", limit=3)) == texts[-3:]
    assert len(ann.history.list("s", limit=0)) == 251


def test_order_is_that_of_writing_whatever_the_clock_does(ann, monkeypatch):
    start = time.time()
    for step, offset in enumerate([0, 0, -3600, -3600]):
        monkeypatch.setattr(time, "time", lambda offset=offset: start + offset)
        ann.history.append("s", [say(f"{step}.{i}") for i in range(25)], extract=False)
    monkeypatch.undo()
    assert contents(ann.history.list("s")) == [f"{s}.{i}" for s in range(4) for i in range(25)]


def test_seq_orders_turns(ann):
    ann.history.append("s", [say("c", seq=2), say("a", seq=0)])
    ann.history.append("s", [say("b", seq=1), say("d")])
    assert contents(ann.history.list("s")) == ["a", "b", "c", "d"]
    assert contents(ann.history.list("s", limit=2)) == ["c", "d"]


def test_repeats_are_recognised_by_key_or_by_seq_role_and_content(ann):
    first = ann.history.append("s", [say("a", idempotency_key="k"), say("b", seq=1), say("c")])
    again = ann.history.append(
        "s", [say("other", idempotency_key="k"), say("b", seq=1), say("c"), say("z", seq=1)]
    )
    assert [turn.created for turn in again] == [False, False, True, True]
    assert again[:2] == first[:2]
    assert sorted(contents(ann.history.list("s"))) == ["a", "b", "c", "c", "z"]
    assert ann.history.append("elsewhere", [say("a", idempotency_key="k")])[0].created


def test_a_repeat_within_one_append_is_stored_once(ann):
    turns = ann.history.append("s", [say("a", seq=0), say("a", seq=0)])
    assert [turn.created for turn in turns] == [True, False]


def test_roles_are_normalised(ann):
    roles = ["Human", "AI", "Caroline"]
    turns = ann.history.append("s", [{"role": role, "content": "x"} for role in roles])
    assert [turn.role for turn in turns] == ["user", "assistant", "caroline"]


def test_provider_messages_keep_the_original_and_tool_results_are_not_extracted(ann):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "I live in Oslo."}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "I am vegan."}, image]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function"}]},
        {"role": "tool", "tool_call_id": "1", "content": "I have a dog."},
        {"role": "user", "content": [result]},
        {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
    ]
    ann.history.append("s", messages)
    turns = ann.history.list("s")
    assert contents(turns) == ["I am vegan.", "", "I have a dog.", "I live in Oslo.", "Go on."]
    assert [turn.payload for turn in turns] == messages
    ann.keep.wait()
    assert [fact.text for fact in ann.memory.list()] == ["I am vegan."]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("text", r"turns\[1\] must be a dict"),
        ({"content": "x"}, "no 'role'"),
        ({"role": "user"}, "no 'content'"),
        (say(5), "must be a string or a list"),
        (say("x", seq=-1), "seq"),
        (say("x", occurred_at="01/02/2024"), "ISO 8601"),
        (say("x", idempotency_key="k" * 201), "200 characters"),
        (say("x", payload={"a": [{"b": {1}}]}), r"\['a'\]\[0\]\['b'\] is of type set"),
        (say("x", payload=float("nan")), "nan"),
        ({"role": "r" * 65, "content": "x"}, "64 characters"),
    ],
)
@pytest.mark.backends("sqlite")
def test_one_bad_turn_stores_nothing(ann, bad, cause):
    with pytest.raises(ValidationError, match=cause):
        ann.history.append("s", [say("fine"), bad])
    assert ann.history.list("s") == []


def test_sources_share_a_session_and_can_be_told_apart(ann):
    ann.history.append("s", [say("a")], source="one")
    ann.history.append("s", [say("b")], source="two")
    assert contents(ann.history.list("s")) == ["a", "b"]
    assert contents(ann.history.list("s", source="two")) == ["b"]
    assert ann.history.sessions()[0].sources == ("one", "two")
    ann.history.delete("s", source="one")
    assert contents(ann.history.list("s")) == ["b"]


def test_sessions_are_listed_and_paged(ann):
    for name in "abc":
        ann.history.append(name, [say("x"), say("y")], source="two" if name == "b" else "api")
    sessions = ann.history.sessions()
    assert [session.id for session in sessions] == ["c", "b", "a"]
    assert all(session.turns in (2, None) for session in sessions)
    assert [session.id for session in ann.history.sessions(limit=1, offset=1)] == ["b"]
    assert [session.id for session in ann.history.sessions(source="two")] == ["b"]
    ann.history.delete("b")
    assert [session.id for session in ann.history.sessions()] == ["c", "a"]


def test_delete_takes_a_session_or_ids(keep, ann):
    a, b = ann.history.append("s", [say("a"), say("b")])
    item = ann.state.put(["n"], "k", {})
    for arguments in ({}, {"session_id": "s", "ids": [a.id]}):
        with pytest.raises(ValidationError, match="either"):
            ann.history.delete(**arguments)
    assert keep.user("bob").history.delete(ids=[a.id]).ids == []
    assert ann.history.delete(ids=[item.id, "nonsense"]).ids == []
    assert ann.history.delete(ids=[]).ids == []
    assert ann.history.delete(ids=[a.id]).ids == [a.id]
    assert ann.history.delete("s").ids == [b.id]
    assert ann.history.list("s") == []


def test_similar_users_read_and_delete_only_their_own(keep):
    names = ["ann_lee", "ann-lee", "ann_lee2", "ann%", "Ann_Lee", "ann/lee", "安"]
    for name in names:
        keep.user(name).history.append("s", [say(name)], extract=False)
    keep.user("ann%").history.delete("s")
    for name in names:
        assert contents(keep.user(name).history.list("s")) == ([] if name == "ann%" else [name])


@pytest.mark.backends("sqlite", "postgres")
def test_tenants_are_apart(keep):
    keep.user("ann", tenant="acme").history.append("s", [say("x")])
    assert keep.user("ann").history.list("s") == []


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    "name", ["", "a\0b", "\ud800", "x" * 1025, 7, "turnkeep:shared"], ids=ascii
)
def test_unusable_user_ids_are_refused(keep, name):
    with pytest.raises(ValidationError):
        keep.user(name)


async def test_one_object_serves_async_and_sync_callers(ann):
    await asyncio.gather(*(ann.history.aappend("s", [say(str(i))]) for i in range(20)))
    assert sorted(map(int, contents(ann.history.list("s")))) == list(range(20))

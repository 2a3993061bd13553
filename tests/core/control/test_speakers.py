"""Several people in one thread."""

import random
from pathlib import Path

import pytest

from tests.support.control import ASIDE, LEEDS, PEANUTS, PORTO, VEGAN, facts, say, told
from turnkeep.context.memory_tools import memory_tools


def whose(user):
    assert user.keep.wait(60)
    return {(fact.speaker, fact.text) for fact in user.memory.list()}


def test_a_turns_speaker_is_the_one_named_or_else_the_owner(place, ann):
    thread = ann.thread("chat", source="test")
    say(thread, "Hi", speaker="bo"), say(thread, "Hi", speaker="ann"), say(thread, "Hi")
    named = [{"role": role, "content": "Hi", "name": "cy"} for role in ("user", "assistant")]
    assert [turn.speaker for turn in ann.history.append("chat", named)] == ["cy", None]

    other = place.connect().user("ann")
    assert [t.speaker for t in other.history.list("chat")] == ["bo", "ann", "ann", "cy", None]
    with other.thread("chat", source="test").read() as view:
        assert [turn.speaker for turn in view.log()] == ["bo", None, None]


def test_the_owners_display_name_is_the_owner_and_an_example_is_nobody(ann):
    for name, text in (
        ("Ann Lee", LEEDS),
        (None, PORTO),
        ("Anna", VEGAN),
        ("example_user", PEANUTS),
    ):
        ann.history.append("chat", [{"role": "user", "content": text, "name": name}])
    assert whose(ann) == {(None, PORTO), ("Anna", VEGAN)}
    assert [turn.speaker for turn in ann.history.list("chat")[:3]] == ["ann", "ann", "Anna"]


def test_a_user_whose_id_resembles_the_owners_is_another_speaker(keep, ann):
    remember, *_ = memory_tools(lambda: ann.session("chat"))
    thread = ann.thread("chat", source="test")
    say(thread, LEEDS), say(thread, PORTO, speaker="Ann")
    remember(VEGAN)
    assert whose(ann) == {(None, LEEDS), ("Ann", PORTO), ("Ann", VEGAN)}

    keep.user("Ann").erase()
    assert whose(ann) == {(None, LEEDS)}
    assert [turn.content for turn in ann.history.list("chat")] == [LEEDS, "[erased]"]


def test_the_memory_tools_act_for_whoever_is_speaking(ann):
    remember, _, forget = memory_tools(lambda: ann.session("chat"))
    thread = ann.thread("chat", source="test")
    say(thread, LEEDS), say(thread, "Hello.", speaker="bo")
    assert (remember(PORTO), forget(LEEDS)[:5]) == ("Saved.", "Error")
    assert whose(ann) == {(None, LEEDS), ("bo", PORTO)}
    assert forget(PORTO) == "Forgotten."


@pytest.mark.backends("packed")
def test_erasure_reaches_the_whole_of_a_turn_that_was_split(place, keep, ann):
    text = f"{PEANUTS}\n{random.Random(1).randbytes(100_000).hex()}"
    thread = ann.thread("chat", source="test")
    say(thread, text, speaker="bo", payload={"name": "bo", "n": 1})
    say(thread, VEGAN, speaker="bo", payload={"text": VEGAN})
    keep.user("bo").erase()
    with place.connect().user("ann").thread("chat", source="test").read() as view:
        assert [(turn.content.rstrip("."), turn.payload) for turn in view.log()] == [
            ("[erased]", {"name": "erased", "n": 1}),
            ("[erased]", {"text": "[erased]"}),
        ]


def test_a_statement_bears_only_on_its_own_speakers(ann):
    thread = ann.thread("chat", source="test")
    for speaker in (None, "ana", "bo"):
        say(thread, LEEDS, speaker=speaker)
    say(thread, f"{PORTO} {ASIDE}", speaker="bo")

    assert whose(ann) == {(None, LEEDS), ("ana", LEEDS), ("bo", PORTO)}
    lines = ann.brief("Who lives in Leeds? The Zanzibar invoice?", tokens=500).lines
    texts = [line.text for line in lines]
    assert {LEEDS, f"Said by 'ana': {LEEDS}"} < set(texts)
    assert texts[-1].endswith(f"Said by 'bo': {ASIDE}")
    assert ann.memory._lines(line.ref for line in lines) == {line.ref: line for line in lines}

    ann.keep.user("ana").erase()
    left = ann.memory._lines(line.ref for line in lines).values()
    assert [line.text for line in left] == [text for text in texts if "'ana'" not in text]


def test_erasure_blanks_a_speaker_in_other_users_threads(place, keep, ann):
    thread, text = ann.thread("chat", source="test"), f"{PEANUTS} {ASIDE}"
    say(thread, LEEDS)
    say(thread, text, speaker="bo", payload={"name": "bo", "content": [{"text": text}], "n": 1})
    ann.history.append("gone", [{"role": "user", "content": VEGAN, "name": "bo"}])
    ann.history.append("plain", [{"role": "user", "content": text, "name": "bo"}])
    assert facts(ann) == [LEEDS, PEANUTS, VEGAN]
    ann.history.delete("gone")
    readers = [ann, place.connect(embedder=None).user("ann")]
    for reader in readers:
        assert "peanuts" in reader.history.summary("chat")
        assert reader.history.search("Zanzibar")
        with reader.thread("chat", source="test").read() as view:
            view.log()

    removed = keep.user("bo").erase()

    assert (removed.turns, removed.facts) == (2, 2)
    assert "attachments" in removed.not_removed[0]
    for reader in readers:
        assert told(reader, "peanuts, the Zanzibar invoice").splitlines()[1:] == [f"- {LEEDS}"]
        assert "peanuts" not in reader.history.summary("chat")
        with reader.thread("chat", source="test").read() as view:
            assert [(turn.content, turn.payload) for turn in view.log()] == [
                (LEEDS, None),
                ("[erased]", {"name": "erased", "content": [{"text": "[erased]"}], "n": 1}),
            ]
    if place.kind != "http":  # The server's embedder finds every turn a little alike.
        assert readers[1].history.search("Zanzibar") == []
    assert [(t.content, t.payload) for t in ann.history.list("plain")] == [("[erased]", None)]
    if place.kind == "sqlite":
        files = Path(place.url).parent.iterdir()
        assert not [file for file in files if b"peanuts" in file.read_bytes()]


def test_erasure_reaches_held_turns_in_a_thread_that_was_seeded_with_no_user(place):
    keep = place.connect(batch=True)
    directory = keep.directory("test")
    with directory.claim("chat").write() as draft:
        draft.add("assistant", "Hello!")
    thread = directory.claim("chat", user_id="ann")
    thread.begin()
    say(thread, PEANUTS, speaker="ann")

    keep.user("ann").erase()
    with thread.read() as view:
        assert [turn.content for turn in view.log()] == ["Hello!", "[erased]"]
    thread.end()
    assert told(thread.user, "peanuts") == ""

"""Temporary chats, pauses, corrections and what an agent saves."""

import pytest

from tests.support.control import ASIDE, LEEDS, PEANUTS, PORTO, VEGAN, facts, say, told
from turnkeep import ValidationError

SECRET = "My password is hunter2!x."


def append(user, session_id, text):
    user.history.append(session_id, [{"role": "user", "content": text}])


def test_a_temporary_chat_keeps_its_transcript_and_teaches_nothing(ann):
    ann.history.update("chat", remember=False)
    assert ann.history.sessions() == []
    thread = ann.thread("chat", source="test")
    say(thread, PEANUTS), say(thread, ASIDE), append(ann, "chat", VEGAN)
    append(ann, "other", LEEDS)

    assert facts(ann) == [LEEDS]
    assert {s.id: s.remember for s in ann.history.sessions()} == {"chat": False, "other": True}
    assert len(ann.history.list("chat")) == 3
    ann.history.update("chat", remember=True)
    assert facts(ann) == [LEEDS]
    assert "Zanzibar" not in told(ann, "the Zanzibar invoice")


def test_the_switch_takes_back_what_a_session_taught_and_restores_it(ann):
    append(ann, "old", LEEDS), append(ann, "chat", f"{PORTO} {ASIDE}")
    before = told(ann, "Where do I live? The Zanzibar invoice?")
    assert "Porto" in before and "Zanzibar" in before

    ann.history.update("chat", remember=False)
    assert facts(ann) == [LEEDS]
    assert "Zanzibar" not in told(ann, "the Zanzibar invoice")
    ann.history.update("chat", remember=True)
    assert told(ann, "Where do I live? The Zanzibar invoice?") == before


def test_the_switch_outlasts_clearing_a_thread_but_not_deleting_the_session(ann):
    thread = ann.thread("chat", source="test")
    say(thread, PEANUTS)
    ann.history.update("chat", remember=False)
    thread.delete()
    say(thread, VEGAN)
    assert facts(ann) == []

    ann.history.delete("chat")
    say(thread, LEEDS)
    assert facts(ann) == [LEEDS]


def test_a_pause_covers_exactly_the_turns_said_during_it_even_if_held(place):
    ann = place.connect(batch=True).user("ann")
    thread = ann.thread("chat", source="test")
    thread.begin()
    say(thread, LEEDS)
    ann.memory.pause()
    say(thread, f"{PEANUTS} {ASIDE}")
    ann.memory.resume()
    say(thread, VEGAN)
    thread.end()

    assert facts(ann) == [LEEDS, VEGAN]
    assert "Zanzibar" not in told(ann, "the Zanzibar invoice")


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
def test_a_deleted_session_can_be_deleted_again_with_its_facts(ann):
    append(ann, "chat", PEANUTS), append(ann, "other", LEEDS)
    assert facts(ann) == [LEEDS, PEANUTS]
    ann.history.delete("chat")
    assert facts(ann) == [LEEDS, PEANUTS]
    assert ann.history.delete("chat", source="x", delete_derived_facts=True).fact_ids == []
    assert len(ann.history.delete("chat", delete_derived_facts=True).fact_ids) == 1
    assert facts(ann) == [LEEDS]


def test_an_update_is_the_next_version_whatever_the_rules_make_of_it(ann):
    append(ann, "chat", PEANUTS)
    assert facts(ann) == [PEANUTS]
    first = ann.memory.feedback(ann.memory.list()[0].id, favourite=True)

    second = ann.memory.update(first.id, "Shellfish gives me hives.")
    assert (second.current, second.favourite, second.classified_as) == (True, True, "replaces")
    assert "peanuts" not in told(ann, "peanuts")
    third = ann.memory.update(first.id, PEANUTS)
    assert ann.memory.update(third.id, PEANUTS).id == third.id
    assert [f.id for f in ann.memory.versions(first.id)] == [first.id, second.id, third.id]
    assert facts(ann) == [PEANUTS]

    with pytest.raises(ValidationError, match="policy"):
        ann.memory.update(third.id, SECRET)
    with pytest.raises(ValidationError, match="does not exist"):
        ann.keep.user("bob").memory.update(third.id, VEGAN)


def test_what_an_agent_saves_is_marked_and_obeys_the_switches(ann):
    saved = ann.memory._save(VEGAN, session_id="chat")
    (line,) = ann.brief("vegan").lines
    assert (saved.source, line.text) == ("agent", f"{VEGAN} (saved by the assistant)")
    assert ann.memory._lines([line.ref]) == {line.ref: line}
    assert ann.memory._save("I eat fish.", session_id="chat", replaces=saved.id).source == "agent"
    assert facts(ann) == ["I eat fish."]

    assert ann.memory._save(SECRET, session_id="chat") is None
    assert ann.memory._save(LEEDS, session_id="chat", replaces="m_999999") is None
    ann.history.update("chat", remember=False)
    assert ann.memory._save(LEEDS, session_id="chat") is None
    ann.memory.pause()
    assert ann.memory._save(LEEDS, session_id=None) is None
    assert facts(ann) == []


def test_an_edit_of_what_was_said_during_a_pause_teaches_nothing(ann):
    thread, said_at = ann.thread("chat", source="test"), "2026-01-02T10:00:00Z"
    ann.memory.pause()
    ref = say(thread, "I live in Leds.", occurred_at=said_at)
    ann.memory.resume()
    with thread.write() as draft:
        draft.retract([ref])
        draft.add("user", "I live in Leeds.", occurred_at=said_at)
        draft.add("user", "I'm vegan.")
    assert facts(ann) == ["I'm vegan."]

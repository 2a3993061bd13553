"""`User.brief`, and the refs from which a prompt hook writes its lines again."""

from datetime import UTC, datetime

import pytest

from turnkeep import Brief, ValidationError
from turnkeep.context import estimate_tokens


def month(number):
    return datetime(2024, number, 15, tzinfo=UTC)


def say(user, text, when=1, session="old", **options):
    turn = {"role": "user", "content": text, "occurred_at": month(when)}
    [stored] = user.history.append(session, [turn], **options)
    assert user.keep.wait(30)
    return stored


def restored(user, brief):
    lines = user.memory._lines(line.ref for line in brief.lines)
    return Brief(tuple(lines[line.ref] for line in brief.lines if line.ref in lines))


async def test_a_brief_holds_facts_within_its_budget(ann):
    assert ann.brief("Anything?") == Brief()
    say(ann, "I prefer window seats. I am allergic to peanuts.")

    brief = await ann.abrief("Which seat should I book?")

    assert brief.text.startswith("What the user has said:\n- I prefer window seats.")
    assert brief.facts[0] in ann.memory.list()
    assert "window" not in repr(brief)
    for tokens in range(0, 40, 3):
        assert estimate_tokens(ann.brief("Which seat?", tokens=tokens).text) <= tokens
    with pytest.raises(ValidationError, match="tokens"):
        ann.brief("Which seat?", tokens=-1)


def test_a_line_is_written_again_until_its_fact_is_forgotten(place, ann):
    say(ann, "I live in Berlin.", 1)
    first = ann.brief("Where do I live?")
    say(ann, "I moved to Paris.", 2)
    second = ann.brief("Where do I live?")
    elsewhere = place.connect().user("ann")

    assert second.text.endswith("Paris. (said 2024-02-15; replaces an earlier statement)")
    assert restored(elsewhere, first).text == first.text
    assert restored(elsewhere, second) == second
    assert restored(place.connect().user("bob"), second) == Brief()

    ann.memory.forget(second.facts[0].id)
    assert restored(elsewhere, first) == restored(elsewhere, second) == Brief()


def test_a_fact_that_holds_again_is_not_taken_for_its_first_version(ann):
    names = []
    for when, city in enumerate(["Berlin", "Paris", "Berlin"], 1):
        say(ann, f"I moved to {city}.", when)
        [line] = ann.brief("Where do I live?").lines
        names.append(line.ref.partition(":")[0])
    assert len(set(names)) == 3


def test_refs_cost_one_retrieval_and_malformed_ones_give_nothing(keep, ann):
    before = keep.usage.retrievals
    assert ann.memory._lines([]) == {}
    assert ann.memory._lines(["x", "fAAAAAAAA:99999999", "f+f:", "qAAAAAAAA:"]) == {}
    assert keep.usage.retrievals == before + 1


def test_what_the_prompt_holds_is_left_out(ann):
    say(ann, "Hello!  I prefer window seats.", session="a")
    say(ann, "I prefer night trains.", session="b")

    by_session = ann.brief("What do I prefer?", session_id="a")
    shown = ["Hello! I prefer window seats."]
    by_text = ann.memory._brief("What do I prefer?", tokens=200, session_id="c", shown=shown)

    assert by_session.text == by_text.text == "What the user has said:\n- I prefer night trains."

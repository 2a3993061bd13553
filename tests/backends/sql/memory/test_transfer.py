"""A dump of a user's memory loses nothing, and loads once."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import turnkeep
from turnkeep._backend import Owner
from turnkeep_backends.sql import users
from turnkeep_backends.sql.keys import engine_of
from turnkeep_backends.sql.memory import transfer

pytestmark = pytest.mark.backends("sqlite", "postgres")
ANN = Owner("default", "ann")
SAID = ["I live in Lisbon.", "I moved to Berlin.", "I love tea.", "I hate tea.", "I have a dog."]


def say(keep, number):
    when = datetime(2024, number + 1, 1, tzinfo=UTC)
    turn = {"role": "user", "content": SAID[number], "occurred_at": when}
    (stored,) = keep.user("ann").history.append("chat", [turn], metadata={"n": number})
    keep.wait()
    return stored.id


def dump(keep):
    engine = engine_of(keep)
    with engine.tables.db.snapshot() as tx:
        return json.loads(
            json.dumps(list(transfer.dump(engine.memory, tx, users.find(tx, ANN).id)))
        )


def load(keep, entries, source_ids=()):
    engine = engine_of(keep)
    with engine.tables.db.write() as tx:
        return transfer.load(
            engine.memory, tx, users.lock(tx, ANN).id, entries, {i: i for i in source_ids}
        )


def picture(keep):
    memory = keep.user("ann").memory
    return [
        (
            [replace(version, id="") for version in memory.versions(fact.id)],
            [(link.kind, link.reason, link.other.text) for link in memory.relations(fact.id)],
        )
        for fact in memory.list()
    ]


@pytest.fixture
def source():
    with turnkeep.connect(":memory:", embedder=None) as keep:
        yield keep


def test_versions_links_feedback_and_tombstones_survive(source, place):
    turn_ids = [say(source, number) for number in range(len(SAID))]
    memory = source.user("ann").memory
    memory.add("I like \x00 and \ud83d.", metadata={"\ud83d": [1.5, None]})
    memory.feedback(memory.recall("Berlin").id, helpful=True, favourite=True)
    memory.forget(memory.recall("dog").id)
    entries = dump(source)
    assert "dog" not in json.dumps(entries)

    target = place.connect(embedder=None)
    assert [load(target, entries, turn_ids) for _ in range(2)] == [5, 0]
    assert picture(target) == picture(source)
    # The target lacks the turns, and so the record of their sentences.
    assert dump(target) == [entry for entry in entries if entry["type"] != "utterance"]
    say(target, 4)
    assert target.user("ann").memory.recall("dog") is None


def test_loaded_facts_meet_those_held_and_do_not_undo_forget(source, place):
    say(source, 0)
    say(source, 4)
    target = place.connect(embedder=None)
    say(target, 1)
    say(target, 4)
    memory = target.user("ann").memory
    memory.forget(memory.recall("dog").id)
    assert load(target, dump(source)) == 1
    (fact,) = memory.list()
    assert [(v.text, len(v.source_ids)) for v in memory.versions(fact.id)] == [
        ("I live in Lisbon.", 0),
        ("I moved to Berlin.", 1),
    ]


@pytest.mark.parametrize(
    "change", [{"type": "secret"}, {"said_at": "secret"}, {"category": "secret"}, {"text": 1}]
)
def test_a_malformed_entry_loads_nothing_and_is_not_quoted(source, place, change):
    say(source, 0)
    _, entry = dump(source)
    with pytest.raises(turnkeep.ValidationError, match="malformed") as raised:
        load(target := place.connect(embedder=None), [entry, entry | change])
    assert "secret" not in str(raised.value)
    assert picture(target) == []

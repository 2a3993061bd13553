"""What a user holds depends on what they said and when, not on how it arrived."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import turnkeep
from turnkeep_memory.recall import ledger, relating

START = datetime(2024, 1, 1, tzinfo=UTC)
STATEMENTS = [
    *("I live in Lisbon.", "My home is in Lisbon.", "I moved to Berlin.", "I live in Oslo."),
    *("I smoke.", "I quit smoking.", "I don't smoke."),
    *("I love coffee.", "I hate coffee.", "I love coffee now."),
    *("I use Vim.", "I switched to VS Code."),
    *("I have a cat.", "My cat is called Tom.", "My cat died.", "I don't have any pets."),
]


@pytest.fixture
def verbatim():
    with turnkeep.connect(":memory:", embedder=None, extractor=lambda text: [text]) as keep:
        yield keep


def feed(user, said):
    for day, text in said:
        turn = {"role": "user", "content": text, "occurred_at": START + timedelta(days=day)}
        user.history.append(str(day), [turn])


def picture(user, day=None):
    """Return the facts with their versions and conflicts, without ids."""
    as_of = None if day is None else START + timedelta(days=day)
    return [
        (
            fact.text,
            fact.occurred_at,
            len(fact.source_ids),
            [version.text for version in user.memory.versions(fact.id)],
            sorted(r.other.text for r in user.memory.relations(fact.id) if r.kind == "contradicts"),
        )
        for fact in user.memory.list(as_of=as_of, wait=20)
    ]


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_arrival_and_deletion_ends_alike(verbatim, seed):
    rng = random.Random(seed)
    said = list(enumerate(rng.choices(STATEMENTS, k=18)))
    deleted = rng.sample(said, rng.randrange(7))
    orderly, shuffled = verbatim.user("orderly"), verbatim.user("shuffled")
    feed(orderly, [entry for entry in said if entry not in deleted])

    arrivals, doomed = rng.sample(said, len(said)), []
    while arrivals or doomed:
        count = rng.randint(1, 5)
        batch, arrivals = arrivals[:count], arrivals[count:]
        feed(shuffled, batch)
        shuffled.memory.list(wait=20)
        doomed += [day for day, text in batch if (day, text) in deleted]
        if doomed and rng.random() < 0.6:
            shuffled.history.delete(str(doomed.pop()), delete_derived_facts=True)

    for day in (None, 5, 11):
        assert picture(shuffled, day) == picture(orderly, day)


def test_an_old_value_said_again_is_still_replaced_after_many_others(verbatim):
    ann, others = verbatim.user("ann"), 3 * ledger.NEIGHBOURS
    cities = ["Lisbon", *(f"Town{number}" for number in range(others)), "Lisbon", "Oslo"]
    feed(ann, enumerate(f"I live in {city} now." for city in cities))
    ((text, _, _, versions, _),) = picture(ann)
    assert (text, len(versions)) == ("I live in Oslo now.", len(cities))


def test_two_values_in_one_turn_do_not_replace_each_other():
    with turnkeep.connect(":memory:", embedder=None, extractor=lambda t: t.split("|")) as keep:
        feed(ann := keep.user("ann"), [(0, "I work at Acme.|I work at Globex.")])
        assert len(picture(ann)) == 2


def test_a_fact_is_not_replaced_through_a_restatement_of_a_part_of_it(verbatim):
    said = ["I live in Oslo and I keep bees.", "I live in Oslo.", "I moved to Rome."]
    feed(ann := verbatim.user("ann"), enumerate(said))
    assert [(text, opposed) for text, *_, opposed in picture(ann)] == [
        (said[2], [said[0]]),
        (said[0], [said[2]]),
    ]


def test_the_work_for_a_statement_does_not_grow_with_the_memory(verbatim, monkeypatch):
    judged, judge = [], relating.judge
    monkeypatch.setattr(relating, "judge", lambda *pair: judged.append(1) or judge(*pair))
    ann, costs = verbatim.user("ann"), []
    for start, stop in ((0, 100), (100, 400)):
        feed(ann, ((day, f"I collect stamps from L{day}.") for day in range(start, stop - 1)))
        verbatim.wait()
        judged.clear()
        feed(ann, [(stop - 1, f"I collect stamps from L{stop - 1}.")])
        verbatim.wait()
        costs.append(len(judged))
    assert 0 < costs[0] == costs[1]
    assert len(ann.memory.list()) == 400

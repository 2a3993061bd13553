"""Forgetting updates the cached ledger in place, which must end as a fresh read would."""

import random
from unittest.mock import patch

import pytest

from tests.backends.sql.memory.test_order import STATEMENTS, feed
from turnkeep_memory.recall.timeline import Timeline

pytestmark = pytest.mark.backends("sqlite")

FRIENDS = [f"My friend {name} plays chess." for name in ("Al", "Bo", "Cy", "Di", "Ed", "Flo")]


def everything(user):
    facts = [version for fact in user.memory.list() for version in user.memory.versions(fact.id)]
    hits = [(hit.item.id, round(hit.score, 2)) for hit in user.memory.search("chess coffee cat")]
    return facts, [user.memory.relations(fact.id) for fact in facts], hits


@pytest.mark.parametrize("seed", range(8))
def test_the_cache_ends_as_a_fresh_read_does(place, seed):
    rng = random.Random(seed)
    # One process forgets, and the other then has to read everything again.
    ann = place.connect(embedder=None, extractor=lambda text: [text]).user("ann")
    elsewhere = place.connect(embedder=None, worker=False).user("ann")
    for start in (0, 20):
        feed(ann, enumerate(rng.choices(STATEMENTS + FRIENDS * 2, k=20), start))
        for _ in range(5):
            ann.memory.forget(rng.choice(ann.memory.list(wait=20)).id)
            assert everything(ann) == everything(elsewhere)


def test_forgetting_reads_and_derives_no_other_fact(place):
    ann = place.connect(embedder=None).user("ann")
    facts = [ann.memory.add(text) for text in FRIENDS]
    with patch.object(Timeline, "add", side_effect=AssertionError):
        assert ann.memory.forget(facts[2].id) == [facts[2].id]
        assert len(ann.memory.list()) == len(FRIENDS) - 1


def test_a_forget_that_is_rolled_back_leaves_the_fact(place):
    ann = place.connect(embedder=None).user("ann")
    fact = ann.memory.add("I am vegan.")
    with pytest.raises(KeyboardInterrupt), ann.keep._backend.tables.db.write():
        assert ann.memory.forget(fact.id)
        raise KeyboardInterrupt
    assert [held.id for held in ann.memory.list()] == [fact.id]

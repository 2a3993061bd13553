"""Exports carry the marks, the switches and the speakers."""

import pytest

import turnkeep
from tests.support.cli import run
from tests.support.control import ASIDE, LEEDS, PEANUTS, PORTO, VEGAN, facts, restore, say, told

pytestmark = pytest.mark.backends("sqlite", "postgres")

DOG, CAT = "I have a dog.", "I have a cat."


def test_what_was_taken_back_stays_so_and_can_be_restored(place, tmp_path):
    origin, file = tmp_path / "origin.db", tmp_path / "export.jsonl"
    with turnkeep.connect(origin, embedder=None) as keep:
        ann = keep.user("ann")
        thread = ann.thread("chat", source="test")
        say(thread, LEEDS), say(thread, PORTO, speaker="bo")
        say(ann.thread("temporary", source="test"), VEGAN)
        refs = [say(thread, f"{PEANUTS} {ASIDE}")]
        keep.wait()
        with thread.write() as draft:
            refs.append(draft.add("user", DOG, speaker="bo"))
            draft.retract(refs)
        ann.history.update("temporary", remember=False)
        ann.memory.pause()
    with turnkeep.connect(origin, embedder=None, worker=False) as keep:
        say(keep.user("ann").thread("chat", source="test"), CAT)
    assert run(None, "export", "--url", origin, "--output", file).code == 0
    for _ in range(2):
        assert run(place, "import", file, "--no-jobs").code == 0

    ann = place.connect(embedder=None).user("ann")
    thread = ann.thread("chat", source="test")
    say(thread, CAT)
    assert facts(ann) == [LEEDS, PORTO]
    assert "Zanzibar" not in told(ann, "the Zanzibar invoice")

    restore(thread, *refs)
    ann.history.update("temporary", remember=True)
    assert facts(ann) == sorted([LEEDS, PORTO, VEGAN, PEANUTS, DOG])
    assert "Zanzibar" in told(ann, "the Zanzibar invoice")
    ann.keep.user("bo").erase()
    assert facts(ann) == sorted([LEEDS, VEGAN, PEANUTS])


def test_an_edit_of_what_was_said_during_a_pause_teaches_nothing_after_a_move(place):
    keep, said_at = place.connect(embedder=None), "2026-01-02T10:00:00Z"
    with turnkeep.connect(":memory:", embedder=None) as origin:
        ann = origin.user("ann")
        ann.memory.pause()
        ref = say(ann.thread("chat", source="test"), "I live in Leds.", occurred_at=said_at)
        ann.memory.resume()
        origin.wait()
        keep.load(ann.export())

    with keep.user("ann").thread("chat", source="test").write() as draft:
        draft.retract([ref])
        draft.add("user", LEEDS, occurred_at=said_at)
        draft.add("user", VEGAN)
    assert facts(keep.user("ann")) == [VEGAN]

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

"""Taking turns back and restoring them."""

import gzip
import threading
from pathlib import Path

import pytest

import turnkeep
from tests.support.control import ASIDE, LEEDS, PEANUTS, PORTO, facts, restore, retract, say, told

FORMAT_1 = Path(__file__).parents[2] / "data" / "format-1.db.gz"


@pytest.fixture
def thread(ann):
    return ann.thread("chat", source="test")


def test_a_retracted_turn_teaches_nothing_until_it_is_restored(ann, thread):
    ref = say(thread, f"{PEANUTS} {ASIDE}")
    assert facts(ann) == [PEANUTS]
    before, transcript = ann.memory.list(), ann.history.list("chat")
    adds = ann.keep.usage.adds

    retract(thread, ref, "unknown")
    retract(thread, ref)
    assert told(ann, "peanuts and the Zanzibar invoice") == ""
    assert ann.memory.get(before[0].id) is None
    assert ann.history.list("chat") == transcript

    restore(thread, ref)
    assert ann.memory.list() == before
    assert ann.keep.usage.adds == adds


def test_the_lines_of_earlier_briefs_follow_the_mark_in_every_process(place, ann, thread):
    ref, other = say(thread, f"{PEANUTS} {ASIDE}"), place.connect().user("ann")
    ann.keep.wait()
    lines = {line.ref: line for line in other.brief("peanuts and the Zanzibar invoice").lines}
    assert [bool(line.quote) for line in lines.values()] == [False, True]

    retract(thread, ref)
    assert other.memory._lines(lines) == {}
    restore(thread, ref)
    assert other.memory._lines(lines) == lines


def test_what_a_retracted_turn_had_replaced_holds_again(ann, thread):
    leeds = say(thread, LEEDS)
    assert facts(ann) == [LEEDS]
    retract(thread, leeds)
    porto = say(thread, PORTO)
    assert facts(ann) == [PORTO]

    restore(thread, leeds)
    assert facts(ann) == [PORTO]
    retract(thread, porto)
    assert facts(ann) == [LEEDS]


@pytest.mark.parametrize("forgotten_while", ["standing", "retracted", "repeated"])
def test_restoring_does_not_undo_forgetting(ann, thread, forgotten_while):
    if forgotten_while == "repeated":
        say(thread, PEANUTS)
    ref = say(thread, PEANUTS)
    assert facts(ann) == [PEANUTS]
    (fact,) = ann.memory.list()
    if forgotten_while == "standing":
        ann.memory.forget(fact.id)
    retract(thread, ref)
    ann.memory.forget(fact.id)

    restore(thread, ref)
    assert told(ann, "peanuts") == ""


def test_deleting_a_retracted_turn_does_not_release_its_facts(ann, thread):
    ref, _ = say(thread, PEANUTS), say(thread, LEEDS)
    assert facts(ann) == [LEEDS, PEANUTS]
    retract(thread, ref)
    thread.delete()
    ann.history.update("another", remember=True)
    assert facts(ann) == [LEEDS]


def test_a_held_exchange_recalls_by_its_own_marks_and_pays_no_more(place):
    ann = place.connect(batch=True).user("ann")
    thread = ann.thread("chat", source="test")
    ref = say(thread, PEANUTS)
    assert facts(ann) == [PEANUTS]
    adds = ann.keep.usage.adds

    thread.begin()
    with thread.write() as draft:
        draft.retract([ref])
        draft.add("user", LEEDS)
    assert facts(ann) == []
    thread.end()
    assert facts(ann) == [LEEDS]
    assert ann.keep.usage.adds == adds + 1


@pytest.mark.backends("sqlite", "postgres")
def test_a_turn_that_is_retracted_as_it_is_added_reaches_no_extractor(place):
    seen = []
    ann = place.connect(extractor=lambda text: seen.append(text) or [text]).user("ann")
    thread = ann.thread("chat", source="test")
    with thread.write() as draft:
        draft.retract([ref := draft.add("user", PEANUTS)])
    assert (facts(ann), seen) == ([], [])
    restore(thread, ref)
    assert facts(ann) == [PEANUTS]


@pytest.mark.backends("sqlite", "postgres")
def test_retracting_overtakes_an_extraction_that_is_running(place):
    started, proceed = threading.Event(), threading.Event()

    def extractor(text):
        started.set()
        proceed.wait(30)
        return [text]

    ann = place.connect(extractor=extractor).user("ann")
    thread = ann.thread("chat", source="test")
    ref = say(thread, PEANUTS)
    assert started.wait(30)
    retract(thread, ref)
    proceed.set()
    say(thread, LEEDS)
    assert facts(ann) == [LEEDS]
    restore(thread, ref)
    assert facts(ann) == [LEEDS, PEANUTS]


@pytest.mark.backends("packed")
def test_packs_are_taken_back_by_our_server_and_another_service_warns(place, server, ann, caplog):
    thread = ann.thread("chat", source="test")
    ref = say(thread, PEANUTS)
    with thread.write() as draft:
        draft.retract([draft.add("user", LEEDS)])
    assert not caplog.records
    retract(thread, ref), retract(thread, ref)
    assert facts(ann) == [PEANUTS]
    assert ["cannot take back" in record.message for record in caplog.records] == [True]
    for call in (ann.memory.pause, lambda: ann.history.update("chat", remember=False)):
        with pytest.raises(turnkeep.UnsupportedError):
            call()

    with turnkeep.connect(server.url, **place.options) as keep:
        thread = keep.user("ann").thread("chat", source="test")
        retract(thread, ref)
        say(thread, PORTO, speaker="bo")
        assert [(f.text, f.speaker) for f in thread.user.memory.list(wait=20)] == [(PORTO, "bo")]
        restore(thread, ref)
        assert facts(ann) == [PORTO, PEANUTS]


def test_a_turn_of_format_1_can_be_taken_back(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    with turnkeep.connect(path, embedder=None) as keep:
        threads = keep.directory("langgraph").all()
        thread = next(each for each in threads if each.user.memory.list())
        before = thread.user.memory.list()
        with thread.read() as view:
            refs = [turn.ref for turn in view.log()]
        turn_ids = {turn.id for turn in thread.user.history.list(thread.session_id)}
        assert any(turn_ids.intersection(fact.source_ids) for fact in before)
        retract(thread, *refs)
        assert not any(turn_ids.intersection(f.source_ids) for f in thread.user.memory.list())
        restore(thread, *refs)
        assert thread.user.memory.list() == before

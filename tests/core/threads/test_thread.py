import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnkeep import ConflictError, DataError, ValidationError


def open_thread(place, name="t", **options):
    return place.connect(**options).user("ann").thread(name, source="test")


def test_a_commit_is_turns_plus_records(place):
    thread = open_thread(place)
    with thread.write() as draft:
        assert draft.revision is None
        ref = draft.add("user", "Hi \0\ud800", {"id": 1})
        draft.put("head", {"last": ref})
        draft.put("raw", b"\xff")

    other = open_thread(place)
    with other.read() as view:
        assert view.records() == [("head", {"last": ref}), ("raw", b"\xff")]
        [turn] = view.turns([ref])
        assert (turn.role, turn.content, turn.payload) == ("user", "Hi \0\ud800", {"id": 1})
    assert [turn.content for turn in other.user.history.list("t")] == ["Hi \0\ud800"]
    assert other.user.state.list() == other.user.state.list(source="test") == []
    assert [session.id for session in other.user.history.sessions()] == ["t"]


def test_a_block_that_raises_stores_nothing(place):
    thread = open_thread(place)
    with pytest.raises(ValidationError), thread.write() as draft:
        draft.memo["ref"] = draft.add("user", "Hi")
        draft.put("bad", {"set": {1}})
    with thread.read() as view:
        assert (view.revision, view.log(), view.memo) == (None, [], {})


def test_records_are_scanned_by_key_and_can_be_deleted(place):
    thread = open_thread(place)
    for key in ["c/2", "c/1", "c/é", "c/3", "d/1"]:
        thread.update(lambda draft, key=key: draft.put(key, key))
    thread.update(lambda draft: draft.delete(["c/3"]))
    with open_thread(place).read() as view:
        assert [key for key, _ in view.records("c/")] == ["c/1", "c/2", "c/é"]
        assert view.records("c/", before="c/é", reverse=True, limit=1) == [("c/2", "c/2")]
        assert view.get_many(["c/3", "d/1"]) == {"d/1": "d/1"}


def test_a_stale_exclusive_write_conflicts_and_leaves_nothing(place):
    first, second = open_thread(place), open_thread(place)
    for round_ in ("new", "existing"):
        with pytest.raises(ConflictError), first.write(exclusive=True) as draft:
            draft.add("user", "loser")
            draft.put("head", "loser")
            second.update(lambda draft, value=round_: draft.put("head", value))
        with first.read() as view:
            assert (view.get("head"), view.log()) == (round_, [])


def test_racing_updates_are_not_lost(place):
    def count(thread):
        for _ in range(5):
            thread.update(lambda draft: draft.put("n", (draft.get("n") or 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [open_thread(place) for _ in range(4)]))
    with open_thread(place).read() as view:
        assert view.get("n") == 20


@pytest.mark.parametrize("reused", [False, True])
def test_a_write_that_builds_on_a_deleted_thread_is_refused(place, reused):
    first, second = open_thread(place), open_thread(place)
    first.update(lambda draft: draft.put("head", draft.add("user", "old")))
    second.user.history.delete("t")
    if reused:
        second.update(lambda draft: draft.add("user", "new"))
    with pytest.raises(ConflictError), first.write(cached=True) as draft:
        draft.put("head", draft.add("user", "stale"))
    assert [turn.content for turn in first.user.history.list("t")] == ["new"] * reused
    with first.read() as view:
        assert view.records() == []


def test_a_record_whose_turn_is_gone_raises(place):
    thread = open_thread(place)
    ref = thread.update(lambda draft: draft.add("user", "Hi"))
    thread.user.history.delete(ids=[thread.user.history.list("t")[0].id])
    with pytest.raises(DataError), thread.read() as view:
        view.turns([ref])


def test_the_log_follows_other_writers_and_deletions(place):
    first, second = open_thread(place), open_thread(place)

    def log():
        with first.read() as view:
            return [turn.content for turn in view.log()]

    for thread, text in [(first, "a"), (second, "b"), (first, "c")]:
        with thread.write() as draft:
            draft.add("user", text, ref=text)
        assert log()[-1] == text
    with second.write() as draft:
        draft.add("user", "again", ref="a")
        draft.delete_turns(["b"])
    assert log() == ["a", "c"]


def test_equal_words_at_two_positions_are_two_turns(place):
    thread = open_thread(place)
    yes, ok = ("user", "yes", None), ("assistant", "ok", None)
    before = thread.update(lambda draft: draft.add_missing([yes, ok], []))
    after = thread.update(lambda draft: draft.add_missing([ok, yes, ok], before))
    assert after[0] == before[1]
    assert [turn.content for turn in thread.user.history.list("t")] == ["yes", "ok"] * 2


def test_lists_come_back_after_random_edits(place):
    thread, chance, saved = open_thread(place), random.Random(7), [(None, [])]
    thread.begin()
    for step in range(150):
        base, refs = saved[-1] if chance.random() < 0.9 else chance.choice(saved)
        start = chance.randint(0, len(refs))
        refs = chance.choice(
            [[*refs, f"r{step}"], refs[start:], [*refs[:start], f"r{step}", *refs], refs[::-1]]
        )[:12]
        with thread.write() as draft:
            saved.append((draft.save_list(refs, base=base), refs))
    thread.end()
    with open_thread(place).read() as view:
        for handle, refs in chance.sample(saved[1:], 150):
            assert view.load_list(handle) == refs
        assert view.records() == []


def test_a_copy_outlives_its_source_and_is_not_extracted_again(place):
    thread = open_thread(place)
    thread.update(lambda d: d.put("head", d.save_list([d.add("user", "I am vegan.")])))
    thread.copy_to(thread.user.thread("copy", source="test"))
    thread.user.keep.wait()
    thread.delete(delete_derived_facts=True)
    with open_thread(place, "copy").read() as view:
        [turn] = view.turns(view.load_list(view.get("head")))
    assert turn.content == "I am vegan."
    assert thread.user.memory.list() == []


def test_delete_can_demand_a_revision(place):
    thread = open_thread(place)
    thread.update(lambda draft: draft.put("k", 1))
    with pytest.raises(ConflictError):
        thread.delete(revision="another")
    with thread.read() as view:
        revision = view.revision
    thread.delete(revision=revision)
    with thread.read() as view:
        assert view.revision is None

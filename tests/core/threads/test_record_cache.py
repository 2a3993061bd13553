import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep import DataError
from turnkeep._backend import KeyRange
from turnkeep.kit import retry_stale_reads
from turnkeep.threads import record_cache
from turnkeep.threads.record_cache import RecordCache

keys = st.text("abc", min_size=1, max_size=2)
ranges = st.builds(KeyRange, keys, keys, st.booleans(), st.none() | st.integers(0, 3))
commits = st.dictionaries(keys, st.none() | st.binary(max_size=2), max_size=4)


@settings(max_examples=200)
@given(commits, st.lists(keys | ranges | commits, min_size=10, max_size=40), st.booleans())
def test_whatever_the_cache_answers_is_what_the_store_holds(store, steps, is_small):
    cache = RecordCache()
    with pytest.MonkeyPatch.context() as patch:
        if is_small:
            patch.setattr(record_cache, "MAX_BYTES", 2000)
        for step in steps:
            if isinstance(step, dict):
                store |= step
                cache.put(step)
            elif isinstance(step, str):
                assert cache.get([step]) in ({}, {step: store.get(step)})
                cache.put({step: store.get(step)})
            else:
                live = [(k, v) for k, v in store.items() if v is not None]
                rows = [row for row in live if step.start <= row[0] < step.stop]
                rows = sorted(rows, reverse=step.reverse)[: step.limit]
                assert cache.scan(step) in (None, rows)
                cache.put_scan(step, rows)
                assert is_small or step.limit == 0 or cache.scan(step) == rows


@pytest.fixture
def threads(place):
    keeps = (place.connect(embedder=None) for _ in range(2))
    return [keep.user("ann").thread("t", source="test") for keep in keeps]


def put(thread, key, value, **options):
    with thread.write(**options) as draft:
        draft.put(key, value)


@pytest.mark.parametrize("own_write_follows", [False, True])
def test_another_writers_records_are_not_hidden_by_the_cache(threads, own_write_follows):
    ours, theirs = threads
    put(ours, "a", 1)
    with ours.read() as view:
        assert (view.records(), view.get("b")) == ([("a", 1)], None)
    put(theirs, "a", 2)
    put(theirs, "b", 2)
    if own_write_follows:
        put(ours, "c", 1, cached=True)
    with ours.read() as view:
        assert (view.get("a"), view.get("b")) == (2, 2)
        assert view.records(since="b", before="c") == [("b", 2)]


def test_a_read_that_races_with_a_deletion_gives_the_state_before_or_after(threads):
    ours, theirs = threads
    theirs.update(lambda draft: draft.put("last", draft.add("assistant", "Hi.")))

    @retry_stale_reads
    def last():
        with ours.read() as view:
            ref = view.get("last")
            theirs.delete()
            return ref and view.turns([ref])[0].content

    assert last() in ("Hi.", None)


def test_a_turn_that_is_gone_for_good_is_still_an_error(threads):
    put(threads[0], "last", "no such ref")

    @retry_stale_reads
    def last():
        with threads[1].read() as view:
            return view.turns([view.get("last")])

    with pytest.raises(DataError, match="deleted from history"):
        last()

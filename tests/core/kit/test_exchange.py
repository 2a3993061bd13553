import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnkeep import ConflictError, OwnershipError, ValidationError
from turnkeep.kit import DirectoryExchange, Exchange, group_commit


def thread_of(keep):
    return keep.user("ann").thread("t", source="test")


def say(text):
    return lambda draft: draft.put(text, draft.add("assistant", text))


def count(draft):
    draft.put("count", (draft.get("count") or 0) + 1)


@pytest.fixture
def keep(place):
    return place.connect(batch=False, embedder=None)


@pytest.fixture
def elsewhere(place):
    return thread_of(place.connect(batch=False, embedder=None))


@pytest.fixture
def stored(elsewhere):
    return lambda: [turn.content for turn in elsewhere.user.history.list("t")]


def test_only_the_first_use_asks_the_store(keep, elsewhere):
    elsewhere.update(count)
    exchange = Exchange(thread_of(keep))
    with exchange.read() as view:
        assert view.get("count") == 1
    before = keep.usage.retrievals
    with exchange.read() as view:
        assert view.get("count") == 1
    assert keep.usage.retrievals == before

    elsewhere.update(count)
    exchange.refresh()
    with exchange.read() as view:
        assert view.get("count") == 2


def test_an_update_on_a_stale_read_runs_again(keep, elsewhere):
    exchange = Exchange(thread_of(keep))
    exchange.update(count)
    elsewhere.update(count)
    exchange.update(count)
    with elsewhere.read() as view:
        assert view.get("count") == 3


def test_a_write_to_a_thread_deleted_during_the_run_is_refused(keep, elsewhere, stored):
    exchange = Exchange(thread_of(keep))
    exchange.submit(say("a"))
    elsewhere.delete()
    with pytest.raises(ConflictError):
        exchange.submit(say("b"))
    assert stored() == []


@pytest.mark.parametrize("batch", [False, True])
def test_writes_are_held_only_where_the_keep_batches(place, stored, batch):
    thread = thread_of(place.connect(batch=batch, embedder=None))
    exchange = Exchange(thread)
    exchange.hold()
    exchange.submit(say("a"))
    exchange.hold()
    exchange.update(say("b"), through=False)
    assert stored() == ([] if batch else ["a", "b"])
    Exchange(thread).end()
    assert stored() == ["a", "b"]


def submit_while_busy(exchange, changes):
    """Submit in order while an earlier commit is under way, and return each call's future."""
    started, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(changes) + 1) as pool:
        pool.submit(exchange.submit, lambda _: (started.set(), release.wait()))
        started.wait()
        futures = []
        for change, key in changes:
            futures.append(pool.submit(exchange.submit, change, key=key))
            while len(exchange._queue._waiting) < len(futures):
                time.sleep(0.001)
        release.set()
    return futures


def test_changes_that_wait_together_keep_their_order_and_share_a_commit(keep, stored):
    exchange = Exchange(thread_of(keep))
    exchange.submit(say("first"))
    before = keep.usage.adds
    submit_while_busy(exchange, [(say(text), None) for text in "abcde"])
    assert stored() == ["first", *"abcde"]
    assert keep.usage.adds - before == 2


def test_changes_to_one_record_see_each_other(keep, elsewhere):
    submit_while_busy(Exchange(thread_of(keep)), [(count, "count")] * 3)
    with elsewhere.read() as view:
        assert view.get("count") == 3


def test_a_bad_change_fails_alone(keep, stored):
    changes = [say("a"), lambda draft: draft.put("bad", object()), say("b")]
    a, bad, b = submit_while_busy(Exchange(thread_of(keep)), [(c, None) for c in changes])
    assert a.exception() is b.exception() is None
    assert isinstance(bad.exception(), ValidationError)
    assert stored() == ["a", "b"]


@pytest.mark.backends("sqlite")
def test_a_lingering_change_joins_the_next_commit_or_goes_alone(keep, stored, monkeypatch):
    exchange = Exchange(thread_of(keep))
    exchange.submit(say("alone"), linger=True)
    assert stored() == ["alone"]

    monkeypatch.setattr(group_commit, "LINGER_SECONDS", 30)
    exchange, before = Exchange(thread_of(keep)), keep.usage.adds
    with ThreadPoolExecutor() as pool:
        pool.submit(exchange.submit, say("a"), linger=True)
        while not exchange._queue._waiting:
            time.sleep(0.001)
        exchange.submit(say("b"))
    assert stored() == ["alone", "a", "b"]
    assert keep.usage.adds - before == 2


def test_by_id_a_write_takes_the_id_and_asking_does_not(keep):
    ann, bob = (DirectoryExchange(keep.directory("test"), "t", user_id=u) for u in ("ann", "bob"))
    assert not bob.exists()
    ann.submit(say("a"))
    assert ann.exists()
    with pytest.raises(OwnershipError):
        bob.submit(say("b"))

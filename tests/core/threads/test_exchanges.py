import subprocess
import sys
import time

import pytest

from turnkeep import ConflictError, UnavailableError
from turnkeep.threads import replica


@pytest.fixture
def thread(place):
    thread = place.connect(batch=True).user("ann").thread("t", source="test")
    thread.update(lambda draft: draft.put("stored", 0))
    thread.begin()
    return thread


@pytest.fixture
def stored(place):
    history = place.connect().user("ann").history
    return lambda: [turn.content for turn in history.list("t")]


def write(thread, text, **options):
    with thread.write(**options) as draft:
        draft.put(f"step/{text}", draft.add("assistant", text))


def test_an_exchange_is_read_from_and_sent_as_one_append_and_one_put(thread, stored):
    before = thread.user.keep.usage.adds
    for text in "abc":
        write(thread, text)
    with thread.read() as view:
        assert [turn.content for turn in view.log()] == ["a", "b", "c"]
        assert [key for key, _ in view.records(reverse=True, limit=2)] == ["stored", "step/c"]
    assert stored() == []
    thread.end()
    assert stored() == ["a", "b", "c"]
    assert thread.user.keep.usage.adds - before == 2


@pytest.mark.parametrize(
    "event",
    [
        lambda thread: thread.begin(),
        lambda thread: thread.user.keep.close(),
        lambda thread: write(thread, "b", through=True),
        lambda thread: [write(thread, str(i)) for i in range(99)],
    ],
    ids=["next turn", "close", "write through", "100 turns"],
)
def test_what_is_held_is_sent_on(thread, stored, event):
    write(thread, "a")
    event(thread)
    assert stored()[0] == "a"


def test_what_is_held_is_sent_after_a_while(thread, stored, monkeypatch):
    monkeypatch.setattr(replica, "MAX_HELD_SECONDS", 0.05)
    write(thread, "a")
    while not stored():
        time.sleep(0.05)
    assert stored() == ["a"]


@pytest.mark.backends("sqlite")
def test_every_overdue_exchange_is_sent_though_one_fails(place, monkeypatch):
    monkeypatch.setattr(replica, "MAX_HELD_SECONDS", 0.3)
    ann, elsewhere = place.connect(batch=True).user("ann"), place.connect().user("ann")
    threads = [ann.thread(name, source="test") for name in "abc"]
    for thread in threads:
        thread.update(lambda draft: draft.put("stored", 0))
        thread.begin()
    elsewhere.history.delete("a")
    for thread in threads:
        write(thread, "late", cached=True)
    deadline = time.monotonic() + 30
    while not elsewhere.history.list("c") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [len(elsewhere.history.list(name)) for name in "abc"] == [0, 1, 1]


@pytest.mark.backends("sqlite", "http", "packed")
def test_an_overdue_exchange_that_is_stuck_delays_no_other_users(place, monkeypatch):
    monkeypatch.setattr(replica, "MAX_HELD_SECONDS", 0.5)
    keep, elsewhere = place.connect(batch=True), place.connect()
    ann, bob = (keep.user(name).thread("t", source="test") for name in ("ann", "bob"))

    def arrives(name):
        deadline = time.monotonic() + 10
        while not elsewhere.user(name).history.list("t") and time.monotonic() < deadline:
            time.sleep(0.05)
        return time.monotonic() < deadline

    for thread in (ann, bob):
        thread.begin()
    with ann.read():
        write(ann, "a")
        write(bob, "b")
        assert arrives("bob")
    assert arrives("ann")


def test_what_is_held_is_sent_at_exit_even_if_the_keep_was_dropped(place, stored):
    script = """
import gc, turnkeep
thread = turnkeep.connect(batch=True, embedder=None).user("ann").thread("t", source="test")
thread.begin()
with thread.write() as draft:
    draft.add("assistant", "a")
del thread, draft
gc.collect()
"""
    subprocess.run([sys.executable, "-c", script], env=place.env, check=True)
    assert stored() == ["a"]


@pytest.mark.parametrize("arrived", [False, True])
def test_a_failed_send_is_kept_and_stored_once(thread, stored, monkeypatch, arrived):
    with thread._replica() as held:
        store = type(held.store)
    commit = store.commit

    def failing(self, sent):
        if arrived:
            commit(self, sent)
        raise UnavailableError("No reply")

    write(thread, "a", exclusive=True)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(store, "commit", failing)
        thread.end()
    write(thread, "b", exclusive=True)
    assert stored() == ["a", "b"]


def test_a_held_exclusive_write_conflicts_when_it_is_sent(place, thread, stored):
    write(thread, "a", exclusive=True)
    write(place.connect().user("ann").thread("t", source="test"), "b")
    with pytest.raises(ConflictError):
        thread.end()
    write(thread, "c", exclusive=True)
    assert stored() == ["b", "c"]


@pytest.mark.parametrize("then", [lambda thread: thread.end(), lambda thread: write(thread, "c")])
def test_the_writer_learns_that_a_late_send_was_refused(place, thread, stored, then):
    write(thread, "a", exclusive=True)
    write(place.connect().user("ann").thread("t", source="test"), "b")
    with thread._replica() as held, pytest.raises(ConflictError):
        held.send_by = 0
        held.send_if_due()
    with pytest.raises(ConflictError):
        then(thread)
    write(thread, "d")
    assert stored() == ["b", "d"]


def test_a_held_write_that_builds_on_a_thread_deleted_since_is_refused(place, stored):
    mine, theirs = (place.connect(batch=True).user("ann").thread("t", source="test") for _ in "12")
    mine.begin()
    write(mine, "before the thread exists")
    write(theirs, "theirs")
    mine.user.history.delete(ids=["h_0"])  # Makes it look at the store again.
    with mine.write() as draft:
        draft.put("points at theirs", draft.get("step/theirs"))
    theirs.delete()
    mine.user.history.delete(ids=["h_0"])
    with mine.read(), pytest.raises(ConflictError):
        mine.end()
    assert stored() == []


def test_erasure_takes_the_open_exchange_too(thread, stored):
    write(thread, "a")
    thread.user.erase()
    with pytest.raises(ConflictError):
        write(thread, "b", cached=True)
    thread.user.keep.close()
    assert stored() == []


@pytest.mark.parametrize("is_held", [True, False])
def test_a_turn_that_is_stored_retracted_teaches_only_once_it_is_restored(place, is_held):
    ann = place.connect(embedder=None, batch=is_held).user("ann")
    thread = ann.thread("chat", source="test")
    for text, restores in [("I live in Leeds.", False), ("I prefer window seats.", True)]:
        thread.begin()
        with thread.write() as draft:
            draft.retract([ref := draft.add("user", text)])
        with thread.write() as draft:
            draft.add("assistant", "Noted.")
            draft.restore([ref] if restores else [])
        thread.end()

    ann.keep.wait()
    assert [fact.text for fact in ann.memory.list(wait=20)] == ["I prefer window seats."]
    said = ["I live in Leeds.", "Noted.", "I prefer window seats.", "Noted."]
    assert [turn.content for turn in ann.history.list("chat")] == said
    with thread.read() as view:
        assert [turn.content for turn in view.log()] == said

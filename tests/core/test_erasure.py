import random
import threading
import time
from pathlib import Path

import pytest

import turnkeep


def fill(user, word):
    user.history.append("chat", [{"role": "user", "content": f"I love {word} tea."}])
    user.state.put(["prefs"], "tea", {"kind": word}, source="other")
    user.keep.state.put(["shared"], user.id, {"kind": word}, source="store", owner=user.id)
    thread = user.keep.directory("test").claim(f"thread of {user.id}", user_id=user.id)
    thread.update(lambda draft: draft.put("head", [word, draft.add("assistant", word)]))
    user.keep.wait()
    user.history.summary("chat")


def holdings(user):
    return [
        user.history.sessions(),
        user.history.list("chat"),
        user.history.search("tea"),
        user.history.summary("chat"),
        user.state.list(source="other"),
        user.state.search("kind", source="other"),
        user.keep.state.get(["shared"], user.id, source="store"),
        user.keep.directory("test").find(f"thread of {user.id}"),
        user.memory.list(),
        user.memory.search("tea"),
    ]


def test_erasing_a_user_takes_everything_of_theirs_and_nothing_else(place, keep, ann):
    fill(ann, "oolong")
    fill(keep.user("ann2"), "sencha")
    assert all(holdings(ann))

    removed = place.connect().user("ann").erase()

    assert (removed.sessions, removed.turns, removed.facts) == (2, 2, 1)
    assert removed.items >= 2
    assert not any(holdings(ann))
    assert all(holdings(keep.user("ann2")))


def test_erasing_a_tenant_takes_all_of_its_users(keep, ann):
    fill(ann, "oolong")
    keep.state.put(["settings"], "k", {})
    assert keep.erase(ann.tenant).turns == 2
    assert not any(holdings(ann))
    assert keep.state.list() == []


@pytest.mark.backends("sqlite", "postgres")
def test_erasing_a_tenant_leaves_the_others(keep, ann):
    fill(ann, "oolong")
    assert keep.erase("another") == turnkeep.Removed()
    assert all(holdings(ann))


@pytest.mark.backends("sqlite", "postgres")
def test_no_fact_appears_after_an_erasure_during_extraction(place):
    started, erased = threading.Event(), threading.Event()

    def slow(text):
        started.set()
        erased.wait()
        return [text]

    with place.connect(extractor=slow, embedder=None) as keep:
        keep.user("ann").history.append("s", [{"role": "user", "content": "I am vegan."}])
        started.wait()
        assert keep.user("ann").erase().jobs == 1
        keep.user("ann").state.put(["n"], "a new start", {})
        erased.set()
    assert place.connect().user("ann").memory.list() == []


@pytest.mark.backends("sqlite")
def test_erased_words_are_in_no_byte_of_the_files(place):
    keep, chance = place.connect(embedder=None), random.Random(1)
    bystander = place.connect(embedder=None)
    for step in range(400):
        name, word = chance.choice([("zelda", "xylophone"), ("bob", "ordinary")])
        text = f"I play the {word} " + "." * chance.randrange(300)
        keep.user(name).history.append(f"{word}{step % 7}", [{"role": "user", "content": text}])
        keep.user(name).state.put([word], str(chance.randrange(40)), {"text": text})
    keep.wait()

    def files():
        return b"".join(path.read_bytes() for path in Path(place.url).parent.glob("*.db-wal"))

    assert b"xylophone" in files()
    assert keep.user("zelda").erase().not_removed == ()
    assert files() == b""
    assert bystander.user("bob").history.sessions()
    stored = Path(place.url).read_bytes()
    assert b"ordinary" in stored
    assert b"xylophone" not in stored
    assert b"zelda" not in stored


def test_a_sweep_takes_expired_items_and_idle_sessions_whole(keep, ann):
    threads = {name: ann.thread(name, source="test") for name in ("idle", "pinned")}
    for name, thread in threads.items():
        thread.update(lambda draft: draft.put("head", draft.add("assistant", "Hello")))
        ann.history.append(name, [{"role": "assistant", "content": "Plain"}])
    ann.history.pin("pinned")
    ann.state.put(["n"], "brief", {}, ttl=0)
    ann.state.put(["n"], "lasting", {})

    assert keep.sweep(idle=3600) == turnkeep.Removed(items=1)
    time.sleep(0.02)
    removed = keep.sweep(idle=0.01)

    assert (removed.sessions, removed.turns) == (1, 2)
    assert [(session.id, session.pinned) for session in ann.history.sessions()] == [
        ("pinned", True)
    ]
    for name, thread in threads.items():
        with thread.read() as view:
            assert (view.get("head") is not None) == (name == "pinned")
    assert [item.key for item in ann.state.list()] == ["lasting"]
    ann.history.pin("pinned", pinned=False)
    time.sleep(0.02)
    assert keep.sweep(idle=0.01).sessions == 1

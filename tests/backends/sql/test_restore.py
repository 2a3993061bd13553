"""A restore hands out row ids again. No running process may take them for the old ones."""

import numpy as np
import pytest

import turnkeep
from tests.support.backups import Backup
from tests.support.cli import run
from tests.support.server import running_server
from turnkeep import ConflictError, UnavailableError

pytestmark = pytest.mark.backends("sqlite", "postgres")

THINGS = ("kayaks", "violins", "tulips")
VECTOR = np.ones((1, 4), np.float32)


def write(user, thing):
    """Put one word in everything that has a cache."""
    user.history.append("s", [{"role": "user", "content": f"I love {thing}."}])
    user.state.put(("n",), "text", {"text": f"love {thing}"})
    user.state.put(("v",), "vector", {"text": thing}, vectors=VECTOR)
    with user.thread("t", source="test").write() as draft:
        draft.put("record", thing)
        draft.add("assistant", f"Love {thing}!", ref=f"ref {len(draft.log())}")
    user.memory.list(wait=20)


def read(user):
    """Return the words that each cached read gives."""

    def turns(query):
        return [hit.item.content for hit in user.history.search(query)]

    def items(query):
        return [hit.item.value for hit in user.state.search(query, ("n",))]

    with user.thread("t", source="test").read() as view:
        thread = {"record": view.get("record"), "log": [turn.content for turn in view.log()]}
    found = thread | {
        "facts": [fact.text for fact in user.memory.list()],
        "brief": user.brief("What do I love?").text,
        "history": [turn.content for turn in user.history.list("s")],
        "summary": user.history.summary("s"),
        "nearest": [hit.item.value for hit in user.state.nearest(VECTOR[0], ("v",))],
        "any turn": turns("love"),
        "any item": items("love"),
    }
    found = {name: {t for t in THINGS if t in str(value)} for name, value in found.items()}
    return found | {
        "turn search": {t for t in THINGS if t in str(turns(t))},
        "item search": {t for t in THINGS if t in str(items(t))},
    }


def assert_holds_only(user, thing):
    found = read(user)
    assert found == {name: {thing} for name in found}


@pytest.fixture(params=["app", "server"])
def connect(request, place):
    """Return what gives a tenant's user, always in the same live process."""
    if request.param == "app":
        keep = place.connect(embedder=None)
        yield lambda tenant, name: keep.user(name, tenant=tenant)
        return
    with (
        running_server(place.url, **place.options) as server,
        turnkeep.connect(server.url, api_key=server.new_key(), tenant="a") as keep,
    ):
        yield lambda tenant, name: keep.user(name, tenant=tenant)


def test_after_a_restore_everyone_reads_their_own_data_as_it_now_is(place, connect, tmp_path):
    backup = Backup(place, tmp_path)
    ann, bob = connect("a", "ann"), connect("b", "bob")
    write(ann, "kayaks")
    assert_holds_only(ann, "kayaks")

    # Another tenant's user gets Ann's ids, and reaches her versions.
    backup.restore()
    write(bob, "violins")
    assert_holds_only(bob, "violins")
    assert not any(read(ann).values())

    # So does Bob himself, in the next life of the same rows.
    backup.restore()
    write(bob, "tulips")
    assert_holds_only(bob, "tulips")


def test_a_user_who_is_in_the_backup_loses_what_came_after_it(place, tmp_path):
    ann, elsewhere = (place.connect(embedder=None).user("ann") for _ in range(2))
    ann.state.put(("other",), "k", {})
    backup = Backup(place, tmp_path)
    write(ann, "kayaks")
    assert_holds_only(ann, "kayaks")
    backup.restore()
    write(elsewhere, "violins")
    for n in range(20):
        elsewhere.state.put(("other",), "k", {"n": n})
    assert_holds_only(ann, "violins")


@pytest.mark.parametrize("successor", ["ann", "bob"])
def test_an_open_exchange_cannot_reach_the_thread_that_took_its_row(place, tmp_path, successor):
    keep = place.connect(embedder=None)
    backup = Backup(place, tmp_path)
    thread = keep.user("ann").thread("t", source="test")
    thread.update(lambda draft: draft.put("record", "kayaks"))
    backup.restore()
    other = place.connect(embedder=None).user(successor).thread("t", source="test")
    other.update(lambda draft: draft.put("theirs", "violins"))

    if successor == "bob":
        with thread.read(cached=True) as view:
            assert view.get("theirs") is None
    with pytest.raises(ConflictError), thread.write(cached=True) as draft:
        draft.put("theirs", "tulips")
    with other.read() as view:
        assert view.records() == [("theirs", "violins")]


def test_an_open_exchange_goes_on_if_the_backup_has_all_that_it_builds_on(place, tmp_path):
    thread = place.connect(embedder=None).user("ann").thread("t", source="test")
    thread.update(lambda draft: draft.put("a", 1))
    Backup(place, tmp_path).restore()
    with thread.write(cached=True, exclusive=True) as draft:
        draft.put("b", 2)
    with thread.read() as view:
        assert view.records() == [("a", 1), ("b", 2)]


def test_a_read_that_spans_a_restore_fails(place, tmp_path):
    class Restoring:
        name = "restoring"

        def embed(self, texts):
            if list(texts) == ["love"]:
                backup.restore()
                write(place.connect(embedder=None).user("bob"), "violins")
            return np.ones((len(texts), 4), np.float32)

    ann = place.connect(embedder=Restoring(), worker=False).user("ann")
    backup = Backup(place, tmp_path)
    ann.history.append("s", [{"role": "user", "content": "I love kayaks."}])
    with pytest.raises(UnavailableError, match="restored"):
        ann.history.search("love", wait=0)


@pytest.mark.backends("sqlite")
def test_a_backup_of_a_rewritten_file_is_noticed_in_another_file(place, tmp_path):
    with turnkeep.connect(tmp_path / "other.db", embedder=None) as other:
        write(other.user("erased"), "tulips")
        other.user("erased").erase()
        write(other.user("ann"), "violins")
        other.backup(tmp_path / "backup")
    keep = place.connect(embedder=None)
    write(keep.user("erased"), "tulips")
    write(keep.user("ann"), "kayaks")
    assert_holds_only(keep.user("ann"), "kayaks")
    assert run(place, "restore", tmp_path / "backup", "--yes").code == 0
    assert_holds_only(keep.user("ann"), "violins")


def test_a_load_that_spans_a_restore_fails_and_can_be_run_again(place, tmp_path):
    with turnkeep.connect(":memory:", embedder=None) as source:
        source.user("ann").history.append("s", [{"role": "tool", "content": "x"}] * 510)
        entries = list(source.export())
    keep, backup = place.connect(embedder=None), Backup(place, tmp_path)
    with pytest.raises(UnavailableError, match="restored"):
        keep.load(entries, progress=lambda loaded: loaded.stored and backup.restore())
    keep.load(entries)
    assert len(keep.user("ann").history.list("s")) == 510

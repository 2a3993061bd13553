"""Export and load on a service that has only the vendor's routes."""

import random

import pytest

import turnkeep
from tests.support.control import LEEDS, PEANUTS, VEGAN, retract, say
from tests.support.transfer import fill, forget, picture


@pytest.fixture
def local():
    with turnkeep.connect(":memory:", embedder=None) as keep:
        yield keep


def texts(service):
    assert service.server.keep.wait(60)
    return sorted(fact.text for fact in service.user().memory.list())


def test_a_user_goes_there_and_back_within_the_cost_that_was_named(service, local):
    ann, keep = fill(local.user("ann")), service.connect()
    noise = random_text(200_000)
    ann.history.append(
        "large", [{"role": "tool", "content": noise}] + [{"role": "user", "content": "ok"}] * 150
    )
    ann.state.put(["n"], "large", {"noise": noise})
    assert local.wait(60)
    cost = keep.load_cost(ann.export())
    with service.bill() as bill:
        first = keep.load(ann.export())
    assert bill.adds <= cost.adds < 2 * bill.adds
    assert bill.retrievals <= cost.retrievals < 3 * bill.retrievals
    assert picture(service.user()) == picture(ann)
    assert "only the text of each current fact" in " ".join(first.not_loaded)

    entries = list(service.user().export())
    assert entries[0]["not_included"]
    with service.bill() as bill:
        assert keep.load(ann.export()).stored == keep.load(entries).stored == 0
    assert bill.adds == 0
    assert list(keep.export()) == entries

    with turnkeep.connect(":memory:", embedder=None) as back:
        back.load(entries, tenant="default")
        assert back.load(service.user().export(), tenant="default").stored == 0
        assert picture(back.user("ann")) == picture(ann)
        assert back.user("ann").history.list("large")[0].content == noise
        assert back.user("ann").state.get(["n"], "large").value == {"noise": noise}


def random_text(length):
    return random.Random(0).randbytes(length // 2).hex()


def test_nothing_forgotten_or_taken_back_is_learnt(service, local):
    ann, keep = local.user("ann"), service.connect()
    thread = ann.thread("chat", source="test")
    refs = [say(thread, text) for text in (PEANUTS, LEEDS, VEGAN, "I have a dog.")]
    assert local.wait(60)
    retract(thread, refs[0])
    keep.load(ann.export())
    assert texts(service) == ["I have a dog.", LEEDS, VEGAN]

    forget(ann, "vegan"), forget(keep.user("ann"), "dog")
    notes = " ".join(keep.load(ann.export()).not_loaded)
    assert texts(service) == [LEEDS]
    assert "what was forgotten" in notes and "taken back" in notes


def test_the_later_version_stays_and_another_thread_is_refused(service, local):
    ann, keep = local.user("ann"), service.connect()

    def write(user, value):
        user.thread("t", source="test").update(lambda draft: draft.put("head", value))
        user.state.put(["n"], "k", {"value": value})

    def load_and_read():
        keep.load(ann.export())
        with service.user().thread("t", source="test").read() as view:
            return view.get("head"), service.user().state.get(["n"], "k").value["value"]

    for writer, value in ((ann, 1), (ann, 2), (keep.user("ann"), 3)):
        write(writer, value)
        assert load_and_read() == (value, value)
    keep.user("ann").history.delete("t")
    write(keep.user("ann"), 4)
    with pytest.raises(turnkeep.ValidationError, match="different thread"):
        load_and_read()


def test_a_databases_packed_rows_go_as_they_are(service):
    old = service.user()
    say(old.thread("chat", source="test"), "Hello", payload={"n": 1})
    old.state.put(["n"], "k", {"a": 1}, ttl=3600, vectors=[[1, 0]])
    entries = list(service.stored().export())
    old.erase()

    service.connect().load(entries)
    with service.user().thread("chat", source="test").read() as view:
        assert [(turn.content, turn.payload) for turn in view.log()] == [("Hello", {"n": 1})]
    assert [hit.item.value for hit in service.user().state.nearest([1, 0])] == [{"a": 1}]


def test_a_packed_turn_that_a_load_gives_a_removed_turns_id_stays(service, local):
    refs = [say(service.user().thread("chat", source="test"), text) for text in "abc"]
    local.load(service.stored().export(), tenant="default")
    [_, removed, _] = local.user("ann").history.list("chat")
    local.user("ann").thread("chat", source="test").update(lambda d: d.delete_turns(refs[1:2]))

    with turnkeep.connect(":memory:", embedder=None) as other:
        other.load(local.export())
        assert other.user("ann").history.list("chat")[-1].id == removed.id
        with other.user("ann").thread("chat", source="test").read() as view:
            assert [turn.content for turn in view.log()] == ["a", "c"]

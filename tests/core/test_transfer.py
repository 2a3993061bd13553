"""`export` and `load`, between a database in memory and each back end."""

import json

import pytest

import turnkeep
from tests.support.control import facts

AWKWARD = "\0 \ud800 \ud83d\ude00 😀 \u2028\r\n"
SAID = ["I live in Lisbon.", "I moved to Berlin.", "I am vegan.", "yes", "yes", AWKWARD]


def fill(user):
    user.history.append("chat", [{"role": "user", "content": text} for text in SAID])
    user.history.pin("chat")
    user.state.put(["n"], "k", {AWKWARD: 2**70}, ttl=3600, vectors=[[0.5, 0.25]])
    user.keep.state.put(["n"], user.id, {}, text="I play chess.", extract=True, owner=user.id)
    thread = user.keep.directory("test").claim(f"{user.id}'s", user_id=user.id)
    thread.update(lambda d: d.put("head", d.save_list([d.add("assistant", "Hi", [AWKWARD])])))
    user.keep.wait()
    forget(user, "vegan")
    user.memory.add("I have a dog.")
    return user


def forget(user, word):
    [fact] = [fact for fact in user.memory.list() if word in fact.text]
    user.memory.forget(fact.id)


def picture(user):
    item = user.state.get(["n"], "k")
    with user.keep.directory("test").find(f"{user.id}'s").read() as view:
        thread = [(t.content, t.payload) for t in view.turns(view.load_list(view.get("head")))]
    return (
        [(turn.role, turn.content) for turn in user.history.list("chat")],
        {session.id: session.pinned for session in user.history.sessions()},
        (item.value, item.vectors.tolist(), item.expires_at is not None),
        user.keep.state.get(["n"], user.id).text,
        thread,
        facts(user),
    )


@pytest.fixture
def local():
    with turnkeep.connect(":memory:", embedder=None) as keep:
        yield keep


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def test_a_user_goes_there_and_back_whole_and_alone(local, keep):
    ann, steps = fill(local.user("ann")), []
    fill(local.user("bob"))
    cost, before = keep.load_cost(ann.export()), keep.usage.adds

    first = keep.load(ann.export(), progress=steps.append)
    assert picture(keep.user("ann")) == picture(ann)
    assert (first.present, first.not_loaded, steps[-1]) == (0, (), first)
    assert steps[0].remaining > first.stored > len(SAID)
    assert keep.load(ann.export()) == turnkeep.Loaded(present=first.stored)
    assert keep.usage.adds - before == cost.adds

    entries = list(keep.export())
    assert "bob" not in json.dumps(entries)
    with turnkeep.connect(":memory:", tenant="other", embedder=None) as back:
        back.load(entries)
        assert picture(back.user("ann")) == picture(ann)


def test_the_keep_can_be_written_while_its_export_is_read(local, keep):
    for each in (local, keep):
        ann, seen = each.user("ann"), []
        ann.state.put(["n"], "before", {})
        for number, entry in enumerate(ann.export()):
            ann.state.put(["n"], str(number), {})
            seen.append(entry.get("key"))
        assert list(filter(None, seen)) == ["before"]
        assert len(ann.state.list()) == 1 + len(seen)


async def test_the_async_twins(local, keep):
    entries = [entry async for entry in fill(local.user("ann")).aexport()]
    assert (await keep.aload(entries)).stored
    assert len([entry async for entry in keep.aexport()]) == len(entries)
    assert [entry["type"] async for entry in keep.user("nobody").aexport()] == ["turnkeep", "end"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda entries: entries[:-1], "cut short"),
        (lambda entries: [*entries, "text"], "must be a dict"),
        (lambda entries: [*entries, {"type": "end", "extra": {1}}], "JSON cannot hold"),
        (lambda entries: [*entries, {"type": "user", "tenant": "b", "user": "c"}], "several"),
        (lambda entries: "export.jsonl", "iterable of dicts"),
    ],
)
@pytest.mark.backends("sqlite", "http")
def test_a_bad_export_stores_nothing(local, keep, spoil, cause):
    local.user("ann").state.put(["n"], "k", {})
    with pytest.raises(turnkeep.ValidationError, match=cause):
        keep.load(spoil(list(local.export())), tenant=keep.user("ann").tenant)
    assert len(list(keep.export())) == 2

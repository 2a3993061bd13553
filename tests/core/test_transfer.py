"""`export` and `load`, between a database in memory and each back end."""

import json
import marshal
import tempfile
import uuid
import zlib
from contextlib import closing
from dataclasses import replace

import pytest

import turnkeep
from tests.support.control import ASIDE, LEEDS, PORTO, VEGAN, facts, restore, retract, say, told
from tests.support.transfer import SAID, fill, forget, picture
from turnkeep_backends.sql.keys import Keys, engine_of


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
    assert [calls[0].name for calls in picture(ann)[2]] == ["pay"]
    assert (first.present, first.not_loaded, steps[-1]) == (0, (), first)
    assert steps[0].remaining > first.stored > len(SAID)
    assert keep.load(ann.export()) == replace(first, stored=0, present=first.stored)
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


def test_what_either_side_forgot_stays_forgotten(local, keep):
    ann, there = local.user("ann"), keep.user("ann")
    say(there.thread("own", source="test"), VEGAN)
    assert facts(there) == [VEGAN]
    for text in (LEEDS, VEGAN, "I have a dog."):
        say(ann.thread("chat", source="test"), text)
    assert len(facts(ann)) == 3

    forget(there, "vegan")
    keep.load(older := list(ann.export()))
    assert facts(there) == ["I have a dog.", LEEDS]
    forget(ann, "dog")
    for entries in (ann.export(), older):
        keep.load(entries)
        assert facts(there) == [LEEDS]
    assert not {"dog.", "vegan."} & set(told(there, "Have I a dog? Am I vegan?").split())

    ann.memory.add("I have a dog.")
    keep.load(ann.export())
    assert facts(there) == ["I have a dog.", LEEDS]


def test_an_export_has_what_its_user_said_in_anothers_thread(local, keep):
    thread = keep.user("ann").thread("team", source="test")
    say(thread, LEEDS), say(thread, f"{PORTO} {ASIDE}", speaker="bo")
    assert keep.wait(60)
    entries = list(keep.user("bo").export())
    said = [(entry["kind"], entry["text"]) for entry in entries if entry["type"] == "remark"]
    assert said == [("turn", f"{PORTO} {ASIDE}"), ("saying", PORTO)]
    assert "Leeds" not in json.dumps(entries)
    assert "others' threads" in local.load(entries).not_loaded[0]


@pytest.mark.backends("http")
def test_an_api_key_reaches_no_other_tenant_and_no_keys(server, place, local, keep):
    Keys(engine_of(local).tables.db).create()
    local.user("ann", tenant="victim").state.put(["n"], "k", {})
    before = len(Keys(engine_of(server.keep).tables.db).list())

    loaded = keep.load(local.export())
    assert loaded.tenants == (keep.user("ann").tenant,) and "API keys" in loaded.not_loaded[0]
    assert len(Keys(engine_of(server.keep).tables.db).list()) == before
    assert [entry["type"] for entry in keep.export()] == ["turnkeep", "user", "item", "end"]
    with pytest.raises(turnkeep.AuthError):
        keep.load(local.export(), tenant="victim")
    with pytest.raises(turnkeep.AuthError):
        list(keep.export(tenant="victim"))


def test_a_load_that_runs_out_of_quota_raises_and_goes_on_with_another_key(server, local):
    ann, tenant = local.user("ann"), f"test_{uuid.uuid4().hex}"
    ann.history.append("s", [{"role": "tool", "content": "same"}] * 700)
    with turnkeep.connect(server.url, api_key=server.new_key(tenant=tenant, max_adds=6)) as poor:
        with pytest.raises(turnkeep.QuotaError):
            poor.load(ann.export())
        assert 0 < len(poor.user("ann").history.list("s")) < 700
    with turnkeep.connect(server.url, api_key=server.new_key(tenant=tenant)) as rich:
        assert rich.load(ann.export()).present
        assert len(rich.user("ann").history.list("s")) == 700


@pytest.mark.backends("http")
def test_exports_that_clients_abandon_do_not_use_up_the_server(keep):
    ann = keep.user("ann")
    ann.history.append("s", [{"role": "tool", "content": "x" * 100_000}] * 150)
    for _ in range(5):
        with closing(ann.export()) as entries:
            assert next(entries)["type"] == "turnkeep"
    assert len(list(ann.export())) == 154


def test_catching_up_restores_a_turn_unless_the_target_went_its_own_way(local, keep):
    threads = [local.user("ann").thread(name, source="test") for name in ("idle", "edited")]
    refs = [say(thread, text) for thread, text in zip(threads, (VEGAN, LEEDS), strict=True)]
    retract(threads[0], refs[0])
    keep.load(local.export())
    edited = keep.user("ann").thread("edited", source="test")
    retract(edited, refs[1]), say(edited, "Never mind.")
    restore(threads[0], refs[0]), say(threads[1], "Hello?")
    assert facts(local.user("ann")) == [LEEDS, VEGAN]

    keep.load(local.export())
    assert facts(keep.user("ann")) == [VEGAN]
    assert len(keep.user("ann").memory.list()[0].source_ids) == 1


def test_a_thread_that_keeps_a_deleted_turn_is_named(local, keep):
    thread = local.user("ann").thread("chat", source="test")
    ref = say(thread, "Wrong window.")
    keep.load(older := list(local.export()))
    say(thread, "Hello.")
    assert keep.load(local.export()).not_loaded == keep.load(older).not_loaded == ()

    thread.update(lambda draft: draft.delete_turns([ref]))
    for loaded in (keep.load(local.export()), local.load(older)):
        assert "1 of the threads, such as 'chat' of 'ann'" in loaded.not_loaded[0]


@pytest.mark.backends("sqlite", "http")
def test_the_temporary_file_of_a_load_is_encrypted(local, keep, tmp_path, monkeypatch):
    file = tmp_path / "spool"
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: file.open("w+b"))
    local.user("ann").state.put(["n"], "secret", {})
    assert keep.load(local.export()).stored == 1
    written = marshal.loads(file.read_bytes())
    assert b"secret" not in written
    with pytest.raises(zlib.error):
        zlib.decompress(written)

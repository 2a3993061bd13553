"""Threads in rows on our own server: lost replies, other writers, and what crosses the wire."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from tests.backends.http.test_commits import say, seen
from tests.backends.http.test_values import AWKWARD
from turnkeep_backends import wire

COMMIT = f"{wire.PREFIX}/threads/commit"


@pytest.fixture
def opened(service):
    service.reveal()
    return lambda: service.user().thread("t", source="x")


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_commit_sent_again_after_another_writers_changes_and_costs_nothing(
    service, proxy, opened, exclusive
):
    def put(thread, value, **options):
        with thread.write(**options) as draft:
            draft.add("assistant", value)
            draft.put("head", value)

    put(thread := opened(), "first")
    proxy.fault("drop_reply", COMMIT)
    proxy.fault(lambda: put(opened(), "third"), COMMIT)
    with service.bill() as cost:
        put(thread, "second", exclusive=exclusive)
    assert cost.adds == 4
    with thread.read(cached=True) as view:
        assert view.get("head") == "third"
    assert seen(opened()) == (["first", "second", "third"], ["third"])


@pytest.mark.parametrize("other", ["server", "database"])
def test_a_commit_that_follows_an_unread_one_brings_its_records(service, opened, other):
    say(thread := opened(), "a")
    say(opened() if other == "server" else service.stored().thread("t", source="x"), "b")
    say(thread, "c", cached=True)
    with thread.read(cached=True) as view:
        assert sorted(value for _, value in view.records()) == ["a", "b", "c"]


def test_racing_updates_through_faults_lose_nothing(proxy, opened):
    def count(draft):
        number = draft.get("count") or 0
        draft.add("assistant", str(number))
        draft.put("count", number + 1)

    workers = [opened() for _ in range(4)]
    proxy.chaos(0.1, seed=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda thread: [thread.update(count) for _ in range(4)], workers))
    proxy.heal()
    assert all(seen(thread) == ([*map(str, range(16))], [16]) for thread in workers)


def test_a_commit_cannot_name_another_users_thread(service, opened):
    say(opened(), "mine")
    head = service.post(f"{wire.PREFIX}/threads/head", source="x", session_id="t")["head"]
    commit = {"id": "c", "incarnation": head[0], "expected": head[1], "records": {"k": "ajE="}}
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        service.post(COMMIT, user_id="bob", source="x", session_id="t", commit=commit)
    assert seen(opened()) == (["mine"], ["mine"])


@pytest.mark.parametrize("packed_first", [False, True])
@pytest.mark.parametrize("awkward", AWKWARD, ids=range(len(AWKWARD)))
def test_awkward_values_come_back_whole_through_either_connection(service, awkward, packed_first):
    text = awkward if isinstance(awkward, str) else "text"
    value = awkward if isinstance(awkward, dict) else {"a": awkward}
    if packed_first:
        service.user().history.append("s", [{"role": "tool", "content": "packed"}])
        service.user().state.put(["n"], "packed", {}, index=False)
    ann = service.direct().user("ann")
    ann.history.append("s", [{"role": "tool", "content": text, "payload": awkward}])
    ann.state.put(["n"], "k", value, text=text, index=False)
    with ann.thread("t", source="x").write() as draft:
        draft.put("k", [draft.add("tool", text, awkward), awkward])

    for reader in (service.direct().user("ann"), service.stored()):
        with reader.thread("t", source="x").read() as view:
            turns = [reader.history.list("s")[-1], *view.log()]
            assert view.get("k")[1] == awkward
        assert [(turn.content, turn.payload) for turn in turns] == [(text, awkward)] * 2
        item = reader.state.get(["n"], "k")
        assert (item.value, item.text) == (value, text)


def test_a_value_past_the_other_routes_limit_is_stored(service):
    large = "x" * (wire.MAX_BODY_BYTES + 1)
    with service.direct().user("ann").thread("t", source="x").write() as draft:
        draft.put("k", large)
    with service.stored().thread("t", source="x").read() as view:
        assert view.get("k") == large


def test_the_cache_of_items_sees_another_process_renew_one(service):
    ann, other = service.direct().user("ann"), service.stored()
    ann.state.put(["n"], "old", {}, vectors=[[1, 0]], ttl=1.5)
    other.state.put_many({"namespace": ["n"], "key": f"k{i}", "value": {}} for i in range(40))
    [hit] = ann.state.nearest([1, 0])
    while datetime.now(UTC) < hit.item.expires_at:
        other.state.touch(["n"], ["old"])
        time.sleep(0.1)
    assert [hit.item.key for hit in ann.state.nearest([1, 0])] == ["old"]

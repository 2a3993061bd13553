"""What is on the wire, and what is left at the service afterwards."""

import random
import time

import memorysync
import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnkeep
from turnkeep_backends.http.vendor import store as vendor
from turnkeep_backends.packed import envelopes, store
from turnkeep_backends.packed.layout import CLIENT_SOURCE
from turnkeep_backends.packed.packs import Pack

LARGE = random.Random(0).randbytes(80_000).hex()
AWKWARD = [
    "a\0b\ud800",
    "\ud83d" + "\ude00",
    "語" * 20_000,
    LARGE,
    2**64 + 1,
    {"$turnkeep": {"v": 1, "data": ""}},
]


def test_the_vendors_sdk_and_turnkeep_read_each_other(service):
    ann, who = service.user(), {"tenant_id": service.tenant, "user_id": "ann"}
    turn = {"role": "assistant", "content": "Olá", "payload": {"a": [1]}, "seq": 0}
    ann.history.append("s", [turn])
    ann.state.put(["n"], "ours", {"a": 1})
    with memorysync.MemorySyncClient(api_key=service.key, base_url=service.proxy.url) as sdk:
        sdk.append_history(**who, session_id="s", turns=[turn, turn | {"seq": 1}])
        sdk.put_state(**who, namespace=["n"], key="theirs", value={"b": 2})
        turns = sdk.list_history(**who, session_id="s")["items"]
        items = sdk.list_state(**who)["items"]
    assert [(t["content"], t["payload"]) for t in turns] == [("Olá", {"a": [1]})] * 2
    assert [(t.id, t.payload) for t in ann.history.list("s")] == [
        (t["id"], t["payload"]) for t in turns
    ]
    assert [item["value"] for item in items] == [{"b": 2}, {"a": 1}]
    assert [(item.value, item.text) for item in ann.state.list()] == [
        ({"b": 2}, None),
        ({"a": 1}, None),
    ]


@pytest.mark.parametrize("awkward", AWKWARD, ids=range(len(AWKWARD)))
def test_awkward_values_come_back_whole_and_leave_nothing(service, awkward):
    ann, reader = service.user(), service.user()
    text = awkward if isinstance(awkward, str) else "text"
    value = awkward if isinstance(awkward, dict) else {"a": awkward}
    turn = {"role": "tool", "content": text, "payload": awkward, "seq": 0}
    for created in (True, False):
        assert ann.history.append("s", [turn])[0].created == created
        assert ann.state.put(["n"], "k", value, text=text, index=False).created == created
    with ann.thread("t", source="x").write() as draft:
        draft.add("tool", text, awkward)

    [stored], [threaded] = reader.history.list("s"), reader.history.list("t")
    assert (stored.content, stored.payload) == (threaded.content, threaded.payload)
    assert (stored.content, stored.payload) == (text, awkward)
    item = reader.state.get(["n"], "k")
    assert (item.value, item.text) == (value, text)

    reader.history.delete(ids=[stored.id])
    reader.history.delete("t")
    reader.state.delete(["n"])
    assert service.internal_items() == []


def test_long_turns_that_start_alike_are_not_repeats(service):
    turns = [{"role": "tool", "content": "x" * 70_000 + end, "seq": 0} for end in "ab"]
    assert [t.content[-1] for t in service.user().history.append("s", turns)] == ["a", "b"]


def test_a_repeated_key_returns_the_stored_turn_and_keeps_no_parts(service):
    ann = service.user()
    for content in ("small", LARGE):
        turn = {"role": "tool", "content": content, "idempotency_key": "k"}
        assert ann.history.append("s", [turn])[0].content == "small"
    assert service.internal_items() == []


def test_a_key_is_never_sent_twice_for_different_places(service, proxy):
    ann, turn = service.user(), {"role": "tool", "content": "x", "idempotency_key": "k"}
    ann.history.append("s", [turn])
    ann.history.append("s", [turn], source="other")
    ann.history.append("s2", [turn])
    service.user().history.delete("s")
    ann.history.append("s", [turn])
    sent = [r.body["turns"][0]["idempotency_key"] for r in proxy.requests if "turns" in r.body]
    assert len(set(sent)) == 4


def test_only_turns_that_ask_for_it_are_sent_to_extraction(service, proxy):
    with service.user().thread("t", source="x").write() as draft:
        for role, extract in (("user", False), ("tool", False), ("user", True), ("tool", True)):
            draft.add(role, f"{extract}", extract=extract)
    appends = [request.body for request in proxy.requests if "turns" in request.body]
    assert [(body["extract"], len(body["turns"])) for body in appends] == [(False, 2), (True, 2)]


def test_an_overwrite_by_another_process_drops_the_old_parts(service):
    def put(value):
        service.user().state.put(["n"], "k", {"a": value}, index=False)
        return len(service.internal_items())

    assert put(LARGE) == put(LARGE[::-1]) > 0
    assert put("small") == 0


def test_an_overwrite_does_not_break_a_large_put_or_read_in_flight(service, proxy):
    one, two = service.user(), service.user()

    def put(user, value):
        user.state.put(["n"], "k", {"a": value}, index=False)

    put(one, LARGE)
    proxy.fault(lambda: put(two, "between"), "/v1/state/put", skip=1)
    put(one, LARGE[::-1])
    assert two.state.get(["n"], "k").value == {"a": LARGE[::-1]}
    proxy.fault(lambda: put(two, "newer"), "/v1/state/list")
    assert one.state.get(["n"], "k").value == {"a": "newer"}
    assert service.internal_items() == []


def test_a_missing_part_or_a_newer_format_is_a_data_error(service):
    ann = service.user()
    ann.state.put(["n"], "k", {"a": LARGE}, index=False)
    part = next(item for item in service.internal_items() if item.namespace[0] == "parts")
    service.stored().state.delete(part.namespace, source=CLIENT_SOURCE)
    service.post("/v1/state/put", namespace=["n"], key="new", value={"$turnkeep": {"v": 2}})
    for key, cause in (("k", "part"), ("new", "newer version")):
        with pytest.raises(turnkeep.DataError, match=cause):
            ann.state.get(["n"], key)


def test_a_touch_never_overwrites_a_newer_value(service, proxy):
    ann, other = service.user(), service.user()
    ann.state.put(["n"], "k", {"a": 1}, ttl=60, index=False)
    proxy.fault(lambda: other.state.put(["n"], "k", {"a": 2}, index=False), "/v1/state/put")
    ann.state.touch(["n"], ["k"])
    item = ann.state.get(["n"], "k")
    assert (item.value, item.expires_at) == ({"a": 2}, None)


def fill(service, count, **options):
    items = [{"namespace": [f"n{i}"], "key": "k", "value": {"i": i}} for i in range(count)]
    service.stored().state.put_many(item | {"index": False} | options for item in items)


def test_lists_page_past_the_limits(service):
    fill(service, store.MAX_PAGE + 5)
    ann = service.user()
    assert [i.value["i"] for i in ann.state.list(limit=None)] == [*range(store.MAX_PAGE + 5)][::-1]
    assert len(set(ann.state.namespaces(limit=None))) == store.MAX_PAGE + 5


def test_a_history_limit_past_the_services_is_applied_here(service, monkeypatch):
    monkeypatch.setattr(vendor, "MAX_PAGE", 10)
    ann = service.user()
    ann.history.append("s", [{"role": "tool", "content": str(i)} for i in range(120)])
    assert [t.content for t in ann.history.list("s", limit=11)] == [*map(str, range(109, 120))]
    assert service.proxy.requests[-1].body["limit"] == 0


def test_deletions_between_pages_hide_no_item(service, proxy, monkeypatch):
    def delete_the_newest():
        for i in range(240, 300):
            service.stored().state.delete([f"n{i}"])

    monkeypatch.setattr(store, "MAX_PAGE", 128)
    fill(service, 300)
    proxy.fault(delete_the_newest, "/v1/state/list", skip=1)
    assert [item.value["i"] for item in service.user().state.list(limit=None)] == [*range(300)][
        ::-1
    ]


def test_a_long_query_is_cut_to_what_the_vendor_takes(service):
    fill(service, 1, text="green tea")
    assert len(service.user().state.search("tea " * 2000)) == 1


def test_a_filtered_search_reaches_past_the_services_hundred_hits(service):
    fill(service, 130, text="green tea")
    ann = service.user()
    hits = ann.state.search("tea", filter={"i": {"$lt": 3}})
    assert [hit.item.value["i"] for hit in hits] == [2, 1, 0]
    assert len({hit.item.id for hit in ann.state.search("tea", limit=500)}) == 130


@pytest.mark.parametrize("seed", range(2))
def test_the_item_cache_follows_two_writers(service, seed):
    rng, users = random.Random(seed), [service.user(), service.user()]
    fill(service, 40)
    for step in range(50):
        user, namespace = rng.choice(users), [f"n{rng.randrange(50)}"]
        if rng.random() < 0.3:
            user.state.delete(namespace)
        else:
            user.state.put(namespace, "k", {"i": rng.randrange(2)}, index=False)
        if step % 3 == 0:
            listed = rng.choice(users).state.list(limit=None, max_age=1e-9)
            assert listed == service.stored().state.list(limit=None)


def test_the_item_cache_hands_out_copies_and_lets_items_expire(service):
    ann = service.user()
    assert ann.state.list(max_age=60) == []
    ann.state.put(["n"], "k", {"a": [1]}, vectors=[[1, 0]]).value["a"].append(2)
    ann.state.list(max_age=60)[0].value["a"].append(3)
    ann.state.put(["other"], "k", {}, vectors=[[1, 0, 0]], ttl=0.01)
    time.sleep(0.02)
    assert [hit.item.value for hit in ann.state.nearest([1, 0], max_age=60)] == [{"a": [1]}]


@given(st.dictionaries(st.text(), st.none() | st.binary()), st.lists(st.text()))
def test_a_pack_comes_back_equal(records, refs):
    assert Pack.decode(Pack(records, refs).encode()) == Pack(records, refs)


@given(st.text(st.characters(), max_size=20), st.integers(0, 20_000))
def test_a_preview_is_safe_and_small(text, times):
    shown = envelopes.preview(text * times)
    assert envelopes.is_plain(shown)
    assert envelopes.size(shown) < envelopes.ROOM

"""Memory, erasure and sweeping, where the service is the vendor's and where it is ours."""

import random

import pytest

import turnkeep
from turnkeep._backend import SHARED_USER

LARGE = random.Random(0).randbytes(80_000).hex()
SEAT = "I prefer window seats."


def live_a_little(keep, name):
    user = keep.user(name)
    user.history.append("chat", [{"role": "user", "content": SEAT, "payload": LARGE}])
    user.history.pin("chat")
    user.state.put(["n"], "k", {"a": LARGE}, source="custom", ttl=600, index=False)
    user.state.touch(["n"], ["k"], source="custom")
    keep.state.put([name], "diet", {"said": "I am vegan."}, owner=name, extract=True, index=False)
    with keep.directory("x").claim(f"{name}-t", user_id=name).write() as draft:
        draft.put("head", draft.add("assistant", "Hello"))
    keep.directory("x").claim(f"{name}-unwritten", user_id=name)
    return user


def left_of(service, name):
    stored = service.stored(name)
    return [
        *stored.history.sessions(),
        *stored.memory.list(wait=0),
        *stored.state.list(source="custom"),
        *service.internal_items(name),
        *service.stored(SHARED_USER).state.list([name]),
        *(item for item in service.internal_items(SHARED_USER) if item.value.get("user") == name),
    ]


@pytest.mark.parametrize("kind", ["vendor", "gated", "turnkeep"])
def test_a_fresh_process_erases_all_of_a_user(service, proxy, kind):
    for name in ("ann", "bob"):
        live_a_little(service.connect(), name)
    assert service.direct().wait(60)
    bobs = left_of(service, "bob")
    proxy.disguise = kind == "vendor"
    keep = service.direct() if kind == "turnkeep" else service.connect()
    removed = keep.user("ann").erase()
    assert (removed.sessions, removed.turns, removed.records) == (2, 2, 1)
    assert (removed.items, removed.facts) == (2, 2)
    assert bool(removed.not_removed) == (kind != "turnkeep")
    assert left_of(service, "ann") == []
    assert left_of(service, "bob") == bobs


def test_a_tenants_erasure_reaches_users_who_have_only_facts_left(service):
    keep = service.connect()
    live_a_little(keep, "ann")
    with keep.directory("x").claim("t", user_id="bob").write() as draft:
        draft.add("user", SEAT)
    assert service.direct().wait(60)
    keep.user("bob").history.delete("t")
    assert service.connect().erase(service.tenant).facts == 3
    assert left_of(service, "ann") == left_of(service, "bob") == []


def test_an_erasure_that_is_cut_short_can_be_run_again(service, proxy):
    live_a_little(service.connect(), "ann")
    assert service.direct().wait(60)
    for done in range(1, 40, 2):
        proxy.heal()
        proxy.fault("answer", "/v1/state/delete", status=401, skip=done)
        try:
            service.user().erase()
        except turnkeep.AuthError:
            continue
        break
    assert done > 3
    assert left_of(service, "ann") == []


def test_our_server_erases_a_user_with_no_retrievals_left(service):
    live_a_little(service.connect(), "ann")
    removed = service.direct(api_key=service.new_key(max_retrievals=0)).user("ann").erase()
    assert (removed.turns, removed.items, removed.not_removed) == (2, 2, ())
    assert left_of(service, "ann") == []


def test_a_fresh_process_sweeps_what_others_wrote(service):
    ann = live_a_little(service.connect(), "ann")
    ann.state.put(["n"], "old", {"a": LARGE}, ttl=0, index=False)
    assert service.connect().sweep(idle=600) == turnkeep.Removed(items=1)
    assert service.connect().sweep(idle=0) == turnkeep.Removed(sessions=1, turns=1, records=1)
    assert [session.id for session in ann.history.sessions()] == ["chat"]
    assert ann.keep.directory("x").all() == []


def test_memory_on_the_vendors_routes(service):
    ann = service.user("ann/..")
    metadata = {"trip": "Oslo", "odd": "a\0b"}
    ann.history.append("s", [{"role": "user", "content": SEAT}], metadata=metadata)
    added = ann.memory.add("I am allergic to peanuts.")
    assert service.direct().wait(60)

    seat = ann.memory.recall("window seat")
    assert (seat.text, seat.session_id, seat.metadata) == (SEAT, "s", metadata)
    assert {fact.id for fact in ann.memory.list()} == {seat.id, added.id}
    assert ann.memory.list(limit=1, offset=1) == ann.memory.list()[1:]
    assert ann.memory.search("peanuts", limit=1)[0].item == ann.memory.get(added.id)
    assert SEAT in ann.memory.context("window seat")
    assert SEAT not in ann.memory.context("window seat", tokens=3)
    assert ann.memory.forget(seat.id) == [seat.id]
    assert ann.memory.forget("nonsense") == []
    assert ann.keep.wait()
    assert ann.keep.usage == service.server.usage(service.key)


def test_what_only_our_server_has_is_never_asked_of_the_vendor(service):
    memory = service.user().memory
    for call in (
        lambda: memory.versions("m_1"),
        lambda: memory.relations("m_1"),
        lambda: memory.feedback("m_1", helpful=True),
        lambda: memory.search("seat", as_of="2024-01-01"),
        lambda: memory.add(SEAT, category="preference"),
        lambda: service.user("zoë").memory.add(SEAT),
        lambda: service.connect(tenant="other").user("ann").memory.forget("m_1"),
    ):
        with pytest.raises(turnkeep.UnsupportedError):
            call()


def test_an_evaluation_key_does_not_add_facts_that_it_could_never_read(service, proxy):
    proxy.fault("answer", "/org/projects", status=403)
    ann = service.connect(tenant=service.tenant).user("ann")
    for call in (lambda: ann.memory.add(SEAT), lambda: ann.memory.forget("m_1")):
        with pytest.raises(turnkeep.UnsupportedError, match="list projects"):
            call()
    ann.history.append("s", [{"role": "user", "content": SEAT}], extract=False)
    removed = ann.erase()
    assert removed.turns == 1
    assert any("memory.add" in note for note in removed.not_removed)


def test_reads_of_memory_stay_on_documented_routes_and_are_whole_on_our_server(service, proxy):
    proxy.disguise = False
    ann = service.user()
    ann.history.append("s", [{"role": "user", "content": SEAT}])
    assert ann.memory.list(wait=20) == (facts := service.stored().memory.list())
    assert facts[0].source_ids
    assert [ann.memory.recall("window seat")] == [ann.memory.search("seat")[0].item] == facts
    assert ann.memory.context("seat") == service.stored().memory.context("seat")


@pytest.mark.parametrize("forms", ["pp", "pr", "rr"], ids=["packed", "then a row", "rows"])
def test_the_facts_of_a_tenants_item_are_its_owners_and_follow_it(service, forms):
    keep = service.direct()
    writers = iter(service.connect() if form == "p" else keep for form in forms)

    def put(text):
        options = {"owner": "ann", "extract": True, "replace_derived_facts": True}
        item = next(writers).state.put(["n"], "k", {"said": text}, source="store", **options)
        assert keep.wait(60)
        return item

    put(SEAT)
    item = put("I am vegan.")
    [fact] = keep.user("ann").memory.list()
    assert (fact.text, fact.source, fact.source_ids) == ("I am vegan.", "store", (item.id,))
    assert keep.state.delete(["n"], source="store", delete_derived_facts=True).fact_ids == [fact.id]
    assert service.internal_items() == []

"""What the adapters' patterns cost, counted at the server: the vendor's, and then ours."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


@pytest.fixture(autouse=True, params=["vendor", "turnkeep"])
def kind(request, service):
    if request.param == "turnkeep":
        service.reveal()
    return request.param


def checkpointed(keep, session="t", user_id="ann"):
    """An exchange as LangGraph's saver makes it. Return how many messages it started from."""
    directory, base, refs = keep.directory("x"), None, []
    if thread := directory.find(session, user_id=user_id):
        with thread.read(cached=True) as view:
            [(_, base)] = view.records("c", reverse=True, limit=1)
            refs = [turn.ref for turn in view.turns(view.load_list(base))]
    known = len(refs)
    thread = directory.claim(session, user_id=user_id, cached=True)
    thread.begin(cached=True)
    for role in ("user", "assistant", "tool", "assistant"):
        with thread.write() as draft:
            refs.append(draft.add(role, secrets.token_hex(40), extract=False))
            base = draft.save_list(refs, base=base)
            draft.put(f"c{len(refs):06}", base)
    thread.end()
    return known


def logged(keep, *, exclusive):
    """An exchange as the other adapters make it."""
    with keep.user("ann").thread("t", source="x").write(exclusive=exclusive) as draft:
        known = len(draft.log())
        refs = [draft.add(role, secrets.token_hex(40)) for role in ("tool", "assistant")]
        if exclusive:
            draft.put("head", refs)
    return known


@pytest.mark.parametrize("user_id", ["ann", None])
def test_the_very_first_exchange_of_a_tenant(service, user_id):
    keep = service.connect()
    with service.bill() as cost:
        checkpointed(keep, user_id=user_id)
    assert cost.adds <= 4
    assert cost.retrievals <= 5
    assert keep.usage == service.server.usage(service.key)


def test_a_warm_exchange_is_two_adds_and_one_read_that_does_not_grow(service):
    keep, costs = service.connect(), []
    for done in range(30):
        with service.bill() as cost:
            assert checkpointed(keep) == 4 * done
        costs.append(cost)
    assert {(cost.adds, cost.retrievals) for cost in costs[1:]} == {(2, 1)}
    assert costs[-1].bytes < 1.05 * costs[8].bytes
    assert keep.usage == service.server.usage(service.key)


def test_a_new_process_finds_a_thread_with_no_user_at_no_extra_cost(service):
    checkpointed(service.connect(), user_id=None)
    with service.bill() as cost:
        assert checkpointed(service.connect(), user_id=None) == 4
    assert (cost.adds, cost.retrievals) == (2, 2)


def test_cold_processes_and_ones_that_take_turns_stay_in_budget(service):
    workers, costs = [service.connect() for _ in range(3)], []
    checkpointed(workers[0])
    for done in range(1, 30):
        with service.bill() as cost:
            assert checkpointed(workers[done % 3]) == 4 * done
        costs.append(cost)
    assert {(cost.adds, cost.retrievals) for cost in costs} == {(2, 2)}
    assert costs[-1].bytes < 1.05 * costs[14].bytes


@pytest.mark.parametrize("exclusive", [False, True])
def test_an_exchange_on_the_log(service, kind, exclusive):
    # With packs, a commit against a revision has to list them to learn whether it won.
    budget = (1 + exclusive, 2 + (exclusive and kind == "vendor"))
    workers, costs = [service.connect() for _ in range(2)], []
    logged(workers[0], exclusive=exclusive)
    for done in range(1, 26):
        with service.bill() as cost:
            assert logged(workers[done % 3 % 2], exclusive=exclusive) == 2 * done
        costs.append(cost)
    assert {(cost.adds, cost.retrievals) for cost in costs} == {budget}
    assert costs[-1].bytes < 1.05 * costs[-7].bytes


def test_a_task_with_memory_pays_for_its_records_and_one_short_read(service):
    random = np.random.default_rng(0)
    ann, other = service.user(), service.user()

    def put(user, key):
        return user.state.put(["crew"], key, {"key": key}, vectors=random.random((1, 64)))

    for number in range(80):
        put(ann, f"old{number}")
    with service.bill() as cold:
        assert len(ann.state.list(limit=None, max_age=60)) == 80
    theirs = put(other, "theirs")
    other.state.delete(["crew"], ["old79"])

    def step(number):
        item = put(ann, f"new{number}")
        assert ann.state.nearest(item.vectors[0], max_age=60)[0].item == item
        assert ann.state.namespaces(max_age=60) == [("crew",)]

    with service.bill() as task, ThreadPoolExecutor(8) as pool:
        assert ann.state.nearest(theirs.vectors[0])[0].item == theirs
        refresh = service.proxy.bytes
        list(pool.map(step, range(8)))
    assert (task.adds, task.retrievals) == (8, 1)
    assert refresh < cold.bytes / 4
    assert len(ann.state.list(limit=None, max_age=60)) == 88


def test_plain_writes_cost_one_add_and_repeats_and_deletes_nothing(service):
    ann = service.user()
    turn = {"role": "assistant", "content": "Hi", "idempotency_key": "once"}
    ann.history.append("s", [{"role": "assistant", "content": "Hello"}])
    ann.state.put(["n"], "k", {"a": 1}, index=False)
    with service.bill() as cost:
        for _ in range(2):
            ann.history.append("s", [turn])
            ann.state.put(["n"], "k", {"a": 2}, index=False)
        ann.state.delete(["n"], ["k"])
    assert (cost.adds, cost.retrievals) == (2, 0)

"""The service hides an exhausted plan. Nothing may take that for a user with no data."""

import pytest

import turnkeep

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(params=["vendor", "turnkeep"])
def limited(request, service):
    connect = service.connect if request.param == "vendor" else service.direct
    return lambda **limits: connect(api_key=service.new_key(**limits))


def start_thread(user):
    with user.thread("t", source="x").write() as draft:
        draft.put("head", draft.add("assistant", "Hello"))


def test_every_read_past_the_limit_raises(service, limited):
    ann = service.user()
    ann.history.append("s", HELLO, extract=False)
    ann.state.put(["n"], "k", {"a": 1}, vectors=[[1, 0]])
    start_thread(ann)

    keep = limited(max_retrievals=1)
    ann = keep.user("ann")
    assert len(ann.history.list("s")) == 1
    for read in (
        lambda: ann.history.list("s"),
        lambda: ann.history.search("Hello"),
        lambda: ann.history.summary("s"),
        ann.history.sessions,
        lambda: ann.state.get(["n"], "k"),
        ann.state.list,
        lambda: ann.state.list(max_age=60),
        lambda: ann.state.search("a"),
        lambda: ann.state.nearest([1, 0]),
        ann.state.namespaces,
        ann.memory.list,
        lambda: ann.memory.search("Hello"),
        lambda: ann.memory.recall("Hello"),
        lambda: ann.memory.context("Hello"),
        lambda: keep.directory("x").find("t"),
        keep.directory("x").all,
        lambda: start_thread(ann),
    ):
        with pytest.raises(turnkeep.QuotaError):
            read()
    assert len(service.stored().history.list("t")) == 1


def test_a_sweep_that_cannot_read_the_vendors_service_raises(service):
    start_thread(service.user())
    with pytest.raises(turnkeep.QuotaError):
        service.connect(api_key=service.new_key(max_retrievals=0)).sweep(idle=0)
    assert len(service.stored().history.list("t")) == 1


def test_every_write_past_the_limit_raises_and_reads_go_on(service, limited):
    start_thread(limited().user("ann"))
    ann = limited(max_adds=0).user("ann")
    for write in (
        lambda: ann.history.append("s", HELLO),
        lambda: ann.state.put(["n"], "k", {}),
        lambda: ann.memory.add("I like tea."),
        lambda: start_thread(ann),
    ):
        with pytest.raises(turnkeep.QuotaError):
            write()
    assert ann.history.list("s") == []
    assert len(ann.history.delete("t").ids) == 1
    assert service.internal_items() == []


def test_a_commit_with_one_add_left_leaves_no_turns(service, limited):
    start_thread(limited().user("ann"))
    with pytest.raises(turnkeep.QuotaError):
        start_thread(limited(max_adds=1).user("ann"))
    assert len(service.stored().history.list("t")) == 1


def test_a_long_append_that_runs_out_stores_nothing(service, limited):
    with pytest.raises(turnkeep.QuotaError):
        limited(max_adds=2).user("ann").history.append("s", HELLO * 201, extract=False)
    assert service.stored().history.list("s") == []


def test_an_erased_marker_is_not_taken_for_the_quota(service):
    ann = service.user()
    assert ann.history.list("s") == []
    service.connect().erase(service.tenant)
    assert ann.history.list("s") == []

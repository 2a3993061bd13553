"""What calls cost on PostgreSQL, counted on the wire, directly and behind PgBouncer."""

from contextlib import ExitStack

import psycopg
import pytest
from langgraph.graph import START, MessagesState, StateGraph

import turnkeep
from tests.support.postgres import running_pgbouncer
from tests.support.tcp import running_tcp_proxy
from turnkeep_langgraph import TurnkeepSaver

pytestmark = pytest.mark.backends("postgres")


@pytest.fixture(params=["direct", "pooled"])
def wire(request, place, require_program):
    """Yield a proxy, and a Keep that connects through it and leaves its jobs to others."""
    with ExitStack() as stack:
        url = place.url
        if request.param == "pooled":
            require_program("pgbouncer")
            url = stack.enter_context(running_pgbouncer(url))
        proxy = stack.enter_context(running_tcp_proxy(url))
        yield proxy, stack.enter_context(turnkeep.connect(proxy.url, worker=False, **place.options))


def test_a_commit_is_one_round_trip_and_queues_its_jobs(place, wire):
    proxy, keep = wire
    thread = keep.user("ann").thread("t", source="test")
    thread.update(lambda draft: draft.put("step", 0))
    before = proxy.round_trips
    with thread.write(cached=True, exclusive=True) as draft:
        draft.add("user", "I am vegan.", {"id": 1})
        draft.add("assistant", "I am a robot.")
        draft.put("step", 1)
    assert proxy.round_trips - before == 1

    ann = place.connect().user("ann")
    question, answer = ann.history.list("t")
    assert (question.payload, answer.content) == ({"id": 1}, "I am a robot.")
    assert ann.keep.wait(30)
    assert [(f.text, f.source_ids) for f in ann.memory.list()] == [("I am vegan.", (question.id,))]
    assert ann.keep._backend.tables.db.value("SELECT count(*) FROM turn_vectors") == 2


def test_a_commit_waits_for_whoever_has_locked_its_user(place):
    thread = place.connect(timeout=0.3, worker=False).user("ann").thread("t", source="test")
    thread.update(lambda draft: draft.put("step", 0))
    with psycopg.connect(place.url) as other:
        other.execute(f"UPDATE {place.options['schema']}.users SET version = version + 1")
        with pytest.raises(turnkeep.UnavailableError):
            thread.update(lambda draft: draft.add("user", "Hello"))
    assert thread.user.history.list("t") == []


def test_a_warm_langgraph_exchange_is_at_most_six_round_trips(wire):
    proxy, keep = wire
    graph = StateGraph(MessagesState).add_node("model", lambda _: {"messages": [("ai", "Hello")]})
    chat = graph.add_edge(START, "model").compile(checkpointer=TurnkeepSaver(keep))
    counts = []
    for _ in range(5):
        before = proxy.round_trips
        chat.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "t", "user_id": "ann"}})
        counts.append(proxy.round_trips - before)
    # One check and three commits, or as many as five if LangGraph's pool lets none be joined.
    assert max(counts[1:]) <= 6


def test_a_warm_brief_is_at_most_eight_round_trips_and_sees_other_processes(place, wire):
    proxy, keep = wire
    ann, elsewhere = keep.user("ann"), place.connect().user("ann")
    for said in ("I am vegan.", "I am allergic to peanuts."):
        elsewhere.history.append("chat", [{"role": "user", "content": said}])
        assert elsewhere.keep.wait(30)
        assert said in ann.brief("What can I eat?").text
    counts = []
    for _ in range(5):
        before = proxy.round_trips
        assert len(ann.brief("What can I eat?").facts) == 2
        counts.append(proxy.round_trips - before)
    assert max(counts[1:]) <= 8


@pytest.mark.parametrize(("query", "prepares"), [("application_name=a", 1), ("pgbouncer=true", 0)])
def test_a_commit_is_prepared_unless_the_url_declares_a_pooler(place, query, prepares):
    url = f"{place.url}{'&' if '?' in place.url else '?'}{query}"
    with turnkeep.connect(url, worker=False, **place.options) as keep:
        for _ in range(12):
            keep.user("ann").thread("t", source="test").update(lambda draft: draft.put("a", 1))
        # The pool lends its connections in turn.
        count = "SELECT count(*) FROM pg_prepared_statements"
        assert max(keep._backend.tables.db.value(count) for _ in range(10)) == prepares

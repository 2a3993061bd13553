"""Node results, through real graphs."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Send

import turnkeep
from tests.adapters.langgraph.graphs import State, on
from turnkeep_langgraph import TurnkeepCache, TurnkeepSaver


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def cached(keep, runs, saver=None, before=lambda: None, **options):
    def work(state):
        before()
        runs.append(state["value"])
        return {"messages": [AIMessage(f"{state['value']} \ud800", id="1")]}

    policy = CachePolicy(key_func=lambda state: str(state["value"]))
    graph = StateGraph(State).add_node("work", work, cache_policy=policy).add_edge(START, "work")
    return graph.compile(cache=TurnkeepCache(keep, **options), checkpointer=saver)


def test_a_result_is_shared_with_other_processes_until_it_is_cleared(keep, place):
    runs = []
    first, second = cached(keep, runs), cached(place.connect(embedder=None), runs)
    assert first.invoke({"value": 1}) == asyncio.run(second.ainvoke({"value": 1}))
    assert asyncio.run(first.ainvoke({"value": 2})) == second.invoke({"value": 2})
    assert runs == [1, 2]
    first.clear_cache()
    second.invoke({"value": 1})
    assert runs == [1, 2, 1]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("named_by", ["config", "context", "option", "thread"])
def test_erasing_a_user_removes_their_results_alone(keep, named_by, is_async):
    runs = []
    saver = TurnkeepSaver(keep) if named_by == "thread" else None
    options = {"user": lambda c: c["configurable"]["thread_id"]} if named_by == "option" else {}
    graph = cached(keep, runs, saver, **options)

    def run(user):
        if saver:
            graph.update_state(on(user, user), {"value": None}, as_node="work")
        arguments = {"value": user}, on(user, user if named_by == "config" else None)
        context = {"user_id": user} if named_by == "context" else None
        if is_async:
            return asyncio.run(graph.ainvoke(*arguments, context=context))
        return graph.invoke(*arguments, context=context)

    run("ann"), run("bob")
    keep.user("ann").erase()
    run("ann"), run("bob")
    assert runs == ["ann", "bob", "ann"]


def test_a_result_is_its_makers_when_two_users_miss_at_once(keep):
    runs, started, release = [], threading.Event(), threading.Event()

    def ann_waits_and_bob_fails():
        if started.is_set() and not release.is_set():
            raise LookupError
        started.set()
        assert release.wait(30)

    graph = cached(keep, runs, before=ann_waits_and_bob_fails)
    with ThreadPoolExecutor() as pool:
        anns = pool.submit(graph.invoke, {"value": 1}, on())
        assert started.wait(30)
        with pytest.raises(LookupError):
            graph.invoke({"value": 1}, on(user_id="bob"))
        release.set()
        anns.result()
    assert keep.user("ann").erase().items == 1


@pytest.mark.backends("sqlite")
def test_equal_tasks_of_one_step_leave_nothing_after_erasure(keep):
    def work(value):
        # The last to finish is the one whose result stays.
        time.sleep(delays.pop())
        return {"messages": [AIMessage("private")]}

    graph = StateGraph(State).add_node(work, cache_policy=CachePolicy())
    graph.add_conditional_edges(START, lambda _: [Send("work", 1), Send("work", 1)])
    for delays in ([0, 0.05], [0.05, 0]):  # noqa: B007  `work` reads it.
        graph.compile(cache=TurnkeepCache(keep)).invoke({"value": 1}, on())
        assert keep.user("ann").erase().items == 1


@pytest.mark.backends("sqlite")
def test_a_cache_that_cannot_tell_whose_run_reads_it_says_so(keep):
    class InAnotherThread(TurnkeepCache):
        def get(self, keys):
            with ThreadPoolExecutor() as pool:
                return pool.submit(super().get, keys).result()

    graph = cached(keep, [])
    graph.cache = InAnotherThread(keep)
    with pytest.raises(turnkeep.UnsupportedError, match="whose run"):
        graph.invoke({"value": 1}, on())
    graph.cache = InAnotherThread(keep, user="ann")
    graph.invoke({"value": 1}, on())
    assert keep.user("ann").erase().items == 1


def test_a_task_of_the_functional_api_is_cached_and_erased(keep):
    runs = []

    @task(cache_policy=CachePolicy(ttl=60))
    def double(n):
        runs.append(n)
        return 2 * n

    @entrypoint(cache=TurnkeepCache(keep))
    def flow(n):
        return double(n).result()

    assert flow.invoke(2, on()) == flow.invoke(2, on()) == 4
    keep.user("ann").erase()
    flow.invoke(2, on())
    assert runs == [2, 2]


def test_expiry_namespaces_and_values(keep):
    cache, a, b, c = TurnkeepCache(keep), (("a",), "k"), (("a", "b"), "k"), ((), "")
    cache.set({a: (None, None), b: ({1: b"\xff"}, 3600), c: (3, 0.05)})
    time.sleep(0.06)
    assert cache.get([a, b, c]) == {a: None, b: {1: b"\xff"}}
    cache.clear([("a",)])
    assert list(cache.get([a, b])) == [b]
    with pytest.raises(turnkeep.ValidationError, match="lock"):
        cache.set({a: (1, None), c: (threading.Lock(), None)})
    with_serde = TurnkeepCache(keep, serde=JsonPlusSerializer())
    with_serde.set({c: (1, None)})
    assert with_serde.get([c]) == {c: 1}
    assert list(cache.get([a, b, c])) == [b], "what cannot be rebuilt is a miss"
    asyncio.run(cache.aclear())
    assert cache.get([b]) == {}

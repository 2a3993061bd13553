"""With batching, a run's writes are sent together when it ends, however it ends."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.types import Command, interrupt

import turnkeep
from tests.adapters.langgraph.graphs import agent, chat, on, reply, say, texts
from tests.support.proxy import running_proxy
from turnkeep_langgraph import TurnkeepSaver


@pytest.fixture
def keep(place):
    return place.connect(batch=True, embedder=None)


@pytest.fixture
def saver(keep):
    return TurnkeepSaver(keep)


@pytest.fixture
def elsewhere(place):
    """The same store, as another process sees it."""
    return TurnkeepSaver(place.connect(embedder=None))


@pytest.mark.parametrize("calls", [0, 1, 10])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_exchange_is_two_adds_and_keeps_every_checkpoint(
    keep, saver, elsewhere, calls, is_async
):
    graph = agent(saver)
    graph.invoke(say("0 calls"), on())
    before = keep.usage

    arguments = say(f"{calls} calls"), on()
    asyncio.run(graph.ainvoke(*arguments)) if is_async else graph.invoke(*arguments)

    assert keep.usage.adds - before.adds == 2
    assert keep.usage.retrievals - before.retrievals <= 2
    assert len(list(elsewhere.list(on()))) == 3 + 3 + 2 * calls


def fail(state):
    raise LookupError


def by_an_error(saver):
    with pytest.raises(LookupError):
        chat(saver, reply, fail).invoke(say("hi"), on())


def by_an_interrupt(saver):
    chat(saver, reply, lambda _: interrupt("?")).invoke(say("hi"), on())


def by_a_breakpoint(saver):
    chat(saver, reply, reply, interrupt_before=["n1"]).invoke(say("hi"), on())


def by_a_closed_stream(saver):
    stream = chat(saver, reply, reply).stream(say("hi"), on())
    next(stream)
    stream.close()


def by_cancellation(saver):
    async def cancel():
        reached = asyncio.Event()

        async def hang(state):
            while len(await asyncio.to_thread(lambda: list(saver.list(on())))) < 3:
                pass
            reached.set()
            await asyncio.Event().wait()

        run = asyncio.create_task(chat(saver, reply, hang).ainvoke(say("hi"), on()))
        await reached.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(cancel())


@pytest.mark.parametrize(
    "end", [by_an_error, by_an_interrupt, by_a_breakpoint, by_a_closed_stream, by_cancellation]
)
def test_however_a_run_ends_another_process_can_resume_it_at_once(saver, elsewhere, end):
    end(saver)
    resumed = chat(elsewhere, reply, reply).invoke(None, on())
    assert [message.text for message in resumed["messages"]] == ["hi", "reply 1", "reply 2"]


def test_a_graph_inside_a_chain_is_stored_when_the_graph_returns(saver, elsewhere):
    chain = chat(saver) | RunnableLambda(lambda _: texts(chat(elsewhere)))
    assert chain.invoke(say("hi"), on()) == ["hi", "reply 1"]


@pytest.mark.backends("sqlite")
async def test_concurrent_runs_and_event_streams_each_end_their_own_exchange(keep, saver):
    graph = agent(saver)

    async def events(config):
        return [event async for event in graph.astream_events(say("3 calls"), config)]

    await asyncio.gather(graph.ainvoke(say("0 calls"), on("a")), events(on("b")))
    await asyncio.to_thread(graph.batch, [say("1 call"), say("2 calls")], [on("c"), on("d")])
    assert keep.usage.adds == 4 * 2


def test_subgraphs_and_a_resume_stay_one_exchange_each(keep, saver):
    graph = chat(saver, chat(None), chat(None, lambda _: {"value": interrupt("?")}), reply)
    graph.invoke(say("hi"), on())
    for given in (Command(resume=1), say("again")):
        before = keep.usage.adds
        graph.invoke(given, on())
        assert keep.usage.adds - before == 2


@pytest.mark.parametrize(("durability", "seen"), [("sync", ["hi", "reply 1"]), ("async", [])])
def test_only_sync_durability_writes_through(saver, elsewhere, durability, seen):
    def look(state):
        return {"value": texts(chat(elsewhere, reply, reply))}

    assert chat(saver, reply, look).invoke(say("hi"), on(), durability=durability)["value"] == seen


def test_update_state_is_stored_when_it_returns(saver, elsewhere):
    graph = chat(saver)
    graph.invoke(say("hi"), on())
    graph.update_state(on(), say("also"))
    assert texts(chat(elsewhere)) == ["hi", "reply 1", "also"]


def test_a_send_that_is_refused_raises_to_the_caller_of_the_run(saver, elsewhere):
    chat(saver).invoke(say("start"), on())
    with pytest.raises(turnkeep.ConflictError):
        chat(saver, lambda _: elsewhere.delete_thread("t")).invoke(say("more"), on())
    assert texts(chat(saver)) == []


@pytest.mark.backends("http")
def test_the_bill_at_the_server_and_bytes_that_do_not_grow_with_the_thread(place, server):
    key, bills, traffic = place.options["api_key"], [], []
    with (
        running_proxy(server.url) as proxy,
        turnkeep.connect(proxy.url, api_key=key, embedder=None) as keep,
    ):
        graph = agent(TurnkeepSaver(keep))
        graph.invoke(say("0 calls"), on("an earlier thread"))
        for calls in [1, 0, 10, *[1] * 27]:
            before = server.usage(key)
            proxy.reset()
            graph.invoke(say(f"{calls} calls"), on())
            after = server.usage(key)
            bills.append((after.adds - before.adds, after.retrievals - before.retrievals))
            traffic.append(proxy.bytes)
        assert keep.usage == server.usage(key)
        assert proxy.rejected == []

    assert bills[0][0] <= 4 and bills[0][1] <= 5
    assert {adds for adds, _ in bills[1:]} == {2}
    assert max(retrievals for _, retrievals in bills[1:]) <= 2
    assert max(traffic[-10:]) < 1.1 * max(traffic[5:10])


@pytest.mark.parametrize("listing", [False, True])
def test_a_read_that_races_with_a_deletion_gives_the_state_before_or_after(
    saver, elsewhere, monkeypatch, listing
):
    chat(elsewhere).invoke(say("hi"), on())
    turns = turnkeep.View.turns

    def deleted_first(view, refs):
        elsewhere.delete_thread("t")
        return turns(view, refs)

    monkeypatch.setattr(turnkeep.View, "turns", deleted_first)
    found = next(saver.list(on()), None) if listing else saver.get_tuple(on())
    assert found is None or len(found.checkpoint["channel_values"]["messages"]) == 2

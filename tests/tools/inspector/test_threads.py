"""Threads that the real frameworks wrote, as the inspector shows them."""

import asyncio
import gzip
import operator
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from llama_index.core.workflow import InputRequiredEvent
from playwright.sync_api import expect
from pydantic import SecretStr
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.models.test import TestModel

from tests.adapters.crewai.flows import booking_class
from tests.adapters.langgraph.graphs import DeltaState, chat, on, reply, say
from tests.adapters.llamaindex.agents import booking_agent
from tests.tools.inspector.browsing import address, follow, off_loop, read
from turnkeep_crewai import TurnkeepStorage
from turnkeep_langgraph import TurnkeepSaver
from turnkeep_llamaindex import asave_context, create_memory
from turnkeep_pydantic_ai import TurnkeepCapability

pytestmark = pytest.mark.backends("sqlite")


def thread(api, source="langgraph", **params):
    return read(api, "thread", session="t", source=source, **params)


@dataclass
class Order:
    due: datetime
    seats: dict[int, set[str]]
    token: SecretStr
    notes: str


def test_a_paused_graph_shows_why_its_values_and_its_branches(page, served, api, keep):
    notes = " ".join(f"note-{n}" for n in range(3000))
    order = Order(datetime(2026, 3, 14, tzinfo=UTC), {12: {"A"}}, SecretStr("hunter2"), notes)
    graph = chat(
        TurnkeepSaver(keep),
        lambda state: {"value": order, **reply(state)},
        lambda state: {"value": interrupt({"question": "Pay <b>120</b>?"})},
    )
    graph.invoke(say("Book it."), on())
    paused = graph.get_state(on()).config
    graph.invoke(Command(resume="abandoned"), on())
    assert "Finished." in thread(api)
    graph.invoke(None, graph.update_state(paused, say("Wait."), as_node="n0"))

    page.goto(served.url + address(api, "threads"))
    expect(page.locator("tbody tr")).to_contain_text("paused")
    follow(page, "t")
    status, values = page.get_by_role("status"), page.get_by_label("Values")
    expect(status).to_contain_text("Paused in n1, waiting on")
    expect(status).to_contain_text('"question": "Pay <b>120</b>?"')
    expect(status).to_contain_text("Next: n1")
    for shown in ("user: Book it.", "assistant: reply 1", '"Order"', "2026-03-14T00:00", '"12": ['):
        expect(values).to_contain_text(shown)
    assert "hunter2" not in page.content()
    values.get_by_text("Show all").click()
    expect(values).to_contain_text(notes)

    steps = page.locator(".checkpoints li")
    expect(steps).to_have_count(len([*graph.get_state_history(on())]))
    expect(steps.first).to_contain_text(re.compile("latest.*Update.*From step 1", re.DOTALL))
    expect(steps.filter(has_text="fork")).to_contain_text("Step 1")
    steps.filter(has_text="other branch").get_by_role("link").first.click()
    expect(status).to_contain_text("An earlier checkpoint")
    expect(values).to_contain_text("abandoned")
    assert "note-2999" in read(api, "search", q="note-2999", store="threads")


class Log(TypedDict):
    log: Annotated[list, operator.add]


def test_the_next_steps_are_langgraphs_own_through_sends_joins_and_deferred_nodes(api, keep):
    def work(name):
        return {"log": [interrupt(f"OK {name}?") if name == "y" else name]}

    builder = StateGraph(Log).add_node("work", work)
    for name in ("a", "b", "b2", "joined", "last"):
        builder.add_node(name, lambda state: {"log": ["ran"]}, defer=name == "last")
    builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "b2").add_edge("a", "last")
    builder.add_edge(["a", "b2"], "joined")
    builder.add_conditional_edges("joined", lambda state: [Send("work", n) for n in "xy"])
    graph = builder.compile(checkpointer=TurnkeepSaver(keep), interrupt_before="*")

    seen = []
    for given in [{"log": []}, None, None, None, None, Command(resume="yes")]:
        graph.invoke(given, on())
        state, shown = graph.get_state(on()), thread(api)
        due = re.search(r"Next: (.*?) Values", shown)
        assert (due[1].split(", ") if due else []) == [*state.next]
        assert ("Paused in work, waiting on OK y?" in shown) == bool(state.interrupts)
        seen.append(" ".join(state.next))
    assert seen == ["a b", "b2", "joined", "work work last", "work", ""]


def test_a_failed_node_and_a_paused_subgraph_are_shown(page, served, api, keep):
    inner = chat(None, lambda state: {"value": "inner value"}, lambda state: interrupt("Inner?"))
    chat(TurnkeepSaver(keep), inner).invoke(say("Hi"), on("nested"))
    with pytest.raises(ZeroDivisionError):
        chat(TurnkeepSaver(keep), reply, lambda state: 1 / 0).invoke(say("Hi"), on())

    assert re.search("Failed in n1, with ZeroDivisionError.* Next: n1", thread(api))
    page.goto(served.url + address(api, "thread", session="nested", source="langgraph"))
    expect(page.get_by_role("status")).to_contain_text("Paused in n0")
    page.get_by_role("status").get_by_role("link", name="n0").click()
    expect(page.get_by_role("status")).to_contain_text("Paused in n1")
    expect(page.get_by_label("Values")).to_contain_text("inner value")


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def test_a_transcript_channel_shows_its_latest_messages(api, keep):
    graph = chat(TurnkeepSaver(keep), state=TranscriptState)
    for n in range(4):
        graph.invoke(say(f"Question {n}"), on())

    assert re.search(r'"\[2 earlier\]", "user: Question 1",.*"assistant: reply 7" \]', thread(api))


def test_delta_channels_sealed_values_and_deleted_turns_are_shown_as_such(api, keep):
    graph = chat(TurnkeepSaver(keep), state=DeltaState)
    for text in ("One", "Two"):
        graph.invoke(say(text), on())
    assert re.search("4 of 4 updates.*One.*reply 1.*Two.*reply 3", thread(api))

    history = keep.user("ann").history
    history.delete(ids=[history.list("t")[0].id])
    assert re.search(r"\[not a stored turn\].*reply 1", thread(api))

    sealed = chat(TurnkeepSaver(keep, serde=JsonPlusSerializer()), lambda state: interrupt("Why?"))
    sealed.invoke({"value": "private"}, on("sealed"))
    shown = read(api, "thread", session="sealed", source="langgraph")
    assert "Paused in n0, waiting on [sealed" in shown
    assert "private" not in shown


def pause_crewai(user):
    from crewai.memory import Memory

    flow = booking_class(user)(
        memory=Memory(storage=TurnkeepStorage(user)), suppress_flow_events=True
    )
    flow.kickoff(inputs={"id": "t"})


def pause_pydantic_ai(user):
    tools = [Tool(lambda city: "paid", name="pay", requires_approval=True)]
    options = {
        "output_type": [str, DeferredToolRequests],
        "capabilities": [TurnkeepCapability(user)],
    }
    Agent(TestModel(), tools=tools, **options).run_sync("Pay.", conversation_id="t")


def pause_llamaindex(user):
    async def run():
        handler = booking_agent().run("Book it.", memory=create_memory(user, "t"))
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                await asave_context(user, "t", handler.ctx)
                await handler.cancel_run()
                return

    asyncio.run(run())


@pytest.mark.parametrize(
    ("source", "pause", "expected"),
    [
        ("crewai", pause_crewai, 'Paused in review, .*Book it.*"price": 120.* state .*Lisbon'),
        ("pydantic-ai", pause_pydantic_ai, 'Paused, waiting on .*"approvals".*"pay".*"city"'),
        ("llamaindex", pause_llamaindex, "Paused in call_tool, .*HumanResponseEvent.*Oslo"),
    ],
)
def test_a_paused_run_of_each_framework_says_what_it_waits_for(api, keep, source, pause, expected):
    off_loop(pause, keep.user("ann"))

    assert re.search(expected, thread(api, source))
    assert "t paused" in read(api, "threads")
    assert "Paused" in read(api, "transcript", session="t")


def test_any_adapters_records_are_shown_as_data(api, ann):
    deep = "[" * 500 + "]" * 500
    with ann.thread("t", source="mine").write() as draft:
        draft.put("chat", draft.save_list([draft.add("assistant", "Hello")]))
        draft.put("nested", {"text": '{"seat": {"$": "tuple", "v": [12]}}', "$": "a price"})
        draft.put("binary", b"\xff\x00")
        draft.put("deep", deep.encode())

    shown = thread(api, "mine") + thread(api, "mine", show="deep")

    for expected in ("assistant: Hello", '"seat": [ 12 ]', "a price", "[2 bytes]", "too deeply"):
        assert expected in shown


def test_a_damaged_thread_is_marked_and_hides_nothing_else(api, ann):
    with ann.thread("t", source="langgraph").write() as draft:
        draft.add("assistant", "Hello")
        draft.put("c\x1f1", b"\xc1")

    assert "t failed" in read(api, "threads")
    assert re.search("cannot be read.*Hello", read(api, "transcript", session="t"))
    assert re.search("state of t .*was not searched.*Hello", read(api, "search", q="hello"))


RELEASED = """
import sys, turnkeep
from starlette.testclient import TestClient
from turnkeep.server import create_app
from tests.tools.inspector.browsing import text_of

app = create_app(turnkeep.connect(sys.argv[1], embedder=None, worker=False))
client = TestClient(app, headers={"X-API-Key": app.state.keys.create(tenant=None)})
for tenant in ("default", "served"):
    for page in sys.argv[2:]:
        print(ascii(text_of(client.get(f"/inspector/{page}&user=ann&tenant={tenant}"))))
assert not {"langgraph", "langchain_core", "crewai", "llama_index", "pydantic_ai"} & {*sys.modules}
"""


def test_the_first_releases_threads_are_shown_with_no_framework_imported(tmp_path):
    root, database = Path(__file__).parents[3], tmp_path / "released.db"
    database.write_bytes(gzip.decompress((root / "tests/data/format-1.db.gz").read_bytes()))
    expected = {
        "thread?session=paused&source=langgraph": r"Paused in n0, waiting on OK.*Next: n0.*2026-03",
        "thread?session=LangGraph&source=langgraph": "Finished.*user: I prefer window seats",
        "thread?session=CrewAI&source=crewai": "Not paused.*user: I prefer window seats",
        "thread?session=Pydantic+AI&source=pydantic-ai": "Not paused.*You are a travel assistant",
        "thread?session=api&source=turnkeep:working": "Rome.*Sunny",
        "transcript?session=LangGraph": "search_flights",
        "search?q=rome": "Working memory.*Rome",
        "state?source=api": "A long note",
    }

    command = [sys.executable, "-c", RELEASED, database, *expected]
    pages = subprocess.check_output(command, cwd=root, text=True).splitlines()

    for pattern, shown in zip([*expected.values()] * 2, pages, strict=True):
        assert re.search(pattern, shown)

"""MemorySync's own SDK and LangChain package, unchanged, against our server."""

import inspect
from datetime import UTC, datetime

import memorysync
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_memorysync import (
    MemorySyncChatMessageHistory,
    MemorySyncContextProvider,
    create_memorysync_tools,
)
from langchain_memorysync.langgraph import MemorySyncStore

pytestmark = pytest.mark.backends("sqlite")


class Sdk:
    """Lets one test await either of the SDK's clients."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        async def call(*args, **options):
            result = getattr(self._client, name)(*args, **options)
            return await result if inspect.isawaitable(result) else result

        return call


@pytest.fixture
def address(served, api):
    return {"api_key": api.key, "base_url": served.url}


@pytest.fixture(params=["sync", "async"])
async def sdk(request, address):
    if request.param == "sync":
        with memorysync.MemorySyncClient(**address, end_user_id="ann") as client:
            yield Sdk(client)
    else:
        async with memorysync.AsyncMemorySyncClient(**address, end_user_id="ann") as client:
            yield Sdk(client)


@pytest.fixture
def who(api):
    return {"tenant_id": api.tenant, "user_id": "ann"}


async def facts(sdk, who):
    return [memory["raw_text"] for memory in (await sdk.list_memories(**who))["memories"]]


async def test_history(sdk, who):
    turns = [
        {"role": "ai", "content": "Noted. You might enjoy pottery.", "seq": 1, "payload": [1]},
        {"role": "user", "content": "I prefer window seats.", "seq": 0},
    ]
    first = await sdk.append_history(**who, session_id="s", turns=turns, metadata={"app": "trips"})
    again = await sdk.append_history(**who, session_id="s", turns=turns)
    assert [turn["created"] for turn in first["items"] + again["items"]] == [True] * 2 + [False] * 2
    assert (len(first["request_ids"]), again["request_ids"]) == (1, [])

    listed = await sdk.list_history(**who, session_id="s")
    assert [(t["role"], t["payload"]) for t in listed["items"]] == [
        ("user", None),
        ("assistant", [1]),
    ]
    [memory] = (await sdk.list_memories(**who))["memories"]
    assert "window seats" in memory["raw_text"]
    assert memory["metadata"] == {"app": "trips", "session_id": "s"}

    deleted = await sdk.delete_history(**who, session_id="s", delete_derived_facts=True)
    assert (len(deleted["deleted_ids"]), deleted["deleted_fact_ids"]) == (2, [memory["memory_id"]])
    assert await facts(sdk, who) == []


async def test_state(sdk, who):
    diet = {**who, "namespace": ["prefs", "food"], "key": "diet"}
    first = await sdk.put_state(**diet, value={"diet": "vegan"})
    again = await sdk.put_state(**diet, value={"diet": "vegan"})
    await sdk.put_state(**who, namespace=["prefs2"], key="seat", value={"seat": "window"})
    assert (first["created"], again["created"]) == (True, False)
    assert (await sdk.get_state(**diet))["item"] == first["item"]
    assert first["item"]["text"] == '{"diet":"vegan"}'
    assert (await sdk.get_state(**diet, source="other"))["item"] is None

    assert (await sdk.list_state(**who, namespace_prefix=["prefs"]))["total"] == 1
    best, other = (await sdk.search_state(**who, query="what do they eat?"))["items"]
    assert (best["key"], best["score"] > other["score"]) == ("diet", True)
    namespaces = await sdk.list_state_namespaces(**who, max_depth=1)
    assert namespaces == {"namespaces": [["prefs"], ["prefs2"]]}
    assert await facts(sdk, who) == []

    nothing = await sdk.delete_state(**who, namespace=["prefs", "food"], keys=[])
    everything = await sdk.delete_state(**who, namespace=["prefs", "food"])
    assert (nothing["deleted_ids"], everything["deleted_ids"]) == ([], [first["item"]["id"]])


async def test_a_put_reports_the_facts_that_it_replaces(sdk, who):
    note = {**who, "namespace": ["notes"], "key": "k", "extract": True}
    assert (await sdk.put_state(**note, value={"v": 1}, text="I am vegan."))["request_id"]
    [old] = (await sdk.list_memories(**who))["memories"]

    put = await sdk.put_state(**note, value={"v": 2}, text="", replace_derived_facts=True)

    assert put["deleted_fact_ids"] == [old["memory_id"]]


async def test_add_turn_and_recall(sdk, who, api):
    said = {**who, "text": "user: I am allergic to peanuts.", "occurred_at": "2024-05-01T10:00:00Z"}
    replies = [
        await sdk.add_turn(**said, session_id="s"),
        await sdk.add_turn(**said, session_id="s"),
        await sdk.add_turn(**who, text="I love pottery.", role="assistant"),
        await sdk.add_turn(**who, text="Assistant: I love pottery."),
        await sdk.add_turn(**who, text="I love pottery.", speaker="tool@s#1"),
        await sdk.add_turn(**who, text="I love pottery.", metadata={"role": "system"}),
    ]
    assert [(reply["processing_status"], reply["already_exists"]) for reply in replies] == [
        ("distilling", False),
        ("skipped_replay", True),
        *[("skipped_non_user_turn", False)] * 4,
    ]
    assert api.usage == (6, 0)

    recalled = await sdk.recall(**who, prompt="Any food allergies?", k=3)
    [memory] = recalled["memories"]
    assert "peanuts" in recalled["context"]
    assert [memory["value"]] == await facts(sdk, who)
    assert "user:" not in memory["value"]
    assert (memory["occurred_at"][:10], memory["metadata"]["session_id"]) == ("2024-05-01", "s")
    for types, expected in [([memory["type"], "unknown"], 1), (["instruction"], 0)]:
        narrowed = await sdk.recall(**who, prompt="Any food allergies?", types=types)
        assert len(narrowed["memories"]) == expected
    assert (await sdk.list_history(**who, session_id="s"))["items"] == []


async def test_the_end_user_routes(sdk, who, api):
    seat = await sdk.add("I prefer window seats.", tags=["travel"], client_ref="r1", source="crm")
    again = await sdk.add("I prefer window seats!", client_ref="r1")
    dog = await sdk.add("I have a dog called Rex.", importance=0.9, metadata={"n": 1})
    assert (again.reason, again.memory_ids, api.usage) == ("already_ingested", [seat.id], (2, 0))
    assert await facts(sdk, who) == [dog.text, seat.text]
    assert (await sdk.status(dog.id))["processing_status"] == "completed"

    assert (await sdk.query("seat on a plane", k=1)).memories[0].id == seat.id
    filtered = await sdk.query("my dog and my seat", filters={"source": "crm"})
    assert [memory.id for memory in filtered.memories] == [seat.id]
    await sdk.update(dog.id, tags=["pets"])
    updated = await sdk.get(dog.id)
    assert (updated.tags, updated.importance, updated.metadata) == (["pets"], 0.9, {"n": 1})

    either = {"tags": ["pets", "travel"]}
    assert len((await sdk.query("my dog and my seat", filters=either)).memories) == 2
    assert await sdk.forget(filters=either, dry_run=True) == []
    assert await sdk.forget(filters={"tags": ["pets"]}, dry_run=True) == [dog.id]
    with pytest.raises(memorysync.ValidationError):
        await sdk.forget(filters={"source": "crm", "tier": "cold"})
    assert await sdk.forget([seat.id, 10**9], reason="asked") == [seat.id]
    assert await sdk.forget(filters={"before": datetime.now(UTC).isoformat()}) == [dog.id]
    with pytest.raises(memorysync.NotFoundError):
        await sdk.get(dog.id)


async def test_errors_become_the_sdks_own(sdk, who):
    with pytest.raises(memorysync.AuthError, match="another tenant") as refused:
        await sdk.list_state(tenant_id="someone-else", user_id="ann")
    assert refused.value.request_id
    with pytest.raises(memorysync.ValidationError, match="limit"):
        await sdk.list_state(**who, limit=5001)


def test_langchain_chat_history(address):
    call = {"name": "search", "args": {"to": "Oslo"}, "id": "c1"}
    messages = [
        HumanMessage("Book a flight"),
        AIMessage("", tool_calls=[call]),
        ToolMessage("TK12", tool_call_id="c1"),
    ]
    with (
        MemorySyncChatMessageHistory("s", user_id="ann", **address) as one,
        MemorySyncChatMessageHistory("s", user_id="ann", **address) as two,
    ):
        one.add_messages(messages)
        two.add_message(AIMessage("From the second writer"))
        one.add_message(AIMessage("From the first, at a position already taken"))

        assert two.messages[:3] == messages
        assert [message.content[:14] for message in two.messages[3:]] == [
            "From the secon",
            "From the first",
        ]
        one.clear()
        one.add_messages(messages)
        assert two.messages == messages


def test_langgraph_store(address):
    store = MemorySyncStore(**address)
    store.put(("memories", "ann/é"), "diet", {"text": "vegetarian food", "n": 1})
    store.put(("memories", "ann/é"), "seat", {"text": "window seat", "n": 2})
    store.put(("memories", "bob"), "seat", {"text": "aisle seat", "n": 3})

    assert store.get(("memories", "ann/é"), "diet").value["n"] == 1
    assert store.search(("memories",), query="what do they eat?")[0].key == "diet"
    assert [i.value["n"] for i in store.search(("memories",), filter={"n": {"$gt": 1}})] == [3, 2]
    assert store.list_namespaces() == [("memories", "ann/é"), ("memories", "bob")]
    store.delete(("memories", "bob"), "seat")
    assert store.get(("memories", "bob"), "seat") is None


def test_langchain_tools_and_context(address):
    tools = {tool.name: tool for tool in create_memorysync_tools(end_user_id="a/b", **address)}

    stored = tools["add_memory"].invoke({"text": "I prefer window seats."})
    memory_id = stored.removeprefix("Stored memory ").rstrip(".")
    assert tools["list_memories"].invoke({}) == f"- {memory_id}: I prefer window seats."
    assert memory_id in tools["search_memory"].invoke({"query": "seat"})
    with MemorySyncContextProvider(user_id="a/b", **address) as provider:
        assert "window seats" in provider.get_context("Which seat should I book?")
    assert tools["delete_memory"].invoke({"memory_id": memory_id}).startswith("Deleted")

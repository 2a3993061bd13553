import asyncio
import copy
import random
from contextvars import ContextVar
from dataclasses import replace

import pytest
from pydantic_ai import DeferredToolRequests, RunUsage, UserError
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_ai.messages import ToolCallPart

import turnkeep
from tests.adapters.pydantic_ai.agents import (
    answer,
    ask,
    save_new,
    tool_round,
    transcript,
)
from turnkeep_pydantic_ai import TurnkeepConversationStore


@pytest.fixture
def elsewhere(place, ann):
    """The same user's store on another connection, with its own caches."""
    with place.connect(embedder=None) as other:
        yield TurnkeepConversationStore(other.user(ann.id))


async def describe(store, record):
    """Everything about a conversation but the ids and times that each store mints."""
    histories = [
        [entry.message for entry in await store.read_history(tip)]
        for tip in [record.head_id, *record.branches]
    ]
    minted = {"head_id": None, "branches": [], "revision": "", "updated_at": None}
    return replace(record, forked_at=record.forked_at and "set", **minted), histories


def random_operation(rng, step):
    name, target = rng.choice("abc"), rng.choice("abc")
    scope, at, limit = rng.choice([None, None, None, "x", "y"]), rng.randrange(5), rng.randrange(4)
    new = [ask(f"q{step}"), *(tool_round({"n": step}) if step % 3 else []), answer(f"a{step}")]
    waiting = DeferredToolRequests(approvals=[ToolCallPart("pay", {}, "p")]) if at == 0 else None

    async def opened(store, **options):
        return await store.load(name, **options) or Conversation(conversation_id=name)

    async def append(store, held, **options):
        conversation = await opened(store, **options)
        held[name] = copy.deepcopy(conversation)
        conversation.messages += new
        conversation.usage += RunUsage(requests=1, input_tokens=step)
        conversation.deferred_tool_requests = waiting
        return [entry.message for entry in await store.save(conversation, scope=scope)]

    async def append_to_window(store, held):
        return await append(store, held, limit=limit)

    async def rewrite(store, held):
        conversation = await opened(store)
        conversation.messages[at : at + 1] = new
        return len(await store.save(conversation))

    async def save_stale(store, held):
        return len(await store.save(held.get(name, Conversation(conversation_id=name))))

    async def branch(store, held):
        revision = (await opened(store)).revision
        return (await store.branch(name, at=at, expected_revision=revision, scope=scope)).messages

    async def branch_back(store, held):
        if (record := await store.read_record(name)) and record.branches:
            tip = record.branches[at % len(record.branches)]
            await store.branch(name, from_entry=tip, expected_revision=record.revision)

    async def fork(store, held):
        fork = await store.fork(name, at=at or None, new_conversation_id=target, scope=scope)
        return fork.messages

    async def retitle(store, held):
        options = {"expected_title": None} if at % 2 else {"metadata": {"step": step}}
        return await describe(store, await store.update(name, title=f"t{step}", **options))

    async def delete(store, held):
        await store.delete(name, scope=scope)

    async def list_some(store, held):
        return [r.conversation_id for r in await store.list_conversations(scope=scope, limit=limit)]

    saves = [append, append, append, append_to_window, rewrite, save_stale]
    return rng.choice([*saves, branch, branch_back, fork, fork, retitle, delete, list_some])


@pytest.mark.parametrize("seed", range(2))
async def test_random_operations_match_the_frameworks_own_store(store, elsewhere, seed):
    rng, reference = random.Random(seed), InMemoryConversationStore()
    ours_held, reference_held = {}, {}

    async def outcome(operation, store, held):
        try:
            return await operation(store, held)
        except UserError as error:
            return type(error)

    async def contents(store):
        return [await describe(store, record) for record in await store.list_conversations()]

    for step in range(50):
        operation, ours = random_operation(rng, step), rng.choice([store, elsewhere])
        expected = await outcome(operation, reference, reference_held)
        assert await outcome(operation, ours, ours_held) == expected, (step, operation.__name__)
        if step % 10 == 9:
            assert await contents(ours) == await contents(reference), step


async def test_of_racing_saves_one_wins_and_the_others_leave_nothing(store, elsewhere, ann):
    await save_new(store, ask("hello"))

    async def attempt(store, conversation, text):
        conversation.messages.append(answer(text))
        try:
            await store.save(conversation)
        except ConversationConflict:
            return None
        return text

    racers = [(s, await s.load("c"), f"racer {i}") for i, s in enumerate([store, elsewhere] * 2)]
    [winner] = filter(None, await asyncio.gather(*(attempt(*racer) for racer in racers)))
    assert transcript(ann) == [("user", "hello"), ("assistant", winner)]


async def test_a_title_set_elsewhere_neither_conflicts_nor_is_undone(store, elsewhere):
    conversation = await save_new(store, ask("hello"))
    await elsewhere.update("c", title="Greeting")
    conversation.messages.append(answer("hi"))
    await store.save(conversation)

    assert (await elsewhere.read_record("c")).title == "Greeting"
    assert await elsewhere.load("c") == conversation


async def test_a_conversation_handed_over_as_json_is_saved_on_a_stale_connection(store, elsewhere):
    await save_new(store, ask("one"))
    conversation = await elsewhere.load("c")
    conversation.messages.append(answer("two"))
    await elsewhere.save(conversation)

    handed = ConversationTypeAdapter.validate_json(ConversationTypeAdapter.dump_json(conversation))
    handed.messages.append(ask("three"))
    assert len(await store.save(handed)) == 1


@pytest.mark.parametrize("started_again", [False, True])
async def test_a_deleted_conversation_does_not_come_back(store, elsewhere, ann, started_again):
    old = await save_new(store, ask("old"))
    await elsewhere.delete("c")
    if started_again:
        await save_new(elsewhere, ask("new"))
    old.messages.append(answer("late"))

    with pytest.raises(ConversationConflict):
        await store.save(old)
    assert transcript(ann) == ([("user", "new")] if started_again else [])


async def test_a_fork_outlives_its_source(store, elsewhere, ann):
    source = await save_new(store, replace(ask("one"), instructions="Be brief."), answer("two"))
    entries = await store.load_entries("c")
    await store.fork("c", new_conversation_id="fork")
    await store.delete("c")

    assert transcript(ann) == []
    assert await elsewhere.load_entries("fork") == entries
    assert (await elsewhere.load("fork")).messages == source.messages


async def test_a_fork_of_entries_that_have_gone_conflicts(store):
    await save_new(store, ask("one"))
    head_id = (await store.read_record("c")).head_id
    await store.delete("c")

    fork = ConversationRecord(conversation_id="fork", head_id=head_id, forked_from="c")
    with pytest.raises(ConversationConflict):
        await store.write_record(fork, expected_revision=None)
    assert await store.list_conversations() == []


async def test_an_entry_is_found_by_its_id_alone(store, elsewhere):
    await save_new(store, ask("one"), answer("two"))
    entries = await store.load_entries("c")
    await save_new(store, ask("later"), conversation_id="other")

    assert await elsewhere.read_entry(entries[0].id) == entries[0]
    assert await elsewhere.read_history(entries[1].id) == entries
    with pytest.raises(LookupError):
        await elsewhere.read_entry("unknown")


async def test_a_conversation_that_lost_a_turn_is_not_half_loaded(store, ann):
    await save_new(store, ask("one"), answer("two"), ask("three"))
    await store.fork("c", new_conversation_id="fork")
    ann.history.delete(ids=[ann.history.list("c")[1].id])

    with pytest.raises(turnkeep.DataError, match="deleted"):
        await store.load("c")
    assert len((await store.load("fork")).messages) == 3
    await store.delete("c")
    assert await store.load("c") is None


async def test_one_store_keeps_its_users_apart(keep):
    current = ContextVar("user")
    store = TurnkeepConversationStore(lambda: keep.user(current.get()))
    current.set("ann_lee")
    await save_new(store, ask("private"))
    [entry] = await store.load_entries("c")

    current.set("ann%")
    assert await store.load("c") is None
    assert await store.list_conversations() == []
    with pytest.raises(LookupError):
        await store.read_entry(entry.id)
    await save_new(store, ask("mine"))
    await store.delete("c")

    current.set("ann_lee")
    assert await store.load_entries("c") == [entry]


async def test_erasing_the_user_empties_a_warm_store(store, ann):
    await save_new(store, ask("private"))
    [entry] = await store.load_entries("c")
    ann.erase()

    assert await store.load("c") is None
    with pytest.raises(LookupError):
        await store.read_entry(entry.id)


async def test_a_short_list_does_not_read_every_conversation(store, keep):
    for name in "abcdefgh":
        await save_new(store, ask(name), conversation_id=name)
    await store.update("a", title="Retitled, which is not a save")

    before = keep.usage.retrievals
    assert [r.conversation_id for r in await store.list_conversations(limit=2)] == ["h", "g"]
    short, before = keep.usage.retrievals - before, keep.usage.retrievals
    await store.list_conversations()
    assert short < keep.usage.retrievals - before


@pytest.mark.backends("sqlite")
async def test_a_copy_of_the_store_shares_its_keep(store):
    conversation = await save_new(copy.deepcopy(store), ask("hello"))
    assert await store.load("c") == conversation


@pytest.mark.backends("sqlite")
async def test_what_is_not_a_user_is_refused(keep):
    with pytest.raises(turnkeep.ValidationError, match="not str"):
        TurnkeepConversationStore("ann")
    with pytest.raises(turnkeep.ValidationError, match="returned str"):
        await TurnkeepConversationStore(lambda: "ann").load("c")

"""Moving conversations between the harness's SQLite store and Turnkeep's."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pydantic_ai import BinaryContent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai_harness.conversation_store import SqliteConversationStore

import turnkeep
from tests.adapters.pydantic_ai.agents import (
    answer,
    ask,
    make_agent,
    run_by_hand,
    save_new,
    transcript,
    weather,
)
from tests.support.control import facts
from turnkeep_pydantic_ai import TurnkeepConversationStore, amigrate, migrate

on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def old(tmp_path):
    return SqliteConversationStore(database=tmp_path / "old.db")


async def contents(store):
    return {
        record.conversation_id: (
            record,
            [await store.read_history(tip) for tip in (record.head_id, *record.branches)],
        )
        for record in await store.read_records()
    }


async def edit_and_fork(store):
    agent = make_agent()
    await run_by_hand(agent, store, "I have a cat.")
    result = await run_by_hand(agent, store, "I'm allergic to peanuts.")
    await store.branch("c", at=2, expected_revision=result.conversation.revision)
    await run_by_hand(agent, store, "I'm allergic to shellfish.")
    await store.update("c", title="Allergies", metadata={"starred": True})
    await store.fork("c", at=2, new_conversation_id="fork")
    await run_by_hand(
        agent, store, ["Look.", BinaryContent(b"x" * 99_999, media_type="image/png")], "fork"
    )


async def test_branches_forks_titles_and_an_approval_move_in_and_out(
    keep, ann, store, old, tmp_path
):
    await edit_and_fork(old)
    tools = [Tool(weather, requires_approval=True)]
    careful = make_agent(tools=tools, output_type=[str, DeferredToolRequests])
    await run_by_hand(careful, old, "call weather", "paused")

    moved, adds = await amigrate(old, store), keep.usage.adds
    assert await amigrate(old, store) == moved
    assert (moved.threads, moved.messages, keep.usage.adds) == (3, 12, adds)
    assert facts(ann) == ["I have a cat.", "I'm allergic to shellfish."]
    assert {len(fact.source_ids) for fact in ann.memory.list()} == {1}

    back = SqliteConversationStore(database=tmp_path / "back.db")
    assert await amigrate(store, back) == await amigrate(store, back) == moved
    assert await contents(old) == await contents(store) == await contents(back)

    approval = DeferredToolResults(approvals={"call-0": True})
    await run_by_hand(careful, store, None, "paused", deferred_tool_results=approval)
    await amigrate(old, store)
    await amigrate(store, back)
    assert ("tool", "sunny") in transcript(ann, "paused")
    assert await contents(store) == await contents(back)


@on_sqlite
@pytest.mark.parametrize("writes", [1, 3])
async def test_after_a_break_it_goes_on(ann, store, old, monkeypatch, writes):
    await edit_and_fork(old)
    write, allowed = TurnkeepConversationStore.write_record, iter(range(writes))

    async def failing(*args, **options):
        if next(allowed, None) is None:
            raise turnkeep.UnavailableError("down")
        await write(*args, **options)

    with monkeypatch.context() as patch, pytest.raises(turnkeep.UnavailableError):
        patch.setattr(TurnkeepConversationStore, "write_record", failing)
        await amigrate(old, store)
    await amigrate(old, store)
    assert await contents(old) == await contents(store)
    assert len(transcript(ann)) == 6


@on_sqlite
async def test_scopes_become_users_and_messages_keep_their_dates(keep, ann, old):
    ann.memory.add("I moved to Berlin.")
    then = datetime(2020, 1, 1, tzinfo=UTC)
    await save_new(old, ask("I live in Lisbon.", timestamp=then), answer("Nice."), scope="ann")
    await old.fork("c", new_conversation_id="shared", scope="bob", source_scope="ann")
    await save_new(old, ask("I am vegan."), conversation_id="nobody's")
    new = TurnkeepConversationStore(keep)

    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\n.*nobody's.*no owner"):
        await amigrate(old, new)
    await amigrate(old, new, threads=["nobody's"], user_of=lambda _: "bob")
    assert ann.history.list("c")[0].occurred_at == then
    assert (facts(ann), facts(keep.user("bob"))) == (["I moved to Berlin."], ["I am vegan."])
    assert len(await new.list_conversations(scope="bob")) == 2


@on_sqlite
def test_a_damaged_or_diverged_conversation_stops_no_other(ann, store, old, tmp_path):
    def say(where, *ids):
        for each in ids:
            asyncio.run(run_by_hand(make_agent(), where, "Hello.", each))

    say(old, "grown", "both")
    migrate(old, store)
    say(old, "damaged", "both", "grown")
    say(store, "both")
    asyncio.run(old.update("grown", title="Greetings"))
    with closing(sqlite3.connect(tmp_path / "old.db")) as db, db:
        db.execute("UPDATE conversation_records SET record = '{' WHERE conversation_id = 'damaged'")

    with pytest.raises(
        turnkeep.DataError, match=r"(?s)^2 could.*'damaged'.*'both': it has changed"
    ):
        migrate(old, store)
    assert len(transcript(ann, "grown")) == len(transcript(ann, "both")) == 4
    assert asyncio.run(store.read_record("grown")).title == "Greetings"


@on_sqlite
async def test_a_store_that_changes_a_message_is_found_out(store, tmp_path):
    class Lossy(SqliteConversationStore):
        async def write_record(self, record, *, new_entries, **options):
            entries = [replace(entry, message=ask("other")) for entry in new_entries]
            await super().write_record(record, new_entries=entries, **options)

    await save_new(store, ask("Hello."))
    with pytest.raises(turnkeep.DataError, match="differs from its copy"):
        await amigrate(store, Lossy(database=tmp_path / "lossy.db"))


@on_sqlite
async def test_between_turnkeep_stores_the_forgotten_stays_forgotten(keep, ann, store):
    await edit_and_fork(store)
    ann.memory.forget(ann.memory.search("cat")[0].item.id)
    new = TurnkeepConversationStore(there := keep.user("ann", tenant="other"))
    await amigrate(store, new)
    assert facts(there) == ["I'm allergic to shellfish."]
    assert await contents(new) == await contents(store)


@on_sqlite
async def test_a_second_run_brings_a_late_title_and_undoes_no_renaming(store, old):
    await save_new(old, ask("Hello."))
    await amigrate(old, store)
    await old.update("c", title="Greetings", metadata={"starred": True})
    await amigrate(old, store)
    assert await contents(store) == await contents(old)
    await store.update("c", title="Mine")
    await amigrate(old, store)
    assert (await store.read_record("c")).title == "Mine"

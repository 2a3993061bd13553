"""Moving chats between LlamaIndex's own stores and Turnkeep's."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

import turnkeep
from tests.adapters.llamaindex.agents import assistant, texts, transcript, user, weather_agent
from tests.support.control import facts
from turnkeep_llamaindex import (
    TurnkeepChatStore,
    TurnkeepDBChatStore,
    amigrate,
    create_memory,
    migrate,
)

on_sqlite = pytest.mark.backends("sqlite")
PICTURE = ChatMessage(role="user", blocks=[ImageBlock(image=b"\x89PNG\r\n\x1a\n")])


@pytest.fixture
async def database(tmp_path):
    stores = []

    def open_one(name="old"):
        stores.append(SQLAlchemyChatStore("chats", f"sqlite+aiosqlite:///{tmp_path}/{name}.db"))
        return stores[-1]

    yield open_one
    for store in stores:
        await store._async_engine.dispose()


def simple(**chats):
    return SimpleChatStore(store=chats)


def test_a_saved_store_of_many_users_moves_in_and_out_again(keep, ann, tmp_path):
    chat = [user("I live in Lisbon."), assistant("Nice."), PICTURE, user("yes"), user("yes")]
    simple(ann_1=chat, bob_1=[user("I am vegan.")]).persist(path := str(tmp_path / "chats.json"))
    old, new = SimpleChatStore.from_persist_path(path), TurnkeepChatStore(ann)
    ann.memory.add("I moved to Berlin.", occurred_at="2020-01-01")

    moved = migrate(old, new, user_of=lambda key: key[:3])
    adds = keep.usage.adds
    assert migrate(old, new, user_of=lambda key: keep.user(key[:3])) == moved
    assert (moved.threads, moved.messages, keep.usage.adds) == (2, 6, adds)
    assert new.get_keys() == ["ann_1"] and new.get_messages("ann_1") == chat
    assert (facts(ann), facts(keep.user("bob"))) == (["I moved to Berlin."], ["I am vegan."])
    assert "Lisbon" not in ann.brief("Where do I live?").text

    out = simple(ann_1=chat[:2])
    assert migrate(new, out) == migrate(new, out)
    assert out.store == {"ann_1": chat}


async def test_an_agents_memory_keeps_its_archive_and_dates_and_goes_on(ann, database):
    old, start = Memory.from_defaults("s", chat_store=database()), datetime.now(UTC)
    for text in ("I live in Lisbon.", "And tomorrow?"):
        await weather_agent().run(text, memory=old)
    await old.sql_store.archive_oldest_messages("s", 4)
    end, new = datetime.now(UTC), create_memory(ann, "s")

    assert (await amigrate(old, new)).messages == 8
    assert all(start < turn.occurred_at < end for turn in ann.history.list("s"))
    await amigrate(new, back := database("back"))
    for status in (None, *MessageStatus):
        original = await old.aget_all(status)
        assert await new.aget_all(status) == original == await back.get_messages("s", status)

    await weather_agent().run("Thanks.", memory=new)
    await amigrate(old, new)
    await amigrate(new, back)
    assert len(transcript(ann, "s")) == await back.count_messages("s", None) == 12


@on_sqlite
async def test_a_rewritten_chat_is_undated_and_a_damaged_one_stops_no_other(
    ann, database, tmp_path
):
    ann.memory.add("I moved to Berlin.")
    old = database()
    await old.set_messages("damaged", [user("my secret")])
    await old.set_messages("rewritten", [user("I live in Lisbon."), assistant("Nice.")])
    with closing(sqlite3.connect(tmp_path / "old.db")) as db, db:
        db.execute("""UPDATE chats SET data = '{"role": "my secret"}' WHERE key = 'damaged'""")

    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\nChat 'damaged': Valid") as raised:
        await amigrate(old, TurnkeepDBChatStore(ann))
    assert "secret" not in str(raised.value)
    assert len(transcript(ann, "rewritten")) == 2 and facts(ann) == ["I moved to Berlin."]


@on_sqlite
def test_a_second_run_catches_up_and_undoes_nothing(ann):
    long = [user(f"message {i}") for i in range(450)]
    old = simple(grown=long[:10], reset=[user("a")], both=[user("a")])
    migrate(old, new := TurnkeepChatStore(ann))
    old.set_messages("grown", long)
    new.delete_messages("reset")
    old.add_message("both", user("theirs"))
    new.add_message("both", user("ours"))

    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\nChat 'both'.* at message 2"):
        migrate(old, new)
    assert new.get_messages("grown") == long and new.get_messages("reset") == []
    assert texts(new.get_messages("both")) == ["a", "ours"]


@on_sqlite
def test_a_store_that_loses_a_message_is_found_out(ann):
    class Lossy(SimpleChatStore):
        def add_message(self, key, message):
            super().add_message(key, ChatMessage(role=message.role, content=message.content))

    (ours := TurnkeepChatStore(ann)).set_messages("s", [PICTURE])
    with pytest.raises(turnkeep.DataError, match="differ"):
        migrate(ours, Lossy())


@on_sqlite
def test_a_sync_program_moves_a_memory_into_a_buffer_of_another_key(ann):
    old = Memory.from_defaults()
    old.put(user("Hello."))
    new = ChatMemoryBuffer.from_defaults(chat_store=TurnkeepChatStore(ann), chat_store_key="s")
    migrate(old, new)
    asyncio.run(old.sql_store._async_engine.dispose())
    assert transcript(ann, "s") == [("user", "Hello.")]


@on_sqlite
def test_between_turnkeep_stores_the_forgotten_stays_forgotten(keep, ann):
    (old := TurnkeepChatStore(ann)).set_messages("s", [user("I am vegan."), user("I have a cat.")])
    ann.memory.forget(ann.memory.search("vegan")[0].item.id)
    migrate(old, TurnkeepDBChatStore(there := keep.user("ann", tenant="other")))
    assert facts(there) == ["I have a cat."] and transcript(there, "s") == transcript(ann, "s")


@on_sqlite
def test_bad_arguments_are_named(ann):
    old, new = simple(a=[user("a")], b=[user("b")]), TurnkeepChatStore(ann)
    for arguments, options, message in [
        ((old, "chats.db"), {}, "not str"),
        ((old, simple()), {}, "Turnkeep store"),
        ((old, create_memory(ann, "s")), {"threads": ["a", "b"]}, "one chat"),
        ((old, new), {"threads": ["c"]}, "no such chat"),
        ((old, new), {"user_of": {"a": "ann"}.get}, "'b': it has no owner"),
    ]:
        with pytest.raises(turnkeep.TurnkeepError, match=message):
            migrate(*arguments, **options)
    assert new.get_keys() == ["a"]

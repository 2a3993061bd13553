import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from agents import SQLiteSession, function_tool

from tests.support.control import LEEDS, PEANUTS, PORTO, VEGAN, facts
from tests.support.openai_agents import call, run, scripted, transcript
from turnkeep import DataError, ValidationError, connect
from turnkeep_openai_agents import TurnkeepSession, amigrate, migrate

pytestmark = [pytest.mark.openai3, pytest.mark.backends("sqlite")]


@function_tool
def look_up() -> str:
    return "I work at Acme."


async def talk(path, session_id, *texts):
    with closing(SQLiteSession(session_id, path)) as session:
        for text in texts:
            await run(scripted(call("look_up"), tools=[look_up]), text, session)
        return await session.get_items()


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old.db"


@pytest.mark.backends("sqlite", "postgres", "http")
async def test_a_file_moves_in_and_out_and_a_second_run_adds_what_is_new(keep, ann, old, tmp_path):
    def move_in():
        return migrate(old, keep, user_of=lambda id: id.partition("/")[0], progress=False)

    await talk(old, "ann/1", LEEDS)
    await talk(old, "bob/1", VEGAN)
    execute(old, "UPDATE agent_messages SET created_at = '2024-05-06 07:08:09'")
    assert (move_in().threads, move_in().messages) == (2, 8)
    items = await talk(old, "ann/1", PORTO)
    assert move_in().messages == 12

    assert await TurnkeepSession(ann, "ann/1").get_items() == items
    assert ann.history.list("ann/1")[0].occurred_at == datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    assert (facts(ann), facts(keep.user("bob"))) == ([PORTO], [VEGAN])

    for _ in range(2):
        assert (await amigrate(ann, tmp_path / "back.db", progress=False)).messages == 8
    assert await talk(tmp_path / "back.db", "ann/1") == items


async def test_a_forgotten_fact_stays_forgotten_in_another_turnkeep_store(ann, session):
    await run(scripted(), LEEDS, session)
    await run(scripted(), VEGAN, session)
    assert facts(ann) == [LEEDS, VEGAN]
    ann.memory.forget(next(fact.id for fact in ann.memory.list() if fact.text == LEEDS))
    with connect(":memory:", embedder=None) as other:
        migrate(ann, moved := other.user("ann"), progress=False)
        assert await TurnkeepSession(moved, "chat").get_items() == await session.get_items()
        assert facts(moved) == [VEGAN]


async def test_undated_and_unanswered_messages_change_no_fact(ann, session):
    await run(scripted(), PORTO, TurnkeepSession(ann, "today"))
    with closing(SQLiteSession("chat")) as in_memory:
        await in_memory.add_items([{"role": "user", "content": PEANUTS}])
        await run(scripted(), LEEDS, in_memory)
        await amigrate(in_memory, session, progress=False)
    assert transcript(ann) == [("user", PEANUTS), ("user", LEEDS), ("assistant", "Noted.")]
    assert facts(ann) == [PORTO]


async def test_a_damaged_or_diverged_session_is_named_and_stops_no_other(ann, old):
    for session_id in ("damaged", "diverged", "sound"):
        await talk(old, session_id, LEEDS)
    execute(old, "UPDATE agent_messages SET message_data = '{' WHERE id = 2")
    await run(scripted(), VEGAN, TurnkeepSession(ann, "diverged"))

    with pytest.raises(DataError, match=r"(?s)'damaged': .*damaged row.*'diverged': .*differ"):
        migrate(old, ann, progress=False)
    assert [len(transcript(ann, id)) for id in ("damaged", "diverged", "sound")] == [0, 2, 4]


async def test_what_is_not_a_store_is_refused(ann, session, old):
    with pytest.raises(ValidationError, match="no SQLiteSession file"):
        migrate(old, ann)
    old.write_text("Not a database.")
    with pytest.raises(DataError, match="cannot be read"):
        migrate(old, ann, progress=False)
    with pytest.raises(ValidationError, match="threads="):
        migrate(SQLiteSession, ann, progress=False)
    with pytest.raises(ValidationError, match="several"):
        migrate(SQLiteSession, session, threads=["a", "b"], progress=False)


async def test_a_migrated_message_with_no_reply_stays_unlearnt_when_it_is_put_back(ann, old):
    with closing(SQLiteSession("chat", old)) as peer:
        await peer.add_items([{"role": "user", "content": PEANUTS}])
    items = await talk(old, "chat", VEGAN)
    await amigrate(old, ann, progress=False)
    await TurnkeepSession(ann, "chat").clear_session()
    await TurnkeepSession(ann, "chat").add_items(items)
    assert facts(ann) == [VEGAN]

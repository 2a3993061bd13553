"""Moving records and flows between CrewAI's own stores and Turnkeep's."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from crewai.flow import Flow, human_feedback, listen, persist, start
from crewai.flow.conversational import ConversationConfig, ConversationState
from crewai.flow.persistence.sqlite import SQLiteFlowPersistence
from crewai.memory import Memory
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord

import turnkeep
from tests.adapters.crewai.flows import Later, quiet, scripted
from tests.support.control import facts
from turnkeep_crewai import (
    TurnkeepFlowPersistence,
    TurnkeepStorage,
    amigrate,
    embedder_config,
    migrate,
)

on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def old(tmp_path):
    return SQLiteFlowPersistence(str(tmp_path / "flows.db"))


@pytest.fixture
def new(ann):
    return TurnkeepFlowPersistence(ann)


def lancedb(tmp_path, name="old"):
    return LanceDBStorage(tmp_path / name, compact_every=0)


def say(persistence, text, session_id="s"):
    @persist(persistence)
    @ConversationConfig(llm=scripted())
    class Chat(Flow[ConversationState]):
        pass

    return quiet(Chat).handle_turn(text, session_id=session_id)


def review_class(persistence):
    @persist(persistence)
    class Review(Flow):
        @start()
        @human_feedback(message="Book it?", provider=Later())
        def plan(self):
            self.state["price"] = 120
            return "A plan"

        @listen(plan)
        def book(self, result):
            return f"{result.feedback} at {self.state['price']}"

    return Review


def resume(persistence, flow_id):
    memory = Memory(storage=TurnkeepStorage(lambda: None))
    options = {"memory": memory, "suppress_flow_events": True}
    return review_class(persistence).from_pending(flow_id, persistence, **options).resume("Yes")


def transcript(user, session_id="s"):
    return [(turn.role, turn.content) for turn in user.history.list(session_id)]


def test_a_chat_and_a_paused_flow_move_in_and_out_and_go_on(keep, ann, old, new, tmp_path):
    say(old, "I live in Lisbon.")
    between = datetime.now(UTC)
    say(old, "I have a cat.")
    paused = quiet(review_class(old)).kickoff().context.flow_id
    ann.memory.add("I moved to Berlin.")

    moved, adds = migrate(old, new), keep.usage.adds
    assert migrate(old, new) == moved
    assert (moved.threads, moved.messages, keep.usage.adds) == (2, 4, adds)
    assert new.load_state("s") == old.load_state("s")
    assert [turn.occurred_at > between for turn in ann.history.list("s")] == [0, 0, 1, 1]
    assert facts(ann) == ["I have a cat.", "I moved to Berlin."]

    back = SQLiteFlowPersistence(str(tmp_path / "back.db"))
    assert migrate(new, back) == moved
    assert resume(back, paused) == "Yes at 120"
    migrate(new, back)
    assert resume(new, paused) == "Yes at 120"
    assert say(new, "Thanks.") == "Reply to 5."
    migrate(old, new)
    migrate(new, back, threads=["s"])
    assert len(transcript(ann)) == 6 and say(back, "Bye.") == "Reply to 7."
    assert new.load_pending_feedback(paused) is back.load_pending_feedback(paused) is None


@on_sqlite
def test_seeded_messages_are_undated_and_a_summary_is_not_the_users(ann, old, new):
    ann.memory.add("I moved to Berlin.", occurred_at="2020-01-01")
    messages = [{"role": "user", "content": text} for text in ("I live in Lisbon.", "I am vegan.")]
    old.save_state("s", "seed", ConversationState(id="s", messages=messages))
    messages.append({"role": "user", "content": "I am a pilot."})
    old.save_state("s", "summarise", ConversationState(id="s", messages=messages))
    migrate(old, new)
    assert [role for role, _ in transcript(ann)] == ["user", "user", "note"]
    assert facts(ann) == ["I am vegan.", "I moved to Berlin."]


@on_sqlite
async def test_a_damaged_or_diverged_flow_stops_no_other(keep, ann, old, new):
    def save(persistence, step, *ids):
        for each in ids:
            persistence.save_state(each, "step", {"id": each, "step": step})

    owners = {"both": "ann", "damaged": "ann", "grown": "bob"}
    save(old, 1, *owners)
    await amigrate(old, new, user_of=owners.get)
    save(old, 2, *owners)
    save(new, 3, "both")
    with closing(sqlite3.connect(old.db_path)) as db, db:
        db.execute("UPDATE flow_states SET state_json = '{' WHERE flow_uuid = 'damaged'")

    with pytest.raises(turnkeep.DataError, match=r"(?s)^2 could.*'both': it has ch.*'damaged'"):
        await amigrate(old, new, user_of=owners.get)
    assert new.load_state("both")["step"] == 3 and new.load_state("grown") is None
    assert TurnkeepFlowPersistence(keep.user("bob")).load_state("grown")["step"] == 2
    with pytest.raises(turnkeep.DataError, match="'both': it has changed"):
        migrate(new, old, threads=["both"])


@on_sqlite
def test_between_turnkeep_stores_the_forgotten_stays_forgotten(keep, ann, new):
    say(new, "I am vegan. I have a cat.")
    ann.memory.forget(ann.memory.search("vegan")[0].item.id)
    migrate(new, other := TurnkeepFlowPersistence(there := keep.user("ann", tenant="other")))
    assert facts(there) == ["I have a cat."] and transcript(there) == transcript(ann)

    say(other, "Thanks.")
    for step, persistence in enumerate([new, other]):
        persistence.save_state("taken", "step", {"step": step})
    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\nFlow 'taken'"):
        migrate(new, other)
    assert len(other.load_state("s")["messages"]) == 4 and other.load_state("taken") == {"step": 1}


def test_lancedb_records_move_to_their_users_and_out_again(keep, ann, tmp_path, backend):
    count, at = 250 if backend == "sqlite" else 6, datetime(2024, 1, 1)
    records = [
        MemoryRecord(
            id=f"it's {i}",
            content=f"Record {i}",
            scope=f"/users/{('ann', 'bob')[i % 2]}",
            metadata={"i": i},
            created_at=at,
            embedding=[i, 0.1] if i else None,
        )
        for i in range(count)
    ]
    (old := lancedb(tmp_path)).save(records)
    new = TurnkeepStorage(ann)

    def move():
        return migrate(old, new, user_of=lambda record: record.scope.split("/")[2]).items

    assert move() == count
    adds = keep.usage.adds
    assert (move(), keep.usage.adds) == (count, adds)
    assert new.count() == TurnkeepStorage(keep.user("bob")).count() == count // 2
    assert new.get_record("it's 0") == records[0]
    assert new.search([2, 0], limit=1)[0][0] == old.get_record("it's 2")

    for storage, i in (old, 2), (new, 4):
        storage.update(
            MemoryRecord(
                **dict(records[i]) | {"content": "Changed", "last_accessed": datetime(2100, 1, 1)}
            )
        )
    move()
    back = lancedb(tmp_path, "back")
    assert migrate(new, back).items == migrate(new, back).items == back.count() == count // 2
    assert [back.get_record(f"it's {i}").content for i in (2, 4)] == ["Changed"] * 2


@on_sqlite
def test_what_a_memory_remembered_is_recalled_and_a_bad_record_stops_no_other(keep, ann, tmp_path):
    def memory(storage):
        return Memory(storage=storage, llm=scripted(), embedder=embedder_config(keep))

    old, new = lancedb(tmp_path), TurnkeepStorage(ann)
    memory(old).remember("The flight is TK729.", scope="/trips", categories=[], importance=0.5)
    old.save([MemoryRecord(id="bad", content="")])
    old._table.update("id = 'bad'", {"metadata_str": "{"})
    with pytest.raises(turnkeep.DataError, match=r"^1 could.*\nRecord 'bad': JSONDecodeError"):
        migrate(old, new)
    assert "TK729" in memory(new).recall("Which flight?", depth="shallow")[0].record.content
    with pytest.raises(turnkeep.ValidationError, match="Memory and TurnkeepStorage"):
        migrate(memory(old), new)

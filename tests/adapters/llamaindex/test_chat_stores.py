import asyncio
import contextvars
import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer, Memory
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

import turnkeep
from tests.adapters.llamaindex.agents import (
    MEMORIES,
    assistant,
    call,
    scripted,
    texts,
    transcript,
    user,
)
from turnkeep_llamaindex import (
    RecallBlock,
    TurnkeepChatStore,
    TurnkeepDBChatStore,
    create_memory,
    load_context,
)

ACTIVE, ARCHIVED = MessageStatus.ACTIVE, MessageStatus.ARCHIVED


def some_messages(rng, least=1):
    """Few different words, so that equal messages meet."""
    makers = [user, assistant, lambda word: call("look", word=word)]
    return [rng.choice(makers)(rng.choice("abc")) for _ in range(rng.randint(least, 3))]


def edited(rng, messages):
    kept = [message for message in messages if rng.random() < 0.8]
    at = rng.choice([0, len(kept)])
    return kept[:at] + some_messages(rng, least=0) + kept[at:]


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_agree_with_simple_chat_store(place, keep, ann, seed):
    rng, ours, theirs = random.Random(seed), TurnkeepChatStore(ann), SimpleChatStore()
    for _ in range(90):
        key = rng.choice("xy")
        held = theirs.get_messages(key)
        choices = [
            *[("add_message", key, some_messages(rng)[0])] * 3,
            ("add_message", key, some_messages(rng)[0], rng.randint(-2, 5)),
            ("set_messages", key, edited(rng, held)),
            ("delete_message", key, rng.randint(-len(held), len(held) + 1)),
            ("delete_messages", key),
            ("delete_last_message", key) if held else ("get_messages", key),
        ]
        name, *arguments = rng.choice(choices)
        assert getattr(ours, name)(*arguments) == getattr(theirs, name)(*arguments), name
        assert ours.get_messages(key) == theirs.get_messages(key), name
    keep.close()

    reopened = TurnkeepChatStore(place.connect().user("ann"))
    assert {key: reopened.get_messages(key) for key in reopened.get_keys()} == theirs.store


@pytest.mark.parametrize("seed", range(2))
async def test_random_operations_agree_with_sqlalchemy_chat_store(place, keep, ann, seed):
    rng, ours, theirs = random.Random(seed), TurnkeepDBChatStore(ann), SQLAlchemyChatStore("t")
    for _ in range(90):
        key, status = rng.choice("xy"), rng.choice([ACTIVE, ACTIVE, ACTIVE, ARCHIVED])
        held = await theirs.get_messages(key, None)
        choices = [
            *[("add_message", key, some_messages(rng)[0], status)] * 2,
            *[("add_messages", key, some_messages(rng), status)] * 2,
            *[("archive_oldest_messages", key, rng.randint(0, 3))] * 2,
            ("set_messages", key, edited(rng, held), status),
            ("delete_oldest_messages", key, rng.randint(0, 2)),
            ("delete_messages", key, rng.choice([None, ACTIVE, ARCHIVED])),
            ("get_messages", key, rng.choice([None, status]), rng.randint(0, 4), rng.randint(0, 2)),
            ("count_messages", key, rng.choice([None, status])),
        ]
        name, *arguments = rng.choice(choices)
        assert await getattr(ours, name)(*arguments) == await getattr(theirs, name)(*arguments)
        assert await ours.get_messages(key) == await theirs.get_messages(key), name
    keep.close()

    reopened = TurnkeepDBChatStore(place.connect().user("ann"))
    assert sorted(await reopened.get_keys()) == sorted(await theirs.get_keys())
    for key in "xy":
        for status in (None, ACTIVE, ARCHIVED):
            assert await reopened.get_messages(key, status) == await theirs.get_messages(
                key, status
            )
    await theirs._async_engine.dispose()


async def test_deleting_removes_from_history_and_archiving_does_not(ann):
    memory = create_memory(ann, "s", chat_history=[user("a"), assistant("b"), user("c")])
    await memory.sql_store.archive_oldest_messages("s", 2)
    assert texts(await memory.aget_all()) == ["a", "b", "c"]
    assert await memory.sql_store.delete_message("s", 1) == assistant("b")
    assert await memory.sql_store.delete_message("s", 2) is None
    assert transcript(ann, "s") == [("user", "a"), ("user", "c")]

    memory.reset()
    assert (transcript(ann, "s"), ann.history.sessions()) == ([], [])
    memory.put_messages([user("d"), assistant("e")])
    assert texts(memory.get_all()) == ["d", "e"]


def test_a_turn_deleted_from_history_leaves_the_list(ann):
    store = TurnkeepChatStore(ann)
    store.set_messages("s", [user("a"), assistant("b")])
    store.set_messages("s", [assistant("first"), user("a"), assistant("b")])
    ann.history.delete(ids=[ann.history.list("s")[0].id])
    assert texts(store.get_messages("s")) == ["first", "b"]


def test_summarising_keeps_the_transcript_and_stores_each_message_once(place, keep, ann):
    def buffer(who):
        return ChatSummaryMemoryBuffer.from_defaults(
            llm=scripted(lambda _: "I am allergic to summaries."),
            chat_store=TurnkeepChatStore(who),
            chat_store_key="s",
            token_limit=20,
        )

    said = []
    for i in range(5):
        said += [user(f"Question number {i} of five?"), assistant(f"Answer number {i} of five.")]
        buffer(ann).put_messages(said[-2:])
        prompt = buffer(ann).get()
    assert prompt[0].role == "system"
    assert texts(prompt) == ["I am allergic to summaries.", *texts(said[-2:])]
    keep.close()

    again = place.connect().user("ann")
    assert buffer(again).get_all() == prompt
    assert [text for role, text in transcript(again, "s") if role != "system"] == texts(said)
    assert again.memory.list() == []


def test_setting_a_longer_list_stores_only_what_is_new(keep, ann):
    store, messages = TurnkeepChatStore(ann), [user("yes"), assistant("ok")]
    store.set_messages("s", messages)
    before = keep.usage.adds
    store.set_messages("s", messages)
    assert keep.usage.adds == before
    store.set_messages("s", messages * 2)
    assert transcript(ann, "s") == [("user", "yes"), ("assistant", "ok")] * 2


def test_words_that_are_set_again_do_not_bring_an_old_fact_back(keep, ann):
    store = TurnkeepChatStore(ann)
    old, new = user("I work at Acme."), user("I now work at Globex.")
    store.set_messages("s", [old, new])
    store.set_messages("s", [new])
    store.set_messages("s", [new, old, user("I am allergic to peanuts.")])
    keep.wait()
    facts = " ".join(fact.text for fact in ann.memory.list())
    assert "Globex" in facts and "peanuts" in facts and "Acme" not in facts


def test_racing_writers_lose_nothing_while_they_archive(place):
    def talk(name):
        with place.connect() as keep:
            memory = create_memory(keep.user("ann"), "s", recall_tokens=0, token_limit=30)
            for i in range(6):
                memory.put(user(f"{name} asks {i}"))
                memory.put(assistant(f"{name} hears {i}"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(talk, "abc"))
    memory = create_memory(place.connect().user("ann"), "s")
    stored = texts(memory.get_all())
    for name in "abc":
        expected = [f"{name} {verb} {i}" for i in range(6) for verb in ("asks", "hears")]
        assert [text for text in stored if text.startswith(name)] == expected
    assert memory.get_all(ARCHIVED) and memory.get_all(ACTIVE)


async def test_two_writers_that_find_the_queue_full_do_not_both_shorten_it(place, ann):
    await TurnkeepDBChatStore(ann).add_messages("s", [user("a"), assistant("b"), user("c")])
    rivals = [create_memory(place.connect().user("ann"), "s", recall_tokens=0, token_limit=5)]

    def tokenize(text):
        # The rival gets in after this writer has read the queue, and before it archives.
        if rivals:
            with ThreadPoolExecutor() as pool:
                pool.submit(rivals.pop().put_messages, []).result()
        return text.split()

    memory = create_memory(ann, "s", recall_tokens=0, token_limit=5, tokenizer_fn=tokenize)
    await memory.aput(assistant("d"))
    assert not rivals
    assert texts(await memory.aget_all(ACTIVE)) == ["c", "d"]


async def test_an_archive_does_not_hide_turns_that_landed_during_its_exchange(place, ann):
    mine, theirs = TurnkeepDBChatStore(ann), TurnkeepDBChatStore(place.connect().user("ann"))
    await mine.add_messages("s", [user("a"), assistant("b")])
    await mine.add_message("s", user("mine"))
    await mine.archive_oldest_messages("s", 2)
    await theirs.add_messages("s", [user("theirs"), assistant("their answer")])
    await mine.add_message("s", assistant("my answer"))
    for store in (mine, theirs):
        active = texts(await store.get_messages("s"))
        assert sorted(active) == ["mine", "my answer", "their answer", "theirs"]


def test_racing_deletes_each_take_a_different_message(place, ann):
    TurnkeepChatStore(ann).set_messages("s", [assistant(str(i)) for i in range(5)])
    stores = [TurnkeepChatStore(place.connect().user("ann")) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        taken = list(pool.map(lambda store: store.delete_last_message("s"), stores))
    assert sorted(texts(taken)) == ["2", "3", "4"]


async def test_one_store_serves_each_task_its_own_user(keep):
    current = contextvars.ContextVar("user")
    store = TurnkeepChatStore(lambda: keep.user(current.get()))

    async def talk(name):
        current.set(name)
        await store.async_add_message("s", assistant(name))
        await store.async_add_message(name, assistant("mine"))
        return texts(await store.aget_messages("s")), sorted(await store.aget_keys())

    names = ["ann_lee", "ann-lee", "ann%"]
    assert await asyncio.gather(*map(talk, names)) == [([name], [name, "s"]) for name in names]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("kind", MEMORIES)
def test_changing_a_message_that_was_read_changes_nothing_stored(ann, kind):
    memory, original = MEMORIES[kind](ann, "s"), call("look", words=["a"])
    memory.put_messages([user("a"), original])
    first, second = memory.get_all()
    first.blocks[0].text = "changed"
    first.additional_kwargs["session_id"] = "s"
    second.blocks[0].tool_kwargs["words"].append("changed")
    assert memory.get_all() == [user("a"), original]


def test_a_serialised_store_holds_no_text_or_key_and_comes_back(place, ann):
    buffer = MEMORIES["ChatMemoryBuffer"](ann, "s")
    buffer.put(assistant("a secret"))
    things = [buffer, buffer.chat_store, TurnkeepDBChatStore(ann), RecallBlock(ann)]
    shown = "".join(f"{thing!r}{thing.model_dump_json()}" for thing in things)
    shown += repr(pickle.dumps(things[1:3]))
    for secret in ("a secret", place.url, *place.options.values()):
        assert secret not in shown

    twins = [ChatMemoryBuffer.from_string(buffer.to_string()), copy.deepcopy(buffer)]
    assert [twin.get_all() for twin in twins] == [[assistant("a secret")]] * 2
    assert pickle.loads(pickle.dumps(buffer.chat_store)).get_keys() == ["s"]


def test_a_store_from_another_process_says_what_to_do():
    store = TurnkeepChatStore.from_dict({"user": {"ticket": "0", "id": "ann", "tenant": "t"}})
    with pytest.raises(turnkeep.ValidationError, match="load_context"):
        store.get_messages("s")


@pytest.mark.backends("sqlite")
async def test_bad_arguments_are_named_and_nothing_is_written(keep, ann):
    for make in (TurnkeepChatStore, TurnkeepDBChatStore, RecallBlock):
        with pytest.raises(turnkeep.ValidationError, match="not Keep"):
            make(keep)
    with pytest.raises(turnkeep.ValidationError, match="returned str"):
        TurnkeepChatStore(lambda: "ann").get_keys()
    with pytest.raises(turnkeep.ValidationError, match="'token_limt'"):
        create_memory(ann, "s", token_limt=5)
    with pytest.raises(turnkeep.ValidationError, match="session_id"):
        create_memory(ann, "")
    with pytest.raises(turnkeep.ValidationError, match="token_limit"):
        create_memory(ann, "s", token_limit=None)
    with pytest.raises(ValueError, match="recall_tokens"):
        RecallBlock(ann, recall_tokens=50)
    with pytest.raises(turnkeep.ValidationError, match="workflow must"):
        load_context(ann, "s", None)
    assert create_memory(ann, "s", memory_blocks=None, recall_tokens=0).memory_blocks == []

    store = TurnkeepDBChatStore(ann)
    unstorable = ChatMessage(additional_kwargs={"deep": [{"lock": asyncio.Lock()}]})
    for attempt, cause in [
        (store.add_messages("s", [user("a"), "b"]), "not str"),
        (
            store.add_messages("s", [user("a"), unstorable]),
            r"\['deep'\]\[0\]\['lock'\] is of .*Lock",
        ),
        (store.set_messages("s", [user("a"), unstorable]), "Lock"),
        (store.add_message("s\0", user("a")), "NUL"),
        (store.add_message("s", user("a"), "deleted"), "status"),
        (store.delete_oldest_messages("s", -1), "n must"),
        (store.delete_message("s", "1"), "idx"),
    ]:
        with pytest.raises(turnkeep.ValidationError, match=cause):
            await attempt
    assert ann.history.sessions() == []
    assert Memory.from_defaults(chat_store=store).sql_store is store

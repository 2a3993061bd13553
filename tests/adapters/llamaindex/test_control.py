"""What memory rests on: whose words, and whether they still stand."""

import asyncio

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import MockLLM
from llama_index.core.memory import ChatSummaryMemoryBuffer

from tests.adapters.llamaindex.agents import MEMORIES, assistant, call, scripted, transcript, user
from turnkeep_llamaindex import TurnkeepChatStore, create_memory

VEGAN, LEEDS, PORTO = "I am vegan.", "I live in Leeds.", "I live in Porto."
PEANUTS, SHELLFISH = "I am allergic to peanuts.", "I am allergic to shellfish."


def facts(who):
    who.keep.wait()
    return {fact.text for fact in who.memory.list(wait=20)}


def exchanges(*texts):
    return [message for text in texts for message in (user(text), assistant("Noted."))]


@pytest.mark.parametrize("kind", MEMORIES)
async def test_memory_follows_the_history_that_a_run_is_given(ann, kind):
    agent, memory = FunctionAgent(llm=scripted(lambda _: "Noted.")), MEMORIES[kind](ann, "chat")
    await agent.run(PEANUTS, chat_history=exchanges(VEGAN), memory=memory)
    await agent.run(SHELLFISH, chat_history=exchanges(VEGAN), memory=memory)
    assert facts(ann) == {VEGAN, SHELLFISH}

    await agent.run("Go on.", chat_history=exchanges(VEGAN, PEANUTS), memory=memory)
    assert facts(ann) == {VEGAN, PEANUTS}
    await agent.run("And then?", chat_history=exchanges("Go on."), memory=memory)
    assert facts(ann) == {VEGAN, PEANUTS}


async def test_two_runs_that_race_with_one_history_take_nothing_back(ann):
    has_asked, may_answer = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        """Wait for the other run."""
        has_asked.set()
        await may_answer.wait()
        return "Done."

    def run(text, reply):
        agent = FunctionAgent(llm=scripted(reply), tools=[wait])
        return agent.run(text, chat_history=exchanges(VEGAN), memory=create_memory(ann, "chat"))

    slow = run(PEANUTS, lambda _: "Noted." if may_answer.is_set() else call("wait"))
    await has_asked.wait()
    await run(LEEDS, lambda _: "Noted.")
    may_answer.set()
    await slow
    assert facts(ann) == {VEGAN, PEANUTS, LEEDS}


def test_an_edit_of_an_old_message_does_not_outrank_a_later_one(ann):
    memory = create_memory(ann, "chat")
    for message in exchanges("I live in Leds.", "I moved to Porto."):
        memory.put(message)
    memory.set(exchanges(LEEDS, "I moved to Porto."))
    assert facts(ann) == {"I moved to Porto."}


def test_undoing_the_last_exchange_takes_it_back_and_dropping_the_first_does_not(ann):
    store = TurnkeepChatStore(ann)
    store.set_messages("chat", exchanges(VEGAN, LEEDS, PEANUTS))
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS}
    store.delete_message("chat", 0)
    store.delete_last_message("chat")
    store.delete_last_message("chat")
    assert facts(ann) == {VEGAN, LEEDS}


def test_a_summarising_buffer_takes_nothing_back(ann):
    memory = ChatSummaryMemoryBuffer.from_defaults(
        llm=MockLLM(max_tokens=3), chat_store=TurnkeepChatStore(ann), token_limit=12
    )
    for message in exchanges(VEGAN, LEEDS, PEANUTS):
        memory.put(message)
        shown = memory.get()
    assert VEGAN not in repr(shown)
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS}


async def test_a_sub_agents_prompt_is_not_the_users(ann):
    async def delegate(task: str) -> str:
        """Hand a task to a researcher."""
        researcher = FunctionAgent(llm=scripted(lambda _: "Found it."))
        return str(await researcher.run(task, memory=create_memory(ann, "research")))

    def reply(messages):
        return "Done." if messages[-1].role == "tool" else call("delegate", task=LEEDS)

    agent, memory = FunctionAgent(llm=scripted(reply), tools=[delegate]), create_memory(ann, "chat")
    for text in (VEGAN, PEANUTS):
        await agent.run(text, memory=memory)

    assert transcript(ann, "research") == [("prompt", LEEDS), ("assistant", "Found it.")] * 2
    assert (await create_memory(ann, "research").aget_all())[0] == user(LEEDS)
    assert facts(ann) == {VEGAN, PEANUTS}


def test_a_messages_name_is_its_speaker(ann):
    memory = create_memory(ann, "chat")
    for name, text in (("ana", LEEDS), ("bo", PORTO)):
        memory.put(ChatMessage(role="user", content=text, additional_kwargs={"name": name}))
        memory.put(assistant("Noted."))
    assert facts(ann) == {LEEDS, PORTO}
    assert {fact.text: fact.speaker for fact in ann.memory.list()} == {LEEDS: "ana", PORTO: "bo"}


def test_a_reset_takes_the_facts_only_if_asked_to(ann):
    for text, takes_facts in ((VEGAN, False), (LEEDS, True)):
        memory = create_memory(ann, text, delete_derived_facts=takes_facts)
        memory.put_messages(exchanges(text))
        assert text in facts(ann)
        memory.reset()
    assert facts(ann) == {VEGAN}


def test_setting_an_unrelated_exchange_takes_nothing_back(ann):
    memory = create_memory(ann, "chat")
    memory.put_messages(exchanges(VEGAN, LEEDS))
    memory.set(exchanges(PEANUTS))
    assert facts(ann) == {VEGAN, LEEDS, PEANUTS}


def test_rewording_the_first_message_takes_the_whole_chat_back(ann):
    memory = create_memory(ann, "chat")
    memory.put_messages(exchanges(VEGAN, LEEDS))
    memory.set([user(PEANUTS)])
    assert facts(ann) == {PEANUTS}


def test_dropping_one_speakers_words_leaves_the_same_words_of_another(ann):
    ana, bo = (
        ChatMessage(role="user", content=VEGAN, additional_kwargs={"name": name})
        for name in ("ana", "bo")
    )
    memory, chat = create_memory(ann, "chat"), [ana, assistant("Noted."), bo, assistant("Noted.")]
    for length, speakers in ((2, {"ana"}), (4, {"ana", "bo"}), (2, {"ana"}), (4, {"ana", "bo"})):
        memory.set(chat[:length])
        assert facts(ann) == {VEGAN}
        assert {fact.speaker for fact in ann.memory.list()} == speakers

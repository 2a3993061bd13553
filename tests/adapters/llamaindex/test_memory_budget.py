import re
from itertools import pairwise

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.memory import StaticMemoryBlock
from llama_index.core.tools import ToolSelection
from pydantic import BaseModel

import turnkeep
from tests.adapters.llamaindex.agents import (
    assistant,
    call,
    scripted,
    texts,
    transcript,
    user,
    weather,
    weather_agent,
)
from tests.adapters.llamaindex.test_agents_and_engines import bill, engine_of
from tests.adapters.llamaindex.test_message_fidelity import every_block
from turnkeep import Budget
from turnkeep_llamaindex import MessageCodec, create_memory

CODEC = MessageCodec()
SYSTEM = "Answer as a careful travel agent would. " * 12
FILLER = "These words take up room in the prompt. " * 4
PAST = [m for i in range(40) for m in (user(f"{i}? {FILLER}"), assistant(f"{i}. {FILLER}"))]


class Plan(BaseModel):
    goal: str = ""


def assert_well_formed(prompt):
    waiting = []
    for message in prompt:
        if message.role == "tool":
            waiting.remove(message.additional_kwargs["tool_call_id"])
        else:
            assert not waiting
            waiting = [b.tool_call_id for b in message.blocks if isinstance(b, ToolCallBlock)]
    assert not waiting


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("strategy", ["window", "pinned", "summary", "retrieval"])
async def test_every_prompt_of_a_long_chat_is_within_the_budget(ann, strategy):
    ann.memory.add("I prefer window seats.")
    prompts, budget = [], Budget(1500, strategy=strategy)
    agent = weather_agent(prompts, system_prompt=SYSTEM)
    for i in range(25):
        await agent.run(f"Which seat, {i}? {FILLER}", memory=create_memory(ann, "s", budget=budget))

    for i, prompt in enumerate(prompts):
        assert budget.count(prompt, codec=CODEC) <= budget.tokens
        assert_well_formed(prompt)
        assert prompt[0].content == SYSTEM
        assert str(texts(prompt)).count("window") == 1
        assert f"Which seat, {i // 2}?" in prompt[-3 if i % 2 else -1].content
    assert len(transcript(ann, "s")) == 100 > len(prompts[-1])
    if strategy in ("pinned", "summary"):
        assert "Which seat, 0?" in prompts[-1][1].content
        hits = [later[: len(earlier)] == earlier for earlier, later in pairwise(prompts)]
        assert sum(hits) >= 0.8 * len(hits)


async def test_a_huge_result_is_cut_in_its_own_run_and_can_be_read(ann):
    page = " ".join(f"line{i}" for i in range(5000))

    def fetch() -> str:
        """Fetch the page."""
        return page

    def reply(messages):
        results = [m.content for m in messages if m.role == "tool"]
        if len(results) == 1:
            return call("read_tool_result", id=re.search(r'id="(\w+)"', results[0])[1])
        return "Read." if results else call("fetch")

    prompts, budget = [], Budget(1200)
    memory = create_memory(ann, "s", budget=budget)
    agent = FunctionAgent(llm=scripted(reply, prompts), tools=[fetch, *memory.tools])
    await agent.run("Read the page.", memory=memory)
    assert max(budget.count(prompt, codec=CODEC) for prompt in prompts) <= budget.tokens
    assert "line0 line1" in prompts[-1][-1].content
    stored = transcript(ann, "s")
    assert (len(stored), stored[2]) == (6, ("tool", page))


async def test_the_scratchpad_is_shown_and_the_agents_state_wraps_the_question(ann):
    def reply(messages):
        return "Noted." if messages[-1].role == "tool" else call("update_scratchpad", goal="Oslo")

    prompts, memory = [], create_memory(ann, "s", scratchpad=Plan)
    agent = FunctionAgent(llm=scripted(reply, prompts), tools=memory.tools, initial_state={"a": 1})
    await agent.run("Plan it.", memory=memory)
    assert "Current message:\nPlan it." in prompts[0][-1].content
    assert "Oslo" in (await memory.aget(input="And now?"))[-2].content
    assert ann.session("s").scratchpad(Plan).get() == Plan(goal="Oslo")

    await memory.aset(await memory.aget())
    assert len(transcript(ann, "s")) == 4
    await memory.areset()
    assert ann.session("s").scratchpad(Plan).get() == Plan()


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("in_team", [False, True])
async def test_a_react_agents_header_and_reasoning_are_counted(ann, in_team):
    def reply(messages):
        if "Observation" in messages[-1].content:
            return "Thought: I know.\nAnswer: Sunny."
        return f'Thought: {FILLER * 8}\nAction: weather\nAction Input: {{"city": "Oslo"}}'

    prompts, budget = [], Budget(2000, strategy="window")
    agent = ReActAgent(llm=scripted(reply, prompts), tools=[weather], system_prompt=SYSTEM)
    memory = create_memory(ann, "s", budget=budget, recall_tokens=0, chat_history=PAST)
    await (AgentWorkflow([agent]) if in_team else agent).run("Weather?", memory=memory)
    assert [1000 < budget.count(prompt, codec=CODEC) <= 2000 for prompt in prompts] == [True] * 2


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("kind", ["simple", "context"])
def test_a_chat_engine_gets_its_question_once_with_other_blocks_counted(ann, kind):
    ann.memory.add("I prefer window seats.")
    prompts, budget = [], Budget(900)
    rules = StaticMemoryBlock(name="rules", static_content=SYSTEM)
    memory = create_memory(
        ann, "s", budget=budget, chat_history=PAST, memory_blocks=[rules], system_prompt=FILLER * 2
    )
    engine_of(kind, scripted(lambda _: "Fine.", prompts), memory).chat("Which seat?")
    [prompt] = prompts
    assert budget.count(prompt, codec=CODEC) <= budget.tokens
    assert "window" in str(texts(prompt[-3:])) and prompt[-1].content.endswith("Which seat?")
    assert all(earlier.role != later.role for earlier, later in pairwise(prompt[2:]))
    assert str(texts(prompt)).count("Which seat?") == 1 and SYSTEM.strip() in str(texts(prompt))
    assert memory.get_all() == [*PAST, user("Which seat?"), assistant("Fine.")]


@pytest.mark.backends("sqlite")
def test_a_call_with_no_result_is_repaired_in_the_prompt_alone(ann):
    selection = ToolSelection(tool_id="old", tool_name="look", tool_kwargs={})
    legacy = ChatMessage(role="assistant", additional_kwargs={"tool_calls": [selection]})
    stored = [user("a"), call("look"), user("b"), legacy, user("c")]
    memory = create_memory(ann, "s", budget=Budget(500), chat_history=stored)
    results = [m.additional_kwargs["tool_call_id"] for m in memory.get() if m.role == "tool"]
    assert results == [stored[1].blocks[0].tool_call_id, "old"]
    assert memory.get_all() == stored


def test_no_block_that_the_model_reads_counts_as_nothing():
    def count(blocks):
        return Budget(1).count([ChatMessage(role="assistant", blocks=blocks)], codec=CODEC)

    free = [block for block in every_block(__file__) if count([block]) == count([])]
    assert [getattr(block, "text", block.block_type) for block in free] == ["", "cache"]
    assert count(call("f", text=FILLER * 20).blocks) > 500


@pytest.mark.backends("sqlite")
async def test_a_budget_below_the_system_prompt_is_a_clear_error(ann):
    memory = create_memory(ann, "s", budget=Budget(50))
    with pytest.raises(turnkeep.ValidationError, match="too small"):
        await weather_agent(system_prompt=SYSTEM).run("Weather?", memory=memory)


@pytest.mark.backends("http")
async def test_a_budget_adds_nothing_to_the_bill(place, server, ann):
    memory = create_memory(ann, "s", budget=Budget(500), recall_tokens=0, chat_history=PAST)
    await weather_agent().run("Weather?", memory=memory)
    assert await bill(place, server, lambda: weather_agent().run("Again?", memory=memory)) == (1, 2)

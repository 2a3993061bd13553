"""Each of these fails when LlamaIndex moves something that `_compat` relies on."""

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.loading import load_chat_store
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step

from tests.adapters.llamaindex.agents import assistant, call, scripted, texts, user
from turnkeep_llamaindex import TurnkeepChatStore, _compat


def test_a_message_built_without_validation_is_the_same_as_one_with():
    block = _compat.construct(TextBlock, {"block_type": "text", "text": "a"})
    message = _compat.construct(
        ChatMessage, {"role": user("a").role, "additional_kwargs": {}, "blocks": [block]}
    )
    assert message.__getstate__()["__dict__"] == user("a").__getstate__()["__dict__"]
    assert message == user("a")
    assert not ChatMessage.__private_attributes__ and not TextBlock.__private_attributes__


async def test_a_step_leads_to_its_workflow():
    class OneStep(Workflow):
        @step
        async def only(self, event: StartEvent) -> StopEvent:
            return StopEvent(result=_compat.workflow_of(Context.get_step_context()) is self)

    assert await OneStep().run() is True


async def test_an_agent_keeps_its_run_under_these_keys():
    found = []

    async def probe(ctx: Context) -> str:
        """Look at the context."""
        keys = _compat.MEMORY, _compat.AGENT_NAME, _compat.QUESTION, _compat.STATE
        found.extend([await ctx.store.get(key) for key in (*keys, agent.scratchpad_key)])
        return "Seen."

    llm = scripted(lambda messages: "Done." if found else call("probe"))
    agent, memory = FunctionAgent(name="one", llm=llm, tools=[probe]), Memory.from_defaults()
    await AgentWorkflow([agent], initial_state={"n": 1}).run("Hello.", memory=memory)
    assert found[0] is memory
    assert found[1:4] == ["one", "Hello.", {"n": 1}]
    assert found[4][0].blocks[-1].tool_name == "probe"


async def test_a_memory_archives_its_overflow_by_the_count_that_we_override():
    class Counted(Memory):
        def _estimate_token_count(self, message_or_blocks):
            return 100

    memory = Counted.from_defaults(token_limit=300)
    messages = [user("a"), assistant("b"), user("c"), assistant("d")]
    await memory.sql_store.add_messages(memory.session_id, messages)
    await _compat.archive_overflow(memory)
    assert texts(await memory.sql_store.get_messages(memory.session_id)) == ["c", "d"]


@pytest.mark.backends("sqlite")
def test_a_registered_store_is_found_by_its_name(ann):
    assert type(load_chat_store(TurnkeepChatStore(ann).to_dict())) is TurnkeepChatStore


async def test_each_run_on_one_context_has_an_id_of_its_own():
    class OneStep(Workflow):
        @step
        async def only(self, event: StartEvent) -> StopEvent:
            return StopEvent(result=_compat.run_id())

    workflow = OneStep()
    ctx = Context(workflow)
    assert len({await workflow.run(ctx=ctx), await workflow.run(ctx=ctx), None}) == 3

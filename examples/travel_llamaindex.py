"""The travel assistant on LlamaIndex: `python -m examples.travel_llamaindex`.

For a real model, install `llama-index-llms-openai` and add `--model gpt-5`.
"""

if not __package__:
    import _script  # noqa: F401

import asyncio
import uuid
from collections.abc import Sequence

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms import LLM, MockFunctionCallingLLM

import turnkeep
from examples import travel
from turnkeep_llamaindex import create_memory


def _follow_script(messages: Sequence[ChatMessage], **_: object) -> ChatMessage:
    reply = travel.scripted_reply((m.role.value, m.content or "") for m in messages)
    if isinstance(reply, str):
        return ChatMessage(role="assistant", content=reply)
    call = ToolCallBlock(
        tool_call_id=uuid.uuid4().hex[:8], tool_name=reply.name, tool_kwargs=reply.args
    )
    return ChatMessage(role="assistant", blocks=[call])


scripted_model = MockFunctionCallingLLM(response_generator=_follow_script, is_chat_model=True)


def _real_model(name: str) -> LLM:
    from llama_index.llms.openai import OpenAI

    return OpenAI(model=name)


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    agent = FunctionAgent(
        llm=_real_model(model) if model else scripted_model,
        system_prompt=travel.SYSTEM_PROMPT,
        tools=[travel.search_flights],
    )

    async def run() -> str:
        memory = create_memory(user, thread_id)
        return str(await agent.run(text, memory=memory, max_iterations=travel.MAX_STEPS))

    return asyncio.run(run())


if __name__ == "__main__":
    travel.main(chat)

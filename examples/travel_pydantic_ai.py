"""The travel assistant on Pydantic AI: `python examples/travel_pydantic_ai.py`.

For a real model, add `--model openai:gpt-5` or any other name that Pydantic AI knows.
"""

if not __package__:
    import _script  # noqa: F401

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import turnkeep
from examples import travel
from turnkeep_pydantic_ai import TurnkeepCapability


def _follow_script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    reply = travel.scripted_reply(
        ("user" if part.part_kind == "user-prompt" else "other", str(getattr(part, "content", "")))
        for message in messages
        for part in message.parts
    )
    part = TextPart(reply) if isinstance(reply, str) else ToolCallPart(reply.name, reply.args)
    return ModelResponse([part])


scripted_model = FunctionModel(_follow_script, model_name="scripted")


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    agent = Agent(
        model or scripted_model,
        instructions=travel.SYSTEM_PROMPT,
        tools=[travel.search_flights],
        capabilities=[TurnkeepCapability(user)],
    )
    limits = UsageLimits(request_limit=travel.MAX_STEPS)
    return agent.run_sync(text, conversation_id=thread_id, usage_limits=limits).output


if __name__ == "__main__":
    travel.main(chat)

"""The travel assistant on LangGraph: `python examples/travel_langgraph.py`.

For a real model, add `--model openai:gpt-5` or any other name that LangChain knows.
"""

if not __package__:
    import _script  # noqa: F401

import uuid
from typing import Any, Self

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import turnkeep
from examples import travel
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver


class ScriptedModel(BaseChatModel):
    """Follows the travel script."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        reply = travel.scripted_reply(
            ("user" if message.type == "human" else "other", message.text) for message in messages
        )
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            message = AIMessage("", tool_calls=[{**reply._asdict(), "id": uuid.uuid4().hex}])
        return ChatResult(generations=[ChatGeneration(message=message)])


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    agent = create_agent(
        model or ScriptedModel(),
        tools=[travel.search_flights],
        system_prompt=travel.SYSTEM_PROMPT,
        checkpointer=TurnkeepSaver(user.keep),
        middleware=[TurnkeepMiddleware(user.keep)],
    )
    state = agent.invoke(
        {"messages": [{"role": "user", "content": text}]},
        {
            "configurable": {"thread_id": thread_id, "user_id": user.id},
            # A model call and its tools are a step each.
            "recursion_limit": 2 * travel.MAX_STEPS,
        },
    )
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    travel.main(chat)

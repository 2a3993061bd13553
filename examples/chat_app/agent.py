"""The agent: an ordinary LangChain one, with Turnkeep's saver and middleware."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph.state import CompiledStateGraph

import turnkeep
from examples.chat_app.scripted import ScriptedModel
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver


def book_flight(destination: str) -> str:
    """Book the next flight to a city."""
    return f"Booked TK729 to {destination}."


def create_assistant(keep: turnkeep.Keep, model: str | None) -> CompiledStateGraph:
    return create_agent(
        model or ScriptedModel(),
        tools=[book_flight],
        system_prompt="You are a travel assistant. Answer briefly.",
        checkpointer=TurnkeepSaver(keep),
        middleware=[
            HumanInTheLoopMiddleware({"book_flight": {"allowed_decisions": ["approve", "reject"]}}),
            TurnkeepMiddleware(keep, budget=turnkeep.Budget(16_000)),
        ],
    )

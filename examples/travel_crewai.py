"""The travel assistant on CrewAI: `python -m examples.travel_crewai`.

For a real model, add `--model openai/gpt-5` or any other name that CrewAI knows.
"""

if not __package__:
    import _script  # noqa: F401

import json
from typing import Any

from crewai import Agent, BaseLLM
from crewai.events.event_listener import event_listener
from crewai.flow import Flow, listen, persist
from crewai.flow.conversational import ConversationConfig, ConversationState
from crewai.memory import Memory
from crewai.tools import tool

import turnkeep
from examples import travel
from turnkeep_crewai import TurnkeepContext, TurnkeepFlowPersistence, TurnkeepStorage


class ScriptedLLM(BaseLLM):
    """Follows the travel script, in the text format of CrewAI's agents when it calls a tool."""

    def call(self, messages: Any, *args: Any, **kwargs: Any) -> str:
        reply = travel.scripted_reply((m["role"], str(m["content"])) for m in messages)
        if isinstance(reply, str):
            return reply
        return f"Thought: Look.\nAction: {reply.name}\nAction Input: {json.dumps(reply.args)}"

    def get_input_tokens_count(self, messages: Any, *args: Any, **kwargs: Any) -> int:
        return len(str(messages)) // 4


scripted_model = ScriptedLLM(model="scripted")


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    event_listener.formatter.verbose = False  # CrewAI would print a panel for every step.
    agent = Agent(
        role="Travel assistant",
        goal="Help the user to travel.",
        backstory=travel.SYSTEM_PROMPT,
        llm=model or scripted_model,
        tools=[tool(travel.search_flights)],
        max_iter=travel.MAX_STEPS,
    )

    @persist(TurnkeepFlowPersistence(user))
    @TurnkeepContext(user)
    @ConversationConfig()
    class TravelFlow(Flow[ConversationState]):
        def route_turn(self, context: dict[str, Any]) -> str:
            return "travel"

        @listen("travel")
        def assist(self) -> str:
            return agent.kickoff(self.conversation_messages).raw

    # Every flow has a memory, which would otherwise open a LanceDB folder.
    flow = TravelFlow(memory=Memory(storage=TurnkeepStorage(user)), suppress_flow_events=True)
    return str(flow.handle_turn(text, session_id=thread_id))


if __name__ == "__main__":
    travel.main(chat)

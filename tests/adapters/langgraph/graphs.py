"""Small graphs, and ways to look at what they stored."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    value: Any


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def reply(state):
    return {"messages": [AIMessage(f"reply {len(state['messages'])}")]}


def chat(saver, *nodes, state=State, **options):
    """Return a graph that runs these nodes in a row."""
    graph, previous = StateGraph(state), START
    for i, node in enumerate(nodes or [reply]):
        graph.add_node(f"n{i}", node, input_schema=state).add_edge(previous, f"n{i}")
        previous = f"n{i}"
    return graph.compile(checkpointer=saver, **options)


def on(thread_id="t", user_id="ann", **more):
    return {"configurable": {"thread_id": thread_id, "user_id": user_id, **more}}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(graph, config=None):
    return [message.text for message in graph.get_state(config or on()).values.get("messages", [])]


def transcript(user, session_id="t"):
    return [(turn.role, turn.content) for turn in user.history.list(session_id)]


def stored_records(user, session_id="t"):
    with user.thread(session_id, source="langgraph").read() as view:
        return dict(view.records())


def file_bytes(place):
    return b"".join(path.read_bytes() for path in Path(place.url).parent.glob("turnkeep.db*"))


class ToolCaller(BaseChatModel):
    """A scripted model: it calls its tool as often as the user's message begins by saying."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        asked = max(i for i, message in enumerate(messages) if isinstance(message, HumanMessage))
        made = (len(messages) - asked - 1) // 2
        call = {"name": "look_up", "args": {"n": made}, "id": f"call-{asked}-{made}"}
        done = made >= int(messages[asked].text.rpartition("</turnkeep_note>")[2].split()[0])
        message = AIMessage("done") if done else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


def agent(saver, **options):
    def look_up(n: int) -> str:
        """Look something up."""
        return f"result {n}"

    return create_agent(ToolCaller(), [look_up], checkpointer=saver, **options)

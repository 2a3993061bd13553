"""The results of tools that finished in a step that did not.

When one of several parallel tools raises or is cancelled, LangGraph keeps the others' results only
as pending writes, and the user's next message discards those. A model that never saw "charged 40
EUR" would charge again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig

from turnkeep_langgraph._compat import CHECKPOINTER_KEY

RESULTS = "turnkeep_results"
"""The key under which the next reply's `response_metadata` keeps them, for later requests."""

# Each run that failed again before a reply has added two checkpoints.
_MOST_CHECKPOINTS = 20


def with_finished_results(
    messages: Sequence[BaseMessage], config: RunnableConfig
) -> tuple[list[BaseMessage], list[dict[str, Any]]]:
    """Return the messages with such results after their calls, and the results that are new."""
    replies = [i for i, message in enumerate(messages) if isinstance(message, AIMessage)]
    new = _pending(messages[replies[-1] :], config) if replies else []
    found = [messages[i].response_metadata.get(RESULTS, ()) for i in replies[1:]] + [new]
    whole = list(messages)
    for position, results in reversed(list(zip(replies, found, strict=False))):
        whole[position + 1 : position + 1] = [ToolMessage(**fields) for fields in results]
    return whole, new


def _pending(tail: Sequence[Any], config: RunnableConfig) -> list[dict[str, Any]]:
    """Return the stored results of those calls of `tail[0]` that the rest does not answer."""
    reply, answered = tail[0], {m.tool_call_id for m in tail if isinstance(m, ToolMessage)}
    missing = {call["id"] for call in reply.tool_calls} - answered
    results = []
    for message in _written(config) if missing else ():
        # Some providers use a call's id again, so nothing from before this reply will do.
        if isinstance(message, AIMessage) and message.id == reply.id:
            break
        if isinstance(message, ToolMessage) and message.tool_call_id in missing:
            missing.remove(message.tool_call_id)
            results.append(
                message.model_dump(include={"content", "tool_call_id", "name", "status"})
            )
    return results


def _written(config: RunnableConfig) -> Iterator[object]:
    """Yield the messages that this graph's latest steps wrote, the newest step first."""
    settings = config["configurable"]
    if not (saver := settings.get(CHECKPOINTER_KEY)):
        return
    graph = settings["checkpoint_ns"].rpartition("|")[0]
    thread = {"configurable": {"thread_id": settings["thread_id"], "checkpoint_ns": graph}}
    for checkpoint in list(saver.list(thread, limit=_MOST_CHECKPOINTS)):
        for _, channel, value in checkpoint.pending_writes or ():
            if channel == "messages":
                yield from value if isinstance(value, list) else [value]

"""The results of tools that finished in a step that did not.

An agent hands its memory a step only once all its tools have finished, so a cancellation or a
timeout would lose the others' results. A model that never saw "charged 40 EUR" would charge again.
A memory is told of neither tools nor the end of a run, but a span handler is.
"""

import logging
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, ToolCallResult
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.span_handlers import NullSpanHandler

from turnkeep import TurnkeepError
from turnkeep.kit import SharedCache
from turnkeep_llamaindex._chat import Chat
from turnkeep_llamaindex._compat import is_run_span, run_id

logger = logging.getLogger("turnkeep")


@dataclass(repr=False)
class _Step:
    chat: Chat
    receipt: dict[str, Any]
    reply: ChatMessage | None = None
    results: dict[str, ChatMessage] = field(default_factory=dict)


# By run. The bound is for runs whose end is never reported.
_steps: SharedCache[str | None, _Step] = SharedCache(10_000)


def watch_step(chat: Chat, receipt: dict[str, Any]) -> None:
    """Store what follows the prompt with this receipt, should the run end before the agent does."""
    _steps.put(run_id(), _Step(chat, receipt))


def stop_watching() -> None:
    _steps.pop(run_id())


async def unstored(chat: Chat, messages: list[ChatMessage]) -> list[ChatMessage]:
    """Return a step's messages, less those that were stored when its run was interrupted."""
    if not messages or (calls := _calls(messages[0])) < 2:
        return messages
    last = await chat.alist(part=slice(-calls, None))
    if messages[0] not in last:
        return messages
    answered = set(map(_call_id, last[last.index(messages[0]) + 1 :]))
    return [m for m in messages[1:] if m.role != "tool" or _call_id(m) not in answered]


def _calls(message: ChatMessage) -> int:
    blocks = sum(isinstance(block, ToolCallBlock) for block in message.blocks)
    return blocks or len(message.additional_kwargs.get("tool_calls") or ())


def _call_id(result: ChatMessage) -> object:
    return result.additional_kwargs.get("tool_call_id")


class _StepSpans(NullSpanHandler):
    def span_exit(self, id_: str, *args: Any, result: Any = None, **kwargs: Any) -> None:
        if (step := _steps.get(run_id())) is None:
            return
        if is_run_span(id_):
            stop_watching()
            _store(step)
        elif isinstance(result, AgentOutput):
            step.reply = result.response
        elif isinstance(result, ToolCallResult):
            extras, blocks = {"tool_call_id": result.tool_id}, result.tool_output.blocks
            message = ChatMessage(role="tool", blocks=blocks, additional_kwargs=extras)
            step.results[result.tool_id] = message

    span_drop = span_exit


def _store(step: _Step) -> None:
    if not (step.reply and 0 < len(step.results) < _calls(step.reply)):
        return
    # This blocks the event loop for one write, as a task would not outlive a loop that is closing.
    try:
        step.chat.append([step.reply, *step.results.values()], receipt=step.receipt)
        step.chat.end()
    except TurnkeepError as error:
        logger.warning("The results of an interrupted step were not saved: %s", error)


get_dispatcher().add_span_handler(_StepSpans())

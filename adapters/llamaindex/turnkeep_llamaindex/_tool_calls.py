"""Tells whether a tool is running. What a tool says to a sub-agent is the model's, not the user's.

A sub-agent's run knows nothing of its caller, but it inherits the caller's context variables. So a
span handler, which LlamaIndex calls in the tool's own context, keeps one.
"""

from contextvars import ContextVar
from typing import Any

from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.tools import BaseTool

from turnkeep.kit import SharedCache
from turnkeep_llamaindex._compat import run_id

_depth: ContextVar[int] = ContextVar("turnkeep_tool_depth", default=0)
# By run and call. An agent's message for a result has neither the tool's name nor its failure.
_outcomes: SharedCache[tuple[str | None, str], tuple[str, bool]] = SharedCache(10_000)


def outcome_of(call_id: str) -> tuple[str | None, bool]:
    """Return the tool's name and whether it failed, for a call that this run has made."""
    return _outcomes.get((run_id(), call_id)) or (None, False)


def is_in_tool() -> bool:
    return _depth.get() > 0


class _ToolSpans(NullSpanHandler):
    def span_enter(self, *args: Any, instance: Any = None, **kwargs: Any) -> None:
        if isinstance(instance, BaseTool):
            _depth.set(_depth.get() + 1)

    def span_exit(
        self, *args: Any, instance: Any = None, result: Any = None, **kwargs: Any
    ) -> None:
        if isinstance(result, ToolCallResult):
            _outcomes.put(
                (run_id(), result.tool_id), (result.tool_name, result.tool_output.is_error)
            )
        if isinstance(instance, BaseTool):
            _depth.set(_depth.get() - 1)

    span_drop = span_exit


get_dispatcher().add_span_handler(_ToolSpans())

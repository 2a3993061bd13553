"""Tells whether a tool is running. What a tool says to a sub-agent is the model's, not the user's.

A sub-agent's run knows nothing of its caller, but it inherits the caller's context variables. So a
span handler, which LlamaIndex calls in the tool's own context, keeps one.
"""

from contextvars import ContextVar
from typing import Any

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.tools import BaseTool

_depth: ContextVar[int] = ContextVar("turnkeep_tool_depth", default=0)


def is_in_tool() -> bool:
    return _depth.get() > 0


class _ToolSpans(NullSpanHandler):
    def span_enter(self, *args: Any, instance: Any = None, **kwargs: Any) -> None:
        if isinstance(instance, BaseTool):
            _depth.set(_depth.get() + 1)

    def span_exit(self, *args: Any, instance: Any = None, **kwargs: Any) -> None:
        if isinstance(instance, BaseTool):
            _depth.set(_depth.get() - 1)

    span_drop = span_exit


get_dispatcher().add_span_handler(_ToolSpans())

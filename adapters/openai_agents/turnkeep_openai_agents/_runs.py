"""Tells one run from another. The SDK names no run to a session or a filter, but its spans do."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agents import FunctionSpanData, GuardrailSpanData, TaskSpanData, get_current_trace

from turnkeep import TurnkeepError
from turnkeep.kit import Exchange
from turnkeep_openai_agents._compat import open_spans

_CALLBACKS = FunctionSpanData, GuardrailSpanData


@dataclass(eq=False, repr=False)
class Run:
    """What a session and its filter know of one run."""

    exchange: Exchange | None = None
    """Set by the run's first write."""
    unchecked: list[str] = field(default_factory=list)
    """The refs of the user's turns that a guardrail may still refuse."""
    receipts: list[dict[str, Any]] = field(default_factory=list)
    """One for each request so far."""
    stored_receipts: int = 0
    id: object = field(default_factory=object)

    def take_receipt(self) -> dict[str, Any] | None:
        """Return the last request's receipt, unless it has been taken before."""
        new, self.stored_receipts = self.receipts[self.stored_receipts :], len(self.receipts)
        return new[-1] if new else None

    def end_with(self, task: asyncio.Task[Any], *, is_open: bool) -> None:
        """While the exchange is open, have the end of the run's task send what it holds.

        The SDK does not tell a session that a run has failed, or has stopped at a tool's result.
        """
        task.remove_done_callback(self._end_soon)
        if is_open:
            task.add_done_callback(self._end_soon)

    def _end_soon(self, task: object) -> None:
        def end() -> None:
            # What could not be sent is still held, and the `Keep` tries again and reports it.
            with suppress(TurnkeepError):
                if self.exchange:
                    self.exchange.end()

        # Not a task, because the event loop may be about to stop.
        threading.Thread(target=end, name="turnkeep-end").start()


def current_scope() -> object:
    """Return an object that lives as long as the current run or tool call, or None outside any."""
    spans = (s for s in open_spans() if isinstance(s.span_data, (TaskSpanData, *_CALLBACKS)))
    # A run can be configured to have no span of its own.
    return next(spans, None) or get_current_trace()


def is_nested() -> bool:
    """Whether a tool or a guardrail is running. What it says to an agent is not the user's."""
    return any(isinstance(span.span_data, _CALLBACKS) for span in open_spans())

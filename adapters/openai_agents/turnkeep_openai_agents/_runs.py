"""Tells one run from another. The SDK names no run to a session or a filter, but its spans do."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from agents import FunctionSpanData, GuardrailSpanData, Span, TaskSpanData, get_current_trace

from turnkeep import TurnkeepError, User, ValidationError
from turnkeep.kit import Exchange
from turnkeep_openai_agents._compat import open_spans

_CALLBACKS = FunctionSpanData, GuardrailSpanData


@dataclass(eq=False, repr=False)
class Run:
    """What a session and its filter know of one run."""

    has_span: bool = True
    """If not, it is known only by its trace, and may be the application's own calls."""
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


_runs: WeakKeyDictionary[object, dict[tuple[User, str], Run]] = WeakKeyDictionary()


def current_run(user: User, session_id: str, *, is_filter: bool = False) -> Run | None:
    """Return the caller's run on this session, whichever object stands for it, or None.

    Raise `ValidationError` if the run's filter would tell it of another user than its session's.
    """
    if (scope := _current_scope()) is None:
        return None
    runs = _runs.setdefault(scope, {})
    run = runs.setdefault((user, session_id), Run(has_span=isinstance(scope, Span)))
    (owner, _), first = next(iter(runs.items()))
    # A streamed run may filter its first request before it stores its input.
    is_pair = is_filter or (first.receipts and not first.exchange)
    if run.has_span and is_pair and (owner.tenant, owner.id) != (user.tenant, user.id):
        raise ValidationError(
            "The run's TurnkeepInputFilter was made for another user's session. "
            "Make a filter, and its RunConfig, for each session."
        )
    return run


def _current_scope() -> object:
    """Return an object that lives as long as the current run or tool call, or None outside any."""
    spans = (s for s in open_spans() if isinstance(s.span_data, (TaskSpanData, *_CALLBACKS)))
    # A run can be configured to have no span of its own.
    return next(spans, None) or get_current_trace()


def is_nested() -> bool:
    """Whether a tool, a guardrail or a run's hook is speaking, whose words are not the user's."""
    spans = [span.span_data for span in open_spans()]
    runs = sum(isinstance(span, TaskSpanData) for span in spans)
    return runs > 1 or any(isinstance(span, _CALLBACKS) for span in spans)

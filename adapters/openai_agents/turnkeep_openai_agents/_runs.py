"""Tells one run from another. The SDK names no run to a session or a filter, but its spans do."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import (
    FunctionSpanData,
    GuardrailSpanData,
    InputGuardrailTripwireTriggered,
    Span,
    TaskSpanData,
    get_current_trace,
)

from turnkeep import Draft, TurnkeepError, User, ValidationError
from turnkeep.kit import Exchange
from turnkeep_openai_agents._compat import on_finish, open_spans
from turnkeep_openai_agents._guardrails import Unanswered

_Key = tuple[User, str]

_CALLBACKS = FunctionSpanData, GuardrailSpanData


@dataclass(eq=False, repr=False)
class Run:
    """What a session and its filter know of one run."""

    has_span: bool = True
    """If not, it is known only by its trace, and may be the application's own calls."""
    exchange: Exchange | None = None
    """Set by the run's first write."""
    is_open: bool = False
    """Whether its last write calls for another."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """The user's messages that a guardrail may still refuse, by their refs."""
    receipts: list[dict[str, Any]] = field(default_factory=list)
    """One for each request so far."""
    stored_receipts: int = 0
    id: object = field(default_factory=object)

    def take_receipt(self) -> dict[str, Any] | None:
        """Return the last request's receipt, unless it has been taken before."""
        new, self.stored_receipts = self.receipts[self.stored_receipts :], len(self.receipts)
        return new[-1] if new else None

    def end(self, key: _Key, error: BaseException | None) -> None:
        """Block the messages that got no reply, and send what the exchange holds."""
        if not (exchange := self.exchange) or not (self.unchecked or self.is_open):
            return
        earlier = _endings.get(key)
        # A streamed run whose guardrail trips after the model's reply drops it, and ends as usual.
        is_dropped = error is None and self.has_span
        is_refused = is_dropped or isinstance(error, InputGuardrailTripwireTriggered)

        def block(draft: Draft) -> None:
            # The session may have been deleted meanwhile.
            left = {turn.ref: turn.content for turn in draft.log() if turn.ref in self.unchecked}
            Unanswered(draft).block(left, is_refused=is_refused)

        def end() -> None:
            if earlier:
                earlier.join()
            # The turns are retracted already. What could not be sent is still held, and the `Keep`
            # tries again and reports it.
            with suppress(TurnkeepError):
                if self.unchecked:
                    exchange.update(block, through=False)
                exchange.end()

        # Not a task, because the event loop may be about to stop.
        (thread := threading.Thread(target=end, name="turnkeep-end")).start()
        _endings[key] = thread


_runs: WeakKeyDictionary[object, dict[_Key, Run]] = WeakKeyDictionary()
_endings: WeakValueDictionary[_Key, threading.Thread] = WeakValueDictionary()


def wait_for_ended_runs(user: User, session_id: str) -> None:
    if thread := _endings.get((user, session_id)):
        thread.join()


def current_run(user: User, session_id: str, *, is_filter: bool = False) -> Run | None:
    """Return the caller's run on this session, whichever object stands for it, or None.

    Raise `ValidationError` if the run's filter would tell it of another user than its session's.
    """
    if (scope := _current_scope()) is None:
        return None
    runs = _runs.setdefault(scope, {})
    if (run := runs.get(key := (user, session_id))) is None:
        run = runs[key] = Run(has_span=isinstance(scope, Span))
        on_finish(scope, partial(run.end, key))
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

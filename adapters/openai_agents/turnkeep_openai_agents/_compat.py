"""All that this adapter uses of the SDK that it does not promise to keep.

`tests/adapters/openai_agents/test_compat.py` has a test for each. `TurnkeepSession` also offers
`_get_compaction_snapshot`, which is tested there too.
"""

import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from agents import Span, get_current_span
from agents.run_internal.turn_preparation import get_handoffs, get_output_schema

__all__ = ["CompactionSnapshot", "get_handoffs", "get_output_schema", "on_finish", "open_spans"]


class CompactionSnapshot(NamedTuple):
    """The end of a session, as the compaction wrapper reads it in order to replace part of it."""

    items: list[Any]
    complete: bool
    replace_suffix: Callable[[int, list[Any]], Awaitable[bool]]


def on_finish(scope: Any, callback: Callable[[BaseException | None], None]) -> None:
    """Call back when a span or a trace ends, with the error that is passing through it, if any.

    The SDK tells a session nothing of a run's end, and with tracing off it tells no processor.
    """
    finish = scope.finish

    def finish_and_tell(*args: Any, **kwargs: Any) -> None:
        vars(scope).pop("finish", None)
        finish(*args, **kwargs)
        callback(sys.exception())

    scope.finish = finish_and_tell


def open_spans() -> Iterator[Span[Any]]:
    """Yield the spans around the caller, innermost first. The SDK opens them with tracing off too.

    A span that is not recorded has no `parent_id`, but it knows which one it replaced as current.
    """
    span: Any = get_current_span()
    while isinstance(span, Span):
        yield span
        token = span._prev_span_token  # type: ignore[attr-defined]
        span = token and token.old_value

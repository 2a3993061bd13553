"""Watches what a saver is not told: a run's input and end, and what a model was given.

LangChain only offers a process-wide way to add callback handlers. The first saver adds one, and the
first that batches adds a second, which sends a run's held writes off the event loop.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from turnkeep.kit import Exchange, SharedCache

_MOST_QUESTIONS = 16_384

# A graph reads its thread straight after it starts, so the run last started is the reader.
_last_started: ContextVar[UUID | None] = ContextVar("turnkeep_run", default=None)
_last_input: ContextVar[Any] = ContextVar("turnkeep_input", default=...)
_open_runs: dict[UUID | None, list[Exchange]] = {}
_given_to_model: SharedCache[str, bool] = SharedCache(_MOST_QUESTIONS)


class _Starts(BaseCallbackHandler):
    # Any other handler of an async run gets a copy of its context.
    run_inline = True
    ignore_llm = ignore_retriever = ignore_agent = ignore_custom_event = True
    sees_ends = False

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **_: Any
    ) -> None:
        for prompt in messages:
            for message in takewhile(lambda each: each.type != "ai", reversed(prompt)):
                if message.id:
                    _given_to_model.put(message.id, True)

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **_: Any) -> None:
        _last_input.set(inputs)
        if self.sees_ends:
            _open_runs.setdefault(run_id, [])
            _last_started.set(run_id)


class _Ends(BaseCallbackHandler):
    """Not inline, or its send would block the event loop."""

    # A send that fails must reach the caller of the run.
    raise_error = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_custom_event = True

    def on_chain_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        for exchange in _open_runs.pop(run_id, ()):
            exchange.end()

    on_chain_error = on_chain_end


@cache
def _install(cls: type[BaseCallbackHandler]) -> None:
    handler = cls()
    register_configure_hook(ContextVar("turnkeep_handler", default=handler), inheritable=False)


def watch(*, runs: bool) -> None:
    """Start watching model calls and inputs and, with `runs`, the end of each run too."""
    _install(_Starts)
    if runs:
        _install(_Ends)
        _Starts.sees_ends = True


def input_of_run() -> Any:
    """Return what the calling run was given, or `...` if unseen. Ask before it runs a node."""
    return _last_input.get()


def was_given_to_model(message_id: str) -> bool:
    return bool(_given_to_model.get(message_id))


def note_unseen(message_ids: Iterable[str]) -> None:
    """Note a caller's messages, whose ids another thread or an earlier wording may have had."""
    for message_id in message_ids:
        _given_to_model.pop(message_id)


def hold_until_run_ends(exchange: Exchange) -> None:
    """Hold the calling run's writes, unless it started before runs were watched."""
    if (exchanges := _open_runs.get(_last_started.get())) is not None:
        exchanges.append(exchange)
        exchange.hold()

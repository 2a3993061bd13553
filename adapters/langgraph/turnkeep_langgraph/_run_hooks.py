"""Ends a thread's exchange when its run ends.

A saver cannot tell the end of a run from its arguments, so callback handlers watch. LangChain only
offers a process-wide way to add them, so they are installed by the first saver that batches.
"""

from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from turnkeep.kit import Exchange

# A graph reads its thread straight after it starts, so the run last started is the reader.
_last_started: ContextVar[UUID | None] = ContextVar("turnkeep_run", default=None)
_open_runs: dict[UUID | None, list[Exchange]] = {}


class _ChainHandler(BaseCallbackHandler):
    # A send that fails must reach the caller of the run.
    raise_error = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_custom_event = True


class _Starts(_ChainHandler):
    # Any other handler of an async run gets a copy of its context.
    run_inline = True

    def on_chain_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        _open_runs.setdefault(run_id, [])
        _last_started.set(run_id)


class _Ends(_ChainHandler):
    """Not inline, or its send would block the event loop."""

    def on_chain_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        for exchange in _open_runs.pop(run_id, ()):
            exchange.end()

    on_chain_error = on_chain_end


@cache
def watch_runs() -> None:
    for handler in (_Starts(), _Ends()):
        register_configure_hook(ContextVar("turnkeep_handler", default=handler), inheritable=False)


def hold_until_run_ends(exchange: Exchange) -> None:
    """Hold the calling run's writes, unless it started before runs were watched."""
    if (exchanges := _open_runs.get(_last_started.get())) is not None:
        exchanges.append(exchange)
        exchange.hold()

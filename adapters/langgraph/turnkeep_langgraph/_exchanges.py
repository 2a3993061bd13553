"""Ends a thread's exchange when its run ends.

A saver cannot tell the end of a run from its arguments, so a callback handler watches. LangChain
only offers a process-wide way to add one, so it is installed by the first saver that batches.
"""

import threading
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from turnkeep import Thread


class RunWatcher(BaseCallbackHandler):
    # A send that fails must reach the caller of the run.
    raise_error = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_custom_event = True

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_ids: dict[UUID, str] = {}
        self._runs: dict[str, dict[UUID, list[Thread]]] = {}

    def begin(self, thread: Thread) -> None:
        """Open an exchange, unless no run is being watched that would end it.

        The caller is one of the runs now open on this thread id, but there is no telling which,
        so the first of them to end closes it. Writes after that are sent one by one.
        """
        with self._lock:
            runs = list(self._runs.get(thread.session_id, {}).values())
        if runs:
            thread.begin(cached=True)
            for threads in runs:
                threads.append(thread)

    def on_chain_start(
        self, *args: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        if metadata and (thread_id := metadata.get("thread_id")) is not None:
            with self._lock:
                self._thread_ids[run_id] = str(thread_id)
                self._runs.setdefault(str(thread_id), {}).setdefault(run_id, [])

    def on_chain_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            if (thread_id := self._thread_ids.pop(run_id, None)) is None:
                return
            threads = self._runs[thread_id].pop(run_id)
            if not self._runs[thread_id]:
                del self._runs[thread_id]
        for thread in threads:
            thread.end()

    on_chain_error = on_chain_end


@cache
def watcher() -> RunWatcher:
    handler = RunWatcher()
    register_configure_hook(ContextVar("turnkeep_runs", default=handler), inheritable=False)
    return handler

"""Async twins of blocking methods."""

import asyncio
import contextvars
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from turnkeep._process import ProcessAware

P = ParamSpec("P")
R = TypeVar("R")

# Threads start only as they are needed, and most of them sleep on a lock, a socket or a job.
MAX_THREADS = 256


class _Threads(ProcessAware):
    def __init__(self) -> None:
        self.after_fork_in_child()
        self.watch_process()

    def after_fork_in_child(self) -> None:
        self.executor = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="turnkeep")


_threads = _Threads()


def async_twin(method: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Return an async function with the same signature that runs `method` in a thread.

    The threads are Turnkeep's own, so the event loop's default executor stays free. Cancelling the
    caller does not stop the thread, so a write is never cut in half.
    """

    @functools.wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        call = functools.partial(method, *args, **kwargs)
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        return await loop.run_in_executor(_threads.executor, context.run, call)

    twin.__name__ = f"a{method.__name__}"
    return twin


def async_iterator_twin(
    method: Callable[P, Generator[R, None, None]],
) -> Callable[P, AsyncGenerator[R, None]]:
    """Like `async_twin` for a method that returns a generator, which is read in small batches."""

    @functools.wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[R, None]:
        values = await async_twin(method)(*args, **kwargs)
        take = async_twin(lambda: list(islice(values, 100)))
        try:
            while batch := await take():
                for value in batch:
                    yield value
        finally:
            # After a cancellation a thread may still be reading. It closes when that lets go.
            if not values.gi_running:  # type: ignore[attr-defined]
                await async_twin(values.close)()

    twin.__name__ = f"a{method.__name__}"
    return twin

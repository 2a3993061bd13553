"""Lists checkpoints a page at a time, and holds no thread's lock while the caller has one."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from turnkeep import Thread, View
from turnkeep_langgraph import _checkpoints
from turnkeep_langgraph._owner import Threads
from turnkeep_langgraph._records import Records, Stored

_PAGE = 64


def newest_first(
    threads: Threads,
    records_of: Callable[[View], Records],
    config: RunnableConfig,
    filter: dict[str, Any],
    before_id: str | None,
    limit: int | None,
) -> Iterator[CheckpointTuple]:
    ids = config.get("configurable", {})
    thread_id, ns, wanted = map(ids.get, ("thread_id", "checkpoint_ns", "checkpoint_id"))
    size = None if filter or wanted else limit
    # A page over all namespaces costs a read of them all, so those are not paged.
    if ns is not None:
        size = min(size or _PAGE, _PAGE)

    def scan(thread: Thread) -> Iterator[tuple[Thread, Stored]]:
        before, cached = before_id, thread_id is not None
        while True:
            with thread.read(cached=cached) as view:
                records = records_of(view)
                if wanted and ns is not None:
                    page = [stored] if (stored := records.get(ns, wanted)) else []
                else:
                    page = records.checkpoints(ns, before=before, limit=size)
            for stored in page:
                if (wanted and stored.id != wanted) or (before and stored.id >= before):
                    continue
                metadata = records.plain.unpack(stored.metadata) if filter else {}
                if all(metadata.get(key) == value for key, value in filter.items()):
                    yield thread, stored
            if len(page) != size:
                return
            before, cached = page[-1].id, True

    streams = map(scan, _addressed(threads, config))
    merged = heapq.merge(*streams, key=lambda found: found[1].id, reverse=True)
    for thread, stored in itertools.islice(merged, limit):
        with thread.read(cached=True) as view:
            named = thread.session_id if thread_id is None else thread_id
            found = _checkpoints.read(records_of(view), stored, named)
        yield found


def _addressed(threads: Threads, config: RunnableConfig) -> list[Thread]:
    configurable = config.get("configurable", {})
    if configurable.get("thread_id") is not None:
        return [thread] if (thread := threads.find(threads.call(config))) else []
    user_id = threads.user_id(config) if configurable else None
    return [thread for thread in threads.directory.all() if user_id in (None, thread.user.id)]

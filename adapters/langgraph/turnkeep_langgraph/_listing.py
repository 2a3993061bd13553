"""Lists checkpoints a page at a time, and holds no thread's lock while the caller has one."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from turnkeep import View
from turnkeep.kit import Exchange, retry_stale_reads
from turnkeep_langgraph import _checkpoints
from turnkeep_langgraph._owner import Threads
from turnkeep_langgraph._records import CheckpointRecords, StoredCheckpoint

_PAGE = 64


def newest_first(
    threads: Threads,
    records_of: Callable[[View], CheckpointRecords],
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

    def scan(exchange: Exchange) -> Iterator[tuple[Exchange, StoredCheckpoint]]:
        before = before_id
        while True:
            with exchange.read() as view:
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
                    yield exchange, stored
            if len(page) != size:
                return
            before = page[-1].id

    @retry_stale_reads
    def load(exchange: Exchange, listed: StoredCheckpoint) -> CheckpointTuple | None:
        named = exchange.thread.session_id if thread_id is None else thread_id
        with exchange.read() as view:
            # It may have been deleted since it was listed.
            stored = (records := records_of(view)).get(listed.ns, listed.id)
            return stored and _checkpoints.read(records, stored, named)

    streams = map(scan, _addressed(threads, config))
    merged = heapq.merge(*streams, key=lambda found: found[1].id, reverse=True)
    for listed in itertools.islice(merged, limit):
        if found := load(*listed):
            yield found


def _addressed(threads: Threads, config: RunnableConfig) -> list[Exchange]:
    configurable = config.get("configurable", {})
    if configurable.get("thread_id") is not None:
        exchange = threads.exchange(config)
        exchange.refresh()
        return [Exchange(exchange.thread, fresh=True)] if exchange.exists() else []
    user_id = threads.user_id(config) if configurable else None
    return [Exchange(one) for one in threads.directory.all() if user_id in (None, one.user.id)]

"""Lists what another saver or store holds, without loading it.

The public methods cannot do that for LangGraph's SQL classes: `PostgresSaver.list` fetches every
value at once, a checkpoint's writes come without their task paths, items come without their TTL,
and the pages of a search overlap where rows were written in one instant. So for those classes the
keys are read from their tables. Values always come through the public methods.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore

from turnkeep import DataError
from turnkeep_langgraph import _compat
from turnkeep_langgraph._store import SOURCE, TurnkeepStore, key_of

_PAGE = 500
_SQL_CLASSES = {
    f"{prefix}{database}{kind}": database
    for prefix in ("", "Async")
    for database in ("Sqlite", "Postgres")
    for kind in ("Saver", "Store")
}


class Entry(NamedTuple):
    updated_at: datetime
    namespace: tuple[str, ...]
    key: str
    ttl: float | None = None


def thread_ids(saver: BaseCheckpointSaver[Any]) -> list[Any]:
    if _database(saver):
        return [row[0] for row in _query(saver, "SELECT DISTINCT thread_id FROM checkpoints")]
    return list(dict.fromkeys(one.config["configurable"]["thread_id"] for one in saver.list(None)))


def checkpoint_ids(saver: BaseCheckpointSaver[Any], thread_id: Any) -> list[tuple[str, str]]:
    """Return the id and namespace of each of a thread's checkpoints, oldest first."""
    if _database(saver):
        sql = "SELECT checkpoint_id, checkpoint_ns FROM checkpoints WHERE thread_id = ?"
        return sorted(_query(saver, sql, str(thread_id)))
    found = (
        c.config["configurable"] for c in saver.list({"configurable": {"thread_id": thread_id}})
    )
    return sorted((ids["checkpoint_id"], ids.get("checkpoint_ns", "")) for ids in found)


def task_paths(saver: BaseCheckpointSaver[Any], config: RunnableConfig) -> dict[str, str]:
    """Return the path of each task that wrote to a checkpoint, where the saver has it."""
    ids = config["configurable"]
    key = ids["thread_id"], ids["checkpoint_ns"], ids["checkpoint_id"]
    if isinstance(saver, InMemorySaver):
        return {write[0]: write[3] for write in saver.writes.get(key, {}).values() if write[3]}
    if not (database := _database(saver)) or not _compat.has_task_paths(saver):
        return {}
    table = "writes" if database == "Sqlite" else "checkpoint_writes"
    sql = (
        f"SELECT DISTINCT task_id, task_path FROM {table} WHERE task_path != ''"
        " AND thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
    )
    return dict(_query(saver, sql, *map(str, key)))


def entries(store: BaseStore) -> list[Entry]:
    """Return the keys of a store's unexpired items, oldest first."""
    now = datetime.now(UTC)
    if not _database(store):
        found = list(_listed(store, now) if isinstance(store, TurnkeepStore) else _searched(store))
        if len({(entry.namespace, entry.key) for entry in found}) < len(found):
            raise DataError("The old store's pages overlap. Stop writing to it, and run again.")
        return sorted(found)
    rows = _query(store, "SELECT updated_at, prefix, key, ttl_minutes, expires_at FROM store")
    return sorted(
        Entry(in_utc(updated_at), tuple(prefix.split(".")), key, ttl)
        for updated_at, prefix, key, ttl, expires_at in rows
        if expires_at is None or in_utc(expires_at) > now
    )


def _listed(store: TurnkeepStore, now: datetime) -> Iterator[Entry]:
    """Each item's TTL is the time that it has left."""
    offset = 0
    while page := store.keep.state.list(source=SOURCE, limit=_PAGE, offset=offset):
        for item in page:
            ttl = (item.expires_at - now) / timedelta(minutes=1) if item.expires_at else None
            yield Entry(item.updated_at, item.namespace, key_of(item), ttl)
        offset += len(page)


def _searched(store: BaseStore) -> Iterator[Entry]:
    offset = 0
    # Only an empty page is the end: a store may give fewer than it is asked for.
    while page := store.search((), limit=_PAGE, offset=offset, refresh_ttl=False):
        yield from (Entry(in_utc(item.updated_at), item.namespace, item.key) for item in page)
        offset += len(page)


def in_utc(when: datetime | str) -> datetime:
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def _database(source: object) -> str | None:
    names = (
        cls.__name__ for cls in type(source).__mro__ if cls.__module__.startswith("langgraph.")
    )
    return next(filter(None, map(_SQL_CLASSES.get, names)), None)


def _query(source: Any, sql: str, *params: str) -> list[Any]:
    if _database(source) == "Postgres":
        sql = sql.replace("?", "%s")
    rows = _compat.query(source, sql, params)
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]

"""Moving memory records and flows in from CrewAI's stores, and out to them."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from crewai.flow.persistence.base import FlowPersistence
from crewai.memory.storage.backend import StorageBackend
from crewai.memory.types import MemoryRecord

from turnkeep import DataError, ValidationError, async_twin
from turnkeep.kit import Migrated, Migration, checks_flags
from turnkeep_crewai import _compat, _flow_copy
from turnkeep_crewai._persistence import TurnkeepFlowPersistence
from turnkeep_crewai._records import key_of, naive_utc
from turnkeep_crewai._storage import TurnkeepStorage

_Ours = TurnkeepStorage | TurnkeepFlowPersistence


@checks_flags
def migrate(
    old: StorageBackend | FlowPersistence,
    new: StorageBackend | FlowPersistence,
    *,
    user_of: Callable[[Any], object] | None = None,
    threads: Iterable[str] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy memory records or flows into Turnkeep or out of it, and check the copy.

    `old` is only read, and running it again adds what is missing. A record or a flow that cannot be
    copied does not stop the others: `DataError` names them at the end.

    Args:
        old: A memory's storage, such as `LanceDBStorage`, or a flow's persistence.
        new: One of the same kind.
        user_of: A function from a `MemoryRecord`, or a flow's id, to its `User` or their id. By
            default all are those of the user of `new`.
        threads: The ids of the flows or the records to copy, if not all of them.
        progress: Whether to draw a progress bar on standard error.
    """
    if not isinstance(new, _Ours) and (user_of or not isinstance(old, _Ours)):
        raise ValidationError("new must be a Turnkeep store, or else old must, with no user_of")
    migration = Migration(progress=progress, user_of=user_of, threads=threads)
    if isinstance(old, FlowPersistence) and isinstance(new, FlowPersistence):
        with migration:
            ids = migration.select(lambda: _flow_copy.flow_ids(old))
            count = migration.copy("Flow", ids, partial(_copy_flow, migration, old, new))
        return Migrated(threads=len(ids), messages=count)
    if isinstance(old, StorageBackend) and isinstance(new, StorageBackend):
        with migration:
            ids = migration.select(lambda: _record_ids(old))
            count = migration.copy_batches("Record", ids, partial(_copy_page, migration, old, new))
        return Migrated(items=count)
    raise ValidationError(
        "migrate takes two storages, such as LanceDBStorage and TurnkeepStorage, or two flow "
        f"persistences; it was given {type(old).__name__} and {type(new).__name__}"
    )


amigrate = async_twin(migrate)


def _copy_flow(migration: Migration, old: FlowPersistence, new: FlowPersistence, id_: str) -> int:
    if isinstance(new, TurnkeepFlowPersistence):
        new = TurnkeepFlowPersistence(owner := migration.owner(id_, new._user))
        if isinstance(old, TurnkeepFlowPersistence):
            migration.transfer(old._exchange(id_).thread, owner)
    return _flow_copy.copy(old, new, id_)


def _record_ids(storage: StorageBackend) -> list[str]:
    if _compat.is_lancedb(storage):
        return _compat.lancedb_ids(storage)
    # Pages could overlap where records were made in one instant.
    return [record.id for record in storage.list_records(limit=storage.count())][::-1]


def _get(storage: StorageBackend, ids: Sequence[str]) -> dict[str, MemoryRecord]:
    found: Iterable[MemoryRecord | None]
    if isinstance(storage, TurnkeepStorage):
        (cache := storage._cache()).revalidate(force=True)
        found = cache.records(cache.list_items(keys=list(map(key_of, ids)), limit=None))
    elif _compat.is_lancedb(storage):
        found = _compat.lancedb_records(storage, ids)
    else:
        found = map(storage.get_record, ids)
    return {record.id: _normalised(record) for record in found if record}


def _normalised(record: MemoryRecord) -> MemoryRecord:
    """Return a record without what stores differ in: LanceDB has zeros for no embedding."""
    return record.model_copy(
        update={
            "created_at": naive_utc(record.created_at),
            "last_accessed": naive_utc(record.last_accessed),
            "source": record.source or None,
            "embedding": record.embedding if any(record.embedding or ()) else None,
        }
    )


def _copy_page(
    migration: Migration, old: StorageBackend, new: StorageBackend, ids: Sequence[str]
) -> int:
    if len(originals := _get(old, ids)) < len(ids):
        raise ValidationError("the old store has no such record")
    if not isinstance(new, TurnkeepStorage):
        return _store(new, list(originals.values()))
    by_user = defaultdict(list)
    for record in originals.values():
        by_user[migration.owner(record, new._user)].append(record)
    return sum(_store(TurnkeepStorage(user), records) for user, records in by_user.items())


def _store(storage: StorageBackend, records: list[MemoryRecord]) -> int:
    held = _get(storage, [record.id for record in records])
    added = [record for record in records if record.id not in held]
    changed = [record for record in records if record.id in held and _is_ahead(record, held)]
    if added:
        storage.save(added)
    for record in changed:
        storage.update(record)
    if written := added + changed:
        held = _get(storage, [record.id for record in written])
    for record in written:
        if record.id not in held or not _is_same(record, held[record.id]):
            raise DataError("it differs from its copy")
    return len(records)


def _fields(record: MemoryRecord) -> dict[str, Any]:
    return record.model_dump(exclude={"embedding", "last_accessed"})


def _is_ahead(record: MemoryRecord, held: dict[str, MemoryRecord]) -> bool:
    """`Memory.update` sets `last_accessed`, and a record has no other time of change."""
    copy = held[record.id]
    return record.last_accessed > copy.last_accessed and _fields(record) != _fields(copy)


def _is_same(record: MemoryRecord, copy: MemoryRecord) -> bool:
    vectors = (array("f", each.embedding or ()) for each in (record, copy))
    return _fields(record) == _fields(copy) and next(vectors) == next(vectors)

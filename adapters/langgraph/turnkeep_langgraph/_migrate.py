"""Moving in from another saver or store, and out to one."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import islice, takewhile
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from turnkeep import DataError, ValidationError, async_twin
from turnkeep.kit import Migrated, Migration, checks_flags
from turnkeep_langgraph import _compat, _sources
from turnkeep_langgraph._batches import Batch, as_json
from turnkeep_langgraph._owner import UserId
from turnkeep_langgraph._saver import TurnkeepSaver
from turnkeep_langgraph._sources import Entry
from turnkeep_langgraph._store import SOURCE, TurnkeepStore
from turnkeep_langgraph._thread_copy import ThreadCopy, recorded_owner

_Ours = TurnkeepSaver | TurnkeepStore


@checks_flags
def migrate(
    old: BaseCheckpointSaver[Any] | BaseStore,
    new: BaseCheckpointSaver[Any] | BaseStore,
    *,
    user_of: Callable[[Any], UserId | None] | None = None,
    threads: Iterable[Any] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy a saver or a store into Turnkeep or out of it, and check the copy.

    `old` is only read. Running it again adds what is missing, and undoes nothing that was done in
    `new` except deletions. A thread or an item that cannot be copied does not stop the others:
    `DataError` names them at the end.

    Args:
        old: Any saver or store. For an async one, await `amigrate` in its event loop.
        new: One of the same kind.
        user_of: A function from a thread's id, or an item's namespace, to its owner or None. By
            default `new` decides, for a thread from the `user_id` that its first run recorded.
        threads: The ids of the threads to copy, if not all of them.
        progress: Whether to draw a progress bar on standard error.
    """
    if not isinstance(new, _Ours) and (user_of or not isinstance(old, _Ours)):
        raise ValidationError("new must be Turnkeep's, or else old must, with no user_of")
    if _is_bound_to_this_loop(old) or _is_bound_to_this_loop(new):
        raise ValidationError("An async saver or store needs `await amigrate(old, new)`")

    if isinstance(old, BaseCheckpointSaver) and isinstance(new, BaseCheckpointSaver):
        owner_of = cache(partial(recorded_owner, old, new)) if user_of is None else user_of
        with Migration(progress=progress, user_of=owner_of, threads=threads) as migration:
            ids = migration.select(lambda: _sources.thread_ids(old))
            # Each checkpoint is counted in two halves: when it is copied, and when it is checked.
            tick = partial(migration.counter("Checkpoints copied and checked"), 0.5)
            copy_of = partial(ThreadCopy, old, new)
            count = migration.copy(
                "Thread", ids, lambda i: copy_of(i).run(migration, owner_of, tick)
            )
        return Migrated(threads=len(ids), checkpoints=count)
    if isinstance(old, BaseStore) and isinstance(new, BaseStore) and threads is None:
        with Migration(progress=progress, user_of=user_of) as migration:
            if isinstance(new, TurnkeepStore):
                new = copy.copy(new)
                new._user_of = user_of or new._user_of
                if isinstance(old, TurnkeepStore):
                    _transfer_items(old, new)
            entries, copy_page = _sources.entries(old), partial(_copy_page, old, new)
            count = migration.copy_batches("Item", entries, copy_page, describe=_describe)
        return Migrated(items=count)
    raise ValidationError(
        "migrate takes two savers or, without threads=, two stores; "
        f"it was given {type(old).__name__} and {type(new).__name__}"
    )


amigrate = async_twin(migrate)


def _is_bound_to_this_loop(holder: object) -> bool:
    try:
        return _compat.loop_of(holder) is asyncio.get_running_loop()
    except RuntimeError:
        return False


def _describe(entry: Entry) -> str:
    return f"{entry.key!r:.100} in {entry.namespace!r:.200}"


def _transfer_items(old: TurnkeepStore, new: TurnkeepStore) -> None:
    """Load the items from an export, which has the owners, times and expiry that `get` hides."""
    with closing(old.keep.export(tenant=_tenant(old))) as export:
        # The tenant's own items come before any user's.
        frame = list(islice(export, 2))
        entries = takewhile(lambda entry: entry["type"] != "user", export)
        items = (e for e in entries if e["type"] == "item" and e["source"] == SOURCE)
        while page := list(islice(items, 100)):
            if new.index_config != old.index_config:
                _index(new, page)
            owned = []
            for item in page:
                # The copy that follows names an item that `user_of` fails on.
                with suppress(ValidationError):
                    owner = new._owner(tuple(item["namespace"])) if new._user_of else item["owner"]
                    owned.append(item | {"owner": owner})
            new.keep.load([*frame, *owned, {"type": "end"}], tenant=_tenant(new))


def _tenant(store: TurnkeepStore) -> str:
    return store.keep.user("anyone").tenant


def _index(store: TurnkeepStore, items: list[dict[str, Any]]) -> None:
    """Give exported items the texts and vectors by which this store would find them."""
    puts = [PutOp(tuple(item["namespace"]), item["key"], item["value"]) for item in items]
    batch = Batch(puts, store.index_config)
    if store.embeddings and batch.documents:
        batch.embedded(store.embeddings.embed_documents(batch.documents), [])
    for item, (_, texts) in zip(items, batch.puts, strict=True):
        item |= {"index": True, "text": None, "vectors": None}
        item |= store._search_fields(texts, batch.document_vectors)


def _copy_page(old: BaseStore, new: BaseStore, page: Sequence[Entry]) -> int:
    originals = _get(old, page)
    puts = [
        PutOp(entry.namespace, entry.key, as_json(original.value, "value"), ttl=entry.ttl)
        for entry, original, held in zip(page, originals, _get(new, page), strict=True)
        if original and (held is None or _is_behind(held, original, entry))
    ]
    new.batch(puts)
    for put, held in zip(puts, _get(new, puts), strict=True):
        if held is None or held.value != put.value:
            raise DataError("it differs from its copy")
    return sum(original is not None for original in originals)


def _get(store: BaseStore, addresses: Iterable[Entry | PutOp]) -> list[Item | None]:
    found = store.batch([GetOp(at.namespace, at.key, refresh_ttl=False) for at in addresses])
    return [item if isinstance(item, Item) else None for item in found]


def _is_behind(held: Item, original: Item, entry: Entry) -> bool:
    # SqliteStore's clock counts whole seconds.
    written = _sources.in_utc(held.updated_at)
    written = written if entry.updated_at.microsecond else written.replace(microsecond=0)
    return entry.updated_at >= written and held.value != as_json(original.value, "value")

"""What a checkpoint needs from its ancestors: a `DeltaChannel` is rebuilt from their writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from langgraph.checkpoint.base import DeltaChannelHistory
from langgraph.constants import START

from turnkeep_langgraph._records import (
    CHECKPOINTS,
    PRUNED,
    SEPARATOR,
    VALUES,
    WRITES,
    Records,
    Slot,
    Stored,
    Write,
    in_order,
    prefix,
    writes_in,
)

_FIRST_PAGE, _LAST_PAGE = 8, 512


class _Trail(NamedTuple):
    seed: Slot | None
    writes: list[tuple[str, Slot]]
    """Task ids and values, oldest first."""


def history(
    records: Records, stored: Stored, channels: Collection[str]
) -> dict[str, DeltaChannelHistory]:
    found = {}
    for channel, (seed, writes) in _trails(records, stored, channels).items():
        slots = [slot for _, slot in writes]
        values = records.load(slots if seed is None else [seed, *slots], "")
        entry = found[channel] = DeltaChannelHistory(writes=[])
        if seed is not None:
            entry["seed"] = values.pop(0)
        entry["writes"] = [(w[0], channel, v) for w, v in zip(writes, values, strict=True)]
    return found


def _ancestors(records: Records, stored: Stored) -> Iterator[Stored]:
    page: dict[str, Stored] = {}
    size, seen = _FIRST_PAGE, {stored.id}
    while stored.inherited is None and (parent_id := stored.parent_id) and parent_id not in seen:
        if parent_id not in page:
            # Ids rise with time, so the ancestors are among the checkpoints just before.
            rows = records.checkpoints(stored.ns, before=parent_id + SEPARATOR, limit=size)
            page, size = {row.id: row for row in rows}, min(4 * size, _LAST_PAGE)
        if parent_id not in page:
            return
        seen.add(parent_id)
        yield (stored := page[parent_id])


def _trails(records: Records, stored: Stored, channels: Collection[str]) -> dict[str, _Trail]:
    """Return each channel's value at the nearest ancestor that has one, and the writes since."""
    chain: list[Stored] = []
    depths: dict[str, int] = {}
    for ancestor in _ancestors(records, stored):
        chain.append(ancestor)
        for channel in channels:
            if channel in ancestor.slots:
                depths.setdefault(channel, len(chain))
        if all(channel in depths for channel in channels):
            break

    writes: defaultdict[str, list[Write]] = defaultdict(list)
    if ids := [ancestor.id for ancestor in chain]:
        for checkpoint_id, found in records.writes_between(stored.ns, min(ids), max(ids)):
            writes[checkpoint_id] += [write for write in found if write.channel in channels]

    trails = {}
    inherited = (chain[-1] if chain else stored).inherited or {}
    for channel in channels:
        if channel in depths:
            seed, older = chain[depths[channel] - 1].slots[channel], []
        else:
            seed, older = inherited.get(channel, (None, []))
        newer = [
            (write.task_id, write.slot)
            for checkpoint_id in ids[: depths.get(channel)][::-1]
            if checkpoint_id in writes
            for write in in_order(writes[checkpoint_id])
            if write.channel == channel
        ]
        trails[channel] = _Trail(seed, older + newer)
    return trails


def remove(records: Records, choose: Callable[[list[Stored]], list[Stored]]) -> None:
    """Remove the checkpoints that `choose` picks from all, given newest first, with their writes.

    A checkpoint that loses its parent takes over what its channels need from its ancestors.
    """
    everything = records.checkpoints(None)
    doomed = {(stored.ns, stored.id) for stored in choose(everything)}
    if not doomed:
        return
    used: set[Slot | None] = set()
    for stored in everything:
        if (stored.ns, stored.id) in doomed:
            continue
        if (stored.ns, stored.parent_id) in doomed and stored.inherited is None:
            replayed = [c for c in stored.versions if c not in stored.slots and not _is_signal(c)]
            trails = _trails(records, stored, replayed) if replayed else {}
            stored = stored._replace(inherited={c: list(trail) for c, trail in trails.items()})
            records.put(stored)
        used.update(stored.slots.values())
        for seed, writes in (stored.inherited or {}).values():
            used.update([seed, *(slot for _, slot in writes)])

    keys = [prefix(CHECKPOINTS, ns) + checkpoint_id for ns, checkpoint_id in doomed]
    owners = {prefix(WRITES, ns) + checkpoint_id for ns, checkpoint_id in doomed}
    for key, data in records.view.records(WRITES):
        if SEPARATOR.join(key.split(SEPARATOR)[:2]) in owners:
            keys.append(key)
        else:
            used.update(write.slot for write in writes_in(key, data))
    keys += [key for key, _ in records.view.records(VALUES) if key not in used]
    records.draft.delete(keys)
    records.draft.put(PRUNED, b"")


def _is_signal(channel: str) -> bool:
    """Whether LangGraph made the channel to start nodes. It is empty between steps."""
    return channel == START or channel.startswith(("branch:", "join:"))

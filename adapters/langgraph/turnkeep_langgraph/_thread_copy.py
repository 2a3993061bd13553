"""Copies one thread between two savers, a checkpoint at a time, and checks the copy."""

import copy
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple

from turnkeep import DataError, Thread, ValidationError
from turnkeep.kit import Migration, as_id
from turnkeep_langgraph import _sources
from turnkeep_langgraph._checkpoints import SAID_AT_KEY, config_of
from turnkeep_langgraph._compat import (
    CALLER_TASK_ID,
    DELTA_COUNTERS_KEY,
    DURABILITY_KEY,
    NODE_PATH,
    TranscriptRef,
    TranscriptWrite,
)
from turnkeep_langgraph._owner import Threads, UserId
from turnkeep_langgraph._saver import TurnkeepSaver
from turnkeep_langgraph._values import SerdeOptions, Values
from turnkeep_langgraph._versions import UniqueVersions


class ThreadCopy:
    def __init__(
        self, old: BaseCheckpointSaver[Any], new: BaseCheckpointSaver[Any], thread_id: Any
    ) -> None:
        self._old = old
        self._new = new
        self._unique = None if isinstance(new, TurnkeepSaver) else UniqueVersions()
        self._thread_id = thread_id
        self._ids = _sources.checkpoint_ids(old, thread_id)
        # By checkpoint, all that its children need of it: its step and its transcript pointers.
        self._parents: dict[tuple[str, str], tuple[int, dict[str, TranscriptRef]]] = {}

    def run(
        self,
        migration: Migration,
        user_of: Callable[[Any], UserId | None],
        tick: Callable[[], None],
    ) -> int:
        """Return how many checkpoints are now in both savers. Raise `DataError` if one differs."""
        if not self._ids:
            raise ValidationError("the old saver has no such thread")
        if isinstance(self._new, TurnkeepSaver):
            self._copy_in(self._new, migration, user_of(self._thread_id), tick)
        else:
            self._copy_all(tick)
            self._verify(tick)
        return len(self._ids)

    def _copy_in(
        self,
        new: TurnkeepSaver,
        migration: Migration,
        owner: UserId | None,
        tick: Callable[[], None],
    ) -> None:
        self._new = new = copy.copy(new)
        new._exclusive = False
        threads = new._threads = Threads(new.keep, owner)
        if source := _turnkeep_thread(self._old, self._thread_id):
            # Before the id is claimed, which would make the copy look newer than the thread.
            keep, user_id = new.keep, threads.user_id(self._config(*self._ids[0]))
            migration.transfer(source, keep if user_id is None else keep.user(user_id))
        thread = threads.exchange(self._config(*self._ids[0])).thread
        thread.begin()
        try:
            self._copy_all(tick)
        finally:
            thread.end()

        # The check must read what was stored, not what was cached on the way.
        thread.invalidate()
        thread.begin(batch=False)
        try:
            self._verify(tick)
        finally:
            thread.end()

    def _copy_all(self, tick: Callable[[], None]) -> None:
        for original in self._originals():
            self._copy(original)
            tick()

    def _config(self, checkpoint_id: str, ns: str) -> RunnableConfig:
        return config_of(self._thread_id, ns, checkpoint_id)

    def _original(self, checkpoint_id: str, ns: str) -> CheckpointTuple:
        if (found := self._old.get_tuple(self._config(checkpoint_id, ns))) is None:
            raise DataError(f"checkpoint {checkpoint_id} left the old saver during the copy")
        return self._unique(found) if self._unique else found

    def _originals(self) -> Iterator[CheckpointTuple]:
        """Yield oldest first, but a root graph that saved only as it ended before its subgraphs."""
        roots = {checkpoint_id for checkpoint_id, ns in self._ids if not ns}
        waiting: deque[tuple[str, str]] = deque()
        for checkpoint_id, ns in self._ids:
            original = self._original(checkpoint_id, ns)
            if ns and (waiting or original.metadata.get("parents", {}).get("") not in roots):
                waiting.append((checkpoint_id, ns))
                continue
            yield original
            while waiting:
                yield self._original(*waiting.popleft())
        yield from (self._original(*ids) for ids in waiting)

    def _copy(self, original: CheckpointTuple) -> None:
        checkpoint, step = original.checkpoint, original.metadata.get("step", -1)
        ns = original.config["configurable"].get("checkpoint_ns", "")
        here = self._config(checkpoint["id"], ns)
        parent_id = (original.parent_config or {}).get("configurable", {}).get("checkpoint_id", "")
        parent_step, parent_refs = self._parents.get((ns, parent_id), (-2, {}))
        values = checkpoint["channel_values"]
        refs = {name: ref for name, ref in values.items() if isinstance(ref, TranscriptRef)}
        address = {"thread_id": self._thread_id, "checkpoint_ns": ns, SAID_AT_KEY: checkpoint["ts"]}

        if (held := self._new.get_tuple(here)) is None:
            configurable = dict(address)
            if (ns, parent_id) in self._parents:
                configurable["checkpoint_id"] = parent_id
            if step > parent_step + 1:
                # The steps between were never saved, and nor was the run's input.
                configurable[DURABILITY_KEY] = "exit"
            values = values | {
                name: self._entries(here, ref, parent_refs.get(name)) for name, ref in refs.items()
            }
            self._new.put(
                {"configurable": configurable},
                {**checkpoint, "channel_values": values},
                original.metadata,
                checkpoint["channel_versions"],
            )
        self._parents[ns, checkpoint["id"]] = step, refs
        config: RunnableConfig = {"configurable": address | {"checkpoint_id": checkpoint["id"]}}
        self._copy_writes(config, _writes(original), _writes(held) if held else {})

    def _entries(
        self, config: RunnableConfig, ref: TranscriptRef, parent: TranscriptRef | None
    ) -> TranscriptWrite:
        base = parent.head if parent and parent.transcript_id == ref.transcript_id else 0
        entries = self._old.get_transcript(config=config, ref=ref).entries[base:]
        return TranscriptWrite(ref.transcript_id, base, ref.head, entries)

    def _copy_writes(
        self, config: RunnableConfig, tasks: Mapping[str, Any], held: Mapping[str, Any]
    ) -> None:
        paths = _sources.task_paths(self._old, config) if tasks else {}
        for position, (task_id, writes) in enumerate(tasks.items()):
            # What the copy holds stands: the thread may have been resumed there since.
            done = {channel for channel, _ in held.get(task_id, ())}
            if missing := [write for write in writes if write[0] not in done]:
                # A stand-in keeps the tasks in order, and says that a node wrote this.
                stand_in = "" if CALLER_TASK_ID in task_id else f"{NODE_PATH}copied, {position:010}"
                self._new.put_writes(config, missing, task_id, paths.get(task_id, stand_in))

    def _verify(self, tick: Callable[[], None]) -> None:
        newest = self._new.get_tuple({"configurable": {"thread_id": self._thread_id}})
        resumed = newest is not None and (newest.checkpoint["id"], "") not in self._ids
        last = {ns: checkpoint_id for checkpoint_id, ns in self._ids}
        for checkpoint_id, ns in self._ids:
            config, original = self._config(checkpoint_id, ns), self._original(checkpoint_id, ns)
            held = self._new.get_tuple(config)
            is_same = held is not None and _matches(original, held, resumed)
            if is_same and checkpoint_id == last[ns]:
                is_same = _same(*(_rebuilt(s, config, original) for s in (self._old, self._new)))
            if not is_same:
                raise DataError(f"checkpoint {checkpoint_id} differs from its copy")
            tick()


def recorded_owner(
    old: BaseCheckpointSaver[Any], new: BaseCheckpointSaver[Any], thread_id: Any
) -> str | None:
    """Ask the new saver whose a thread is, given the config that its first run recorded."""
    if not isinstance(new, TurnkeepSaver):
        return None
    checkpoint_id, ns = _sources.checkpoint_ids(old, thread_id)[0]
    first = old.get_tuple(config_of(thread_id, ns, checkpoint_id))
    recorded = {**(first.metadata if first else {}), "thread_id": thread_id}
    if thread := _turnkeep_thread(old, thread_id):
        # An owner from the runtime context is in no checkpoint.
        try:
            recorded["user_id"] = new.keep.user(thread.user.id).id
        except ValidationError:
            recorded["user_id"] = None  # It is a guest's, and open to all.
    return new._threads.user_id({"configurable": recorded, "metadata": recorded})


def _turnkeep_thread(saver: BaseCheckpointSaver[Any], thread_id: Any) -> Thread | None:
    if not isinstance(saver, TurnkeepSaver):
        return None
    return saver._threads.directory.find(as_id(thread_id, "A thread's id"))


def _writes(found: CheckpointTuple) -> dict[str, list[tuple[str, Any]]]:
    """Return each task's writes, the special ones last so that the others keep their index."""
    tasks = defaultdict(list)
    for task_id, channel, value in found.pending_writes or ():
        tasks[task_id].append((channel, value))
    for writes in tasks.values():
        writes.sort(key=lambda write: -WRITES_IDX_MAP.get(write[0], 0))
    return tasks


def _matches(original: CheckpointTuple, held: CheckpointTuple, resumed: bool) -> bool:
    if not (
        _same(original.checkpoint, held.checkpoint) and _same(original.metadata, held.metadata)
    ):
        return False
    theirs, ours = _writes(original), _writes(held)
    if not resumed:
        return _same(dict(theirs), dict(ours))
    # Resuming adds writes, and replaces interrupts and errors.
    finished = (t for t, writes in theirs.items() if writes[0][0] not in WRITES_IDX_MAP)
    return all(_same(theirs[task_id], ours[task_id]) for task_id in finished)


def _rebuilt(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig, at: CheckpointTuple
) -> list[Any]:
    """Return what a checkpoint's delta and transcript channels are rebuilt from."""
    deltas = list(at.metadata.get(DELTA_COUNTERS_KEY) or ())
    refs = [v for v in at.checkpoint["channel_values"].values() if isinstance(v, TranscriptRef)]
    return [
        dict(saver.get_delta_channel_history(config=config, channels=deltas)) if deltas else {},
        [[e[:3] for e in saver.get_transcript(config=config, ref=ref).entries] for ref in refs],
    ]


def _same(first: Any, second: Any) -> bool:
    """Compare by equality or, for arrays, NaN and objects with no `__eq__`, by stored form."""
    with suppress(ValueError, TypeError):
        if first == second:
            return True
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    values = Values(SerdeOptions())
    return values.pack(first, "value") == values.pack(second, "value")
